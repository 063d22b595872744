from libc.stdint cimport int64_t
from scipy.linalg.cython_blas cimport dgemm, sgemm

from fastml._core.simd cimport fm_ops, ops_for


cdef inline void gemm(int64_t itemsize, bint transpose_a, int m, int n, int k,
                      const void* a, int a_stride, const void* b, bint add, void* c) noexcept nogil:
    # Set C (m, n) to A B, or add that to it. All are in row order, and B and C have no gaps.
    cdef const fm_ops* ops = ops_for(itemsize)
    cdef char plain = b"N", a_form = b"T" if transpose_a else b"N"
    cdef double one = 1, keep = add
    cdef float one32 = 1, keep32 = add
    if n <= ops.narrow_width:
        ops.narrow_product(a, 1 if transpose_a else a_stride, a_stride if transpose_a else 1,
                           b, m, k, n, add, c)
    elif itemsize == 4:  # Fortran sees each array transposed: C' = B' A'
        sgemm(&plain, &a_form, &n, &m, &k, &one32, <float*>b, &n, <float*>a, &a_stride,
              &keep32, <float*>c, &n)
    else:
        dgemm(&plain, &a_form, &n, &m, &k, &one, <double*>b, &n, <double*>a, &a_stride,
              &keep, <double*>c, &n)


cdef inline double product_nanoseconds(int64_t itemsize, double multiplications) noexcept nogil:
    # About how long so many multiplications take in a matrix product, for sharing out work.
    return multiplications * itemsize / 128
