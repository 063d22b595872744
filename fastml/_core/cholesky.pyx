"""Cholesky's factorization and its solves, by blocks that do not depend on the thread count.

A symmetric matrix is the same in either order, so LAPACK works on it in place, by columns. BLAS
must be held to one thread while this runs.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm, dtrsm, sgemm, strsm
from scipy.linalg.cython_lapack cimport dpotrf, spotrf

from fastml._core.blas cimport product_nanoseconds
from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job

import numpy as np


cdef enum:
    BLOCK = 128
    TILE = 384
    SIDES = 96


cdef class Panel(Job):
    """The columns from `left`, `width` wide. Items are tiles of their rows from `top` down."""

    cdef Matrix a
    cdef int n, left, width, top
    cdef int64_t n_tiles
    cdef bint is_solving

    cdef int sweep(self, int top, bint is_solving, int n_threads) except -1:
        cdef int depth = self.width // 2 if is_solving else self.left
        self.top, self.is_solving = top, is_solving
        self.n_tiles = 2 * ((self.n - top + 2 * TILE - 1) // (2 * TILE))
        if not (self.n_tiles and depth + is_solving):
            return 0
        cdef double size = <double>(self.n - top) / self.n_tiles * self.width * depth
        return self.run(self.n_tiles, product_nanoseconds(self.a.itemsize, size), n_threads)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t tile, top, bottom
        for tile in range(first, last):
            top = self.top + (self.n - self.top) * tile // self.n_tiles
            bottom = self.top + (self.n - self.top) * (tile + 1) // self.n_tiles
            if self.is_solving:
                self.solve(top, bottom - top)
            else:
                self.update(top, bottom - top)

    cdef void update(self, int top, int height) noexcept nogil:
        # A[rows, panel] -= L[rows, earlier] L[panel, earlier]'
        cdef void* rows = at(self.a, 0, top)
        cdef void* own = at(self.a, 0, self.left)
        cdef void* out = at(self.a, self.left, top)
        cdef double one = 1, minus = -1
        cdef float one32 = 1, minus32 = -1
        if self.a.itemsize == 4:
            sgemm(b"N", b"T", &height, &self.width, &self.left, &minus32, <float*>rows, &self.n,
                  <float*>own, &self.n, &one32, <float*>out, &self.n)
        else:
            dgemm(b"N", b"T", &height, &self.width, &self.left, &minus, <double*>rows, &self.n,
                  <double*>own, &self.n, &one, <double*>out, &self.n)

    cdef void solve(self, int top, int height) noexcept nogil:
        # L[rows, panel] = A[rows, panel] / L[panel, panel]'
        cdef void* corner = at(self.a, self.left, self.left)
        cdef void* out = at(self.a, self.left, top)
        cdef double one = 1
        cdef float one32 = 1
        if self.a.itemsize == 4:
            strsm(b"R", b"L", b"T", b"N", &height, &self.width, &one32, <float*>corner, &self.n,
                  <float*>out, &self.n)
        else:
            dtrsm(b"R", b"L", b"T", b"N", &height, &self.width, &one, <double*>corner, &self.n,
                  <double*>out, &self.n)

    cdef bint factor_corner(self) noexcept nogil:
        cdef void* corner = at(self.a, self.left, self.left)
        cdef int failed = 0, column
        if self.a.itemsize == 4:
            spotrf(b"L", &self.width, <float*>corner, &self.n, &failed)
        else:
            dpotrf(b"L", &self.width, <double*>corner, &self.n, &failed)
        for column in range(self.left, self.left + self.width):
            memset(at(self.a, column), 0, column * self.a.itemsize)
        return not failed


def factorize(matrix, int n_threads):
    """The lower triangular L with L L' = matrix, in its memory; None unless that is definite."""
    cdef Panel panel = Panel()
    cdef int left
    panel.a = writable(matrix, len(matrix), len(matrix))
    panel.n = len(matrix)
    for left in range(0, panel.n, BLOCK):
        panel.left, panel.width = left, min(BLOCK, panel.n - left)
        panel.sweep(left, False, n_threads)
        if not panel.factor_corner():
            return None
        panel.sweep(left + panel.width, True, n_threads)
    return matrix.T


cdef class Substitution(Job):
    """Triangular solves with the factor from its row `corner` on. Items are blocks of sides."""

    cdef Matrix factor, sides
    cdef int corner, per_block
    cdef bint is_identity

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t item, block, n_blocks = (self.sides.rows - 1) // self.per_block + 1
        for item in range(first, last):
            # An identity's later columns start with more zeros, so long and short ones alternate.
            block = item // 2 if item % 2 == 0 else n_blocks - 1 - item // 2
            self.substitute(b"N", block * self.per_block)
            if not self.is_identity:
                self.substitute(b"T", block * self.per_block)

    cdef void substitute(self, char* form, int top) noexcept nogil:
        cdef int skip = top if self.is_identity else 0
        cdef int n = self.factor.rows, stride = self.sides.columns, size = stride - skip
        cdef int count = min(self.per_block, self.sides.rows - top)
        cdef void* lower = at(self.factor, self.corner + skip, self.corner + skip)
        cdef void* out = at(self.sides, top, skip)
        cdef double one = 1
        cdef float one32 = 1
        if self.factor.itemsize == 4:
            strsm(b"L", b"L", form, b"N", &size, &count, &one32, <float*>lower, &n, <float*>out,
                  &stride)
        else:
            dtrsm(b"L", b"L", form, b"N", &size, &count, &one, <double*>lower, &n, <double*>out,
                  &stride)


cdef substituted(factor, sides, bint is_identity, int n_threads):
    cdef Substitution job = Substitution()
    by_columns = factor.T
    job.factor = readable(by_columns, len(factor), len(factor))
    job.sides = writable(sides, -1, -1, job.factor.itemsize)
    job.corner, job.is_identity = job.factor.rows - job.sides.columns, is_identity
    if job.corner < 0 or (job.corner and not is_identity):
        raise ValueError("A solve needs a side as long as its factor.")
    job.per_block = SIDES if job.sides.rows > 2 * SIDES else max(16, (job.sides.rows + 1) // 2)
    cost = product_nanoseconds(job.factor.itemsize, job.sides.columns ** 2.0 * job.per_block / 2)
    job.run((job.sides.rows + job.per_block - 1) // job.per_block, cost, n_threads)
    return sides


def solve(factor, sides, int n_threads):
    """X with L L' X = sides, for the L that `factorize` gave."""
    return substituted(factor, np.array(sides.T, order="C"), False, n_threads).T.copy()


def inverse_root(factor, int n_last, int n_threads):
    """W for which W W' is the last n_last rows and columns of the inverse of L L'."""
    return substituted(factor, np.eye(n_last, dtype=factor.dtype), True, n_threads)
