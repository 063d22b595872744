"""The sum of the leaves that a row reaches in some decision trees."""

from libc.stdint cimport int32_t, int64_t

from fastml._core.parallel cimport Job

import numpy as np

# Rows that go down a tree together, so that their loads overlap and the tree stays in the cache.
cdef enum:
    BAND = 64


cdef class LeafSums(Job):
    cdef const float[:, ::1] X, values
    cdef const float[::1] thresholds
    cdef const int32_t[::1] roots, columns
    cdef const int32_t[:, ::1] children
    cdef double[:, ::1] out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t band, tree
        for band in range(first, last):
            for tree in range(self.roots.shape[0]):
                self.descend(band * BAND, min(BAND, self.X.shape[0] - band * BAND), tree)

    cdef void descend(self, int64_t top, int64_t n, int64_t tree) noexcept nogil:
        cdef int32_t nodes[BAND]
        cdef int32_t moving[BAND]
        cdef int32_t node, n_splits = self.columns.shape[0]
        cdef int64_t i, j, n_left, n_moving = n if self.roots[tree] < n_splits else 0
        for i in range(n):
            nodes[i], moving[i] = self.roots[tree], i
        while n_moving:
            n_left = 0
            for j in range(n_moving):
                i = moving[j]
                node = nodes[i]
                node = self.children[
                    node, <int>(self.X[top + i, self.columns[node]] > self.thresholds[node])
                ]
                nodes[i], moving[n_left] = node, i
                n_left += node < n_splits
            n_moving = n_left
        for i in range(n):
            for j in range(self.values.shape[1]):
                self.out[top + i, j] += self.values[nodes[i] - n_splits, j]


def leaf_sums(X, roots, columns, thresholds, children, values, int n_threads):
    """For float32 rows, the sums (n, t) under the arrays of a checked `Forest`."""
    cdef LeafSums job = LeafSums()
    job.X, job.roots, job.columns = X, roots, columns
    job.thresholds, job.children, job.values = thresholds, children, values
    job.out = out = np.zeros((len(X), values.shape[1]))
    job.run((len(X) + BAND - 1) // BAND, BAND * len(roots) * (30 + values.shape[1]), n_threads)
    return out
