"""The search that meets every pair.

The tile loop supplies float32 lower bounds on the squared distances. Only a pair whose bound
is low enough to matter is measured again, from the rows themselves. A bound times `unit` is
in the rows' own units.
"""

cimport cython
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from fastml._core.collect cimport Collector, allows
from fastml._core.matrix cimport Matrix, at, get, readable
from fastml._core.measure cimport Measure, measure, measure_for
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_STRIP, fm_prefetch
from fastml._core.tiles cimport MAX_TILE, Sweep, Tile

import numpy as np

from fastml._core.collect import Nearest

WIDE = 96  # columns, from which a pair costs more to measure than to keep waiting


cdef enum:
    GROUP = 48  # columns, of which a tile has a whole number
    CACHED = 1 << 18  # float32 values that stay in the second-level cache
    FEW_QUERIES = 32  # for each thread; with fewer, fetching the panels outlasts multiplying them
    LANES = 8  # separate extremes, which the compiler can keep in vectors
    AHEAD = 6  # waiting rows that are fetched while one is measured


cdef struct Looseness:  # see Bounds, in search/packing.py
    double error, stretch, slack


cdef inline float ceiling(double bound, double norm, Looseness of) noexcept nogil:
    # A limit for the rows that are as near as any with this bound. For the distance D of packed
    # rows, a bound B is short by under the slack and 2 e (|x|^2 + |y|^2), and |y|^2 <= 2 |x|^2 +
    # 2 D. So D is under (B + slack + 6 e |x|^2) / (1 - 4 e). The norm was shortened too. Stretch
    # and slack lead from D to the rows' own distance, and the stretch from that to its limit.
    cdef double packed = (bound + of.slack + 8 * of.error * (norm + of.slack)) / (1 - 5 * of.error)
    return <float>(of.stretch * (of.stretch * packed + of.slack) + 1e-28)


cdef class Preview(Sweep):
    """For the k nearest: a first limit, which spares a query from keeping most of its first rows.

    The first columns are dealt into groups. k of those have a bound at or under the k-th of their
    least bounds, and few more columns do.
    """

    cdef Collector collector
    cdef float[:, ::1] least
    cdef float[::1] limit
    cdef int64_t k
    cdef Looseness looseness

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        cdef float* bounds = <float*>squared
        cdef float* least
        cdef const unsigned char* allowed
        cdef int64_t j
        if self.collector.allowed is not None:
            allowed = &self.collector.allowed[left]
            for j in range(right - left):
                bounds[j] = bounds[j] if allowed[j] else INFINITY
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
                                ceiling(kth, (<float*>self.norms.data)[i], self.looseness))


cdef class Filter(Sweep):
    """Measures the pairs whose bound is under the limit of the row or of the column."""

    cdef Collector collector
    cdef Measure exact
    cdef double per_unit
    cdef float[::1] limit, column_limit
    cdef int64_t[::1] n_wasted

    cdef inline float limit_of(self, int64_t i) noexcept nogil:
        # A pair with no bound is at -inf, which must stay under the limit.
        return <float>max(self.per_unit * self.collector.reach[i], -FLT_MAX)

    cdef inline void offer(self, int64_t i, int64_t j, double distance) noexcept nogil:
        if distance <= self.collector.reach[i]:
            self.collector.offer(i, j, distance)
            self.limit[i] = min(self.limit[i], self.limit_of(i))
        else:
            self.n_wasted[i] += 1

    cdef void take(self, int64_t i, int64_t j, float bound) noexcept nogil:
        cdef double distance = measure(&self.exact, i, j)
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
                if allows(self.collector, left + j):
                    self.take(i, left + j, (<float*>squared)[j])


cdef float about_kth(const float* values, int64_t n, int64_t k) noexcept nogil:
    # A value at or over the k-th least of n >= k, and seldom over many more. Bisection finds it.
    cdef float least[LANES]
    cdef float greatest[LANES]
    cdef float low = values[0], high = low, middle
    cdef int64_t i, j, _
    cdef int32_t count
    for j in range(LANES):
        least[j] = greatest[j] = low
    for i in range(n // LANES):
        for j in range(LANES):
            least[j] = min(values[i * LANES + j], least[j])
            greatest[j] = max(values[i * LANES + j], greatest[j])
    for j in range(LANES):
        i = max(n - 1 - j, 0)
        low, high = min(low, least[j], values[i]), max(high, greatest[j], values[i])
    for _ in range(24):  # as many halvings as a float32 has digits
        middle, count = (low + high) / 2, 0
        for i in range(n):
            count += values[i] <= middle
        if count < k:
            low = middle
        elif count > k + 2 + k // 64:
            high = middle
        else:
            return middle
    return high


@cython.final
cdef class Shortlist(Filter):
    """For the k nearest: pairs wait with their bounds, and most are outdone before the end.

    When a query's room is full, its k least bounds lower its limit: by their ceiling or, if that
    frees too little, by being measured.
    """

    cdef float[:, ::1] bounds
    cdef int32_t[:, ::1] columns
    cdef int64_t[::1] n_waiting
    cdef Looseness looseness
    cdef bint has_ceiling

    cdef void take(self, int64_t i, int64_t j, float bound) noexcept nogil:
        self.wait(i, j, bound)
        if self.each_pair_once:
            self.wait(j, i, bound)

    cdef inline void wait(self, int64_t i, int64_t j, float bound) noexcept nogil:
        cdef int64_t slot
        if bound == -INFINITY:
            self.offer(i, j, measure(&self.exact, i, j))
        elif bound < self.limit[i]:
            slot = self.n_waiting[i]
            self.bounds[i, slot], self.columns[i, slot] = bound, <int32_t>j
            self.n_waiting[i] = slot + 1
            if slot + 1 == self.bounds.shape[1]:
                self.thin(i, False)

    cdef inline bint is_crowded(self, int64_t i) noexcept nogil:
        return 3 * self.n_waiting[i] > 2 * self.collector.n_wanted + self.bounds.shape[1]

    cdef void thin(self, int64_t i, bint is_last) noexcept nogil:
        cdef float kth, norm = (<float*>self.norms.data)[i]
        if self.n_waiting[i] > self.collector.n_wanted:
            kth = about_kth(&self.bounds[i, 0], self.n_waiting[i], self.collector.n_wanted)
            if self.has_ceiling and not is_last:
                self.limit[i] = min(self.limit[i], ceiling(kth, norm, self.looseness))
                self.drop_outdone(i)
            if is_last or self.is_crowded(i):
                self.measure_up_to(i, kth)
                self.drop_outdone(i)
        if is_last or self.is_crowded(i):
            self.measure_up_to(i, INFINITY)

    cdef void drop_outdone(self, int64_t i) noexcept nogil:
        cdef float* bounds = &self.bounds[i, 0]
        cdef int32_t* columns = &self.columns[i, 0]
        cdef float bound, limit = self.limit[i]
        cdef int64_t slot, kept = 0
        for slot in range(self.n_waiting[i]):
            bound = bounds[kept] = bounds[slot]
            columns[kept] = columns[slot]
            kept += bound < limit
        self.n_waiting[i] = kept

    cdef void measure_up_to(self, int64_t i, float greatest) noexcept nogil:
        """Measure the waiting pairs with such bounds, a batch at a time. The others wait on."""
        cdef float* bounds = &self.bounds[i, 0]
        cdef int32_t* columns = &self.columns[i, 0]
        cdef float due_bounds[MAX_TILE]
        cdef int32_t due[MAX_TILE]
        cdef int64_t slot, kept = 0, n_due = 0, n = self.n_waiting[i]
        cdef bint is_due
        for slot in range(n):
            is_due = bounds[slot] <= greatest
            bounds[kept] = due_bounds[n_due] = bounds[slot]
            columns[kept] = due[n_due] = columns[slot]
            kept, n_due = kept + 1 - is_due, n_due + is_due
            if n_due == MAX_TILE or slot == n - 1:
                self.measure_all(i, due, due_bounds, n_due)
                n_due = 0
        self.n_waiting[i] = kept

    cdef inline void measure_all(self, int64_t i, const int32_t* columns, const float* bounds,
                                 int64_t n) noexcept nogil:
        cdef int64_t slot, line, size = min(self.exact.rows.columns * self.exact.rows.itemsize, 512)
        for slot in range(-AHEAD, n):
            if slot + AHEAD < n:
                for line in range(0, size, 64):
                    fm_prefetch(<char*>at(self.exact.rows, columns[slot + AHEAD]) + line)
            if slot >= 0 and bounds[slot] < self.limit[i]:
                self.offer(i, columns[slot], measure(&self.exact, i, columns[slot]))


cdef class MeasureWaiting(Job):
    cdef Shortlist shortlist

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        for i in range(first, last):
            self.shortlist.thin(i, True)


cdef class Tabulate(Sweep):
    """For few queries: the threads share out the columns, and write the bounds in a table."""

    cdef float[:, ::1] table

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t block
        for block in range(first, last):
            self.do_tile(0, self.round_first + block, thread)

    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        memcpy(&self.table[i, left - self.round_first * self.width], squared,
               (right - left) * sizeof(float))


cdef class ReadTable(Job):
    cdef Filter filter
    cdef float[:, ::1] table
    cdef int64_t left, right

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, left
        for i in range(first, last):
            left = self.left
            while left < self.right:
                self.filter.visit(i, left, min(left + MAX_TILE, self.right),
                                  &self.table[i, left - self.left], NULL)
                left += MAX_TILE


cdef by_table(Filter job, rows, columns, int n_threads):
    cdef Tabulate writing = Tabulate()
    cdef ReadTable reading = ReadTable()
    writing.attach(rows, columns)
    cdef int64_t m = job.rows.rows, width = writing.width
    cdef int64_t n_blocks = (job.n_columns + width - 1) // width
    cdef int64_t step = min(n_blocks, n_threads * (1 + CACHED // (2 * m * width)))
    writing.table = reading.table = np.empty((m, step * width), np.float32)
    writing.height, reading.filter = m, job
    for first in range(0, n_blocks, step):
        writing.round_first, reading.left = first, first * width
        reading.right = min((first + step) * width, job.n_columns)
        writing.run(min(step, n_blocks - first), width * job.rows.columns * (m + 8) / 64.0,
                    n_threads)
        reading.run(m, (reading.right - reading.left) / 4.0, n_threads)


cdef preview(Collector collector, rows, columns, Looseness looseness, float[::1] limit,
             int n_threads):
    cdef Preview job = Preview()
    cdef int64_t k = collector.n_wanted, n_groups = GROUP * (1 + 3 * k // (2 * GROUP))
    job.attach(rows, columns)
    # As many columns as cost about what keeping k rows does. Memory bounds the queries.
    job.n_columns = min(job.n_columns, 2500 * k // (job.rows.columns + 10))
    if k <= 2 * GROUP and job.n_columns >= 2 * n_groups and job.rows.rows <= 2**17:
        job.least = np.full((job.rows.rows, n_groups), np.inf, np.float32)
        job.collector, job.limit, job.k, job.looseness = collector, limit, k, looseness
        job.all_pairs(n_threads)


cdef Shortlist shortlist(Collector collector, bounds, Looseness looseness):
    cdef Shortlist job = Shortlist()
    # Beyond twice the k, a query's room takes at most half the memory of its own values.
    cdef int64_t room = min(2 * collector.n_wanted + min(bounds.width // 4, 96), collector.n_rows)
    job.bounds = np.empty((collector.n_queries, room + 1), np.float32)
    job.columns = np.empty((collector.n_queries, room + 1), np.int32)
    job.n_waiting = np.zeros(collector.n_queries, np.int64)
    job.looseness, job.has_ceiling = looseness, bounds.has_ceiling
    return job


def sweep(Collector collector, rows, bounds, exact_rows, exact_columns, *, ranges,
          bint each_pair_once, int n_threads):
    """Offer the pairs inside each (first, last) of `ranges`, or with None, all pairs.

    With `each_pair_once` the rows are the columns, a range lists only later rows, and a pair counts
    for both. Returns how many pairs it measured and found out of reach.
    """
    cdef int64_t i, n_blocks, k = collector.n_wanted, m = collector.n_queries
    cdef MeasureWaiting closing = MeasureWaiting()
    cdef Looseness looseness = Looseness(bounds.error, bounds.stretch,
                                         rows.slack + bounds.column_slack)
    if k and bounds.width >= WIDE:
        closing.shortlist = shortlist(collector, bounds, looseness)
    cdef Filter job = Filter() if closing.shortlist is None else closing.shortlist
    job.attach(rows, bounds.columns)
    readable(rows.values, m, -1, sizeof(float))
    if collector.n_rows != job.n_columns:
        raise ValueError("A search needs an id for each column.")
    job.exact = measure_for(collector, exact_rows, exact_columns, bounds.distance)
    job.collector, job.per_unit = collector, 1 / bounds.unit
    job.limit, job.n_wasted = np.empty(m, np.float32), np.zeros(m, np.int64)
    for i in range(m):
        job.limit[i] = job.limit_of(i)
    job.column_limit = job.limit if each_pair_once else np.full(MAX_TILE, -np.inf, np.float32)
    cdef bint is_large = job.panels.rows * job.panels.columns > CACHED
    if is_large:  # each block of rows fetches all the panels, so the blocks should be few
        n_blocks = n_threads * (1 + m // (n_threads * MAX_TILE) + (m > 3 * FEW_QUERIES * n_threads))
        job.height = FM_STRIP * (1 + (m - 1) // (FM_STRIP * n_blocks))
    if ranges is None:
        if k and bounds.has_ceiling and closing.shortlist is None:
            preview(collector, rows, bounds.columns, looseness, job.limit, n_threads)
        if is_large and n_threads > 1 and m < FEW_QUERIES * n_threads:
            by_table(job, rows, bounds.columns, n_threads)
        else:
            job.all_pairs(n_threads)
    for first, last in ranges or ():
        if each_pair_once:
            job.later_pairs(first, last, n_threads)
        else:
            job.set_ranges(first, last)
            job.all_pairs(n_threads)
    if closing.shortlist is not None:
        closing.run(m, k * job.exact.rows.columns / 2.0, n_threads)
    return int(job.n_wasted.base.sum())


cdef class OfferAllowed(Job):
    cdef Collector collector
    cdef Measure exact

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int32_t due[MAX_TILE + 8]
        cdef const unsigned char* allowed = &self.collector.allowed[0]
        cdef int64_t start, row, n_due = 0, n = self.collector.n_rows
        cdef uint64_t eight = 1
        for start in range(0, n, 8):
            if start + 8 <= n:
                memcpy(&eight, allowed + start, 8)
            if eight or start + 8 > n:
                for row in range(start, min(start + 8, n)):
                    due[n_due] = <int32_t>row
                    n_due += allowed[row] != 0
                if n_due >= MAX_TILE:
                    self.offer_all(first, last, due, n_due)
                    n_due = 0
        self.offer_all(first, last, due, n_due)

    cdef void offer_all(self, int64_t first, int64_t last, const int32_t* rows,
                        int64_t n) noexcept nogil:
        cdef int64_t i, at_row, line
        cdef int64_t size = min(self.exact.rows.columns * self.exact.rows.itemsize, 512)
        cdef double distance
        for at_row in range(-4 * AHEAD, n):
            if at_row + 4 * AHEAD < n:
                for line in range(0, size, 64):
                    fm_prefetch(<char*>at(self.exact.rows, rows[at_row + 4 * AHEAD]) + line)
            for i in range(first, last if at_row >= 0 else first):
                distance = measure(&self.exact, i, rows[at_row])
                if distance <= self.collector.reach[i]:
                    self.collector.offer(i, rows[at_row], distance)


def offer_allowed(Collector collector, queries, rows, str distance, int64_t n_allowed,
                  int n_threads):
    """Measure every row that the collector allows, with no bound."""
    cdef OfferAllowed job = OfferAllowed()
    if collector.allowed is None:
        raise ValueError("A search of the allowed rows needs their flags.")
    job.collector, job.exact = collector, measure_for(collector, queries, rows, distance)
    job.run(collector.n_queries, n_allowed * (10 + job.exact.rows.columns / 4.0), n_threads)


def with_gaps(const unsigned char[::1] flags, const int64_t[::1] gaps):
    """The flags, with unset ones inserted. `gaps` has their rising places in the result."""
    cdef int64_t n = flags.shape[0] + gaps.shape[0], start = 0, end, gap
    cdef unsigned char[::1] out = np.empty(n + 1, np.uint8)
    for gap in range(gaps.shape[0] + 1):
        end = gaps[gap] if gap < gaps.shape[0] else n
        if not start <= end <= flags.shape[0] + gap:
            raise ValueError("The gaps must rise, and lie among the flags.")
        if start < end:
            memcpy(&out[start], &flags[start - gap], end - start)
        out[end], start = 0, end + 1
    return out.base[:n].view(bool)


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
    job.nearest = Nearest(job.values.rows, len(ids), k, ids)
    if k:
        job.run(job.values.rows, 100 + job.values.columns, n_threads)
    return job.nearest.finish(n_threads)
