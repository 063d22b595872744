from libc.stdint cimport int64_t, uint64_t

from fastml._core.parallel cimport Job


cdef class Collector(Job):
    cdef double[::1] reach
    cdef readonly int64_t n_queries, n_rows, n_wanted

    cdef bint offer(self, int64_t query, int64_t row, double distance) noexcept nogil


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    # 40 bits that look random.
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL
    return (x ^ x >> 29) * 0x9E3779B97F4A7C15ULL >> 24
