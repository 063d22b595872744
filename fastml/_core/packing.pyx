"""Packing rows for the tile loop, as floats or rounded to 16 bits (see csrc/shorts.h)."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastml._core.matrix cimport Matrix, at, centre_row, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_PANEL_BYTES, ops_for

import numpy as np


def has_shorts():
    """Whether 16-bit products are the quicker at the present SIMD level."""
    return ops_for(4).short_strip != NULL


def aligned_empty(shape, dtype):
    """An array that starts a cache line: a load that straddles two costs twice as much."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    cdef unsigned char[::1] room = np.empty(size + FM_PANEL_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room.base, (0 - <size_t>&room[0]) % FM_PANEL_BYTES)


cdef class BoundingRows(Job):
    cdef Matrix rows, scratch, out
    cdef const double[::1] centre
    cdef float[::1] norms
    cdef double factor, share
    cdef int64_t width
    cdef bint is_rounded

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, d = self.rows.columns, end = self.width - 1
        cdef float* row = <float*>at(self.scratch, thread)
        cdef double norm
        for i in range(first, last):
            centre_row(self.rows, i, &self.centre[0], self.factor, row)
            if self.width < d:
                row[end] = <float>sqrt(self.ops.dot(row + end, row + end, d - end))
            norm = self.ops.dot(row, row, self.width)
            if norm < 1e30:  # the last term is for underflow, and so that a tie is under its limit
                self.norms[i] = <float>(norm * self.share - 1e-30)
            else:
                self.norms[i] = -INFINITY
                memset(row, 0, 4 * self.width)
            if self.is_rounded:
                self.ops.round_row(row, self.width, <float*>at(self.out, i))
            else:
                memcpy(at(self.out, i), row, 4 * self.width)


def bounding_rows(rows, centre, double factor, *, int64_t width, double share, bint is_rounded,
                  int n_threads):
    """(rows - centre) factor in float32, and a share of their squared norms.

    Columns from the last of `width` on are replaced by their length. A row that is too long
    becomes 0, with a norm of -inf.
    """
    cdef BoundingRows job = BoundingRows()
    job.rows, job.centre, job.ops = readable(rows, -1, len(centre)), centre, ops_for(4)
    if not 0 < width <= job.rows.columns or (is_rounded and not has_shorts()):
        raise ValueError("These rows cannot be packed in that way.")
    job.factor, job.width, job.share, job.is_rounded = factor, width, share, is_rounded
    out = np.empty((job.rows.rows, 1 + (width + 1) // 2 if is_rounded else width), np.float32)
    scratch = np.empty((n_threads, job.rows.columns + 32), np.float32)  # no cache line is shared
    job.out, job.scratch = writable(out), writable(scratch)
    job.norms = np.empty(job.rows.rows, np.float32)
    job.run(job.rows.rows, 15 + job.rows.columns, n_threads)
    return out, job.norms.base


ctypedef fused Real:
    float
    double


cdef void fill_panel(const Real* rows, int64_t n, int64_t width, int64_t n_doubled,
                     Real* out) noexcept nogil:
    cdef int64_t size = FM_PANEL_BYTES // sizeof(Real), i, k
    if n < size:
        memset(out, 0, width * FM_PANEL_BYTES)
    for k in range(n_doubled):
        for i in range(n):
            out[k * size + i] = -2 * rows[i * width + k]
    for k in range(n_doubled, width):
        for i in range(n):
            memcpy(out + k * size + i, rows + i * width + k, sizeof(Real))


cdef class Panels(Job):
    cdef Matrix rows, out
    cdef int64_t n_doubled

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t size = FM_PANEL_BYTES // self.rows.itemsize, panel, n
        for panel in range(first, last):
            n = min(size, self.rows.rows - panel * size)
            if self.rows.itemsize == 4:
                fill_panel(<const float*>at(self.rows, panel * size), n, self.rows.columns,
                           self.n_doubled, <float*>at(self.out, panel))
            else:
                fill_panel(<const double*>at(self.rows, panel * size), n, self.rows.columns,
                           self.n_doubled, <double*>at(self.out, panel))


def panels(rows, bint is_rounded, int n_threads):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""
    cdef Panels job = Panels()
    job.rows = readable(rows)
    cdef int64_t size = FM_PANEL_BYTES // job.rows.itemsize
    out = aligned_empty(((job.rows.rows + size - 1) // size, job.rows.columns * size), rows.dtype)
    job.out, job.n_doubled = writable(out), 1 if is_rounded else job.rows.columns
    job.run(job.out.rows, 10 + job.out.columns / 2.0, n_threads)
    return out
