"""The Laplacian of locally scaled affinities within classes, without an n x n array."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from fastml._core.blas cimport gemm
from fastml._core.matrix cimport Matrix, at, get, readable, writable
from fastml._core.tiles cimport Sweep, Tile

import numpy as np


cdef class Affinities(Sweep):
    """An affinity is symmetric, so each pair is weighed once and acts on both of its rows."""

    cdef Matrix rates, tiles, points, totals

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef void* out = at(self.tiles, tile.thread * self.height + i - tile.top, left - tile.left)
        self.ops.combine(get(self.rates.data, i, self.rates.itemsize), squared, 0, squared,
                         right - left, out)
        self.ops.gaussians(out, at(self.rates, 0, left), right - left, False)

    cdef void finish(self, const Tile* tile) noexcept nogil:
        if self.last_column[tile.bottom - 1] <= tile.left:  # no class reaches this tile
            return
        cdef int64_t size = self.rows.itemsize, width = self.points.columns
        cdef int64_t down = tile.bottom - tile.top, across = tile.right - tile.left
        cdef void* weights = at(self.tiles, tile.thread * self.height)
        gemm(size, False, down, width, across, weights, self.tiles.columns,
             at(self.points, tile.left), True, at(self.totals, tile.top))
        gemm(size, True, across, width, down, weights, self.tiles.columns,
             at(self.points, tile.top), True, at(self.totals, tile.left))
        memset(weights, 0, down * self.tiles.columns * size)


def affinity_forces(rows, columns, rates, class_end, int n_threads):
    """For each row i, the sum over its class of exp(-rate_i rate_j |x_i - x_j|^2) (x_i - x_j).

    The packed rows must be sorted by class; `class_end` is where each row's class ends.
    """
    cdef Affinities sweep = Affinities()
    sweep.attach(rows, columns)
    X = rows.values
    n, width = X.shape
    points = np.column_stack([X, np.ones(n, X.dtype)])  # the last column sums the affinities
    totals = np.zeros_like(points)
    sweep.width = min(sweep.width, 96)  # so that a tile's affinities stay near the core
    tiles = np.zeros((max(n_threads, 1) * sweep.width, sweep.width), X.dtype)
    sweep.rates = readable(rates, 1, n, X.itemsize)
    sweep.points, sweep.totals, sweep.tiles = readable(points), writable(totals), writable(tiles)
    sweep.later_pairs(np.arange(1, n + 1, dtype=np.int64), class_end, n_threads)
    return totals[:, width:] * X - totals[:, :width]
