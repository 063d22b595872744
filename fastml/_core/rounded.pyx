"""A large matrix that is rounded to 16 bits, and its products (see csrc/shorts.h).

Its columns are cut into chunks, and each row is rounded apart in each. A band of rows holds its
chunks in turn, so that a product reads the matrix once, from start to end.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fastml._core.blas cimport product_nanoseconds
from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_LONGEST, FM_STRIP, fm_ops, ops_for

import numpy as np

from fastml._core.packing import aligned_empty


cdef enum:
    BAND = 24  # rows; a multiple of the strip's height
    PANEL = 16  # columns of float32
    LONGEST_CHUNK = 1024
    MOST_WORDS = 1 + LONGEST_CHUNK // 2
    ACROSS = 96  # columns of the result that are found together


cdef class RoundedMatrix:
    """It is filled by rows or by columns, a float32 block at a time."""

    cdef const fm_ops* ops
    cdef object array
    cdef Matrix blocks
    cdef int64_t height, depth, n_chunks
    cdef readonly int64_t chunk

    def __init__(self, int64_t height, int64_t depth):
        self.ops, self.height, self.depth = ops_for(4), height, depth
        if not self.ops.short_strip or min(height, depth) < 1:
            raise ValueError("A rounded matrix needs values, and a processor with AVX2.")
        self.n_chunks = (depth + LONGEST_CHUNK - 1) // LONGEST_CHUNK
        self.chunk = (depth + self.n_chunks - 1) // self.n_chunks
        self.n_chunks = (depth + self.chunk - 1) // self.chunk
        shape = ((height + BAND - 1) // BAND * self.n_chunks, BAND * self.n_words(0))
        self.array = np.empty(shape, np.float32)
        self.blocks = writable(self.array)

    cdef int64_t length(self, int64_t chunk) noexcept nogil:
        return min(self.chunk, self.depth - chunk * self.chunk)

    cdef int64_t n_words(self, int64_t chunk) noexcept nogil:
        return 1 + (self.length(chunk) + 1) // 2

    cdef float* row(self, int64_t i, int64_t chunk) noexcept nogil:
        return <float*>at(self.blocks, i // BAND * self.n_chunks + chunk,
                          i % BAND * self.n_words(chunk))

    def set_rows(self, int64_t top, block, int n_threads):
        """The rows from `top` on."""
        cdef SetRows job = SetRows()
        job.matrix, job.block, job.top = self, readable(block, -1, self.depth, 4), top
        if not 0 <= top <= self.height - job.block.rows:
            raise ValueError("These rows are outside the matrix.")
        job.run(job.block.rows, 20 + self.depth / 4.0, n_threads)

    def set_columns(self, int64_t left, block, int n_threads):
        """The chunk that starts at column `left`, from its transpose."""
        if not 0 <= left < self.depth or left % self.chunk:
            raise ValueError("No chunk starts at this column.")
        cdef SetColumns job = SetColumns()
        job.matrix, job.chunk = self, left // self.chunk
        job.block = readable(block, self.length(job.chunk), self.height, 4)
        job.run((self.height + PANEL - 1) // PANEL, 10 * job.block.rows, n_threads)

    def times(self, b, float least_cosine, int n_threads):
        """This matrix @ b, with each chunk's x . y raised to at least least_cosine |x| |y|."""
        cdef RoundPanels rounding = RoundPanels()
        cdef Multiply job = Multiply()
        rounding.matrix, rounding.b = self, readable(b, self.depth, -1, 4)
        rounding.n_panels = (rounding.b.columns + PANEL - 1) // PANEL
        size = rounding.n_panels * PANEL * self.n_words(0)
        panels = aligned_empty((self.n_chunks, size), b.dtype)
        out = np.empty((self.height, rounding.b.columns), b.dtype)
        job.matrix, job.out = self, writable(out)
        job.least_product = least_cosine * FM_LONGEST * FM_LONGEST
        job.panels = rounding.panels = writable(panels)
        rounding.run(self.n_chunks * rounding.n_panels, 4 * self.chunk, n_threads)
        job.run((self.height + BAND - 1) // BAND,
                product_nanoseconds(2, BAND * self.depth * job.out.columns), n_threads)
        return out


cdef class SetRows(Job):
    cdef RoundedMatrix matrix
    cdef Matrix block
    cdef int64_t top

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, chunk
        for i in range(first, last):
            for chunk in range(self.matrix.n_chunks):
                self.matrix.ops.round_row(<float*>at(self.block, i, chunk * self.matrix.chunk),
                                          self.matrix.length(chunk),
                                          self.matrix.row(self.top + i, chunk))


cdef class SetColumns(Job):
    cdef RoundedMatrix matrix
    cdef Matrix block
    cdef int64_t chunk

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef float panel[MOST_WORDS * PANEL]
        cdef int64_t item, n, i, k, n_words = self.matrix.n_words(self.chunk)
        cdef float* row
        for item in range(first, last):
            n = min(<int64_t>PANEL, self.block.columns - item * PANEL)
            self.matrix.ops.round_columns(<float*>at(self.block, 0, item * PANEL), self.block.rows,
                                          self.block.columns, n, panel)
            for i in range(n):
                row = self.matrix.row(item * PANEL + i, self.chunk)
                for k in range(n_words):
                    memcpy(row + k, panel + k * PANEL + i, 4)


cdef class RoundPanels(Job):
    cdef RoundedMatrix matrix
    cdef Matrix b, panels
    cdef int64_t n_panels

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t item, chunk, left
        for item in range(first, last):
            chunk, left = item // self.n_panels, item % self.n_panels * PANEL
            self.matrix.ops.round_columns(
                <float*>at(self.b, chunk * self.matrix.chunk, left), self.matrix.length(chunk),
                self.b.columns, self.b.columns - left,
                <float*>at(self.panels, chunk, left * self.matrix.n_words(chunk)),
            )


cdef class Multiply(Job):
    cdef RoundedMatrix matrix
    cdef Matrix panels, out
    cdef float least_product  # in the two vectors' units

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t band, chunk, top, bottom, strip, part
        for band in range(first, last):
            top, bottom = band * BAND, min((band + 1) * BAND, self.out.rows)
            memset(at(self.out, top), 0, 4 * (bottom - top) * self.out.columns)
            for chunk in range(self.matrix.n_chunks):
                for strip in range((bottom - top + FM_STRIP - 1) // FM_STRIP):
                    for part in range((self.out.columns + ACROSS - 1) // ACROSS):
                        self.add_strip(chunk, top + strip * FM_STRIP, part * ACROSS)

    cdef void add_strip(self, int64_t chunk, int64_t top, int64_t left) noexcept nogil:
        cdef float strip[FM_STRIP * ACROSS]
        cdef float zeros[ACROSS]
        cdef float least[ACROSS]
        cdef int64_t n_words = self.matrix.n_words(chunk), i, j
        cdef int64_t height = min(<int64_t>FM_STRIP, self.out.rows - top)
        cdef int64_t n = min(<int64_t>ACROSS, self.out.columns - left)
        cdef const float* rows = self.matrix.row(top, chunk)
        cdef const float* panels = <float*>at(self.panels, chunk, left * n_words)
        cdef float* out
        cdef float unit
        memset(zeros, 0, sizeof(zeros))
        self.matrix.ops.short_strip(rows, zeros, height, panels, zeros, n, n_words, strip, ACROSS)
        for j in range(n):
            least[j] = self.least_product * panels[j // PANEL * PANEL * n_words + j % PANEL]
        for i in range(height):
            out, unit = <float*>at(self.out, top + i, left), rows[i * n_words]
            for j in range(n):
                out[j] += max(strip[i * ACROSS + j], unit * least[j])
