"""Listed pairs of rows, as a graph: their lengths, and the forces of weights on them.

No difference of rows is stored, so memory follows the indices and not the features.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_SQEUCLIDEAN, fm_prefetch, ops_for

import numpy as np


# Edges lead to random rows, so a large graph waits on memory unless it asks for them early.
cdef enum:
    AHEAD = 6
    CACHE_LINE = 64
    CACHED = 1 << 22  # bytes of rows, up to which asking costs more than it saves
    MOST_PREFETCHED = 1024  # bytes of a row, after which the processor has seen the pattern


cdef inline int64_t prefetch_until(const Matrix points, int64_t end) noexcept nogil:
    return end if points.rows * points.columns * points.itemsize > CACHED else 0


cdef inline void prefetch_row(const Matrix points, int64_t row) noexcept nogil:
    cdef int64_t line, size = min(points.columns * points.itemsize, <int64_t>MOST_PREFETCHED)
    for line in range(1 + size // CACHE_LINE):
        fm_prefetch(<char*>at(points, row) + min(line * CACHE_LINE, size))


cdef class Lengths(Job):
    cdef Matrix points
    cdef const int32_t[:, ::1] ends
    cdef double[::1] out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t e, until = prefetch_until(self.points, self.ends.shape[0] - AHEAD)
        for e in range(first, last):
            if e < until:
                prefetch_row(self.points, self.ends[e + AHEAD, 0])
                prefetch_row(self.points, self.ends[e + AHEAD, 1])
            self.out[e] = self.ops.pair_distance(
                FM_SQEUCLIDEAN, at(self.points, self.ends[e, 0]), at(self.points, self.ends[e, 1]),
                self.points.columns,
            )


cdef class Forces(Job):
    cdef Matrix points, out
    cdef const int64_t[::1] start
    cdef const int32_t[::1] edge, other
    cdef const double[::1] weights

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, slot, width = self.points.columns
        cdef int64_t until = prefetch_until(self.points, self.edge.shape[0] - 4 * AHEAD)
        cdef double weight, total
        cdef void* force
        for i in range(first, last):
            force, total = at(self.out, i), 0
            memset(force, 0, width * self.out.itemsize)
            for slot in range(self.start[i], self.start[i + 1]):
                if slot < until:
                    fm_prefetch(&self.weights[self.edge[slot + 4 * AHEAD]])
                    if self.weights[self.edge[slot + AHEAD]] != 0:
                        prefetch_row(self.points, self.other[slot + AHEAD])
                weight = self.weights[self.edge[slot]]
                if weight != 0:
                    total += weight
                    self.ops.combine(-weight, at(self.points, self.other[slot]), 1, force, width,
                                     force)
            self.ops.combine(total, at(self.points, i), 1, force, width, force)


cdef class EdgeGraph:
    """Edges (m, 2) among n rows, indexed from both ends so that a thread writes its own rows."""

    cdef int32_t[:, ::1] ends
    cdef int64_t[::1] start
    cdef int32_t[::1] edge, other
    cdef int64_t n_rows

    def __init__(self, ends, int64_t n_rows):
        if ends.ndim != 2 or ends.shape[1] != 2 or max(len(ends), n_rows) >= 2**31:
            raise ValueError(f"A graph of {n_rows} rows cannot have edges of shape {ends.shape}.")
        if len(ends) and not 0 <= ends.min() <= ends.max() < n_rows:
            raise ValueError(f"An edge leaves the {n_rows} rows.")
        self.ends, self.n_rows = np.array(ends, np.int32, order="C"), n_rows
        start = np.zeros(n_rows + 1, np.int64)
        np.cumsum(np.bincount(ends.ravel(), minlength=n_rows), out=start[1:])
        self.start = start
        self.edge, self.other = np.empty((2, ends.size), np.int32)
        cdef int64_t[::1] free = start.copy()
        cdef int64_t e, side, row
        for e in range(self.ends.shape[0]):
            for side in range(2):
                row = self.ends[e, side]
                self.edge[free[row]], self.other[free[row]] = <int32_t>e, self.ends[e, 1 - side]
                free[row] += 1

    def squared_lengths(self, points, int n_threads):
        """|z_i - z_j|^2 for each edge, in float64."""
        cdef Lengths job = Lengths()
        job.points = readable(points, self.n_rows)
        out = np.empty(self.ends.shape[0])
        job.ends, job.out, job.ops = self.ends, out, ops_for(job.points.itemsize)
        job.run(len(out), 5 + job.points.columns / 4.0, n_threads)
        return out

    def forces(self, points, weights, int n_threads):
        """For each row i, the sum of weight (z_i - z_j) over its edges: the Laplacian times Z."""
        cdef Forces job = Forces()
        job.points, job.weights = readable(points, self.n_rows), weights
        if len(weights) != self.ends.shape[0]:
            raise ValueError("Each edge needs one weight.")
        out = np.empty_like(points)
        job.out, job.ops = writable(out), ops_for(job.points.itemsize)
        job.start, job.edge, job.other = self.start, self.edge, self.other
        cdef double degree = 1 + 2.0 * len(weights) / max(self.n_rows, 1)
        job.run(self.n_rows, degree * (5 + job.points.columns / 4.0), n_threads)
        return out


def hinge(const double[::1] lengths, const int64_t[:, ::1] edge_pairs, const double[::1] weights,
          double blur):
    """The sum of weight [e]+ for e = 1 + lengths[near] - lengths[far], and a smooth bound on it.

    Within `blur` of the corner, the bound is (e + blur)^2 / (4 blur). Returns the sum, the bound,
    and the bound's slope by each length. `edge_pairs` holds each term's (near, far), which must
    index `lengths`. A term is a few scalar operations, beside a pass over the features for each
    length, so one thread does them all.
    """
    if edge_pairs.shape[0] != weights.shape[0] or edge_pairs.shape[1] != 2:
        raise ValueError("Each term needs two edges and a weight.")
    out = np.zeros(lengths.shape[0])
    cdef double[::1] slopes = out
    cdef double total = 0, surplus = 0, excess, slope, depth
    cdef int64_t t
    with nogil:
        for t in range(edge_pairs.shape[0]):
            excess = 1 + lengths[edge_pairs[t, 0]] - lengths[edge_pairs[t, 1]]
            if excess <= -blur:
                continue
            slope, depth = weights[t], blur - fabs(excess)
            if depth > 0:
                slope *= (excess + blur) / (2 * blur)
                surplus += weights[t] * depth * depth / (4 * blur)
            total += weights[t] * (excess + fabs(excess)) / 2
            slopes[edge_pairs[t, 0]] += slope
            slopes[edge_pairs[t, 1]] -= slope
    return total, total + surplus, out
