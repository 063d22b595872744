"""L-BFGS: its memory, its direction and its line search, in the variables' own type."""

from libc.math cimport INFINITY, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastml._core.descent cimport Descent
from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.objectives cimport Objective
from fastml._core.parallel cimport Job
from fastml._core.simd cimport FM_SQEUCLIDEAN, fm_ops, ops_for

import numpy as np

from fastml._core.objectives import compiled
from fastml._core.packing import aligned_empty
from fastml._core.threads import active_threads


cdef enum:
    CHUNK = 2048  # values of each vector that stay in the first-level cache together
    LINE = 16  # values that fill a cache line, or two


def inner(a, b):
    """The sum of a * b, in float64."""
    cdef Matrix x = readable(a), y = readable(b, x.rows, x.columns, x.itemsize)
    return ops_for(x.itemsize).dot(x.data, y.data, x.rows * x.columns)


def advance(start, double step, direction):
    """start + step * direction"""
    cdef Matrix x = readable(start), d = readable(direction, x.rows, x.columns, x.itemsize)
    out = np.empty_like(start)
    ops_for(x.itemsize).combine(1, x.data, step, d.data, x.rows * x.columns, writable(out).data)
    return out


cpdef double first_step(double squared_length, double squared_gradient) noexcept nogil:
    """With no curvature to go by, move a tenth of the point's length, or of 1 from the origin."""
    return 0.1 * sqrt((squared_length or 1.0) / squared_gradient)


cdef vectors_like(like, int64_t count):
    return aligned_empty((count, (like.size + LINE - 1) // LINE * LINE), like.dtype)


cdef enum Stage:
    RECORD
    PROJECT
    COMBINE


cdef class Curvature(Job):
    """The last few steps s and changes of gradient y, for variables shaped like `like`.

    The two-loop recursion runs on their inner products, so that the vectors themselves are read
    in two passes that threads can share (Chen, Wang and Zhou, 2014).
    """

    cdef object arrays
    cdef Matrix like, pairs  # rows 2 i and 2 i + 1 are slot i's s and y
    cdef int64_t size, n_slots, newest
    cdef readonly int64_t count
    cdef double[:, ::1] by_change  # [i, row]: slot i's y, times a row that is no newer
    cdef double[::1] by_gradient, factors  # for each row
    cdef double[:, ::1] partial  # each chunk's inner products
    cdef Stage stage
    cdef const char* given[4]
    cdef char* out

    def __init__(self, like, int64_t depth):
        # One slot is always spare, so that a pair can be refused without losing an old one.
        self.like, self.size, self.n_slots = readable(like), like.size, depth + 1
        self.arrays = vectors_like(like, 2 * self.n_slots)
        self.pairs = writable(self.arrays)
        self.by_change = np.empty((self.n_slots, 2 * self.n_slots))
        self.by_gradient, self.factors = np.empty((2, 2 * self.n_slots))
        self.partial = np.empty(((self.size + CHUNK - 1) // CHUNK, 2 * self.n_slots))

    cdef const char* values(self, array) except NULL:
        return readable(array, self.like.rows, self.like.columns, self.like.itemsize).data

    cdef inline int64_t slot(self, int64_t age) noexcept nogil:
        return self.newest - age + (self.n_slots if age > self.newest else 0)

    cdef inline int64_t row(self, int64_t place) noexcept nogil:
        # The spare slot's s and y come first, and then the others', from the newest.
        return 2 * self.slot(place // 2 - 1 if place > 1 else self.n_slots - 1) + place % 2

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t chunk, left, n, offset, place, row, end = 2 * self.count + 2
        cdef const char* probe
        for chunk in range(first, last):
            left, n = chunk * CHUNK, min(<int64_t>CHUNK, self.size - chunk * CHUNK)
            offset = left * self.like.itemsize
            probe = self.given[0] + offset
            if self.stage == COMBINE:
                self.ops.combine(-self.scale(), probe, 0, probe, n, self.out + offset)
                for place in range(2, end):
                    row = self.row(place)
                    self.ops.combine(self.factors[row], at(self.pairs, row, left), 1,
                                     self.out + offset, n, self.out + offset)
                continue
            if self.stage == RECORD:
                for place in range(2):
                    probe = <char*>at(self.pairs, self.row(place), left)
                    self.ops.combine(1, self.given[2 * place + 1] + offset, -1,
                                     self.given[2 * place] + offset, n, <char*>probe)
            for place in range(0 if self.stage == RECORD else 2, end):
                row = self.row(place)
                self.partial[chunk, row] = self.ops.dot(at(self.pairs, row, left), probe, n)

    cdef int sweep(self, Stage stage, double* sums, int n_threads) except -1 nogil:
        cdef int64_t place, row, chunk, n_chunks = self.partial.shape[0], end = 2 * self.count + 2
        self.stage, self.ops = stage, ops_for(self.like.itemsize)
        self.run_released(n_chunks, end * (20 + min(self.size, <int64_t>CHUNK) / 10.0), n_threads)
        for place in range(0 if stage == RECORD else 2, end if sums else 0):
            row = self.row(place)
            sums[row] = 0
            for chunk in range(n_chunks):
                sums[row] += self.partial[chunk, row]
        return 0

    cdef inline double scale(self) noexcept nogil:
        # H starts as this multiple of the identity.
        cdef const double* newest = &self.by_change[self.newest, 2 * self.newest]
        return newest[0] / newest[1] if self.count else 1

    cdef int remember(self, const char* before, const char* after, const char* gradient_before,
                      const char* gradient_after, int n_threads) except -1 nogil:
        cdef int64_t spare = self.slot(self.n_slots - 1)
        cdef double* products = &self.by_change[spare, 0]
        self.given[0], self.given[1] = before, after
        self.given[2], self.given[3] = gradient_before, gradient_after
        self.sweep(RECORD, products, n_threads)
        if products[2 * spare] > 0 and products[2 * spare + 1] > 0:
            self.newest, self.count = spare, min(self.count + 1, self.n_slots - 1)
        return 0

    cdef int find_direction(self, const char* gradient, char* out, int n_threads) except -1 nogil:
        # The direction is -scale g + the sum of factor * row, and each loop finds half the factors.
        cdef int64_t age, other, i, j
        cdef double product, scale = self.scale()
        cdef double* factors = &self.factors[0]
        self.given[0], self.out = gradient, out
        self.sweep(PROJECT, &self.by_gradient[0], n_threads)
        for age in range(self.count):
            i = self.slot(age)
            product = self.by_gradient[2 * i]
            for other in range(age):
                j = self.slot(other)
                product -= factors[2 * j + 1] * self.by_change[j, 2 * i]
            factors[2 * i + 1] = product / self.by_change[i, 2 * i]
        for age in range(self.count - 1, -1, -1):
            i = self.slot(age)
            product = -scale * self.by_gradient[2 * i + 1]
            for other in range(self.count):
                j = self.slot(other)
                if other > age:
                    product += factors[2 * j] * self.by_change[i, 2 * j]
                    product += scale * factors[2 * j + 1] * self.by_change[i, 2 * j + 1]
                else:
                    product += scale * factors[2 * j + 1] * self.by_change[j, 2 * i + 1]
            factors[2 * i] = -factors[2 * i + 1] - product / self.by_change[i, 2 * i]
        for age in range(self.count):
            factors[2 * self.slot(age) + 1] *= scale
        return self.sweep(COMBINE, NULL, n_threads)

    def record(self, before, after, gradient_before, gradient_after):
        """Remember one step, unless it shows no positive curvature."""
        self.remember(self.values(before), self.values(after), self.values(gradient_before),
                      self.values(gradient_after), active_threads())

    def direction(self, gradient):
        """-H gradient, with H the estimate of the inverse Hessian."""
        out = np.empty_like(gradient)
        self.find_direction(self.values(gradient), writable(out).data, active_threads())
        return out

    def projected(self, axes):
        """This memory, for the variables x @ axes, where the axes are orthonormal columns."""
        axes = axes.astype(self.arrays.dtype)
        zero = np.zeros((self.like.rows, axes.shape[1]), axes.dtype)
        other = Curvature(zero, self.n_slots - 1)
        for age in range(self.count - 1, -1, -1):
            pair = self.arrays[2 * self.slot(age):, :self.size][:2]
            s, y = pair.reshape(2, self.like.rows, -1) @ axes
            other.record(zero, s, zero, y)
        return other


cdef struct Point:
    Matrix x, gradient
    double value


cdef class LBFGS(Descent):
    """L-BFGS with a weak Wolfe line search, which copes with the hinge's corners.

    As an iterator, it gives (point, value) for x itself, and then for each iteration. It ends at
    the first point that is farther than `radius` from x, and then `has_left`. No step is
    longer than half of that.
    """

    cdef Objective objective
    cdef Curvature curvature
    cdef object first, room
    cdef Point here, best, trial
    cdef Matrix direction
    cdef const char* origin
    cdef double radius
    cdef bint has_moved
    cdef readonly bint has_left

    def __init__(self, objective, x, Curvature curvature not None, double radius=INFINITY):
        self.origin, self.radius = curvature.values(x), radius
        self.objective, self.first, self.curvature = compiled(objective), x, curvature

    def __iter__(self):
        return self

    def __next__(self):
        cdef bint has_point = True
        if self.room is None:
            self.start()
        else:
            with nogil:
                has_point = self.step()
        if not has_point:
            raise StopIteration
        return self.point(), self.value

    cdef Matrix vector(self, int64_t number) except *:
        cdef Matrix found = self.curvature.like
        found.data = <char*>at(writable(self.room), number)
        return found

    cdef int start(self) except -1:
        if self.room is not None:
            return 0
        self.value, gradient = self.objective(self.first)
        self.room = vectors_like(self.first, 7)
        self.here.x, self.here.gradient = self.vector(0), self.vector(1)
        self.best.x, self.best.gradient = self.vector(2), self.vector(3)
        self.trial.x, self.trial.gradient = self.vector(4), self.vector(5)
        self.direction = self.vector(6)
        memcpy(self.here.x.data, self.origin, self.first.nbytes)
        memcpy(self.here.gradient.data, self.curvature.values(gradient), self.first.nbytes)
        return 0

    cdef point(self):
        if not self.has_moved:
            return self.first
        out = np.empty_like(self.first)
        memcpy(writable(out).data, self.here.x.data, out.nbytes)
        return out

    cdef double dot(self, Matrix a, Matrix b) noexcept nogil:
        return ops_for(a.itemsize).dot(a.data, b.data, self.curvature.size)

    cdef int step(self) except -1 nogil:
        cdef int n_threads = self.objective.n_threads
        cdef double slope, length, longest = INFINITY
        if self.has_left:
            return 0
        while True:
            self.curvature.find_direction(self.here.gradient.data, self.direction.data, n_threads)
            slope, length = self.dot(self.direction, self.here.gradient), 1
            if not self.curvature.count:
                length = first_step(self.dot(self.here.x, self.here.x), -slope)
            if self.radius < INFINITY:
                longest = self.radius / 2 / sqrt(self.dot(self.direction, self.direction))
            if slope < 0 and self.search_line(slope, min(length, longest), longest):
                break
            if not self.curvature.count:
                return 0
            self.curvature.count = 0
        self.curvature.remember(self.here.x.data, self.best.x.data, self.here.gradient.data,
                                self.best.gradient.data, n_threads)
        self.here, self.best = self.best, self.here
        self.value, self.has_moved = self.here.value, True
        self.has_left = self.radius < INFINITY and self.radius < sqrt(
            ops_for(self.here.x.itemsize).pair_distance(FM_SQEUCLIDEAN, self.origin,
                                                        self.here.x.data, self.curvature.size)
        )
        return 1

    cdef int search_line(self, double slope, double step, double longest) except -1 nogil:
        # Whether it found a `best` that lowers the value enough and, if it can, flattens the slope.
        cdef const fm_ops* ops = ops_for(self.direction.itemsize)
        cdef double low = 0, high = INFINITY, trial_slope, rise, shrink
        cdef int attempt
        for attempt in range(20):
            ops.combine(1, self.here.x.data, step, self.direction.data, self.curvature.size,
                        self.trial.x.data)
            self.objective.evaluate(self.trial.x, self.trial.gradient, &self.trial.value)
            trial_slope = self.dot(self.direction, self.trial.gradient)
            if self.trial.value < self.value + 1e-4 * step * slope and isfinite(trial_slope):
                self.best, self.trial, low = self.trial, self.best, step
                if trial_slope > 0.9 * slope or attempt >= 5 or step == longest:
                    break
                step = min(3 * step, (low + high) / 2, longest)
            elif not low:  # to the least of the parabola through what is known, within reason
                rise = self.trial.value - self.value - step * slope
                shrink = -slope * step / (2 * rise) if rise > 0 else 0.1
                high, step = step, step * min(max(shrink, 0.1), 0.5)
            else:
                break
        return low > 0
