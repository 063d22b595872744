"""A large matrix that is rounded to 16 bits, and its products (see csrc/shorts.h).

Its columns are cut into chunks, and each row is rounded apart in each. A panel holds one chunk of
a few rows, word by word. A band of rows holds its panels in turn, so that a product reads the
matrix once, from start to end.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastml._core.blas cimport product_nanoseconds
from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.products cimport Multiplier
from fastml._core.simd cimport FM_LONGEST, fm_ops, ops_for

import numpy as np

from fastml._core.packing import aligned_empty


cdef enum:
    PANEL = 16  # rows, whose words fill a cache line
    LONGEST_CHUNK = 1024
    MOST_WORDS = 1 + LONGEST_CHUNK // 2


cdef class RoundedMatrix:
    """It is filled by rows or by columns, a float32 block at a time."""

    cdef const fm_ops* ops
    cdef object array
    cdef Matrix panels
    cdef int64_t height, depth, n_chunks, n_bands
    cdef readonly int64_t chunk

    def __init__(self, int64_t height, int64_t depth):
        self.ops, self.height, self.depth = ops_for(4), height, depth
        if not self.ops.rounded_product or min(height, depth) < 1:
            raise ValueError("A rounded matrix needs values, and a processor with AVX2.")
        self.n_chunks = (depth + LONGEST_CHUNK - 1) // LONGEST_CHUNK
        self.chunk = (depth + self.n_chunks - 1) // self.n_chunks
        self.n_chunks = (depth + self.chunk - 1) // self.chunk
        self.n_bands = (height + PANEL - 1) // PANEL
        shape = self.n_bands * self.n_chunks, PANEL * self.n_words(0)
        self.array = aligned_empty(shape, np.float32)
        self.array[shape[0] - self.n_chunks:] = 0  # the rows that pad the last band
        self.panels = writable(self.array)

    cdef int64_t length(self, int64_t chunk) noexcept nogil:
        return min(self.chunk, self.depth - chunk * self.chunk)

    cdef int64_t n_words(self, int64_t chunk) noexcept nogil:
        return 1 + (self.length(chunk) + 1) // 2

    cdef float* panel(self, int64_t band, int64_t chunk) noexcept nogil:
        return <float*>at(self.panels, band * self.n_chunks + chunk)

    def set_rows(self, int64_t top, block, int n_threads):
        """The rows from `top` on."""
        cdef SetRows job = SetRows()
        job.matrix, job.block, job.top = self, readable(block, -1, self.depth, 4), top
        if not 0 <= top <= self.height - job.block.rows:
            raise ValueError("These rows are outside the matrix.")
        job.run((top % PANEL + job.block.rows + PANEL - 1) // PANEL, 5 * self.depth, n_threads)

    def set_columns(self, int64_t left, block, int n_threads):
        """The chunk that starts at column `left`, from its transpose."""
        if not 0 <= left < self.depth or left % self.chunk:
            raise ValueError("No chunk starts at this column.")
        cdef SetColumns job = SetColumns()
        job.matrix, job.chunk = self, left // self.chunk
        job.block = readable(block, self.length(job.chunk), self.height, 4)
        job.run(self.n_bands, 4 * job.block.rows, n_threads)


cdef class SetRows(Job):
    cdef RoundedMatrix matrix
    cdef Matrix block
    cdef int64_t top

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef float words[MOST_WORDS]
        cdef int64_t i, chunk, k, before = self.top % PANEL
        cdef float* out
        for i in range(max(first * PANEL - before, 0), min(last * PANEL - before, self.block.rows)):
            for chunk in range(self.matrix.n_chunks):
                self.matrix.ops.round_row(<float*>at(self.block, i, chunk * self.matrix.chunk),
                                          self.matrix.length(chunk), words)
                out = self.matrix.panel((self.top + i) // PANEL, chunk) + (self.top + i) % PANEL
                for k in range(self.matrix.n_words(chunk)):
                    memcpy(out + k * PANEL, words + k, 4)


cdef class SetColumns(Job):
    cdef RoundedMatrix matrix
    cdef Matrix block
    cdef int64_t chunk

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t band
        for band in range(first, last):
            self.matrix.ops.round_columns(
                <float*>at(self.block, 0, band * PANEL), self.block.rows, self.block.columns,
                self.block.columns - band * PANEL, self.matrix.panel(band, self.chunk),
            )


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


cdef class Rounded(Multiplier):
    """A rounded matrix, with each chunk's x . y raised to at least least_cosine |x| |y|."""

    cdef RoundedMatrix matrix
    cdef RoundPanels rounding
    cdef object room
    cdef Matrix last_band  # whole, with the rows that pad it
    cdef float least_product  # in the two vectors' units

    def __init__(self, RoundedMatrix matrix not None, float least_cosine):
        self.height, self.depth, self.itemsize = matrix.height, matrix.depth, 4
        self.rounding, self.least_product = RoundPanels(), least_cosine * FM_LONGEST * FM_LONGEST
        self.matrix = self.rounding.matrix = matrix

    cdef int reserve(self, int64_t width) except -1:
        self.rounding.n_panels = (width + PANEL - 1) // PANEL
        shape = self.matrix.n_chunks, self.rounding.n_panels * PANEL * self.matrix.n_words(0)
        self.room = aligned_empty(shape, np.float32), np.empty((PANEL, width), np.float32)
        self.rounding.panels, self.last_band = writable(self.room[0]), writable(self.room[1])
        return 0

    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil:
        self.rounding.b, self.out = b, out
        self.rounding.run_released(self.matrix.n_chunks * self.rounding.n_panels,
                                   4 * self.matrix.chunk, n_threads)
        return self.run_released(
            self.matrix.n_bands, product_nanoseconds(1, PANEL * self.depth * b.columns), n_threads
        )

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t band, chunk, n_rows, width = self.out.columns
        cdef void* out
        for band in range(first, last):
            n_rows = self.height - band * PANEL
            out = at(self.out, band * PANEL) if n_rows >= PANEL else <void*>self.last_band.data
            for chunk in range(self.matrix.n_chunks):
                self.matrix.ops.rounded_product(
                    self.matrix.panel(band, chunk), <float*>at(self.rounding.panels, chunk),
                    self.matrix.n_words(chunk), width, self.least_product, chunk > 0, <float*>out,
                )
            if n_rows < PANEL:
                memcpy(at(self.out, band * PANEL), out, 4 * n_rows * width)
