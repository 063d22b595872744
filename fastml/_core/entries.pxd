# Selecting and sorting (distance, id) pairs. No two have one id, and no distance is NaN.

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset


cdef struct Entry:
    double distance
    int64_t id


cdef enum:
    MOST_INSERTED = 24  # so few entries are sorted soonest by insertion
    MOST_BUCKETS = 2048  # their counts stay in the first-level cache


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    return (a.distance < b.distance) | ((a.distance == b.distance) & (a.id < b.id))


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    # 40 bits that look random.
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL
    return (x ^ x >> 29) * 0x9E3779B97F4A7C15ULL >> 24


cdef inline void select_least(Entry* entries, int64_t n, int64_t k) noexcept nogil:
    # Move the k least of n entries to the front, with the k-th last. This is quickselect, with the
    # median of three from random places for a pivot, and no branch that depends on an entry.
    cdef Entry pivot, entry
    cdef int64_t i, below, a, b, c, third
    while n > 1:
        third = n // 3
        a = <int64_t>(scramble(entries[0].id + n) & 0xFFFFFF) * third >> 24
        b, c = a + third, a + 2 * third
        if precedes(entries[b], entries[a]):
            a, b = b, a
        if precedes(entries[c], entries[b]):
            b = a if precedes(entries[c], entries[a]) else c
        pivot, below = entries[b], 0
        entries[b] = entries[n - 1]
        for i in range(n - 1):
            entry = entries[i]
            entries[i] = entries[below]
            entries[below] = entry
            below += precedes(entry, pivot)
        entries[n - 1] = entries[below]
        entries[below] = pivot
        if below < k - 1:
            entries, n, k = entries + below + 1, n - below - 1, k - below - 1
        else:
            n = below if below >= k else 0


cdef inline void insert(Entry entry, double* distances, int64_t* ids, int64_t slot) noexcept nogil:
    # Add an entry to the `slot` that are in order.
    while slot and entry.distance < distances[slot - 1]:
        distances[slot], ids[slot] = distances[slot - 1], ids[slot - 1]
        slot -= 1
    while slot and entry.distance == distances[slot - 1] and entry.id < ids[slot - 1]:
        distances[slot], ids[slot] = entry.distance, ids[slot - 1]
        slot -= 1
    distances[slot], ids[slot] = entry.distance, entry.id


cdef inline uint64_t key_of(Entry entry, bint by_id) noexcept nogil:
    # A number that rises with the distance, or with the id. Adding 0 turns -0 into 0.
    cdef uint64_t bits = entry.id, sign = <uint64_t>1 << 63
    cdef double distance = entry.distance + 0.0
    if by_id:
        return bits ^ sign
    memcpy(&bits, &distance, sizeof(bits))
    return bits ^ ((0 - (bits >> 63)) | sign)


cdef inline void deal(Entry* entries, int64_t n, double* distances, int64_t* ids,
                      bint by_id) noexcept nogil:
    # Write the entries in order, but for short runs: deal them into buckets of equal width, and a
    # full bucket's again. That overwrites `entries`.
    cdef int32_t ends[MOST_BUCKETS + 1]
    cdef uint64_t key, least = key_of(entries[0], by_id), greatest = least
    cdef int64_t i, bucket, n_buckets, slot, first = 0, shift = 0
    for i in range(n):
        key = key_of(entries[i], by_id)
        least, greatest = min(least, key), max(greatest, key)
    if least == greatest:
        if not by_id:
            deal(entries, n, distances, ids, True)
        return
    while (greatest - least) >> shift >= <uint64_t>min(4 * n, <int64_t>MOST_BUCKETS):
        shift += 1
    n_buckets = 1 + ((greatest - least) >> shift)
    memset(ends, 0, (n_buckets + 1) * sizeof(int32_t))
    for i in range(n):
        ends[1 + ((key_of(entries[i], by_id) - least) >> shift)] += 1
    for bucket in range(n_buckets):
        ends[bucket + 1] += ends[bucket]
    for i in range(n):
        bucket = (key_of(entries[i], by_id) - least) >> shift
        slot, ends[bucket] = ends[bucket], ends[bucket] + 1
        distances[slot], ids[slot] = entries[i].distance, entries[i].id
    for bucket in range(n_buckets):
        if ends[bucket] - first > MOST_INSERTED:
            for i in range(first, ends[bucket]):
                entries[i] = Entry(distances[i], ids[i])
            deal(entries + first, ends[bucket] - first, distances + first, ids + first, by_id)
        first = ends[bucket]


cdef inline void write_sorted(Entry* entries, int64_t n, double* distances,
                              int64_t* ids) noexcept nogil:
    # Write the entries in order. That overwrites them.
    cdef int64_t i
    if n > MOST_INSERTED:
        deal(entries, n, distances, ids, False)
    for i in range(n):
        insert(Entry(distances[i], ids[i]) if n > MOST_INSERTED else entries[i], distances, ids, i)
