"""Packing rows for the tile loop, as floats or rounded (see csrc/shorts.h and csrc/bytes.h)."""

from cython cimport floating
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_PANEL_BYTES, FM_PRODUCT, fm_ops, ops_for

import numpy as np

# Rounding two rows to bytes moves them by e and f, so their distance D becomes at most D + e + f.
# For any t, the square of that is under (1 + t) D^2 + 2 (1 + 1 / t) (e^2 + f^2). The best t is
# (e + f) / D, which for embeddings and their neighbours is between 1 / 50 and 1 / 20.
BYTE_STRETCH = 1.0 / 32


def has_shorts():
    """Whether 16-bit products are the quicker at the present SIMD level."""
    return ops_for(4).short_strip != NULL


def has_bytes():
    """Whether the present SIMD level has 8-bit products."""
    return ops_for(4).byte_strip != NULL


def aligned_empty(shape, dtype):
    """An array that starts a cache line: a load that straddles two costs twice as much."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    cdef unsigned char[::1] room = np.empty(size + FM_PANEL_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room.base, (0 - <size_t>&room[0]) % FM_PANEL_BYTES)


cdef class BoundingRows(Job):
    cdef Matrix rows, scratch, out
    cdef const fm_ops* row_ops
    cdef const double[::1] centre
    cdef float[::1] norms
    cdef double[::1] most_slack  # for each thread
    cdef double factor, share, slack, error_weight, length_weight
    cdef int64_t width, n_words, bits
    cdef bint as_panels, to_unit

    cdef float pack(self, int64_t i, float* row, float* out, double* most_slack) noexcept nogil:
        cdef int64_t d = self.rows.columns, end = self.width - 1
        cdef const void* values = at(self.rows, i)
        cdef double squares[2]
        cdef double norm, slack = self.slack, own_axis = 0
        if self.row_ops.centre_row(values, d, self.to_unit, &self.centre[0], self.factor, row):
            own_axis = self.factor * self.factor  # zeros lie at a right angle to every other row
        if self.width < d:
            row[end] = <float>sqrt(self.ops.dot(row + end, row + end, d - end))
        if self.length_weight:
            slack -= self.length_weight * self.row_ops.pair_distance(FM_PRODUCT, values, values, d)
        norm = self.ops.dot(row, row, self.width)
        if not (norm + own_axis < 1e30 and slack < 1e30):
            slack = INFINITY
            memset(row, 0, 4 * self.width)
        if self.bits == 8:
            self.ops.round_bytes(row, self.width, self.as_panels, out, squares)
            norm, slack = squares[0], slack + self.error_weight * squares[1]
        elif self.bits == 16:
            self.ops.round_row(row, self.width, out)
        else:
            memcpy(out, row, 4 * self.width)
        if slack == INFINITY:
            return -INFINITY
        most_slack[0] = max(most_slack[0], slack)
        return <float>((norm + own_axis) * self.share - slack)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t size = FM_PANEL_BYTES // sizeof(float), panel, i, top, bottom
        cdef float* row = <float*>at(self.scratch, thread)
        cdef float* words = row + self.rows.columns
        cdef double most_slack = self.most_slack[thread]
        for panel in range(first, last):
            top, bottom = panel * size, min((panel + 1) * size, self.rows.rows)
            if not self.as_panels:
                words = <float*>at(self.out, top)
            for i in range(top, bottom):
                self.norms[i] = self.pack(i, row, words + (i - top) * self.n_words, &most_slack)
            if self.as_panels:
                fill_panel(words, bottom - top, self.n_words,
                           self.n_words if self.bits == 32 else 1, <float*>at(self.out, panel))
        self.most_slack[thread] = most_slack


def bounding_rows(rows, bounds, bint as_panels, int n_threads):
    """Rows in the frame and precision of `bounds`, or their panels; and their shortened norms.

    The third result is the most that any norm lost, beyond its share for rounding.
    A row that is too long becomes 0, with a norm of -inf.
    """
    cdef BoundingRows job = BoundingRows()
    job.rows, job.centre = readable(rows, -1, len(bounds.centre)), bounds.centre
    job.ops, job.row_ops = ops_for(4), ops_for(job.rows.itemsize)
    job.width, job.bits, job.as_panels = bounds.width, bounds.bits, as_panels
    is_offered = has_bytes() if job.bits == 8 else has_shorts() if job.bits == 16 else True
    if not (is_offered and 0 < job.width <= job.rows.columns):
        raise ValueError("These rows cannot be packed in that way.")
    job.factor, job.share, job.slack = 1 / bounds.scale, max(0.0, 1 - bounds.error), bounds.slack
    job.to_unit = bounds.distance == "cosine"
    if bounds.distance == "product":  # it weighs -2 x . x, and a little more covers the rounding
        job.length_weight = (0.5 + 2.0**-21) / bounds.unit
    job.error_weight = 2.05 * (1 + 1 / BYTE_STRETCH)  # and the errors' own rounding
    job.n_words = (
        job.ops.byte_words(job.width) if job.bits == 8
        else 1 + (job.width + 1) // 2 if job.bits == 16 else job.width
    )
    cdef int64_t size = FM_PANEL_BYTES // sizeof(float), n = job.rows.rows
    cdef int64_t n_panels = (n + size - 1) // size
    if as_panels:
        out = aligned_empty((n_panels, size * job.n_words), np.float32)
    else:
        out = np.empty((n, job.n_words), np.float32)
    # The spare values keep the threads from sharing a cache line.
    n_scratch = job.rows.columns + as_panels * min(size, n) * job.n_words + 32
    scratch = np.empty((n_threads, n_scratch), np.float32)
    job.out, job.scratch = writable(out), writable(scratch)
    job.norms = np.zeros(n_panels * size if as_panels else n, np.float32)
    job.most_slack = np.zeros(n_threads)
    job.run(n_panels, size * (15 + job.rows.columns / 2.0), n_threads)
    return out, job.norms.base, max(job.most_slack.base.tolist())


cdef void fill_panel(const floating* rows, int64_t n, int64_t width, int64_t n_doubled,
                     floating* out) noexcept nogil:
    cdef int64_t size = FM_PANEL_BYTES // sizeof(floating), i, k
    if n < size:
        memset(out, 0, width * FM_PANEL_BYTES)
    for k in range(n_doubled):
        for i in range(n):
            out[k * size + i] = -2 * rows[i * width + k]
    for k in range(n_doubled, width):
        for i in range(n):
            memcpy(out + k * size + i, rows + i * width + k, sizeof(floating))


cdef class Panels(Job):
    cdef Matrix rows, out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t size = FM_PANEL_BYTES // self.rows.itemsize, panel, n
        for panel in range(first, last):
            n = min(size, self.rows.rows - panel * size)
            if self.rows.itemsize == 4:
                fill_panel(<const float*>at(self.rows, panel * size), n, self.rows.columns,
                           self.rows.columns, <float*>at(self.out, panel))
            else:
                fill_panel(<const double*>at(self.rows, panel * size), n, self.rows.columns,
                           self.rows.columns, <double*>at(self.out, panel))


def panels(rows, int n_threads):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""
    cdef Panels job = Panels()
    job.rows = readable(rows)
    cdef int64_t size = FM_PANEL_BYTES // job.rows.itemsize
    out = aligned_empty(((job.rows.rows + size - 1) // size, job.rows.columns * size), rows.dtype)
    job.out = writable(out)
    job.run(job.out.rows, 10 + job.out.columns / 2.0, n_threads)
    return out
