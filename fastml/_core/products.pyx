"""Matrix products, split into blocks that do not depend on the thread count.

BLAS must be held to one thread while these run.
"""

from cython cimport floating
from libc.string cimport memset

from fastml._core.blas cimport gemm, product_nanoseconds
from fastml._core.matrix cimport at, readable, writable
from fastml._core.simd cimport ops_for

import numpy as np

from fastml._core.packing import aligned_empty


cdef enum:
    BAND = 24  # rows, of which our own kernel takes a whole number
    RUN = 256  # values that are summed in float64 at a time


cdef class Multiplier(Job):
    """A matrix (height, depth), which multiplies others from the left. One thread may use it."""

    cdef int reserve(self, int64_t width) except -1:
        """Make room to multiply by so many columns."""
        return 0

    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil:
        """Set `out` to this matrix times b, whose width was the last to be reserved."""
        return 0

    def times(self, b, int n_threads):
        """This matrix @ b."""
        cdef Matrix right = readable(b, self.depth, -1, self.itemsize)
        out = np.empty((self.height, right.columns), b.dtype)
        cdef Matrix result = writable(out)
        self.reserve(right.columns)
        with nogil:
            self.multiply(right, result, n_threads)
        return out


cdef int64_t even_blocks(int64_t size, int64_t longest) noexcept nogil:
    # An even number of equal blocks keeps two threads equally busy.
    return 1 if size < 32 else 2 * ((size + 2 * longest - 1) // (2 * longest))


cdef inline int64_t block_start(int64_t size, int64_t block, int64_t n_blocks) noexcept nogil:
    if block == n_blocks:
        return size
    cdef int64_t start = size * block // n_blocks
    return start - start % BAND if size > 4 * BAND * n_blocks else start


cdef inline bint cleared(Matrix b, Matrix out) noexcept nogil:
    # A product with no terms or no values is all zeros, and BLAS would refuse it.
    if b.rows and out.rows and out.columns:
        return False
    memset(out.data, 0, out.rows * out.columns * out.itemsize)
    return True


cdef class Dense(Multiplier):
    """The matrix a."""

    cdef object array
    cdef Matrix a
    cdef int64_t n_blocks

    def __init__(self, a):
        self.array, self.a = a, readable(a)
        self.height, self.depth, self.itemsize = self.a.rows, self.a.columns, self.a.itemsize

    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil:
        if cleared(b, out):
            return 0
        cdef double row_cost = product_nanoseconds(b.itemsize, b.rows * b.columns)
        self.b, self.out = b, out
        self.n_blocks = even_blocks(self.height, max(64, min(512, <int64_t>(5e7 / row_cost))))
        return self.run_released(self.n_blocks, row_cost * self.height / self.n_blocks, n_threads)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t top = block_start(self.height, first, self.n_blocks)
        cdef int64_t bottom = block_start(self.height, last, self.n_blocks)
        gemm(self.itemsize, False, bottom - top, self.b.columns, self.depth,
             at(self.a, top), self.depth, self.b.data, False, at(self.out, top))


cdef void add_parts(const floating* parts, int64_t n_parts, int64_t size,
                    floating* out) noexcept nogil:
    cdef double total[RUN]
    cdef int64_t run, part, i, n
    for run in range((size + RUN - 1) // RUN):
        n = min(<int64_t>RUN, size - run * RUN)
        memset(total, 0, sizeof(total))
        for part in range(n_parts):
            for i in range(n):
                total[i] += parts[part * size + run * RUN + i]
        for i in range(n):
            out[run * RUN + i] = <floating>total[i]


cdef class Transposed(Multiplier):
    """The matrix a', by bands of the result and, for a long sum, by chunks added in float64."""

    cdef object array, room
    cdef Matrix a, parts
    cdef int64_t n_bands, n_chunks
    cdef double cost

    def __init__(self, a):
        self.array, self.a = a, readable(a)
        self.height, self.depth, self.itemsize = self.a.columns, self.a.rows, self.a.itemsize

    cdef int reserve(self, int64_t width) except -1:
        cdef int64_t size = max(self.height * width, 1)
        self.cost = product_nanoseconds(self.itemsize, <double>max(self.depth, 1) * size)
        # A thread that takes a chunk reads only the rows that it has just worked on.
        self.n_chunks = min(even_blocks(self.depth, 1024), 32, 2**18 // size // 2 * 2) or 1
        longest = max(16, min(384, <int64_t>(self.height * 2e8 / self.cost)))
        is_whole = self.n_chunks > 1 and self.height <= min(longest, 128)
        self.n_bands = 1 if is_whole else even_blocks(self.height, longest)
        if self.n_chunks > 1:
            self.room = aligned_empty((self.n_chunks * self.height, width), self.array.dtype)
            self.parts = writable(self.room)
        return 0

    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil:
        if cleared(b, out):
            return 0
        cdef int64_t n_items = self.n_bands * self.n_chunks, size = out.rows * out.columns
        self.b, self.out = b, self.parts if self.n_chunks > 1 else out
        self.run_released(n_items, self.cost / n_items, n_threads)
        if self.n_chunks > 1 and self.itemsize == 4:
            add_parts(<float*>self.parts.data, self.n_chunks, size, <float*>out.data)
        elif self.n_chunks > 1:
            add_parts(<double*>self.parts.data, self.n_chunks, size, <double*>out.data)
        return 0

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t item, band, chunk, left, right, top, bottom
        for item in range(first, last):
            chunk, band = item // self.n_bands, item % self.n_bands
            left = block_start(self.height, band, self.n_bands)
            right = block_start(self.height, band + 1, self.n_bands)
            top = self.depth * chunk // self.n_chunks
            bottom = self.depth * (chunk + 1) // self.n_chunks
            gemm(self.itemsize, True, right - left, self.b.columns, bottom - top,
                 at(self.a, top, left), self.height, at(self.b, top), False,
                 at(self.out, chunk * self.height + left))


cdef class Sparse(Multiplier):
    """A well-formed CSR matrix."""

    cdef object array
    cdef const int64_t[::1] start, columns
    cdef Matrix values

    def __init__(self, a):
        self.start = np.ascontiguousarray(a.indptr, np.int64)
        # Even a matrix of zeros needs an address.
        self.columns = np.ascontiguousarray(a.indices if len(a.indices) else [0], np.int64)
        self.array = np.ascontiguousarray(a.data)
        self.values = readable(self.array)
        (self.height, self.depth), self.itemsize = a.shape, self.values.itemsize

    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil:
        cdef double per_row = <double>self.values.columns / max(self.height, 1)
        self.b, self.out, self.ops = b, out, ops_for(b.itemsize)
        return self.run_released(self.height, 10 + per_row * (1 + b.columns / 8.0), n_threads)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, start
        for i in range(first, last):
            start = self.start[i]
            self.ops.sparse_row_product(
                at(self.values, 0, start), &self.columns[0] + start, self.start[i + 1] - start,
                self.b.data, self.b.columns, at(self.out, i),
            )


def product(a, b, int n_threads):
    """a @ b"""
    return Dense(a).times(b, n_threads)


def cross_product(a, b, int n_threads):
    """a.T @ b"""
    return Transposed(a).times(b, n_threads)
