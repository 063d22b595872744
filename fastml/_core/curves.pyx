"""Sums of piecewise-linear curves, each a function from one column to a vector."""

from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, at, get, readable
from fastml._core.parallel cimport Job

import numpy as np


cdef class CurveSums(Job):
    cdef Matrix X
    cdef const int64_t[::1] starts, columns
    cdef const double[::1] lows, highs
    cdef const double[:, ::1] bases, slopes
    cdef double[:, ::1] out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j, curve, piece, n_left, half, width = self.out.shape[1]
        cdef double x
        cdef double* sums
        cdef const double* base
        cdef const double* slope
        for i in range(first, last):
            sums = &self.out[i, 0]
            for curve in range(self.starts.shape[0] - 1):
                piece = self.starts[curve]
                n_left = self.starts[curve + 1] - piece
                x = get(at(self.X, i), self.columns[piece], self.X.itemsize)
                while n_left > 1:  # the last piece that starts at or below x, or else the first
                    half = n_left // 2
                    piece += half * (self.lows[piece + half] <= x)
                    n_left -= half
                x = min(max(x, self.lows[piece]), self.highs[piece]) - self.lows[piece]
                base, slope = &self.bases[piece, 0], &self.slopes[piece, 0]
                for j in range(width):
                    sums[j] += base[j] + x * slope[j]


def curve_sums(X, starts, columns, lows, highs, bases, slopes, int n_threads):
    """The sums (n, k). Curve c is pieces starts[c] .. starts[c + 1], whose low ends rise.

    Each piece has a column, its ends, its value at the low end and its slope.
    """
    cdef CurveSums job = CurveSums()
    job.X = readable(X)
    is_whole = len(columns) == len(lows) == len(highs) == len(bases) == starts[len(starts) - 1]
    is_inside = 0 <= columns.min() and columns.max() < job.X.columns and starts[0] == 0
    if not (is_whole and is_inside and bases.shape == slopes.shape and (np.diff(starts) > 0).all()):
        raise ValueError("The curves do not fit these rows.")
    job.starts, job.columns, job.lows, job.highs = starts, columns, lows, highs
    job.bases, job.slopes = bases, slopes
    job.out = out = np.zeros((job.X.rows, bases.shape[1]))
    job.run(job.X.rows, len(starts) * (20 + bases.shape[1]), n_threads)
    return out
