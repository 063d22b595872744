"""What a search keeps of the pairs that it meets: the nearest, a count, or the impostors.

A search may leave out any row beyond a query's `reach`, and offers it each of the others once, from
one thread at a time. Distances are squared (or chi-squared).
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

import numpy as np

cdef int64_t FEW = 96  # up to so many neighbours, a sorted list is quicker than a heap


cdef class Collector(Job):
    """A query keeps at most its `n_wanted` nearest rows, and its reach falls; or that is 0."""

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        """Return whether a row as far away, with a greater id, might be kept too."""
        return False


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


cdef inline void pad(double* distances, int64_t* ids, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t slot
    for slot in range(first, last):
        distances[slot], ids[slot] = INFINITY, -1


cdef class Nearest(Collector):
    """Query i's offsets[i + 1] - offsets[i] least (distance, id) pairs, up to `radius`.

    Without `ids`, a row's id is its number.
    """

    cdef const int64_t[::1] offsets, row_ids
    cdef int64_t[::1] counts, ids
    cdef double[::1] distances
    cdef double radius

    def __init__(self, offsets, int64_t n_rows, ids, double radius=INFINITY):
        self.offsets, self.row_ids, self.radius = offsets, ids, radius
        self.n_queries, self.n_rows = len(offsets) - 1, n_rows
        if ids is not None and len(ids) != n_rows:
            raise ValueError("A search needs an id for each row.")
        size = self.offsets[self.n_queries]
        self.n_wanted = size // max(self.n_queries, 1) if radius == INFINITY else 0
        # A spare last entry gives even an empty list an address.
        self.distances, self.ids = np.empty(size + 1), np.empty(size + 1, np.int64)
        self.clear()

    def clear(self):
        """Forget every offer."""
        self.reach = np.full(self.n_queries, self.radius)
        self.counts = np.zeros(self.n_queries, np.int64)

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        cdef int64_t first = self.offsets[query], k = self.offsets[query + 1] - first
        if not (k and distance <= self.reach[query] and distance < INFINITY):
            return False
        cdef double* distances = &self.distances[first]
        cdef int64_t* ids = &self.ids[first]
        cdef int64_t id = row if self.row_ids is None else self.row_ids[row]
        cdef int64_t slot = self.counts[query]
        if k > FEW:
            if not slot:
                pad(distances, ids, 0, k)
                self.counts[query] = k
            if not precedes(distance, id, distances[0], ids[0]):
                return False
            replace_last(distances, ids, k, distance, id)
            self.reach[query] = min(distances[0], self.radius)
            return True
        if slot < k:
            self.counts[query] = slot + 1
        elif precedes(distance, id, distances[k - 1], ids[k - 1]):
            slot -= 1
        else:
            return False
        while slot and distance < distances[slot - 1]:
            distances[slot], ids[slot] = distances[slot - 1], ids[slot - 1]
            slot -= 1
        while slot and distance == distances[slot - 1] and id < ids[slot - 1]:
            distances[slot], ids[slot] = distance, ids[slot - 1]
            slot -= 1
        distances[slot], ids[slot] = distance, id
        if self.counts[query] == k:
            self.reach[query] = distances[k - 1]
        return True

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t query, k, end, id
        cdef double distance
        cdef double* distances
        cdef int64_t* ids
        for query in range(first, last):
            k = self.offsets[query + 1] - self.offsets[query]
            distances, ids = &self.distances[self.offsets[query]], &self.ids[self.offsets[query]]
            pad(distances, ids, self.counts[query], k)
            if k > FEW:
                for end in range(k - 1, 0, -1):
                    distance, id = distances[end], ids[end]
                    distances[end], ids[end] = distances[0], ids[0]
                    replace_last(distances, ids, end, distance, id)

    def finish(self, int n_threads):
        """All the lists in a row, each nearest first: distances and ids. (inf, -1) pads them."""
        cdef int64_t size = self.offsets[self.n_queries], k = size // max(self.n_queries, 1)
        self.run(self.n_queries, 20 * k if k > FEW else 3, n_threads)
        return self.distances.base[:size], self.ids.base[:size]


cdef class Count(Collector):
    """How many rows are within `radius` of each query."""

    cdef int64_t[::1] counts

    def __init__(self, int64_t n_queries, int64_t n_rows, double radius):
        self.n_queries, self.n_rows, self.reach = n_queries, n_rows, np.full(n_queries, radius)
        self.clear()

    def clear(self):
        self.counts = np.zeros(self.n_queries, np.int64)

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil:
        cdef bint is_within = distance <= self.reach[query]
        self.counts[query] += is_within
        return is_within

    def finish(self):
        return self.counts.base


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
