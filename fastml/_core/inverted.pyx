"""The search among sparse rows, through the rows that each column lists.

A query's columns give its products with all the rows, and so |x|^2 + |y|^2 - 2 x . y. Less what
rounding may have added, that is a lower bound. The few rows that it lets through are measured again
from their differences. Under the cosine, the bound is that of rows of length 1.

That is exact, and its work is queries x rows. `shortlist` instead reads a bounded number of each
query's listed rows, and `grouped_products` then measures those that it found.
"""

from libc.math cimport INFINITY, ilogb, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastml._core.collect cimport Collector
from fastml._core.parallel cimport Job
from fastml._core.simd cimport fm_squared_chord, ops_for

import numpy as np


cdef enum:
    RUN = 256  # bounds that are tested against one limit
    GRADES = 64  # of a column's cost for what it may add, in powers of two


cdef class Compressed:
    """A well-formed CSR matrix in float64, with rising int32 columns in each row."""

    cdef const int64_t[::1] start
    cdef const int32_t[::1] column
    cdef const double[::1] value
    cdef int64_t n_rows

    def __init__(self, matrix):
        self.start, self.column, self.value = matrix.indptr, matrix.indices, matrix.data
        self.n_rows = len(matrix.indptr) - 1


def squared_norms(matrix):
    """Each row's squared length, for what `Compressed` takes."""
    cdef Compressed rows = Compressed(matrix)
    cdef double[::1] norms = np.empty(rows.n_rows)
    cdef int64_t row, e
    cdef double total
    with nogil:
        for row in range(rows.n_rows):
            total = 0
            for e in range(rows.start[row], rows.start[row + 1]):
                total += rows.value[e] * rows.value[e]
            norms[row] = total
    return norms.base


cdef class Scan(Job):
    cdef Collector collector
    cdef Compressed queries, rows, by_column
    cdef const int32_t[::1] listed
    cdef const int64_t[:, ::1] ranges
    cdef const double[::1] query_norms, row_norms, short_query_norms, short_row_norms
    cdef double[:, ::1] bounds
    cdef double no_limits[RUN]
    cdef bint is_cosine, ids_rise

    cdef inline double measure(self, int64_t query, int64_t row, double bound) noexcept nogil:
        if bound == self.short_row_norms[row]:  # their product is 0, to the last digit of the sum
            return 2 if self.is_cosine else self.query_norms[query] + self.row_norms[row]
        if self.is_cosine:
            return fm_squared_chord(self.product(query, row), self.query_norms[query],
                                    self.row_norms[row])
        return self.squared_distance(query, row)

    cdef double product(self, int64_t query, int64_t row) noexcept nogil:
        cdef int64_t a = self.queries.start[query], b = self.rows.start[row], gap
        cdef double total = 0
        while a < self.queries.start[query + 1] and b < self.rows.start[row + 1]:
            gap = self.queries.column[a] - self.rows.column[b]
            total += (gap == 0) * self.queries.value[a] * self.rows.value[b]
            a, b = a + (gap <= 0), b + (gap >= 0)
        return total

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
        cdef double factor, gain = -2
        if self.is_cosine and self.query_norms[query]:
            gain /= sqrt(self.query_norms[query])
        for a in range(self.queries.start[query], self.queries.start[query + 1]):
            column, factor = self.listed[a], gain * self.queries.value[a]
            if column >= 0:
                for e in range(self.by_column.start[column], self.by_column.start[column + 1]):
                    bounds[self.by_column.column[e]] += factor * self.by_column.value[e]

    cdef void scan(self, int64_t query, const double* bounds, int64_t first,
                   int64_t last) noexcept nogil:
        cdef int32_t hits[RUN]
        cdef int64_t h, row
        cdef double* reach = &self.collector.reach[query]
        cdef double norm = self.short_query_norms[query], most = INFINITY, distance
        while first < last:
            for h in range(self.ops.select_below(bounds + first, min(RUN, last - first),
                                                 min(reach[0] - norm, most), self.no_limits, hits)):
                row = first + hits[h]
                if bounds[row] < reach[0] - norm:  # the reach may have fallen
                    distance = self.measure(query, row, bounds[row])
                    if self.collector.offer(query, row, distance):
                        continue
                    if self.is_cosine and self.ids_rise and distance <= 2:
                        most = self.short_row_norms[row]  # later rows at a right angle lose too
            first += RUN

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef double* bounds = &self.bounds[thread, 0]
        cdef int64_t query, part
        for query in range(first, last):
            memcpy(bounds, &self.short_row_norms[0], self.rows.n_rows * sizeof(double))
            self.add_products(query, bounds)
            for part in range(0, self.ranges.shape[1], 2):
                self.scan(query, bounds, self.ranges[query, part], self.ranges[query, part + 1])


def scan(Collector collector, queries, rows, by_column, *, listed, query_norms, row_norms, ranges,
         bint is_cosine, bint ids_rise, int n_threads):
    """Offer query i the rows from ranges[i, 0] to ranges[i, 1], from [i, 2] to [i, 3], and so on.

    `listed` is the row of `by_column` for each of the queries' values, or -1. Each of the norms is
    a pair: the squared lengths, and those of the bound, which are short by more than its rounding.
    """
    cdef Scan job = Scan()
    job.queries, job.rows = Compressed(queries), Compressed(rows)
    job.collector, job.by_column = collector, Compressed(by_column)
    if not (
        {collector.n_queries} == {job.queries.n_rows, len(ranges), *map(len, query_norms)}
        and {collector.n_rows} == {job.rows.n_rows, *map(len, row_norms)} != {0}
        and len(listed) == len(job.queries.value)
    ):
        raise ValueError("A sparse search needs an entry for each query and each row.")
    job.query_norms, job.short_query_norms = query_norms
    job.row_norms, job.short_row_norms = row_norms
    job.listed, job.ranges, job.is_cosine, job.ids_rise = listed, ranges, is_cosine, ids_rise
    job.bounds, job.ops = np.empty((n_threads, job.rows.n_rows)), ops_for(sizeof(double))
    for place in range(RUN):
        job.no_limits[place] = -INFINITY
    job.run(job.queries.n_rows, 500 + job.rows.n_rows + len(job.rows.value) / 16.0, n_threads)


cdef class Narrow:
    """A well-formed CSR matrix in float32 and int32. A row's columns may be in any order."""

    cdef const int32_t[::1] start, column
    cdef const float[::1] value
    cdef int64_t n_rows, n_columns

    def __init__(self, matrix):
        self.start, self.column, self.value = matrix.indptr, matrix.indices, matrix.data
        self.n_rows, self.n_columns = matrix.shape


cdef class Shortlist(Job):
    cdef Collector collector
    cdef Narrow queries, by_column
    cdef const int64_t[::1] asked
    cdef const float[::1] weights
    cdef float[:, ::1] products
    cdef int32_t[:, ::1] met
    cdef int64_t budget

    cdef inline int64_t length(self, int64_t a) noexcept nogil:
        cdef int64_t column = self.queries.column[a]
        if not self.weights[column] * self.queries.value[a] > 0:
            return 0
        return self.by_column.start[column + 1] - self.by_column.start[column]

    cdef inline int grade(self, int64_t a) noexcept nogil:
        cdef double value = self.queries.value[a]
        cdef double gain = self.weights[self.queries.column[a]] * value * value
        return min(max(ilogb(self.length(a) / gain), 0), GRADES - 1)

    cdef int64_t add_products(self, int64_t query, float* products, int32_t* met) noexcept nogil:
        """Read the query's cheapest columns, and return how many rows they list."""
        cdef int64_t costs[GRADES]
        cdef int64_t a, e, length, first, n_met = 0, spare = self.budget
        cdef int last = 0, grade
        cdef int32_t row
        cdef float factor
        cdef const int32_t* listed = &self.by_column.column[0]
        cdef const float* values = &self.by_column.value[0]
        memset(costs, 0, sizeof(costs))
        for a in range(self.queries.start[query], self.queries.start[query + 1]):
            if self.length(a):
                costs[self.grade(a)] += self.length(a)
        while last < GRADES and costs[last] <= spare:
            spare -= costs[last]
            last += 1
        for a in range(self.queries.start[query], self.queries.start[query + 1]):
            length = self.length(a)
            grade = self.grade(a) if length else GRADES + 1
            if grade > last:
                continue
            if grade == last:  # these share what is left
                length = min(length, spare)
                spare -= length
            first = self.by_column.start[self.queries.column[a]]
            factor = self.weights[self.queries.column[a]] * self.queries.value[a]
            for e in range(first, first + length):
                row = listed[e]
                met[n_met] = row
                n_met += products[row] == 0
                products[row] += factor * values[e]
        return n_met

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef float* products = &self.products[thread, 0]
        cdef int32_t* met = &self.met[thread, 0]
        cdef double* reach = &self.collector.reach[0]
        cdef int64_t query, at
        cdef float product
        for query in range(first, last):
            for at in range(self.add_products(self.asked[query], products, met)):
                product = products[met[at]]
                products[met[at]] = 0
                if product > 0 and -product <= reach[query]:
                    self.collector.offer(query, met[at], -product)


def shortlist(Collector collector, queries, by_column, *, asked, weights, int64_t budget,
              int n_threads):
    """Offer each asked row of `queries` the rows that share a column with it, at minus a product.

    The product is weighted, and sums only the columns that list the fewest rows for what they may
    add, up to `budget` entries in all. No value is negative.
    """
    cdef Shortlist job = Shortlist()
    job.collector, job.queries, job.by_column = collector, Narrow(queries), Narrow(by_column)
    if not (
        collector.n_queries == len(asked)
        and collector.n_rows == job.by_column.n_columns
        and job.queries.n_columns == job.by_column.n_rows == len(weights)
        and budget > 0
    ):
        raise ValueError("A shortlist needs an entry for each query, each row and each column.")
    if not (len(asked) and len(job.by_column.value)):
        return
    job.asked, job.weights, job.budget = asked, weights, budget
    job.products = np.zeros((n_threads, collector.n_rows), np.float32)
    job.met = np.empty((n_threads, budget + 1), np.int32)
    job.run(len(asked), 500 + min(budget, len(job.by_column.value) / 16.0), n_threads)


cdef class GroupedProducts(Job):
    cdef Narrow first, second
    cdef const int64_t[:, ::1] ends
    cdef const int32_t[::1] groups
    cdef float[:, ::1] spread, out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef float* spread = &self.spread[thread, 0]
        cdef int64_t pair = first, row, other, e
        cdef int32_t column
        while pair < last:
            row = self.ends[pair, 0]
            for e in range(self.first.start[row], self.first.start[row + 1]):
                spread[self.first.column[e]] = self.first.value[e]
            while pair < last and self.ends[pair, 0] == row:
                other = self.ends[pair, 1]
                for e in range(self.second.start[other], self.second.start[other + 1]):
                    column = self.second.column[e]
                    if spread[column] != 0:
                        self.out[pair, self.groups[column]] += spread[column] * self.second.value[e]
                pair += 1
            for e in range(self.first.start[row], self.first.start[row + 1]):
                spread[self.first.column[e]] = 0


def grouped_products(first, second, ends, *, groups, int64_t n_groups, int n_threads):
    """For each pair of a row of `first` and one of `second`, their product in each column group."""
    cdef GroupedProducts job = GroupedProducts()
    job.first, job.second = Narrow(first), Narrow(second)
    if not (job.first.n_columns == job.second.n_columns == len(groups) and ends.shape[1] == 2):
        raise ValueError("Grouped products need two rows for each pair, and each column's group.")
    out = np.zeros((len(ends), n_groups), np.float32)
    if len(ends) and len(groups):
        job.ends, job.groups, job.out = ends, groups, out
        job.spread = np.zeros((n_threads, len(groups)), np.float32)
        job.run(len(ends), 20 + 2.0 * len(job.second.value) / job.second.n_rows, n_threads)
    return out
