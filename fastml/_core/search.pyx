"""The search that meets every pair.

The tile loop supplies float32 lower bounds on the squared distances. Only a pair whose bound
is low enough to matter is measured again, from the rows themselves. A bound times `unit` is
in the rows' own units.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from fastml._core.collect cimport Collector
from fastml._core.matrix cimport Matrix, at, get, readable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_CHI2, FM_SQEUCLIDEAN, fm_distance, fm_ops, ops_for
from fastml._core.tiles cimport MAX_TILE, Sweep, Tile

import numpy as np

from fastml._core.collect import Nearest


cdef enum:
    WIDE = 96  # columns, from which a pair costs more to measure than to keep waiting
    MOST_WAITING = 80
    GROUP = 48  # columns, of which a tile has a whole number


cdef inline float ceiling(double bound, double norm, double error) noexcept nogil:
    # A bound B is short by under 2 e (|x|^2 + |y|^2), and |y|^2 <= 2 |x|^2 + 2 D. So D is under
    # (B + 6 e |x|^2) / (1 - 4 e). The norm was shortened too, and the last term covers underflow.
    return <float>((bound + 8 * error * norm + 1e-28) / (1 - 5 * error))


cdef class Preview(Sweep):
    """For the k nearest: a first limit, which spares a query from keeping most of its first rows.

    The first columns are dealt into groups. k of those have a bound at or under the k-th of their
    least bounds, and few more columns do.
    """

    cdef float[:, ::1] least
    cdef float[::1] limit
    cdef int64_t k
    cdef double error

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef const float* bounds = <float*>squared
        cdef float* least
        cdef int64_t j
        while left < right:
            least = &self.least[i, left % self.least.shape[1]]
            for j in range(min(<int64_t>GROUP, right - left)):
                least[j] = bounds[j] if -INFINITY < bounds[j] < least[j] else least[j]
            left, bounds = left + GROUP, bounds + GROUP
        if right == self.n_columns:
            self.set_limit(i, &self.least[i, 0], self.least.shape[1])

    cdef void set_limit(self, int64_t i, const float* least, int64_t n) noexcept nogil:
        cdef float kth = INFINITY
        cdef int64_t group, j
        cdef int32_t count
        for group in range(n):
            if least[group] < kth:
                count = 0
                for j in range(n):
                    count += least[j] <= least[group]
                kth = least[group] if count >= self.k else kth
        if kth < INFINITY:
            self.limit[i] = min(self.limit[i],
                                ceiling(kth, (<float*>self.norms.data)[i], self.error))


cdef class Filter(Sweep):
    """Measures the pairs whose bound is under the limit of the row or of the column."""

    cdef Collector collector
    cdef Matrix exact_rows, exact_columns
    cdef const fm_ops* exact_ops
    cdef fm_distance distance
    cdef double per_unit
    cdef float[::1] limit, column_limit

    cdef double measure(self, int64_t i, int64_t j) noexcept nogil:
        return self.exact_ops.pair_distance(self.distance, at(self.exact_rows, i),
                                            at(self.exact_columns, j), self.exact_rows.columns)

    cdef void offer(self, int64_t i, int64_t j, double distance) noexcept nogil:
        if distance <= self.collector.reach[i]:
            self.collector.offer(i, j, distance)
            self.limit[i] = min(self.limit[i], <float>(self.per_unit * self.collector.reach[i]))

    cdef void take(self, int64_t i, int64_t j, float bound) noexcept nogil:
        cdef double distance = self.measure(i, j)
        self.offer(i, j, distance)
        if self.each_pair_once:
            self.offer(j, i, distance)

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef int32_t hits[MAX_TILE]
        cdef float* limit = &self.limit[i]
        cdef float* limits = &self.column_limit[left if self.each_pair_once else 0]
        cdef int64_t h, j
        for h in range(self.ops.select_below(squared, right - left, limit[0], limits, hits)):
            j = hits[h]
            if (<float*>squared)[j] < max(limit[0], limits[j]):  # the limit may have fallen
                self.take(i, left + j, (<float*>squared)[j])


cdef class Shortlist(Filter):
    """For the k nearest: each query's least bounds wait, and most are outdone before the end."""

    cdef float[:, ::1] bounds  # rising
    cdef int32_t[:, ::1] columns
    cdef double error

    cdef void take(self, int64_t i, int64_t j, float bound) noexcept nogil:
        self.wait(i, j, bound)
        if self.each_pair_once:
            self.wait(j, i, bound)

    cdef void wait(self, int64_t i, int64_t j, float bound) noexcept nogil:
        if not bound < self.limit[i]:
            return
        cdef float* bounds = &self.bounds[i, 0]
        cdef int32_t* columns = &self.columns[i, 0]
        cdef int64_t slot = self.bounds.shape[1] - 1
        if not -INFINITY < bound < bounds[slot]:
            self.offer(i, j, self.measure(i, j))
            return
        if bounds[slot] < self.limit[i]:
            self.offer(i, columns[slot], self.measure(i, columns[slot]))
        while slot and bound < bounds[slot - 1]:
            bounds[slot], columns[slot] = bounds[slot - 1], columns[slot - 1]
            slot -= 1
        bounds[slot], columns[slot] = bound, <int32_t>j
        bound = bounds[self.collector.n_wanted - 1]
        self.limit[i] = min(self.limit[i], ceiling(bound, (<float*>self.norms.data)[i], self.error))


cdef class MeasureWaiting(Job):
    cdef Shortlist waiting

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, slot, j
        for i in range(first, last):
            for slot in range(self.waiting.bounds.shape[1]):
                if not self.waiting.bounds[i, slot] < self.waiting.limit[i]:
                    break
                j = self.waiting.columns[i, slot]
                self.waiting.offer(i, j, self.waiting.measure(i, j))


cdef preview(rows, bounds, float[::1] limit, int64_t k, int n_threads):
    cdef Preview job = Preview()
    cdef int64_t n_groups = GROUP * (1 + 3 * k // (2 * GROUP))
    job.attach(rows, bounds.columns)
    # As many columns as cost about what keeping k rows does. Memory bounds the queries.
    job.n_columns = min(job.n_columns, 2500 * k // (job.rows.columns + 10))
    if k <= 2 * GROUP and job.n_columns >= 2 * n_groups and job.rows.rows <= 2**17:
        job.least = np.full((job.rows.rows, n_groups), np.inf, np.float32)
        job.limit, job.k, job.error = limit, k, bounds.error
        job.all_pairs(n_threads)


def sweep(Collector collector, rows, bounds, exact_rows, exact_columns, *, ranges, bint chi2,
          int n_threads):
    """Offer the pairs inside each (first, last) of `ranges`, or with None, all pairs.

    If `rows` are the bounds' own, a range lists only later rows, and a pair counts for both.
    """
    cdef int64_t i, k = collector.n_wanted, d = exact_rows.shape[1], n_waiting = k + 6 + k // 8
    cdef Filter job = Filter()
    cdef MeasureWaiting closing = MeasureWaiting()
    are_close = not chi2 and bounds.width == d and bounds.error < 0.05
    if k and n_waiting <= MOST_WAITING and d >= WIDE and are_close:
        job = closing.waiting = Shortlist()
        closing.waiting.bounds = np.full((collector.n_queries, n_waiting), np.inf, np.float32)
        closing.waiting.columns = np.empty((collector.n_queries, n_waiting), np.int32)
        closing.waiting.error = bounds.error
    job.attach(rows, bounds.columns)
    readable(rows.values, collector.n_queries, -1, sizeof(float))
    if collector.n_rows != job.n_columns:
        raise ValueError("A search needs an id for each column.")
    job.exact_rows = readable(exact_rows, job.rows.rows)
    job.exact_columns = readable(exact_columns, job.n_columns, job.exact_rows.columns,
                                 job.exact_rows.itemsize)
    job.exact_ops, job.per_unit = ops_for(job.exact_rows.itemsize), 1 / bounds.unit
    job.collector, job.distance = collector, FM_CHI2 if chi2 else FM_SQEUCLIDEAN
    job.limit = np.empty(job.rows.rows, np.float32)
    for i in range(job.rows.rows):
        job.limit[i] = <float>(job.per_unit * collector.reach[i])
    job.column_limit = np.full(MAX_TILE, -np.inf, np.float32)
    if ranges is None:
        if k and are_close:
            preview(rows, bounds, job.limit, k, n_threads)
        job.all_pairs(n_threads)
    for first, last in ranges or ():
        if rows is bounds.rows:
            job.column_limit = job.limit
            job.later_pairs(first, last, n_threads)
        else:
            job.set_ranges(first, last)
            job.all_pairs(n_threads)
    if closing.waiting is not None:
        closing.run(job.rows.rows, k * d / 2.0, n_threads)


cdef class OfferListed(Job):
    cdef Collector collector
    cdef Matrix rows
    cdef const double[::1] reach
    cdef const int32_t[::1] listed
    cdef const int64_t[::1] starts

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, place, j
        for i in range(first, last):
            if self.reach[i] > 0:
                self.collector.reach[i] = self.reach[i]
                for place in range(self.starts[i], self.starts[i + 1]):
                    j = self.listed[place]
                    self.collector.offer(i, j, self.ops.pair_distance(
                        FM_SQEUCLIDEAN, at(self.rows, i), at(self.rows, j), self.rows.columns
                    ))


def offer_listed(Collector collector, rows, reach, listed, starts, int n_threads):
    """Give each row i with a `reach` above 0 that reach, and listed[starts[i]:starts[i + 1]]."""
    cdef OfferListed job = OfferListed()
    job.rows = readable(rows, collector.n_rows)
    if not len(rows) == collector.n_queries == len(reach) == len(starts) - 1:
        raise ValueError("Each row needs a reach and a list.")
    job.collector, job.reach, job.listed, job.starts = collector, reach, listed, starts
    job.ops = ops_for(job.rows.itemsize)
    job.run(len(rows), (1 + len(listed) / max(len(rows), 1.0)) * (20 + job.rows.columns), n_threads)


cdef class Least(Job):
    cdef Matrix values
    cdef Collector nearest

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, j
        cdef double value, worst
        for i in range(first, last):
            worst = self.nearest.reach[i]
            for j in range(self.values.columns):
                value = get(at(self.values, i), j, self.values.itemsize)
                if value <= worst:
                    self.nearest.offer(i, j, value)
                    worst = self.nearest.reach[i]


def least(values, ids, int64_t k, int n_threads):
    """Each row's k least values and their columns' ids. Infinite ones never count.

    Ties go to the lower id, and missing ones are (inf, -1).
    """
    cdef Least job = Least()
    job.values = readable(values, -1, len(ids))
    job.nearest = Nearest(k * np.arange(job.values.rows + 1, dtype=np.int64), len(ids), ids)
    if k:
        job.run(job.values.rows, 100 + job.values.columns, n_threads)
    distances, found = job.nearest.finish(n_threads)
    return distances.reshape(job.values.rows, k), found.reshape(job.values.rows, k)
