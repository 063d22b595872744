"""L-BFGS's memory and its two-loop recursion, in the variables' own type."""

from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix, at, readable, writable
from fastml._core.simd cimport fm_ops, ops_for

import numpy as np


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


cdef class Curvature:
    """The last few steps s and changes of gradient y, for variables shaped like `like`."""

    cdef object arrays
    cdef Matrix like, steps, changes
    cdef double[::1] inverse, alpha
    cdef double scale
    cdef int64_t newest
    cdef readonly int64_t count

    def __init__(self, like, int64_t depth):
        # One slot is always spare, so that a pair can be refused without losing an old one.
        self.arrays = np.empty((2, depth + 1, like.size), like.dtype)
        self.like = readable(like)
        self.steps, self.changes = writable(self.arrays[0]), writable(self.arrays[1])
        self.inverse, self.alpha = np.empty(depth + 1), np.empty(depth + 1)

    cdef const void* values(self, array) except NULL:
        return readable(array, self.like.rows, self.like.columns, self.like.itemsize).data

    def forget(self):
        self.count = 0

    def record(self, before, after, gradient_before, gradient_after):
        """Remember one step, unless it shows no positive curvature."""
        cdef const fm_ops* ops = ops_for(self.like.itemsize)
        cdef int64_t n = self.steps.columns, slot = (self.newest + 1) % self.steps.rows
        cdef void* s = at(self.steps, slot)
        cdef void* y = at(self.changes, slot)
        ops.combine(1, self.values(after), -1, self.values(before), n, s)
        ops.combine(1, self.values(gradient_after), -1, self.values(gradient_before), n, y)
        cdef double sy = ops.dot(s, y, n), yy = ops.dot(y, y, n)
        if sy > 0 and yy > 0:
            self.newest, self.count = slot, min(self.count + 1, self.steps.rows - 1)
            self.inverse[slot], self.scale = 1 / sy, sy / yy

    def projected(self, axes):
        """This memory, for the variables x @ axes, where the axes are orthonormal columns."""
        axes = axes.astype(self.arrays.dtype)
        zero = np.zeros((self.like.rows, axes.shape[1]), axes.dtype)
        other, slots = Curvature(zero, self.steps.rows - 1), self.steps.rows
        for age in range(self.count - 1, -1, -1):
            pair = self.arrays[:, (self.newest - age + slots) % slots]
            s, y = pair.reshape(2, self.like.rows, -1) @ axes
            other.record(zero, s, zero, y)
        return other

    def direction(self, gradient):
        """-H gradient, with H the estimate of the inverse Hessian."""
        cdef const fm_ops* ops = ops_for(self.like.itemsize)
        cdef int64_t n = self.steps.columns, slots = self.steps.rows, age, i
        cdef const void* g = self.values(gradient)
        cdef double beta
        out = np.empty_like(gradient)
        cdef void* q = writable(out).data
        with nogil:
            ops.combine(-1, g, 0, g, n, q)
            for age in range(self.count):
                i = (self.newest - age + slots) % slots
                self.alpha[i] = self.inverse[i] * ops.dot(at(self.steps, i), q, n)
                ops.combine(1, q, -self.alpha[i], at(self.changes, i), n, q)
            if self.count:
                ops.combine(self.scale, q, 0, q, n, q)
            for age in range(self.count - 1, -1, -1):
                i = (self.newest - age + slots) % slots
                beta = self.inverse[i] * ops.dot(at(self.changes, i), q, n)
                ops.combine(1, q, self.alpha[i] - beta, at(self.steps, i), n, q)
        return out
