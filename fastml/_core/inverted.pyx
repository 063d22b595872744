"""The search among sparse rows, through the rows that each column lists.

A query's columns give its products with all the rows, and so |x|^2 + |y|^2 - 2 x . y. Less what
rounding may have added, that is a lower bound. The few rows that it lets through are measured again
from their differences.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from fastml._core.collect cimport Collector
from fastml._core.parallel cimport Job
from fastml._core.simd cimport ops_for

import numpy as np


cdef enum:
    RUN = 256  # bounds that are tested against one limit


cdef class Compressed:
    """A well-formed CSR matrix in float64 and int64, with rising columns in each row."""

    cdef const int64_t[::1] start, column
    cdef const double[::1] value
    cdef int64_t n_rows

    def __init__(self, matrix):
        self.start, self.column, self.value = matrix.indptr, matrix.indices, matrix.data
        self.n_rows = len(matrix.indptr) - 1


cdef class Scan(Job):
    cdef Collector collector
    cdef Compressed queries, rows, by_column
    cdef const int64_t[::1] listed
    cdef const int64_t[:, ::1] ranges
    cdef const double[::1] query_norms, row_norms
    cdef double[:, ::1] bounds
    cdef double no_limits[RUN]

    cdef double squared_distance(self, int64_t query, int64_t row) noexcept nogil:
        cdef int64_t a = self.queries.start[query], a_end = self.queries.start[query + 1]
        cdef int64_t b = self.rows.start[row], b_end = self.rows.start[row + 1]
        cdef double gap, total = 0
        cdef bint in_query, in_row
        while a < a_end and b < b_end:
            in_query = self.queries.column[a] <= self.rows.column[b]
            in_row = self.rows.column[b] <= self.queries.column[a]
            gap = in_query * self.queries.value[a] - in_row * self.rows.value[b]
            total += gap * gap
            a, b = a + in_query, b + in_row
        for a in range(a, a_end):
            total += self.queries.value[a] * self.queries.value[a]
        for b in range(b, b_end):
            total += self.rows.value[b] * self.rows.value[b]
        return total

    cdef void add_products(self, int64_t query, double* bounds) noexcept nogil:
        cdef int64_t a, e, column
        cdef double factor
        for a in range(self.queries.start[query], self.queries.start[query + 1]):
            column, factor = self.listed[a], -2 * self.queries.value[a]
            if column >= 0:
                for e in range(self.by_column.start[column], self.by_column.start[column + 1]):
                    bounds[self.by_column.column[e]] += factor * self.by_column.value[e]

    cdef void scan(self, int64_t query, const double* bounds, int64_t first,
                   int64_t last) noexcept nogil:
        cdef int32_t hits[RUN]
        cdef int64_t h, row
        cdef double* reach = &self.collector.reach[query]
        cdef double norm = self.query_norms[query]
        while first < last:
            for h in range(self.ops.select_below(bounds + first, min(RUN, last - first),
                                                 reach[0] - norm, self.no_limits, hits)):
                row = first + hits[h]
                if bounds[row] < reach[0] - norm:  # the reach may have fallen
                    self.collector.offer(query, row, self.squared_distance(query, row))
            first += RUN

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef double* bounds = &self.bounds[thread, 0]
        cdef int64_t query, part
        for query in range(first, last):
            memcpy(bounds, &self.row_norms[0], self.rows.n_rows * sizeof(double))
            self.add_products(query, bounds)
            for part in range(0, self.ranges.shape[1], 2):
                self.scan(query, bounds, self.ranges[query, part], self.ranges[query, part + 1])


def scan(Collector collector, queries, rows, by_column, *, listed, query_norms, row_norms, ranges,
         int n_threads):
    """Offer query i the rows from ranges[i, 0] to ranges[i, 1], from [i, 2] to [i, 3], and so on.

    `listed` is the row of `by_column` for each of the queries' values, or -1. The squared norms
    must be short by more than the rounding of a bound.
    """
    cdef Scan job = Scan()
    job.queries, job.rows = Compressed(queries), Compressed(rows)
    job.collector, job.by_column = collector, Compressed(by_column)
    if not (
        collector.n_queries == job.queries.n_rows == len(query_norms) == len(ranges)
        and collector.n_rows == job.rows.n_rows == len(row_norms) > 0
        and len(listed) == len(job.queries.value)
    ):
        raise ValueError("A sparse search needs an entry for each query and each row.")
    job.listed, job.query_norms, job.row_norms, job.ranges = listed, query_norms, row_norms, ranges
    job.bounds, job.ops = np.empty((n_threads, job.rows.n_rows)), ops_for(sizeof(double))
    for place in range(RUN):
        job.no_limits[place] = -INFINITY
    job.run(job.queries.n_rows, 500 + job.rows.n_rows + len(job.rows.value) / 16.0, n_threads)
