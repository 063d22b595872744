"""Exact searches: the nearest few rows, and every row inside a radius.

The tile loop supplies float32 lower bounds on the squared distances. Only a pair whose bound
is low enough to matter is measured again, from the rows themselves. A bound times `unit` is
in the rows' own units.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastml._core.matrix cimport Matrix, at, get, readable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_CHI2, FM_SQEUCLIDEAN, fm_distance, fm_ops, ops_for
from fastml._core.tiles cimport MAX_TILE, Sweep, Tile

import numpy as np


cdef inline bint precedes(double distance, int64_t id, double other,
                          int64_t other_id) noexcept nogil:
    return (distance < other) | ((distance == other) & (id < other_id))


cdef inline void replace_last(double* distances, int64_t* ids, int64_t k, double distance,
                              int64_t id) noexcept nogil:
    # The k (distance, id) pairs are a heap with the last in order at its root.
    cdef int64_t slot = 0, child = 1
    while child < k:
        if child + 1 < k:
            child += precedes(distances[child], ids[child], distances[child + 1], ids[child + 1])
        if not precedes(distance, id, distances[child], ids[child]):
            break
        distances[slot], ids[slot] = distances[child], ids[child]
        slot, child = child, 2 * child + 1
    distances[slot], ids[slot] = distance, id


cdef class Heaps(Job):
    """Each row's k least (distance, id) pairs. Running it puts them in order."""

    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] ids
    cdef int64_t k

    def __init__(self, int64_t n_rows, int64_t k):
        self.distances, self.ids = np.full((n_rows, k), np.inf), np.full((n_rows, k), -1, np.int64)
        self.k = k

    @cython.final
    cdef inline double offer(self, int64_t i, double distance, int64_t id) noexcept nogil:
        # Returns the distance to beat.
        if precedes(distance, id, self.distances[i, 0], self.ids[i, 0]):
            replace_last(&self.distances[i, 0], &self.ids[i, 0], self.k, distance, id)
        return self.distances[i, 0]

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, end, id
        cdef double distance
        for i in range(first, last):
            for end in range(self.k - 1, 0, -1):
                distance, id = self.distances[i, end], self.ids[i, end]
                self.distances[i, end], self.ids[i, end] = self.distances[i, 0], self.ids[i, 0]
                replace_last(&self.distances[i, 0], &self.ids[i, 0], end, distance, id)

    cdef tuple in_order(self, int n_threads):
        self.run(self.distances.shape[0], 20 * self.k, n_threads)
        return self.distances.base, self.ids.base


cdef class Filter(Sweep):
    """Measures the pairs whose bound is under the limit of the row or of the column."""

    cdef Matrix exact_rows, exact_columns
    cdef const fm_ops* exact_ops
    cdef fm_distance distance
    cdef double per_unit
    cdef float[::1] limit, column_limit

    cdef int prepare(self, rows, bounds, exact_rows, exact_columns) except -1:
        self.attach(rows, bounds.columns)
        readable(rows.values, -1, -1, sizeof(float))
        self.exact_rows = readable(exact_rows, self.rows.rows)
        self.exact_columns = readable(exact_columns, self.n_columns, self.exact_rows.columns,
                                      self.exact_rows.itemsize)
        self.exact_ops, self.per_unit = ops_for(self.exact_rows.itemsize), 1 / bounds.unit
        return 0

    cdef int sweep(self, ranges, bint rows_are_columns, int n_threads) except -1:
        """Visit the pairs inside each (first, last) of `ranges`, or with None, all pairs.

        Among one set of rows, a range lists only later rows, and a pair counts for both.
        """
        self.column_limit = np.full(MAX_TILE, -np.inf, np.float32)
        if ranges is None:
            return self.all_pairs(n_threads)
        for first, last in ranges:
            if rows_are_columns:
                self.column_limit = self.limit
                self.later_pairs(first, last, n_threads)
            else:
                self.set_ranges(first, last)
                self.all_pairs(n_threads)
        return 0

    cdef void found(self, int64_t i, int64_t j, double distance) noexcept nogil:
        pass

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef int32_t hits[MAX_TILE]
        cdef float* limit = &self.limit[i]
        cdef float* limits = &self.column_limit[left if self.each_pair_once else 0]
        cdef int64_t h, j
        for h in range(self.ops.select_below(squared, right - left, limit[0], limits, hits)):
            j = hits[h]
            if (<float*>squared)[j] < max(limit[0], limits[j]):  # the limit may have fallen
                self.found(i, left + j, self.exact_ops.pair_distance(
                    self.distance, at(self.exact_rows, i), at(self.exact_columns, left + j),
                    self.exact_rows.columns,
                ))


cdef class Nearest(Filter):
    cdef Heaps heaps
    cdef const int64_t[::1] ids

    cdef void found(self, int64_t i, int64_t j, double distance) noexcept nogil:
        self.limit[i] = <float>(self.per_unit * self.heaps.offer(i, distance, self.ids[j]))
        if self.each_pair_once:
            self.limit[j] = <float>(self.per_unit * self.heaps.offer(j, distance, self.ids[i]))


def nearest(rows, bounds, exact_rows, exact_columns, *, ids, int64_t k, bint chi2, int n_threads,
            ranges=None):
    """The k nearest columns of each row: squared (or chi-squared) distances, and their ids.

    Ties go to the lower id, and missing neighbours are (inf, -1). See `Filter.sweep` for `ranges`.
    """
    cdef Nearest job = Nearest()
    job.prepare(rows, bounds, exact_rows, exact_columns)
    if len(ids) != job.n_columns:
        raise ValueError("A search needs an id for each column.")
    job.heaps, job.ids = Heaps(job.rows.rows, k), ids
    job.distance = FM_CHI2 if chi2 else FM_SQEUCLIDEAN
    job.limit = np.full(job.rows.rows, np.inf, np.float32)
    if k:
        job.sweep(ranges, rows is bounds.rows, n_threads)
    return job.heaps.in_order(n_threads)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL
    return (x ^ x >> 29) * 0x9E3779B97F4A7C15ULL >> 24


cdef class Impostors(Filter):
    cdef const double[:, ::1] thresholds, weights
    cdef const double[::1] reach, radius
    cdef const int64_t[::1] offsets
    cdef int32_t[::1] slots
    cdef int64_t[::1] counts
    cdef double[::1] hinge
    cdef bint squared

    cdef inline void offer(self, int64_t i, int64_t j, double distance) noexcept nogil:
        cdef int64_t t, slot = self.counts[i], capacity = self.offsets[i + 1] - self.offsets[i]
        cdef double violation, cost = 0
        self.counts[i] = slot + 1
        if slot >= capacity > 0:  # reservoir sampling: every impostor is as likely to stay
            slot = scramble(<uint64_t>i << 32 | <uint64_t>j) % <uint64_t>(slot + 1)
        if slot < capacity:
            self.slots[self.offsets[i] + slot] = <int32_t>j
        if distance < self.radius[i]:
            for t in range(self.thresholds.shape[1]):
                violation = max(self.thresholds[i, t] - distance, 0.0)
                cost += self.weights[i, t] * violation * (violation if self.squared else 1.0)
            self.hinge[i] += cost

    cdef void found(self, int64_t i, int64_t j, double distance) noexcept nogil:
        if distance < self.reach[i]:
            self.offer(i, j, distance)
        if self.each_pair_once and distance < self.reach[j]:
            self.offer(j, i, distance)


def impostors(rows, bounds, exact_rows, exact_columns, *, ranges, thresholds, weights,
              bint squared, double reach, offsets, int n_threads):
    """Sum each row's hinge over all pairs in `ranges`, and list the rows that come near.

    Row i pays weights[i, t] for each unit by which another row's squared distance falls short
    of thresholds[i, t]. Those within `reach` times its greatest threshold are counted, and as
    many as fit go to slots[offsets[i]:offsets[i + 1]]. Returns hinge, counts and slots.
    """
    cdef Impostors job = Impostors()
    job.prepare(rows, bounds, exact_rows, exact_columns)
    n = job.rows.rows
    if not n == len(thresholds) == len(offsets) - 1 or weights.shape != thresholds.shape:
        raise ValueError("An impostor search needs an entry for each row.")
    radius = np.zeros(n)
    for column in thresholds.T:
        np.maximum(radius, column, out=radius)
    hinge, counts, slots = np.zeros(n), np.zeros(n, np.int64), np.empty(offsets[n], np.int32)
    job.thresholds, job.weights, job.squared, job.offsets = thresholds, weights, squared, offsets
    job.radius, job.reach = radius, reach * radius
    job.hinge, job.counts, job.slots = hinge, counts, slots
    job.limit = (reach * radius / bounds.unit).clip(max=1e38).astype(np.float32)
    job.sweep(ranges, rows is bounds.rows, n_threads)
    return hinge, counts, slots


cdef class Least(Job):
    cdef Matrix values
    cdef Heaps heaps
    cdef const int64_t[::1] ids

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j
        cdef double value, worst
        for i in range(first, last):
            worst = INFINITY
            for j in range(self.values.columns):
                value = get(at(self.values, i), j, self.values.itemsize)
                if value <= worst:
                    worst = self.heaps.offer(i, value, self.ids[j])


def least(values, ids, int64_t k, int n_threads):
    """As `nearest`, from distances that are already known. Infinite ones never count."""
    cdef Least job = Least()
    job.values, job.ids = readable(values, -1, len(ids)), ids
    job.heaps = Heaps(job.values.rows, k)
    if k:
        job.run(job.values.rows, 100 + job.values.columns, n_threads)
    return job.heaps.in_order(n_threads)
