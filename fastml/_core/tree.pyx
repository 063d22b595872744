"""Building a tree of boxes: projecting the rows, ordering them, and packing them into leaves.

A tree has no pointers. Leaf l holds slots l LEAF .. (l + 1) LEAF, and node m of a level holds the
boxes of entries m FAN .. (m + 1) FAN of the level below. So rows are split only at such bounds.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastml._core.blas cimport gemm, product_nanoseconds
from fastml._core.entries cimport scramble
from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_FAN, FM_LEAF, fm_ops, fm_prefetch, ops_for

import numpy as np


cdef enum:
    MOST_AXES = 32  # that a box has
    BLOCK = 48  # rows that are projected together


LEAF, FAN, BOX_AXES = FM_LEAF, FM_FAN, MOST_AXES


cdef class Project(Job):
    cdef Matrix rows, axes, scratch, out
    cdef const fm_ops* row_ops
    cdef const int32_t* chosen
    cdef const double* centre
    cdef double factor, slack_share, least_slack
    cdef bint is_rotated, to_unit
    cdef float* slack

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t block, top, bottom, i, d = self.rows.columns
        cdef float* centred
        cdef float* to
        cdef double norm
        for block in range(first, last):
            top, bottom = block * BLOCK, min((block + 1) * BLOCK, self.out.rows)
            centred = <float*>(at(self.scratch, thread) if self.is_rotated else at(self.out, top))
            for i in range(top, bottom):
                to = centred + (i - top) * d
                self.row_ops.centre_row(at(self.rows, self.chosen[i] if self.chosen else i), d,
                                        self.to_unit, self.centre, self.factor, to)
                if self.slack:
                    norm = self.ops.dot(to, to, d)
                    self.slack[i] = <float>(norm * self.slack_share + self.least_slack)
                    if not norm < 1e30:
                        self.slack[i] = INFINITY
                        memset(to, 0, d * sizeof(float))
            if self.is_rotated:
                gemm(4, False, bottom - top, self.out.columns, d, centred, d, self.axes.data, False,
                     at(self.out, top))


def project(rows, const int32_t[::1] chosen, frame, int n_threads):
    """The points of the chosen rows in a frame (see search/frame.py), in float32.

    With None, all the rows' points, and their slack. One that float32 cannot hold gets no bound.
    """
    cdef Project job = Project()
    cdef Matrix centre = readable(frame.centre, 1, -1, sizeof(double))
    job.rows, job.centre = readable(rows, -1, centre.columns), <double*>centre.data
    job.ops, job.row_ops = ops_for(4), ops_for(job.rows.itemsize)
    job.factor, job.to_unit, job.is_rotated = frame.factor, frame.to_unit, frame.axes is not None
    cdef int64_t n = job.rows.rows if chosen is None else chosen.shape[0], d = job.rows.columns
    if job.is_rotated:
        scratch = np.empty((n_threads, min(n, <int64_t>BLOCK) * d), np.float32)
        job.axes, job.scratch = readable(frame.axes, d, -1, 4), writable(scratch)
    out, slack = np.empty((n, job.axes.columns if job.is_rotated else d), np.float32), None
    job.out = writable(out)
    if chosen is None:
        slack = np.empty(n, np.float32)
        job.slack = <float*>writable(slack).data
        job.slack_share, job.least_slack = frame.slack_share, frame.least_slack
    elif n:
        job.chosen = &chosen[0]
    cdef double cost = 3 + d / 2.0 + product_nanoseconds(4, d * job.axes.columns)
    job.run((n + BLOCK - 1) // BLOCK, BLOCK * cost, n_threads)
    return out, slack


cdef class Hash(Job):
    cdef Matrix rows
    cdef const int64_t[::1] chosen
    cdef uint64_t[::1] out

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i, row
        for i in range(first, last):
            row = i if self.chosen is None else self.chosen[i]
            self.out[i] = scramble(self.ops.hash_row(at(self.rows, row), self.rows.columns))


def hashes(rows, chosen, int n_threads):
    """A number for each chosen row, or with None for each row, which its copies share."""
    cdef Hash job = Hash()
    job.rows, job.chosen = readable(rows), chosen
    cdef int64_t n = job.rows.rows if chosen is None else len(chosen)
    job.out, job.ops = np.empty(n, np.uint64), ops_for(job.rows.itemsize)
    job.run(n, 3 + job.rows.columns * job.rows.itemsize / 32.0, n_threads)
    return job.out.base


def chain_copies(rows, const uint64_t[::1] hashed, const int64_t[::1] order):
    """Whether each row is the first of its copies in `order`, and its next one or -1.

    Rows are copies if their values and their hashes are equal.
    """
    cdef Matrix values = readable(rows, len(hashed))
    cdef int64_t n = len(order), size = values.columns * values.itemsize, place, row, other
    cdef uint64_t slot, last_slot = 2 ** (2 * len(order)).bit_length() - 1
    cdef int32_t[::1] latest = np.full(last_slot + 1, -1, np.int32)
    cdef int32_t[::1] following = np.empty(values.rows, np.int32)
    cdef unsigned char[::1] is_first = np.ones(values.rows, np.uint8)
    with nogil:
        for place in range(n - 1, -1, -1):
            fm_prefetch(&latest[hashed[order[max(place - 16, 0)]] & last_slot])
            row = order[place]
            slot = hashed[row] & last_slot
            other = latest[slot]
            while other >= 0 and (
                hashed[other] != hashed[row] or memcmp(at(values, other), at(values, row), size)
            ):
                slot = (slot + 1) & last_slot
                other = latest[slot]
            following[row], latest[slot] = <int32_t>other, <int32_t>row
            if other >= 0:
                is_first[other] = False
    return is_first.base.view(bool), following.base


cdef int64_t partition(uint64_t* keys, uint64_t* spare, int64_t n, uint64_t pivot) noexcept nogil:
    # Move the keys under the pivot to the front, and count them. No branch depends on a key, and
    # reading four ahead keeps the loads from waiting for the stores.
    cdef uint64_t key[4]
    cdef int64_t i = 0, j, below = 0
    while i + 4 <= n:
        for j in range(4):
            key[j] = keys[i + j]
        for j in range(4):
            keys[below] = spare[i + j - below] = key[j]
            below += key[j] < pivot
        i += 4
    for i in range(i, n):
        key[0] = keys[i]
        keys[below] = spare[i - below] = key[0]
        below += key[0] < pivot
    memcpy(keys + below, spare, (n - below) * sizeof(uint64_t))
    return below


cdef uint64_t pivot_for(uint64_t* keys, uint64_t* spare, int64_t n, int64_t cut) noexcept nogil:
    # A key near the cut, but not the least. Samples start at a random place, so no order is bad.
    cdef int64_t size = 3 if n < 200 else min(n // 16, 1024), step = n // size, i
    if not step:
        return max(keys[0], keys[1])
    keys += (scramble(keys[0]) & 0xFFFFFF) * step >> 24
    if size == 3:
        return max(min(keys[0], keys[step]), min(max(keys[0], keys[step]), keys[2 * step]))
    for i in range(size):
        spare[i] = keys[i * step]
    # Aiming a little towards the middle leaves the cut in the shorter part.
    i = (cut * size + (n - 2 * cut) * (2 + size // 32)) // n
    select(spare, spare + size, size, i)
    select(spare + i, spare + size, size - i, 1)
    return spare[i]


cdef void select(uint64_t* keys, uint64_t* spare, int64_t n, int64_t cut) noexcept nogil:
    # Move the `cut` least of n distinct keys to the front.
    cdef int64_t below
    while 0 < cut < n:
        below = partition(keys, spare, n, pivot_for(keys, spare, n, cut))
        if below <= cut:
            keys, n, cut = keys + below, n - below, cut - below
        else:
            n = below


cdef int64_t middle(int64_t low, int64_t high) noexcept nogil:
    # The most central of the highest level's bounds between two slots, or `high` within a leaf.
    cdef int64_t span = FM_LEAF
    if high - low <= span:
        return high
    while low // (span * FM_FAN) < (high - 1) // (span * FM_FAN):
        span *= FM_FAN
    return min(max((low + high + span) // (2 * span), low // span + 1), (high - 1) // span) * span


cdef class Split(Job):
    """Splits runs of slots along their widest axes. A key is a coordinate, and then a point."""

    cdef Matrix points
    cdef uint64_t[::1] keys, spare
    cdef const int64_t[:, ::1] runs
    cdef bint to_leaves

    cdef int64_t widest_axis(self, int64_t low, int64_t high) noexcept nogil:
        cdef float sums[MOST_AXES]
        cdef float squares[MOST_AXES]
        cdef int64_t depth = min(self.points.columns, MOST_AXES), i, k, best = 0
        cdef int64_t n = min(16 + (high - low) // 32, 128), step = (high - low) // n
        cdef const float* origin = <float*>at(self.points, <uint32_t>self.keys[high - 1])
        cdef const float* point
        cdef float gap
        memset(sums, 0, sizeof(sums))
        memset(squares, 0, sizeof(squares))
        for i in range(n):
            point = <float*>at(self.points, <uint32_t>self.keys[low + i * step])
            for k in range(depth):
                gap = point[k] - origin[k]
                sums[k] += gap
                squares[k] += gap * gap
        for k in range(depth):
            squares[k] = n * squares[k] - sums[k] * sums[k]
            best = k if squares[k] > squares[best] else best
        return best

    cdef void split(self, int64_t low, int64_t high, uint64_t* spare) noexcept nogil:
        cdef int64_t cut = middle(low, high), width = self.points.columns, i
        if cut == high:
            return
        cdef const float* values = <float*>self.points.data + self.widest_axis(low, high)
        cdef uint64_t* keys = &self.keys[0]
        cdef uint32_t bits, point
        for i in range(low, high):
            point = <uint32_t>keys[i]
            memcpy(&bits, values + point * width, 4)
            bits ^= (0 - (bits >> 31)) | 0x80000000U  # now in the order of the floats
            keys[i] = <uint64_t>bits << 32 | point
        select(keys + low, spare, high - low, cut - low)
        if self.to_leaves:
            self.split(low, cut, spare)
            self.split(cut, high, spare)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        for i in range(first, last):
            self.split(self.runs[i, 0], self.runs[i, 1], &self.spare[self.runs[i, 0]])


def arrange(points, sizes, int n_threads):
    """The point in each slot, or -1. Each of some groups of points gets whole leaves in turn."""
    cdef Split job = Split()
    cdef int64_t low = 0, high, point = 0, i
    job.points = readable(points, sum(sizes), -1, 4)
    job.keys = np.empty(sum([-size % FM_LEAF + size for size in sizes]), np.uint64)
    job.spare, runs = np.empty_like(job.keys.base), []
    for size in sizes:
        high = low + size
        runs.append((low, high))
        for i in range(low, high):
            job.keys[i] = point + i - low
        point, low = point + size, high + -size % FM_LEAF
        for i in range(high, low):
            job.keys[i] = 0xFFFFFFFFU
    # Long runs are halved a level at a time, until there are enough for the threads to share.
    longest = max(job.points.rows // 12, 1024)
    while long_runs := [run for run in runs if run[1] - run[0] > longest]:
        job.runs = np.array(long_runs, np.int64)
        job.run(len(long_runs), 5 * longest, n_threads)
        runs = [run for run in runs if run[1] - run[0] <= longest]
        for low, high in long_runs:
            runs += [(low, middle(low, high)), (middle(low, high), high)]
    job.runs, job.to_leaves = np.array(runs, np.int64), True
    job.run(len(runs), 40.0 * job.points.rows / len(runs), n_threads)
    return job.keys.base.astype(np.uint32).view(np.int32)


cdef class Pack(Job):
    cdef Matrix points
    cdef const int32_t[::1] chosen
    cdef int32_t[::1] slots
    cdef float[:, :, ::1] leaves
    cdef float[:, :, :, ::1] boxes

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t leaf, i, k, n, width = self.points.columns
        cdef int32_t* slots
        cdef float* out
        cdef const float* point[FM_LEAF]
        cdef double extent[2]
        for leaf in range(first, last):
            slots, out, n = &self.slots[leaf * FM_LEAF], &self.leaves[leaf, 0, 0], 0
            for i in range(FM_LEAF):
                n += slots[i] >= 0
                if leaf + 1 < last and slots[FM_LEAF + i] >= 0:
                    fm_prefetch(at(self.points, slots[FM_LEAF + i]))
                    fm_prefetch(&self.chosen[slots[FM_LEAF + i]])
            for i in range(n):
                point[i] = <float*>at(self.points, slots[i])
                slots[i] = self.chosen[slots[i]]
            for k in range(width):
                for i in range(n):
                    out[k * FM_LEAF + i] = point[i][k]
                for i in range(n, FM_LEAF):
                    out[k * FM_LEAF + i] = INFINITY
            for k in range(self.boxes.shape[1]):
                self.ops.extent(out + k * FM_LEAF, n, extent)
                for i in range(2):
                    self.boxes[leaf // FM_FAN, k, i, leaf % FM_FAN] = <float>extent[i]


def pack(points, chosen, slots, leaves, boxes, int n_threads):
    """Fill the leaves and their boxes, and replace each slot's point p by its row, chosen[p]."""
    cdef Pack job = Pack()
    job.points, job.ops = readable(points, len(chosen), leaves.shape[1], 4), ops_for(4)
    if not (len(slots) == len(leaves) * FM_LEAF <= len(boxes) * FM_FAN * FM_LEAF):
        raise ValueError("A tree needs a leaf and a box for all its slots.")
    job.chosen, job.slots, job.leaves, job.boxes = chosen, slots, leaves, boxes
    job.run(len(leaves), FM_LEAF * 5, n_threads)  # under the cost, so that tasks can fetch ahead
