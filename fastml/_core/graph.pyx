"""The triplets as a graph, and the threaded pass over its edges."""

from libc.stdint cimport int32_t, int64_t

from fastml._core.matrix cimport Matrix, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_CHI2, FM_FISHER, FM_SQEUCLIDEAN, fm_triplets, ops_for

import numpy as np

DISTANCES = {"sqeuclidean": FM_SQEUCLIDEAN, "fisher": FM_FISHER, "chi2": FM_CHI2}

cdef int64_t BLOCK = 32  # rows whose losses are summed together, whatever the thread count


cdef class EdgePass(Job):
    cdef fm_triplets graph
    cdef int64_t n_rows
    cdef double* losses  # one for each block; NULL in the gradient's pass

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t block, top, bottom
        for block in range(first, last):
            top, bottom = block * BLOCK, min((block + 1) * BLOCK, self.n_rows)
            if self.losses:
                self.losses[block] = self.ops.triplet_loss(&self.graph, top, bottom)
            else:
                self.ops.triplet_gradient(&self.graph, top, bottom)


cdef class TripletGraph:
    """Each row's targets and impostors, indexed from both ends.

    Row i's impostors are impostors[offsets[i]:][:counts[i]], each standing for shares[i] of
    them. An index of -1 is padding; any other must be a row. One thread may use a graph.
    """

    cdef int64_t[::1] start, in_start, in_edge
    cdef int32_t[::1] neighbor, in_owner
    cdef double[::1] target_weight, share, losses
    cdef object scratch
    cdef int64_t n_rows, n_targets, n_edges

    def __init__(self, const int64_t[:, ::1] targets, weights, const int32_t[::1] impostors,
                 const int64_t[::1] offsets, const int64_t[::1] counts, shares):
        cdef int64_t n = targets.shape[0], k = targets.shape[1], i, j, e = 0
        if not (n == len(offsets) == len(counts) == len(shares)) or weights.shape != (n, k):
            raise ValueError("A triplet graph needs an entry for each row.")
        self.n_rows, self.n_targets = n, k
        # A spare last entry gives even an empty array an address.
        self.target_weight, self.share = np.append(weights, 0.0), np.append(shares, 0.0)
        self.losses = np.zeros(n // BLOCK + 1)
        self.start = np.zeros(n + 1, np.int64)
        self.neighbor = np.empty(n * k + np.sum(counts) + 4, np.int32)
        with nogil:
            for i in range(n):
                for j in range(k):
                    if targets[i, j] < 0:  # an edge to itself, of no weight
                        self.target_weight[i * k + j] = 0
                    self.neighbor[e] = <int32_t>(i if targets[i, j] < 0 else targets[i, j])
                    e += 1
                for j in range(offsets[i], offsets[i] + counts[i]):
                    self.neighbor[e] = impostors[j]
                    e += impostors[j] >= 0
                self.start[i + 1] = e
        self.n_edges = e
        self.neighbor[e:e + 4] = 0  # edges are measured four at a time
        self.index_incoming()

    cdef index_incoming(self):
        # A counting sort by the row pointed at; filling moves each start down one place.
        cdef int64_t[::1] start = np.zeros(self.n_rows + 2, np.int64)
        cdef int64_t i, e, slot
        self.in_start = start
        self.in_edge = np.empty(self.n_edges + 1, np.int64)
        self.in_owner = np.empty(self.n_edges + 1, np.int32)
        with nogil:
            for e in range(self.n_edges):
                start[self.neighbor[e] + 2] += 1
            for i in range(self.n_rows):
                start[i + 2] += start[i + 1]
            for i in range(self.n_rows):
                for e in range(self.start[i], self.start[i + 1]):
                    slot = start[self.neighbor[e] + 1]
                    start[self.neighbor[e] + 1] = slot + 1
                    self.in_edge[slot], self.in_owner[slot] = e, <int32_t>i

    def evaluate(self, embedded, loss, int n_threads, gradient=None, mixing=None):
        """The loss of the embedded rows; its subgradient goes to `gradient`, if given.

        For the Fisher distance `embedded` holds square roots, and the subgradient is by
        their squares.
        """
        cdef EdgePass job = EdgePass()
        cdef fm_triplets* g = &job.graph
        cdef Matrix rows = readable(embedded, self.n_rows), parts, scratch
        g.start, g.neighbor, g.n_targets = &self.start[0], &self.neighbor[0], self.n_targets
        g.in_start, g.in_edge, g.in_owner = &self.in_start[0], &self.in_edge[0], &self.in_owner[0]
        g.target_weight, g.impostor_share = &self.target_weight[0], &self.share[0]
        g.distance = DISTANCES[loss.distance]
        g.margin, g.pull, g.push = loss.margin, loss.pull, loss.push
        g.squared = loss.squared
        g.embedded, g.n_parts = rows.data, 1
        if mixing is not None:
            if g.distance == FM_CHI2:
                raise ValueError("Chi-squared distances cannot be mixed.")
            parts = readable(mixing, self.n_rows, -1, rows.itemsize)
            g.mixing, g.n_parts = parts.data, max(parts.columns, 1)
        g.width = rows.columns // g.n_parts

        shape = (3 if g.distance == FM_FISHER else 2, self.n_edges)
        if self.scratch is None or (self.scratch.shape, self.scratch.dtype) != (
            shape, embedded.dtype
        ):
            self.scratch = np.empty(shape, embedded.dtype)
        scratch = writable(self.scratch)
        g.length, g.weight = scratch.data, scratch.data + self.n_edges * scratch.itemsize
        g.chain = scratch.data + 2 * self.n_edges * scratch.itemsize

        cdef int64_t block, n_blocks = (self.n_rows + BLOCK - 1) // BLOCK
        cdef double cost = self.n_edges * (3 + rows.columns * rows.itemsize / 48.0)
        cdef double total = 0
        job.ops, job.n_rows, job.losses = ops_for(rows.itemsize), self.n_rows, &self.losses[0]
        job.run(n_blocks, cost / max(n_blocks, 1), n_threads)
        for block in range(n_blocks):
            total += self.losses[block]
        if gradient is not None:
            g.gradient = writable(gradient, rows.rows, rows.columns, rows.itemsize).data
            job.losses = NULL
            job.run(n_blocks, cost / max(n_blocks, 1), n_threads)
        return total
