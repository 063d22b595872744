"""The search that skips every box beyond a query's reach.

Each query first goes alone to its nearest few leaves. With few axes that is the whole search, and
otherwise it leaves a reach near the final one. The unfinished queries then go in packets of
neighbours, so that a leaf is fetched once for all of those that want it.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._core.collect cimport Collector, allows
from fastml._core.matrix cimport Matrix, at, readable
from fastml._core.measure cimport Measure, measure, measure_for
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_FAN, FM_LEAF, fm_lowest_bit, fm_prefetch, ops_for

import numpy as np


cdef enum:
    PACKET = 128
    MOST_LEVELS = 8  # enough for 2**31 rows


cdef struct Packet:
    int64_t query[PACKET]
    const void* point[PACKET]
    float limit[PACKET]
    int32_t first_leaf[PACKET]  # with last_leaf, the query's own class
    int32_t last_leaf[PACKET]
    float sums[PACKET * FM_LEAF]
    int64_t home, n_visited  # the first leaf of a query that is alone, and how many it has seen
    bint is_cut_short
    int64_t work  # in axes of a leaf


cdef inline int64_t nearest_box(const float* distances, uint64_t boxes) noexcept nogil:
    # Which of some boxes, given as bits, is about the nearest. A key's last bits are its box.
    cdef uint32_t key, least = 0xFFFFFFFFU
    cdef int box
    for box in range(FM_FAN):
        memcpy(&key, distances + box, 4)
        least = min(least, key >> 4 << 4 | <uint32_t>box | <uint32_t>(~boxes >> box) << 31)
    return least & 15


cdef inline uint64_t boxes_under(const float* distances, float limit) noexcept nogil:
    cdef uint64_t boxes = 0
    cdef int box
    for box in range(FM_FAN):
        boxes |= <uint64_t>(distances[box] < limit) << box
    return boxes


cdef inline uint64_t bits_between(int64_t first, int64_t last) noexcept nogil:
    first = min(max(first, 0), <int64_t>FM_FAN)
    return (1U << min(max(last, first), <int64_t>FM_FAN)) - (1U << first)


cdef inline int64_t with_bit(const uint64_t* words, int64_t bit, const int32_t* active, int64_t n,
                             int32_t* out) noexcept nogil:
    # List the queries whose byte has this bit. A product collects it from a word's eight bytes.
    cdef uint64_t chosen, ones = 0x0101010101010101ULL, diagonal = 0x0102040810204080ULL
    cdef int64_t part, word, count = 0
    for part in range((n + 63) // 64):
        chosen = 0
        for word in range(8):
            chosen |= (words[8 * part + word] >> bit & ones) * diagonal >> 56 << 8 * word
        while chosen:
            out[count] = active[64 * part + fm_lowest_bit(chosen)]
            count, chosen = count + 1, chosen & (chosen - 1)
    return count


@cython.final
cdef class Layout:
    """A tree's arrays (see search/tree.py), checked once for all its walks."""

    cdef object arrays
    cdef Matrix leaves
    cdef Matrix nodes[MOST_LEVELS]
    cdef const int32_t[::1] slots, next_copy
    cdef int64_t n_levels, depth, width

    def __init__(self, leaves, levels, slots, next_copy):
        cdef int64_t size = len(slots) // FM_LEAF
        self.arrays = leaves, tuple(levels), slots, next_copy
        self.slots, self.next_copy = slots, next_copy
        self.n_levels, self.depth, self.width = len(levels), levels[0].shape[1], leaves.shape[1]
        self.leaves = readable(leaves.reshape(size, -1), -1, self.width * FM_LEAF, 4)
        for level, nodes in enumerate(levels):
            size = (size + FM_FAN - 1) // FM_FAN
            self.nodes[level] = readable(nodes.reshape(size, -1), -1, 2 * FM_FAN * self.depth, 4)

    def __reduce__(self):
        return Layout, self.arrays


@cython.final
cdef class Walk(Job):
    """One search of a tree for some projected queries.

    Query i passes over a bound of gain reach + slack[i] or more. With `leaf_ranges`, it searches
    only the leaves of its range or, if `outside`, only the others. If the queries are the tree's
    own rows, none is offered itself.
    """

    cdef Collector collector
    cdef Layout tree
    cdef object arrays
    cdef Matrix points
    cdef Measure exact
    cdef const int32_t[:, ::1] leaf_ranges
    cdef const float* slack
    cdef double gain
    cdef int64_t depth, n_first, packet_size
    cdef bint is_ranged, outside, is_own, is_alone
    cdef bint may_narrow  # the reaches fall, so the nearest should come first
    cdef const int64_t[::1] order
    cdef int32_t[:, ::1] visited  # for each query, the leaves that it saw alone
    cdef int64_t[::1] home, work_done

    def __init__(self, Collector collector, tree, points, slack, queries, leaf_ranges,
                 bint outside, bint is_own):
        cdef int64_t m = collector.n_queries
        self.collector, self.tree, self.gain = collector, tree.layout, tree.frame.gain
        self.arrays, self.ops = (tree, points, slack, queries), ops_for(4)
        self.points = readable(points, m, self.tree.width, 4)
        self.slack = <float*>readable(slack, 1, m, 4).data
        self.exact = measure_for(collector, queries, tree.rows, tree.distance)
        self.is_ranged, self.outside, self.is_own = leaf_ranges is not None, outside, is_own
        if self.is_ranged:
            if leaf_ranges.shape != (m, 2):
                raise ValueError("A walk needs a range for each query.")
            self.leaf_ranges = leaf_ranges
        self.may_narrow, self.depth = collector.n_wanted > 0, self.tree.depth
        if outside and not self.may_narrow:  # learned classes lie apart along the leading axes
            self.depth = min(self.depth, 10)

    def search_for_one(self):
        """Search for the first query, which has no one to wait for, and return the work done."""
        cdef Packet p
        cdef int64_t query = 0
        self.is_alone, self.n_first = False, 0
        with nogil:
            self.walk(&p, &query, 1)
        return p.work

    def search(self, order, int64_t n_first, bint is_ordered, int n_threads):
        """Search for the queries in `order`, and return the work done, in axes of a leaf.

        A query sees up to `n_first` leaves alone. `is_ordered` says that neighbours are adjacent.
        """
        cdef int64_t m = len(order), n_packets
        self.order, self.n_first, work = order, n_first, 0
        if n_first or not is_ordered:
            self.visited = np.empty((self.collector.n_queries, n_first), np.int32)
            self.home, self.work_done = np.empty(m, np.int64), np.empty(m, np.int64)
            self.is_alone, self.packet_size = True, 1
            self.run(m, 200 + n_first * (50 + self.points.columns), n_threads)
            work, home = self.work_done.base.sum(), self.home.base
            left = np.flatnonzero(home >= 0)
            if not len(left):
                return work
            self.order = order[left if is_ordered else left[np.argsort(home[left], kind="stable")]]
            m = len(left)
        self.is_alone, self.packet_size = False, min(PACKET, 8 + m // 16)
        n_packets = (m + self.packet_size - 1) // self.packet_size
        self.work_done = np.empty(n_packets, np.int64)
        cost = 500 + self.tree.leaves.rows * self.points.columns / 8.0
        self.run(n_packets, self.packet_size * cost, n_threads)
        return work + self.work_done.base.sum()

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef Packet p
        cdef int64_t item, start
        for item in range(first, last):
            start = item * self.packet_size
            self.walk(&p, &self.order[start], min(self.packet_size, self.order.shape[0] - start))
            self.work_done[item] = p.work
            if self.is_alone:
                self.home[item] = p.home if p.is_cut_short else -1

    cdef inline void walk(self, Packet* p, const int64_t* queries, int64_t n) noexcept nogil:
        cdef int32_t active[PACKET]
        cdef int64_t q, query
        for q in range(n):
            query = queries[q]
            active[q], p.query[q], p.point[q] = <int32_t>q, query, at(self.points, query)
            p.limit[q] = self.limit_of(query)
            if self.is_ranged:
                p.first_leaf[q] = self.leaf_ranges[query, 0]
                p.last_leaf[q] = self.leaf_ranges[query, 1]
        p.n_visited, p.is_cut_short, p.work = 0, False, 0
        self.visit_node(p, self.tree.n_levels - 1, 0, active, n)

    cdef inline float limit_of(self, int64_t query) noexcept nogil:
        return <float>(self.gain * self.collector.reach[query] + self.slack[query])

    cdef void visit_node(self, Packet* p, int64_t level, int64_t node, const int32_t* active,
                         int64_t n) noexcept nogil:
        cdef uint16_t wanted[PACKET]
        cdef uint64_t words[2][PACKET >> 3]  # a byte for each query: boxes 0 .. 8, and 8 .. 16
        cdef float least[FM_FAN]
        cdef int32_t wanting[PACKET]
        cdef uint64_t boxes = 0, own
        cdef int64_t box, a, count = 1
        self.ops.box_distances(p.point, p.limit, active, n, at(self.tree.nodes[level], node),
                               self.depth, wanted, least)
        p.work += n * (6 + 2 * self.depth)
        if n == 1:
            boxes = wanted[0] & self.boxes_in_range(p, active[0], level, node)
        else:
            memset(words, 0, sizeof(words))
            for a in range(n):
                own = wanted[a] & self.boxes_in_range(p, active[a], level, node)
                words[0][a >> 3] |= (own & 0xFF) << 8 * (a & 7)
                words[1][a >> 3] |= (own >> 8) << 8 * (a & 7)
                boxes |= own
        while boxes and not p.is_cut_short:
            box = nearest_box(least, boxes) if self.may_narrow else fm_lowest_bit(boxes)
            boxes ^= 1U << box
            if n > 1:
                count = with_bit(words[box >> 3], box & 7, active, n, wanting)
            else:
                wanting[0] = active[0]
            if level:
                self.visit_node(p, level - 1, node * FM_FAN + box, wanting, count)
            else:
                self.visit_leaf(p, node * FM_FAN + box, wanting, count)
            if n == 1 and boxes:  # the limit may have fallen
                boxes &= boxes_under(least, p.limit[active[0]])

    cdef inline uint64_t boxes_in_range(self, const Packet* p, int64_t q, int64_t level,
                                        int64_t node) noexcept nogil:
        if not self.is_ranged:  # a stored tree's spare boxes are not trusted to be out of reach
            return bits_between(0, (self.tree.nodes[level - 1].rows if level
                                    else self.tree.leaves.rows) - node * FM_FAN)
        cdef int64_t shift = 4 * level, up = (1 << shift) - 1  # a box holds 16^level leaves
        cdef int64_t first = p.first_leaf[q], last = p.last_leaf[q], box = node * FM_FAN
        if self.outside:
            return ~bits_between(((first + up) >> shift) - box, (last >> shift) - box)
        return bits_between((first >> shift) - box, ((last + up) >> shift) - box) * (first < last)

    cdef void visit_leaf(self, Packet* p, int64_t leaf, int32_t* active, int64_t n) noexcept nogil:
        cdef const int32_t* slots = &self.tree.slots[leaf * FM_LEAF]
        cdef int32_t hits[FM_LEAF]
        cdef int64_t a, q, h, n_hits
        cdef const float* sums
        if self.is_alone:
            if not p.n_visited:
                p.home = <int32_t>leaf
            if p.n_visited == self.n_first:
                p.is_cut_short = True
                return
            self.visited[p.query[0], p.n_visited] = <int32_t>leaf
            p.n_visited += 1
            fm_prefetch(slots)
            fm_prefetch(slots + FM_LEAF - 1)
        p.work += 3 * n
        n = self.ops.leaf_distances(p.point, p.limit, active, n, at(self.tree.leaves, leaf),
                                    self.points.columns, p.sums, &p.work)
        for a in range(n):
            q = active[a]
            if not self.is_alone and self.has_visited(p.query[q], leaf):
                continue
            sums = p.sums + q * FM_LEAF
            n_hits = self.ops.leaf_hits(sums, p.limit[q], self.may_narrow, hits)
            n_hits = self.keep_allowed(slots, hits, n_hits)
            for h in range(n_hits):
                fm_prefetch(at(self.exact.rows, slots[hits[h]]))
            for h in range(n_hits):
                if sums[hits[h]] < p.limit[q]:  # the limit may have fallen
                    self.offer(p.query[q], slots[hits[h]])
                    p.limit[q] = self.limit_of(p.query[q])
                    p.work += 40 + self.exact.rows.columns // 4

    cdef inline int64_t keep_allowed(self, const int32_t* slots, int32_t* hits,
                                     int64_t n) noexcept nogil:
        # A row that is not allowed may head a chain of copies that are. An empty slot is -1.
        cdef bint has_copies = self.tree.next_copy.shape[0] > 0
        cdef int64_t h, row, kept = 0
        for h in range(n):
            row, hits[kept] = slots[hits[h]], hits[h]
            if row >= 0 and (has_copies or allows(self.collector, row)):
                kept += 1
        return kept

    cdef inline bint has_visited(self, int64_t query, int64_t leaf) noexcept nogil:
        cdef int64_t place
        cdef int found = 0
        for place in range(self.n_first):
            found |= self.visited[query, place] == <int32_t>leaf
        return found

    cdef inline void offer(self, int64_t query, int64_t row) noexcept nogil:
        cdef double distance = measure(&self.exact, query, row)
        while (self.is_own and row == query) or self.collector.offer(query, row, distance):
            row = self.tree.next_copy[row] if self.tree.next_copy.shape[0] else -1
            if row < 0:
                break
