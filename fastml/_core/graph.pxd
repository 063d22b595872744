from libc.stdint cimport int32_t, int64_t

from fastml._core.matrix cimport Matrix
from fastml._core.parallel cimport Job
from fastml._core.simd cimport fm_triplets


cdef class TripletGraph:
    cdef readonly int64_t n_rows
    cdef int64_t n_targets, n_slices
    cdef int64_t[::1] start, link_start
    cdef int32_t[::1] owner, neighbor, n_listed, order
    cdef int32_t[:, ::1] links
    cdef double[:, ::1] weights  # of the pull, which only a row's first lane has, and the push


cdef class EdgePass(Job):
    cdef TripletGraph graph
    cdef fm_triplets triplets
    cdef object arrays
    cdef double[::1] losses  # one for each slice
    cdef bint is_gradient

    cdef int run_on(self, Matrix embedded, void* gradient, double* value,
                    int n_threads) except -1 nogil
