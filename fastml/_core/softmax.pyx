"""NCA's softmax over all other rows, in two sweeps and without an n x n array.

With p_ij = softmax_j(-D_ij) and p_i its sum over row i's class, the loss is sum(1 - p_i). Its
derivative by D_ij is W_ij = p_ij ([same class] - p_i), so that
dZ_i = 2 sum_j (W_ij + W_ji) (z_i - z_j). Rows and columns must be sorted by class.
"""

from libc.math cimport exp
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._core.blas cimport gemm
from fastml._core.matrix cimport Matrix, at, get, put, readable, writable
from fastml._core.tiles cimport Sweep, Tile

import numpy as np


cdef class Softmax(Sweep):
    cdef const int64_t[::1] class_start, class_end, own

    cdef int prepare(self, rows, columns, places) except -1:
        self.attach(rows, columns)
        if any(len(each) != self.rows.rows for each in places):
            raise ValueError("A softmax needs each row's place among the columns.")
        self.class_start, self.class_end, self.own = places
        return 0

    cdef void take(self, int64_t i, int64_t left, int64_t n, const void* squared, bint same,
                   const Tile* tile) noexcept nogil:
        """Take a run of n columns that are all in row i's class, or all outside it."""

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef int64_t size = self.rows.itemsize, run, start = left, end
        cdef int64_t[3] ends = [self.class_start[i], self.class_end[i], right]
        if left <= self.own[i] < right:
            put(squared, self.own[i] - left, size, 1e38 if size == 4 else 1e308)
        for run in range(3):
            end = min(ends[run], right)
            if start < end:
                self.take(i, start, end - start, <char*>squared + (start - left) * size,
                          run == 1, tile)
                start = end


cdef class Sums(Softmax):
    cdef double[::1] shift
    cdef double[:, ::1] sums  # of exp(shift - D): over the other classes, over the row's own

    cdef void take(self, int64_t i, int64_t left, int64_t n, const void* squared, bint same,
                   const Tile* tile) noexcept nogil:
        cdef double extent[2]
        cdef double shrink
        self.ops.extent(squared, n, extent)
        if extent[0] < self.shift[i]:
            shrink = exp(extent[0] - self.shift[i])
            self.sums[i, 0] *= shrink
            self.sums[i, 1] *= shrink
            self.shift[i] = extent[0]
        if extent[0] < self.shift[i] + 50:  # beyond that, a term is under 1e-21
            self.sums[i, same] += self.ops.exp_sum(squared, n, self.shift[i])


cdef class Forces(Softmax):
    """W_ij + W_ji is symmetric, so each pair is weighed once and acts on both of its rows."""

    cdef Matrix shift, factors, tiles, points, totals

    cdef void take(self, int64_t i, int64_t left, int64_t n, const void* squared, bint same,
                   const Tile* tile) noexcept nogil:
        cdef int64_t size = self.rows.itemsize
        self.ops.softmax_weights(
            squared, n, get(self.shift.data, i, size), get(at(self.factors, same), i, size),
            at(self.shift, 0, left), at(self.factors, same, left),
            at(self.tiles, tile.thread * self.height + i - tile.top, left - tile.left),
        )

    cdef void finish(self, const Tile* tile) noexcept nogil:
        cdef int64_t size = self.rows.itemsize, width = self.points.columns, i
        cdef int64_t down = tile.bottom - tile.top, across = tile.right - tile.left
        cdef void* weights = at(self.tiles, tile.thread * self.height)
        if tile.top == tile.left:  # only the pairs above the diagonal were visited
            for i in range(down):
                memset(at(self.tiles, tile.thread * self.height + i), 0, (i + 1) * size)
        gemm(size, False, down, width, across, weights, self.tiles.columns,
             at(self.points, tile.left), True, at(self.totals, tile.top))
        gemm(size, True, across, width, down, weights, self.tiles.columns,
             at(self.points, tile.top), True, at(self.totals, tile.left))


def add_sums(rows, columns, places, shift, sums, int n_threads):
    """Add exp(shift - D) to each row's sums for the other classes and its own, in place.

    `places` has where each row's class starts and ends among the columns, and its own column or -1.
    A row's shift falls to its least D, and its sums follow.
    """
    cdef Sums job = Sums()
    job.prepare(rows, columns, places)
    if shift.shape != (job.rows.rows,) or sums.shape != (job.rows.rows, 2):
        raise ValueError("A softmax needs a shift and two sums for each row.")
    job.shift, job.sums = shift, sums
    job.all_pairs(n_threads)


def forces(rows, columns, places, shift, factors, int n_threads):
    """dZ, for rows that are the columns, where W_ij = factors[same class, i] exp(shift_i - D)."""
    cdef Forces job = Forces()
    job.prepare(rows, columns, places)
    Z = rows.values
    n, width = Z.shape
    points = np.column_stack([Z, np.ones(n, Z.dtype)])  # the last column sums the weights
    totals = np.zeros_like(points)
    job.width = min(job.width, 96)  # so that a tile's weights stay near the core
    tiles = np.empty((max(n_threads, 1) * job.width, job.width), Z.dtype)
    job.shift, job.factors = readable(shift, 1, n, Z.itemsize), readable(factors, 2, n, Z.itemsize)
    job.points, job.totals, job.tiles = readable(points), writable(totals), writable(tiles)
    job.later_pairs(np.arange(1, n + 1, dtype=np.int64), np.full(n, n, np.int64), n_threads)
    return 2 * (totals[:, width:] * Z - totals[:, :width])
