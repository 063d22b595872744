from libc.stdint cimport int64_t
from scipy.linalg.cython_blas cimport dgemm, sgemm


cdef inline void gemm(int64_t itemsize, bint transpose_a, int m, int n, int k,
                      const void* a, int a_stride, const void* b, int b_stride,
                      double keep, void* c, int c_stride) noexcept nogil:
    # C (m, n) = A B + keep C, in row order. Fortran sees each array transposed: C' = B' A'.
    cdef char plain = b"N", a_form = b"T" if transpose_a else b"N"
    cdef double one = 1
    cdef float one32 = 1, keep32 = <float>keep
    if itemsize == 4:
        sgemm(&plain, &a_form, &n, &m, &k, &one32, <float*>b, &b_stride, <float*>a, &a_stride,
              &keep32, <float*>c, &c_stride)
    else:
        dgemm(&plain, &a_form, &n, &m, &k, &one, <double*>b, &b_stride, <double*>a, &a_stride,
              &keep, <double*>c, &c_stride)


cdef inline double product_nanoseconds(int64_t itemsize, double multiplications) noexcept nogil:
    return multiplications * itemsize / 128
