from libc.stdint cimport int64_t

from fastml._core.simd cimport fm_ops


cdef class Job:
    cdef const fm_ops* ops
    cdef double unchecked

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil
    cdef int run(self, int64_t n_items, double item_nanoseconds, int n_threads) except -1
    cdef int run_released(self, int64_t n_items, double item_nanoseconds,
                          int n_threads) except -1 nogil
