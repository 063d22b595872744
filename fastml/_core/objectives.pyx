"""Functions of one array, which a solver can evaluate without the GIL.

The variable is A = L', so that rows embed as Z = F A and the gradient is F' dZ.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastml._core.blas cimport gemm, product_nanoseconds
from fastml._core.graph cimport EdgePass
from fastml._core.matrix cimport at, readable, writable
from fastml._core.parallel cimport Job
from fastml._core.products cimport Multiplier
from fastml._core.rows cimport ROOT_GRADIENT, ROOTS, SQUARE, RowMap
from fastml._core.simd cimport FM_FISHER, fm_ops, ops_for

import numpy as np

from fastml._core.packing import aligned_empty
from fastml._core.threads import active_threads


cdef class Objective:
    """Calling it with x returns the value and the gradient. One thread may use it."""

    cdef int prepare(self, x) except -1:
        """Check that variables like x will do, and make room for them."""
        self.like, self.n_threads = readable(x), active_threads()
        return 0

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        """Set the gradient and the value, at a variable like the last that was prepared for."""
        return 0

    def __call__(self, x):
        self.prepare(x)
        gradient = np.empty_like(x)
        cdef Matrix point = readable(x), out = writable(gradient)
        cdef double value
        with nogil:
            self.evaluate(point, out, &value)
        return value, gradient


cdef class InPython(Objective):
    """A function that returns a value and a gradient. It may keep the arrays that it is given."""

    cdef object function, shape, dtype

    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        self.prepare(x)
        return self.function(x)

    cdef int prepare(self, x) except -1:
        self.shape, self.dtype = x.shape, x.dtype
        return Objective.prepare(self, x)

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        cdef size_t size = x.rows * x.columns * x.itemsize
        with gil:
            point = np.empty(self.shape, self.dtype)
            memcpy(writable(point).data, x.data, size)
            value[0], slopes = self.function(point)
            memcpy(gradient.data, readable(slopes, x.rows, x.columns, x.itemsize).data, size)
        return 0


def compiled(objective):
    """Any objective, as an `Objective`."""
    return objective if isinstance(objective, Objective) else InPython(objective)


cdef void copy_columns(Matrix source, Matrix out) noexcept nogil:
    # As many as both have.
    cdef int64_t i
    for i in range(out.rows):
        memcpy(at(out, i), at(source, i), min(source.columns, out.columns) * out.itemsize)


cdef int64_t padded(int64_t width, int64_t itemsize) noexcept:
    # A width whose rows are whole vectors, or equal parts of one, so that no load straddles two.
    cdef int64_t unit = ops_for(itemsize).lanes
    while unit >= 2 * width and unit > 1:
        unit //= 2
    return (width + unit - 1) // unit * unit


cdef class TripletObjective(Objective):
    """The large-margin loss: embed, weigh the edges, and carry the gradient back.

    `features.multipliers()` gives F and F'. `mixing` has each row's weights for the parts of a
    local metric.
    """

    cdef Multiplier embed, gather
    cdef EdgePass edges
    cdef RowMap roots
    cdef object arrays
    cdef Matrix A, dA, Z, dZ  # with columns of zeros added

    def __init__(self, features, graph, loss, mixing=None):
        self.embed, self.gather = features.multipliers()
        if self.embed.height != graph.n_rows:
            raise ValueError("A triplet graph needs an entry for each row.")
        self.edges, self.roots = EdgePass(graph, loss, f"f{self.embed.itemsize}", mixing), RowMap()

    cdef int prepare(self, x) except -1:
        cdef int64_t d = self.embed.depth, width = readable(x, d, -1, self.embed.itemsize).columns
        if self.arrays is None or width != self.like.columns:
            if self.edges.triplets.n_parts == 1:
                width = padded(width, self.embed.itemsize)
            self.arrays = [aligned_empty((n, width), x.dtype) for n in (d, self.embed.height) * 2]
            self.arrays[0].fill(0)
            self.A, self.Z = writable(self.arrays[0]), writable(self.arrays[1])
            self.dA, self.dZ = writable(self.arrays[2]), writable(self.arrays[3])
            self.embed.reserve(width)
            self.gather.reserve(width)
        return Objective.prepare(self, x)

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        cdef bint is_padded = self.A.columns != x.columns
        if is_padded:
            copy_columns(x, self.A)
        self.embed.multiply(self.A if is_padded else x, self.Z, self.n_threads)
        if self.edges.triplets.distance == FM_FISHER:
            self.roots.apply(ROOTS, self.Z, self.Z, self.n_threads)
        self.edges.run_on(self.Z, self.dZ.data, value, self.n_threads)
        self.gather.multiply(self.dZ, self.dA if is_padded else gradient, self.n_threads)
        if is_padded:
            copy_columns(self.dA, gradient)
        return 0


cdef class Wrapper(Objective):
    # An objective made of another, with room for two arrays like the variable.
    cdef Objective inner
    cdef object room
    cdef Matrix first, second

    def __init__(self, objective):
        self.inner = compiled(objective)

    cdef int prepare(self, x) except -1:
        self.room = aligned_empty(x.shape, x.dtype), aligned_empty(x.shape, x.dtype)
        self.first, self.second = writable(self.room[0]), writable(self.room[1])
        self.inner.prepare(x)
        return Objective.prepare(self, x)


cdef class ByRoots(Wrapper):
    """An objective of rows on the simplex, as an unconstrained one of their roots."""

    cdef RowMap rows

    def __cinit__(self):
        self.rows = RowMap()

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        self.rows.apply(SQUARE, x, self.first, self.n_threads)
        self.inner.evaluate(self.first, gradient, value)
        return self.rows.apply(ROOT_GRADIENT, x, gradient, self.n_threads)


cdef class Penalized(Wrapper):
    """An objective plus tr(D' K D), for a symmetric K and D = A - origin."""

    cdef Multiplier K
    cdef object origin
    cdef const void* centre

    def __init__(self, objective, Multiplier K not None, origin):
        super().__init__(objective)
        self.K, self.origin = K, origin

    cdef int prepare(self, x) except -1:
        cdef Matrix A = readable(x, self.K.depth, -1, self.K.itemsize)
        if self.K.height != A.rows:
            raise ValueError("A penalty's matrix must be square.")
        if self.origin is not None:
            self.centre = readable(self.origin, A.rows, A.columns, A.itemsize).data
        self.K.reserve(A.columns)
        return Wrapper.prepare(self, x)

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        cdef const fm_ops* ops = ops_for(x.itemsize)
        cdef int64_t n = x.rows * x.columns
        cdef Matrix D = self.first if self.centre else x
        self.inner.evaluate(x, gradient, value)
        if self.centre:
            ops.combine(1, x.data, -1, self.centre, n, D.data)
        self.K.multiply(D, self.second, self.n_threads)
        value[0] += ops.dot(D.data, self.second.data, n)
        ops.combine(1, gradient.data, 2, self.second.data, n, gradient.data)
        return 0


cdef class PartNorms(Job):
    # |A_b' A_b|^2 for each square part A_b, whose slope is 4 A_b A_b' A_b.
    cdef Matrix x, gradient, copies, grams
    cdef double[::1] norms
    cdef double strength

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t part, i, d = self.x.rows, size = self.x.itemsize
        cdef void* slope
        cdef void* gram
        for part in range(first, last):
            slope, gram = at(self.copies, part * d), at(self.grams, part * d)
            for i in range(d):
                memcpy(at(self.copies, part * d + i), at(self.x, i, part * d), d * size)
            gemm(size, True, d, d, d, slope, d, slope, False, gram)
            gemm(size, False, d, d, d, at(self.x, 0, part * d), self.x.columns, gram, False, slope)
            self.norms[part] = self.ops.dot(gram, gram, d * d)
            for i in range(d):
                self.ops.combine(4 * self.strength, at(self.copies, part * d + i), 1,
                                 at(self.gradient, i, part * d), d, at(self.gradient, i, part * d))


cdef class WithSmallMetrics(Wrapper):
    """An objective of A = [A_1 ... A_B], for square A_b, plus strength sum |A_b A_b'|^2."""

    cdef PartNorms parts

    def __init__(self, objective, double strength):
        super().__init__(objective)
        self.parts = PartNorms()
        self.parts.strength = strength

    cdef int prepare(self, x) except -1:
        Wrapper.prepare(self, x)
        cdef int64_t d = self.like.rows, width = self.like.columns
        if not d or width % d:
            raise ValueError(f"A matrix of shape {x.shape} is not made of square parts.")
        self.parts.copies = Matrix(self.first.data, width, d, self.like.itemsize)
        self.parts.grams = Matrix(self.second.data, width, d, self.like.itemsize)
        self.parts.norms, self.parts.ops = np.empty(width // d), ops_for(self.like.itemsize)
        return 0

    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil:
        cdef int64_t part, n_parts = self.parts.norms.shape[0]
        cdef double cost = product_nanoseconds(x.itemsize, 2.0 * x.rows * x.rows * x.rows)
        self.inner.evaluate(x, gradient, value)
        self.parts.x, self.parts.gradient = x, gradient
        self.parts.run_released(n_parts, 200 + cost, self.n_threads)
        for part in range(n_parts):
            value[0] += self.parts.strength * self.parts.norms[part]
        return 0
