"""The public Cython API, which capi.pxd declares and describes."""

from libc.math cimport asin, sqrt

from fastml._core.simd cimport FM_SQEUCLIDEAN, fm_ops, ops_for


cdef enum:
    CHUNK = 256


cdef void project_simplex(const floating* values, Py_ssize_t n, floating* out) noexcept nogil:
    if n > 0:
        ops_for(sizeof(floating)).project_simplex(values, n, out)


cdef double fisher_distance(const floating* p, const floating* q, Py_ssize_t n) noexcept nogil:
    cdef const fm_ops* ops = ops_for(sizeof(floating))
    cdef floating[CHUNK] root_p, root_q
    cdef Py_ssize_t done = 0, length
    cdef double squared_chord = 0
    while done < n:
        length = min(n - done, <Py_ssize_t>CHUNK)
        ops.roots(p + done, length, 1, root_p)
        ops.roots(q + done, length, 1, root_q)
        squared_chord += ops.pair_distance(FM_SQEUCLIDEAN, root_p, root_q, length)
        done += length
    return 4 * asin(min(sqrt(squared_chord) / 2, 1.0))


cdef double feasibility_ratio(const floating* a, const floating* b, Py_ssize_t n) noexcept nogil:
    return ops_for(sizeof(floating)).feasibility(a, b, n)
