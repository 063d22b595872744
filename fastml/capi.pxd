# fastml's primitives for other Cython modules: `from fastml.capi cimport ...`.
# They need no GIL, start no thread, and check nothing: arrays hold n finite values.

from cython cimport floating


# Write the point of the probability simplex nearest to `values` to `out`, which may be
# `values` itself.
cdef void project_simplex(const floating* values, Py_ssize_t n, floating* out) noexcept nogil

# 2 arccos(sqrt(p) . sqrt(q)) for two distributions, accurate for near pairs too.
cdef double fisher_distance(const floating* p, const floating* q, Py_ssize_t n) noexcept nogil

# -lambda_min / lambda_max of a a' - b b', for a = x_i - x_target and b = x_i - x_impostor.
# It is 0 if no metric puts the target nearer, and may be infinite.
cdef double feasibility_ratio(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil
