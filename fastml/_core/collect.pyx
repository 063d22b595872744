"""What a search keeps of the pairs that it meets: the nearest, those in reach, or the impostors.

A search may leave out any row beyond a query's `reach`, and offers it each of the others once, from
one thread at a time. Distances are squared (or chi-squared).
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from fastml._core.entries cimport Entry, insert, precedes, scramble, select_least, write_sorted

import numpy as np


cdef extern from "team.h" nogil:
    int64_t fm_add(int64_t*, int64_t)


cdef int64_t FEW = 64  # up to so many neighbours, a sorted list is quicker than selecting them
cdef int64_t FIRST_ROOM = 16  # entries of a list that grows by doubling
ENTRY = np.dtype([("distance", np.float64), ("id", np.int64)])
cdef double TIE = 2.0**-40  # twice the most that `rounded` moves a distance, as a share of it


cdef inline double rounded(double distance) noexcept nogil:
    # Without its last 12 bits, in which distances that are equal on paper differ.
    cdef uint64_t bits
    memcpy(&bits, &distance, 8)
    bits = (bits + 0x800) >> 12 << 12
    memcpy(&distance, &bits, 8)
    return distance


cdef class Collector(Job):
    """What a search offers rows to.

    If `n_wanted` is above 0, a query keeps only so many nearest rows, and its reach falls as it
    finds them. Otherwise its reach is fixed.
    """

    def __cinit__(self):
        self.was_read = self.allowed = None

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        """Return whether a row as far away, with a greater id, might be kept too."""
        return False

    @property
    def reaches(self):
        """Each query's reach."""
        return self.reach.base

    def configure(self, allowed, bint is_reordered, bint merges_ties):
        """Keep only the rows whose flag is set, or with None, any.

        `is_reordered` says that the ids are not those by which a tree has chained its copies. With
        `merges_ties`, the nearest are ranked by 40 bits of their distances.
        """
        if allowed is not None:
            if allowed.shape != (self.n_rows,):
                raise ValueError("A search needs a flag for each row.")
            self.allowed = allowed.view(np.uint8)
        self.is_reordered, self.merges_ties = is_reordered, merges_ties

    def watch(self):
        """A flag for each row, which a dense search sets if it reads the row itself."""
        self.was_read = np.zeros(self.n_rows, np.uint8)
        return self.was_read.base.view(bool)


cdef class Lists(Collector):
    """Keeps rows by their ids, which by default are their numbers, up to each query's radius."""

    cdef const int64_t[::1] row_ids
    cdef int64_t[::1] counts, ids
    cdef double[::1] distances
    cdef object radius

    def __init__(self, int64_t n_queries, int64_t n_rows, ids, radius):
        if ids is not None and len(ids) != n_rows:
            raise ValueError("A search needs an id for each row.")
        self.n_queries, self.n_rows, self.row_ids, self.radius = n_queries, n_rows, ids, radius
        self.clear()

    def clear(self):
        """Forget every offer."""
        reach = np.empty(self.n_queries)
        reach[:] = self.radius
        self.reach, self.counts = reach, np.zeros(self.n_queries, np.int64)

    cdef inline Entry entry(self, int64_t row, double distance) noexcept nogil:
        return Entry(distance, row if self.row_ids is None else self.row_ids[row])

    cdef int allocate(self, int64_t n_distances, int64_t n_ids) except -1:
        # A spare last entry gives even an empty list an address.
        self.distances, self.ids = np.empty(n_distances + 1), np.empty(n_ids + 1, np.int64)
        return 0


cdef class Nearest(Lists):
    """Each query's k least (distance, id) pairs.

    A few are kept in order. Many gather in no order, and when their room is full the k least stay.
    """

    cdef Entry[:, ::1] gathered

    def __init__(self, int64_t n_queries, int64_t n_rows, int64_t k, ids=None, radius=INFINITY):
        Lists.__init__(self, n_queries, n_rows, ids, radius)
        self.n_wanted = k
        self.allocate(n_queries * k, n_queries * k)
        if k > FEW:
            self.gathered = np.empty((n_queries, k + k // 2), ENTRY)

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        cdef int64_t k = self.n_wanted, slot = self.counts[query]
        if not (k and distance <= self.reach[query] and distance < INFINITY):
            return False
        if not allows(self, row):
            return True
        cdef Entry entry = self.entry(row, rounded(distance) if self.merges_ties else distance)
        if k > FEW:
            return self.gather(query, entry) or self.is_reordered
        cdef double* distances = &self.distances[query * k]
        cdef int64_t* ids = &self.ids[query * k]
        if slot < k:
            self.counts[query] = slot + 1
        elif precedes(entry, Entry(distances[k - 1], ids[k - 1])):
            slot -= 1
        else:
            return self.is_reordered
        insert(entry, distances, ids, slot)
        if self.counts[query] == k:
            self.narrow(query, distances[k - 1])
        return True

    cdef inline void narrow(self, int64_t query, double kth) noexcept nogil:
        self.reach[query] = kth * (1 + TIE) if self.merges_ties else kth

    cdef inline bint gather(self, int64_t query, Entry entry) noexcept nogil:
        cdef Entry* kept = &self.gathered[query, 0]
        cdef int64_t k = self.n_wanted, count = self.counts[query], last = 0, i
        if count >= k and not precedes(entry, kept[k - 1]):
            return False
        kept[count] = entry
        self.counts[query] = count = count + 1
        if count == k:
            for i in range(k):
                last = i if precedes(kept[last], kept[i]) else last
            kept[k - 1], kept[last] = kept[last], kept[k - 1]
        elif count == self.gathered.shape[1]:
            select_least(kept, count, k)
            self.counts[query] = k
        if count >= k:
            self.narrow(query, kept[k - 1].distance)
        return True

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t query, slot, count, k = self.n_wanted
        for query in range(first, last):
            count = self.counts[query]
            if k > FEW:
                if count > k:
                    select_least(&self.gathered[query, 0], count, k)
                write_sorted(&self.gathered[query, 0], min(count, k), &self.distances[query * k],
                             &self.ids[query * k])
            for slot in range(query * k + count, (query + 1) * k):
                self.distances[slot], self.ids[slot] = INFINITY, -1

    def finish(self, int n_threads):
        """Distances and ids, (n_queries, k) and nearest first. (inf, -1) pads them."""
        shape, size = (self.n_queries, self.n_wanted), self.n_queries * self.n_wanted
        self.run(self.n_queries, 15 * self.n_wanted if self.n_wanted > FEW else 3, n_threads)
        return self.distances.base[:size].reshape(shape), self.ids.base[:size].reshape(shape)


def nearest_bytes(int64_t k):
    """The memory that a search takes for each query's k nearest: kept, waiting and gathered."""
    return k * (16 + 16 + 24 * (k > FEW))


cdef class Within(Lists):
    """All the rows within each query's radius. Beyond `room` for entries, it only counts them.

    Unless `is_sorted`, it keeps only the rows' numbers, in the order of the offers.
    """

    cdef void** lists  # of entries, or of int32
    cdef int64_t room, room_taken
    cdef int64_t[::1] offsets
    cdef bint is_sorted
    cdef readonly bint has_overflowed

    def __init__(self, int64_t n_queries, int64_t n_rows, radius, int64_t room, ids=None,
                 bint is_sorted=True):
        self.lists = <void**>calloc(n_queries + 1, sizeof(void*))
        if not self.lists:
            raise MemoryError
        self.room, self.is_sorted = room, is_sorted
        Lists.__init__(self, n_queries, n_rows, ids, radius)

    def __dealloc__(self):
        self.free_lists()
        free(self.lists)

    cdef inline void free_lists(self) noexcept:
        cdef int64_t query
        for query in range(self.n_queries):
            free(self.lists[query])
            self.lists[query] = NULL

    def clear(self):
        Lists.clear(self)
        self.free_lists()
        self.room_taken, self.has_overflowed = 0, False

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        if not distance <= self.reach[query]:
            return False
        if not allows(self, row):
            return True
        cdef int64_t count = self.counts[query]
        self.counts[query] = count + 1
        if not count & (count - 1) and not 0 < count < FIRST_ROOM:
            self.grow(query, count, max(2 * count, FIRST_ROOM))
        if self.has_overflowed:
            return True
        if self.is_sorted:
            (<Entry*>self.lists[query])[count] = self.entry(row, distance)
        else:
            (<int32_t*>self.lists[query])[count] = <int32_t>row
        return True

    cdef void grow(self, int64_t query, int64_t old, int64_t new) noexcept nogil:
        cdef size_t size = sizeof(Entry) if self.is_sorted else sizeof(int32_t)
        cdef void* grown = NULL
        if not self.has_overflowed and fm_add(&self.room_taken, new - old) + new - old <= self.room:
            grown = realloc(self.lists[query], new * size)
        if grown:
            self.lists[query] = grown
        else:
            self.has_overflowed = True

    def total(self):
        """How many rows were within reach."""
        return int(self.counts.base.sum())

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t query, start, i
        for query in range(first, last):
            start = self.offsets[query]
            if self.is_sorted:
                write_sorted(<Entry*>self.lists[query], self.counts[query], &self.distances[start],
                             &self.ids[start])
            else:
                for i in range(self.counts[query]):
                    self.ids[start + i] = self.entry((<int32_t*>self.lists[query])[i], 0).id

    def finish(self, int n_threads):
        """The lists in a row: distances if they were kept, ids, and where each list starts."""
        if self.has_overflowed:
            raise MemoryError(f"There is no room for {self.total():,} neighbours.")
        self.offsets = np.zeros(self.n_queries + 1, np.int64)
        self.counts.base.cumsum(out=self.offsets.base[1:])
        size = self.offsets[self.n_queries]
        self.allocate(size * self.is_sorted, size)
        self.run(self.n_queries, 10 + (2.0 + 13 * self.is_sorted) * size / max(self.n_queries, 1),
                 n_threads)
        distances = self.distances.base[: size * self.is_sorted]
        return distances, self.ids.base[:size], self.offsets.base


cdef class Impostors(Collector):
    """Each query's hinge over all the rows offered, and a list of those that come near.

    Query i pays weights[i, t] for each unit by which a row's distance falls short of
    thresholds[i, t]. Rows under `reach` times its greatest threshold are counted, and as many
    as fit are kept in slots[offsets[i]:offsets[i + 1]], which is scratch memory. `reach` is one
    number, or one for each query.
    """

    cdef const double[:, ::1] thresholds, weights
    cdef const double[::1] radius
    cdef const int64_t[::1] offsets
    cdef int32_t[::1] slots, listed
    cdef int64_t[::1] counts, starts
    cdef double[::1] hinge
    cdef bint squared

    def __init__(self, int64_t n_rows, *, thresholds, weights, bint squared, reach, offsets, slots):
        self.n_queries, self.n_rows = len(thresholds), n_rows
        if len(offsets) != self.n_queries + 1 or weights.shape != thresholds.shape:
            raise ValueError("An impostor search needs an entry for each row.")
        if len(slots) < offsets[self.n_queries]:
            raise ValueError("An impostor search needs all its slots.")
        radius = np.zeros(self.n_queries)
        for column in thresholds.T:
            np.maximum(radius, column, out=radius)
        self.thresholds, self.weights, self.squared = thresholds, weights, squared
        self.radius, self.reach, self.offsets = radius, reach * radius, offsets
        self.slots = slots
        self.clear()

    def clear(self):
        self.hinge, self.counts = np.zeros(self.n_queries), np.zeros(self.n_queries, np.int64)

    cdef bint offer(self, int64_t i, int64_t j, double distance) noexcept nogil:
        if not distance < self.reach[i]:
            return False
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
        return True

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, slot
        for i in range(first, last):
            for slot in range(self.starts[i + 1] - self.starts[i]):
                self.listed[self.starts[i] + slot] = self.slots[self.offsets[i] + slot]

    def finish(self, int n_threads):
        """The hinges, the counts, the rows kept, and where each query's start and end in those."""
        cdef int64_t i
        self.starts = np.zeros(self.n_queries + 1, np.int64)
        for i in range(self.n_queries):
            self.starts[i + 1] = self.starts[i] + min(self.counts[i],
                                                      self.offsets[i + 1] - self.offsets[i])
        self.listed = np.empty(self.starts[self.n_queries], np.int32)
        self.run(self.n_queries, 30, n_threads)
        return self.hinge.base, self.counts.base, self.listed.base, self.starts.base
