"""Whole matrices of distances."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastml._core.matrix cimport Matrix, at, get, put, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_SQEUCLIDEAN, ops_for
from fastml._core.tiles cimport MAX_TILE, Sweep, Tile

import numpy as np


cdef enum Form:
    SQUARED
    ROOT
    ARC


FORMS = {"sqeuclidean": SQUARED, "euclidean": ROOT, "fisher": ARC}


cdef class Pairwise(Sweep):
    cdef Matrix exact_rows, exact_columns, row_limit, column_limit, out
    cdef Form form

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef int32_t near[MAX_TILE]
        cdef int64_t h, n = right - left, size = self.out.itemsize
        cdef int64_t count = self.ops.select_below(
            squared, n, get(self.row_limit.data, i, size), at(self.column_limit, 0, left), near
        )
        for h in range(count):
            put(squared, near[h], size, self.ops.pair_distance(
                FM_SQEUCLIDEAN, at(self.exact_rows, i), at(self.exact_columns, left + near[h]),
                self.exact_rows.columns,
            ))
        if self.form == ARC:
            self.ops.angles(squared, n, 2, 0, at(self.out, i, left))
        elif self.form == ROOT:
            self.ops.roots(squared, n, 1, at(self.out, i, left))
        else:
            memcpy(at(self.out, i, left), squared, n * size)


def from_products(rows, columns, exact_rows, exact_columns, form, int n_threads):
    """Distances by the tile loop. For "fisher", the rows are square roots of distributions.

    A product loses about eps (|x|^2 + |y|^2), so pairs that are near beside their norms are
    measured again from their differences.
    """
    cdef Pairwise job = Pairwise()
    job.attach(rows, columns)
    cdef int64_t size = job.rows.itemsize
    job.exact_rows = readable(exact_rows, job.rows.rows, -1, size)
    job.exact_columns = readable(exact_columns, job.n_columns, job.exact_rows.columns, size)
    near = 2.0**-6 if size == 4 else 2.0**-12
    row_limit, column_limit = rows.norms * near, columns.norms * near
    job.row_limit, job.column_limit = readable(row_limit), readable(column_limit)
    out = np.empty((job.rows.rows, job.n_columns), exact_rows.dtype)
    job.out, job.form = writable(out), FORMS[form]
    job.all_pairs(n_threads)
    return out


cdef class Chi2(Job):
    cdef Matrix rows, columns, out
    cdef int64_t band

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, left = 0
        while left < self.columns.rows:  # a band of columns stays in the cache
            for i in range(8 * first, min(8 * last, self.rows.rows)):
                self.ops.chi2_row(at(self.rows, i), at(self.columns, left),
                                  min(self.band, self.columns.rows - left), self.rows.columns,
                                  at(self.out, i, left))
            left += self.band


def chi2(rows, columns, int n_threads):
    """Half the sum of (p - q)^2 / (p + q), for all pairs."""
    cdef Chi2 job = Chi2()
    job.rows = readable(rows)
    job.columns = readable(columns, -1, job.rows.columns, job.rows.itemsize)
    out = np.empty((job.rows.rows, job.columns.rows), rows.dtype)
    job.out, job.ops = writable(out), ops_for(job.rows.itemsize)
    job.band = 1 + 2048 // (1 + job.rows.columns)
    job.run((job.rows.rows + 7) // 8, 8 * job.columns.rows * (3 + job.rows.columns / 3.0),
            n_threads)
    return out


cdef class Listed(Job):
    cdef Matrix rows
    cdef const int64_t[:, ::1] others
    cdef double[:, ::1] out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j
        for i in range(first, last):
            for j in range(self.others.shape[1]):
                if self.others[i, j] >= 0:
                    self.out[i, j] = self.ops.pair_distance(
                        FM_SQEUCLIDEAN, at(self.rows, i), at(self.rows, self.others[i, j]),
                        self.rows.columns,
                    )


def listed(rows, others, int n_threads):
    """The squared distance from row i to each of the rows others[i]; 0 for an index of -1."""
    cdef Listed job = Listed()
    out = np.zeros(others.shape)
    job.rows, job.others, job.out = readable(rows, len(others)), others, out
    job.ops = ops_for(job.rows.itemsize)
    job.run(job.rows.rows, others.shape[1] * (8 + job.rows.columns / 4.0), n_threads)
    return out
