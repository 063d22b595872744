from libc.stdint cimport int64_t

from fastml._core.parallel cimport Job


cdef class Collector(Job):
    cdef double[::1] reach
    cdef unsigned char[::1] was_read
    cdef const unsigned char[::1] allowed
    cdef bint is_reordered, merges_ties
    cdef readonly int64_t n_queries, n_rows, n_wanted

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil


cdef inline bint allows(Collector collector, int64_t row) noexcept nogil:
    return collector.allowed is None or collector.allowed[row]
