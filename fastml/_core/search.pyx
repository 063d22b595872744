"""Exact searches: the nearest few rows, and every row inside a radius.

The tile loop supplies float32 lower bounds on the squared distances. Only a pair whose bound
is low enough to matter is measured again, from the rows themselves. A bound times `unit` is
in the rows' own units.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastml._core.matrix cimport Matrix, at, get, readable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_CHI2, FM_SQEUCLIDEAN, fm_distance, fm_ops, ops_for
from fastml._core.tiles cimport MAX_TILE, Sweep, Tile

import numpy as np


cdef inline double insert(double* distances, int64_t* ids, int64_t k, double distance,
                          int64_t new) noexcept nogil:
    # Keep the k least (distance, id) pairs in order, and return the last distance.
    cdef int64_t slot = k
    while slot and (distance < distances[slot - 1]
                    or distance == distances[slot - 1] and new < ids[slot - 1]):
        slot -= 1
        if slot + 1 < k:
            distances[slot + 1], ids[slot + 1] = distances[slot], ids[slot]
    if slot < k:
        distances[slot], ids[slot] = distance, new
    return distances[k - 1]


cdef class Filter(Sweep):
    """Measures the pairs whose bound is under the limit of the row or of the column."""

    cdef Matrix exact_rows, exact_columns
    cdef const fm_ops* exact_ops
    cdef fm_distance distance
    cdef double per_unit
    cdef float[::1] limit, column_limit

    cdef int prepare(self, rows, columns, exact_rows, exact_columns, double unit) except -1:
        self.attach(rows, columns)
        readable(rows.values, -1, -1, sizeof(float))
        self.exact_rows = readable(exact_rows, self.rows.rows)
        self.exact_columns = readable(exact_columns, self.n_columns, self.exact_rows.columns,
                                      self.exact_rows.itemsize)
        self.exact_ops, self.per_unit = ops_for(self.exact_rows.itemsize), 1 / unit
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
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] neighbors
    cdef const int64_t[::1] ids

    cdef inline void offer(self, int64_t i, int64_t j, double distance) noexcept nogil:
        cdef int64_t k = self.distances.shape[1]
        if distance <= self.distances[i, k - 1]:
            self.limit[i] = <float>(self.per_unit * insert(
                &self.distances[i, 0], &self.neighbors[i, 0], k, distance, self.ids[j]
            ))

    cdef void found(self, int64_t i, int64_t j, double distance) noexcept nogil:
        self.offer(i, j, distance)
        if self.each_pair_once:
            self.offer(j, i, distance)


def nearest(rows, bounds, exact_rows, exact_columns, *, ids, int64_t k, bint chi2, int n_threads,
            ranges=None):
    """The k nearest columns of each row: squared (or chi-squared) distances, and their ids.

    Ties go to the lower id, and missing neighbours are (inf, -1). With `ranges`, the rows
    are the columns, and only the pairs inside those ranges count (see Sweep.later_pairs).
    """
    cdef Nearest job = Nearest()
    job.prepare(rows, bounds.columns, exact_rows, exact_columns, bounds.unit)
    if len(ids) != job.n_columns:
        raise ValueError("A search needs an id for each column.")
    distances = np.full((job.rows.rows, k), np.inf)
    neighbors = np.full((job.rows.rows, k), -1, np.int64)
    job.distances, job.neighbors, job.ids = distances, neighbors, ids
    job.distance = FM_CHI2 if chi2 else FM_SQEUCLIDEAN
    job.limit = np.full(job.rows.rows, np.inf, np.float32)
    if k and ranges is None:
        job.column_limit = np.full(MAX_TILE, -np.inf, np.float32)
        job.all_pairs(n_threads)
    elif k:
        job.column_limit = job.limit
        job.later_pairs(ranges[0], ranges[1], n_threads)
    return distances, neighbors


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
        if slot >= capacity:  # reservoir sampling: every impostor is as likely to stay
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
        if distance < self.reach[j]:
            self.offer(j, i, distance)


def impostors(bounds, exact, *, ranges, thresholds, weights, bint squared, double reach, offsets,
              int n_threads):
    """Sum each row's hinge over all pairs in `ranges`, and list the rows that come near.

    Row i pays weights[i, t] for each unit by which another row's squared distance falls short
    of thresholds[i, t]. Those within `reach` times its greatest threshold are counted, and as
    many as fit go to slots[offsets[i]:offsets[i + 1]]. Returns hinge, counts and slots.
    """
    cdef Impostors job = Impostors()
    job.prepare(bounds.rows, bounds.columns, exact, exact, bounds.unit)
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
    job.limit = job.column_limit = (reach * radius / bounds.unit).clip(max=1e38).astype(np.float32)
    job.later_pairs(ranges[0], ranges[1], n_threads)
    return hinge, counts, slots


cdef class Least(Job):
    cdef Matrix values
    cdef double[:, ::1] distances
    cdef int64_t[:, ::1] neighbors
    cdef const int64_t[::1] ids

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j
        cdef double value, worst
        for i in range(first, last):
            worst = INFINITY
            for j in range(self.values.columns):
                value = get(at(self.values, i), j, self.values.itemsize)
                if value <= worst:
                    worst = insert(&self.distances[i, 0], &self.neighbors[i, 0],
                                   self.distances.shape[1], value, self.ids[j])


def least(values, ids, int64_t k, int n_threads):
    """As `nearest`, from distances that are already known. Infinite ones never count."""
    cdef Least job = Least()
    job.values, job.ids = readable(values, -1, len(ids)), ids
    distances = np.full((job.values.rows, k), np.inf)
    neighbors = np.full((job.values.rows, k), -1, np.int64)
    job.distances, job.neighbors = distances, neighbors
    if k:
        job.run(job.values.rows, 100 + job.values.columns, n_threads)
    return distances, neighbors
