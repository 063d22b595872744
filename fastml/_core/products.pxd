from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix
from fastml._core.parallel cimport Job


cdef class Multiplier(Job):
    cdef readonly int64_t height, depth, itemsize
    cdef Matrix b, out

    cdef int reserve(self, int64_t width) except -1
    cdef int multiply(self, Matrix b, Matrix out, int n_threads) except -1 nogil
