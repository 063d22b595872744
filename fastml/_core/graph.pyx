"""The triplets as a graph, and the threaded pass over its edges (see csrc/triplets.h)."""

from fastml._core.matrix cimport at, readable, writable
from fastml._core.simd cimport FM_CHI2, FM_FISHER, FM_SLICE, FM_SQEUCLIDEAN, fm_link, ops_for

import numpy as np

from fastml._core.packing import aligned_empty

DISTANCES = {"sqeuclidean": FM_SQEUCLIDEAN, "fisher": FM_FISHER, "chi2": FM_CHI2}


cdef enum:
    NEARBY = 256  # rows that are sorted together; lanes take longer runs, or they pad too much
    DEGREES = 64  # beside so many links, a mispredicted branch costs little


cdef int32_t[::1] by_size(const int32_t[::1] sizes, int64_t most, int64_t longest_run):
    # A stable counting sort, largest first, within an even number of equal runs of whole slices.
    # From one pass to the next, a thread then works on much the same rows, which are in its cache.
    cdef int64_t n = sizes.shape[0], n_runs = 2 * (1 + n // (2 * longest_run))
    cdef int64_t run = FM_SLICE * (1 + n // (n_runs * FM_SLICE)), first = 0, last, i, key
    cdef int32_t[::1] order = np.empty(n, np.int32)
    cdef int64_t[::1] start = np.empty(most + 2, np.int64)
    with nogil:
        while first < n:
            last = min(first + run, n)
            start[:] = 0
            start[0] = first
            for i in range(first, last):
                start[max(most - sizes[i], 0) + 1] += 1
            for key in range(most):
                start[key + 1] += start[key]
            for i in range(first, last):
                key = max(most - sizes[i], 0)
                order[start[key]] = <int32_t>i
                start[key] += 1
            first = last
    return order


cdef class TripletGraph:
    """Each row's targets and impostors, indexed from both ends.

    Row i's impostors are impostors[starts[i]:starts[i + 1]], each standing for shares[i] of them.
    A target of -1 is padding; any other index must be a row.
    """

    def __init__(self, const int64_t[:, ::1] targets, const double[:, ::1] weights,
                 const int32_t[::1] impostors, const int64_t[::1] starts, const double[::1] shares):
        cdef int64_t n = targets.shape[0], k = targets.shape[1]
        if not (n == len(weights) == len(starts) - 1 == len(shares)) or weights.shape[1] != k:
            raise ValueError("A triplet graph needs an entry for each row.")
        self.n_rows, self.n_targets = n, k
        # A long list is cut into lanes, or its slice would be mostly padding. Each lane repeats
        # the targets, so it must be a few times longer than they are.
        cdef int64_t longest = 16 + 8 * k, most = n + starts[n] // longest + FM_SLICE
        if starts[n] + most * k + FM_SLICE * longest >= 2**31 - 1:
            raise ValueError("These triplets have over 2**31 edges. Ask for fewer impostors.")
        cdef int64_t[::1] first = np.empty(most, np.int64)
        cdef int32_t[::1] row = np.empty(most, np.int32), count = np.empty(most, np.int32)
        cdef int64_t i, begin, n_lanes = 0
        with nogil:
            for i in range(n if k else 0):
                begin = starts[i]
                while True:
                    first[n_lanes], row[n_lanes] = begin, <int32_t>i
                    count[n_lanes] = <int32_t>min(starts[i + 1] - begin, longest)
                    n_lanes, begin = n_lanes + 1, begin + longest
                    if begin >= starts[i + 1]:
                        break
            while n_lanes % FM_SLICE:  # empty lanes fill up the last slice
                first[n_lanes], row[n_lanes], count[n_lanes] = -1, 0, 0
                n_lanes += 1
        cdef int32_t[::1] lanes = by_size(count[:n_lanes], longest, 4 * NEARBY)

        # A spare last entry gives even an empty array an address.
        self.n_slices = n_lanes // FM_SLICE
        self.start = np.zeros(self.n_slices + 1, np.int64)
        for i in range(self.n_slices):
            self.start[i + 1] = self.start[i] + FM_SLICE * (k + count[lanes[i * FM_SLICE]])
        self.neighbor = np.zeros(self.start[self.n_slices] + 1, np.int32)
        self.owner, self.n_listed = np.zeros((2, n_lanes + 1), np.int32)
        self.weights = np.zeros((2, n_lanes * k))
        cdef int32_t[::1] degree = np.zeros(n + 1, np.int32)
        cdef int64_t place, lane, t, j, term
        cdef int32_t* neighbor
        with nogil:
            for place in range(n_lanes):
                lane = lanes[place]
                i, begin = row[lane], first[lane]
                neighbor = &self.neighbor[self.start[place // FM_SLICE] + place % FM_SLICE]
                self.owner[place], self.n_listed[place] = <int32_t>i, count[lane]
                degree[i] += <int32_t>(k + count[lane])
                for t in range(k):
                    j = i  # padding is an edge to the row itself, of no weight
                    if begin >= 0 and targets[i, t] >= 0:
                        j = targets[i, t]
                        term = (place // FM_SLICE * k + t) * FM_SLICE + place % FM_SLICE
                        self.weights[0, term] = weights[i, t] * (begin == starts[i])
                        self.weights[1, term] = weights[i, t] * shares[i]
                    neighbor[t * FM_SLICE] = <int32_t>j
                    degree[j] += 1
                for t in range(count[lane]):
                    neighbor[(k + t) * FM_SLICE] = impostors[begin + t]
                    degree[impostors[begin + t]] += 1
        link_rows(self, degree)

    def evaluate(self, embedded, loss, int n_threads, gradient=None):
        """The loss of the embedded rows; its subgradient goes to `gradient`, if given.

        For the Fisher distance `embedded` holds square roots, and the subgradient is by
        their squares.
        """
        cdef Matrix rows = readable(embedded, self.n_rows)
        cdef EdgePass job = EdgePass(self, loss, embedded.dtype, None)
        cdef void* out = NULL
        cdef double value
        if gradient is not None:
            out = writable(gradient, rows.rows, rows.columns, rows.itemsize).data
        with nogil:
            job.run_on(rows, out, &value, n_threads)
        return value


cdef link_rows(TripletGraph g, const int32_t[::1] degree):
    # List each edge under both of its rows.
    cdef int64_t n = g.n_rows, i, place, _, edge, j
    g.order = by_size(degree[:n], DEGREES, NEARBY)
    g.link_start = np.zeros(n + 1, np.int64)
    cdef int64_t[::1] free = np.empty(n, np.int64)
    for place in range(n):
        free[g.order[place]] = g.link_start[place]
        g.link_start[place + 1] = g.link_start[place] + degree[g.order[place]]
    g.links = np.empty((g.link_start[n] + 1, 2), np.int32)
    cdef fm_link* links = <fm_link*>&g.links[0, 0]
    with nogil:
        for place in range(g.n_slices * FM_SLICE):
            i, edge = g.owner[place], g.start[place // FM_SLICE] + place % FM_SLICE
            for _ in range(g.n_targets + g.n_listed[place]):
                j = g.neighbor[edge]
                links[free[i]] = fm_link(<int32_t>j, <int32_t>edge)
                free[i] += 1
                links[free[j]] = fm_link(<int32_t>i, <int32_t>edge)
                free[j] += 1
                edge += FM_SLICE


cdef class EdgePass(Job):
    """A graph's loss, on embedded rows of one type. One thread may use it."""

    def __init__(self, TripletGraph graph not None, loss, dtype, mixing):
        cdef fm_triplets* g = &self.triplets
        self.graph, self.losses = graph, np.empty(graph.n_slices)
        g.start, g.n_targets, g.link_start = &graph.start[0], graph.n_targets, &graph.link_start[0]
        g.owner, g.neighbor = &graph.owner[0], &graph.neighbor[0]
        g.order, g.links = &graph.order[0] if graph.n_rows else NULL, <fm_link*>&graph.links[0, 0]
        g.distance, g.margin, g.squared = DISTANCES[loss.distance], loss.margin, loss.squared

        terms = aligned_empty((2, graph.weights.shape[1]), dtype)
        np.multiply(graph.weights.base, [[loss.pull], [loss.push]], out=terms)
        n_listed = np.asarray(graph.n_listed).astype(dtype)
        room = aligned_empty((2 + (g.distance == FM_FISHER), graph.start[graph.n_slices]), dtype)
        self.arrays = terms, n_listed, room, mixing
        cdef Matrix weights = readable(terms), scratch = writable(room), parts
        g.pull, g.push, g.n_listed = at(weights, 0), at(weights, 1), readable(n_listed).data
        g.length, g.weight, g.chain = at(scratch, 0), at(scratch, 1), at(scratch, 2)
        g.n_parts = 1
        if mixing is not None:
            if g.distance == FM_CHI2:
                raise ValueError("Chi-squared distances cannot be mixed.")
            parts = readable(mixing, graph.n_rows, -1, scratch.itemsize)
            g.mixing, g.n_parts = parts.data, max(parts.columns, 1)

    cdef int run_on(self, Matrix embedded, void* gradient, double* value,
                    int n_threads) except -1 nogil:
        cdef int64_t n_rows = embedded.rows, n_slices = self.graph.n_slices, i
        cdef double cost = self.graph.start[n_slices] * (
            0.7 + embedded.columns * embedded.itemsize / 128.0
        )
        self.triplets.embedded, self.triplets.gradient = embedded.data, gradient
        self.triplets.width = embedded.columns // self.triplets.n_parts
        self.ops, self.is_gradient, value[0] = ops_for(embedded.itemsize), False, 0
        self.run_released(n_slices, cost / max(n_slices, 1), n_threads)
        for i in range(n_slices):
            value[0] += self.losses[i]
        self.is_gradient = True
        return self.run_released(n_rows if gradient else 0, cost / max(n_rows, 1), n_threads)

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t i
        if self.is_gradient:
            self.ops.triplet_gradient(&self.triplets, first, last)
        else:
            for i in range(first, last):
                self.losses[i] = self.ops.triplet_loss(&self.triplets, i)
