# A C-ordered float32 or float64 array, without its type: the arithmetic is in csrc/, so one
# loop serves both. A Matrix borrows its memory, and its maker keeps the array alive.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from libc.stdint cimport int64_t
from libc.string cimport strcmp


cdef extern from "<assert.h>" nogil:
    void check "assert"(bint)  # compiled out, except under the sanitizers


cdef struct Matrix:
    char* data
    int64_t rows, columns, itemsize


cdef inline Matrix _borrow(array, int flags, int64_t rows, int64_t columns,
                           int64_t itemsize) except *:
    cdef Py_buffer view
    cdef Matrix m
    PyObject_GetBuffer(array, &view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef bint fits = 1 <= view.ndim <= 2 and not (
        strcmp(view.format, b"f") and strcmp(view.format, b"d")
    )
    if fits:
        m = Matrix(<char*>view.buf, view.shape[0] if view.ndim == 2 else 1,
                   view.shape[view.ndim - 1], view.itemsize)
        fits = rows in (-1, m.rows) and columns in (-1, m.columns) and itemsize in (-1, m.itemsize)
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(f"A kernel cannot use this {array.dtype} array of shape {array.shape}.")
    return m


# A size of -1 accepts any. A one-dimensional array is one row.
cdef inline Matrix readable(array, int64_t rows=-1, int64_t columns=-1,
                            int64_t itemsize=-1) except *:
    return _borrow(array, 0, rows, columns, itemsize)


cdef inline Matrix writable(array, int64_t rows=-1, int64_t columns=-1,
                            int64_t itemsize=-1) except *:
    return _borrow(array, PyBUF_WRITABLE, rows, columns, itemsize)


cdef inline void* at(const Matrix m, int64_t row, int64_t column=0) noexcept nogil:
    check((0 <= row) & (row <= m.rows) & (0 <= column) & (column <= m.columns))
    return m.data + (row * m.columns + column) * m.itemsize


cdef inline double get(const void* values, int64_t i, int64_t itemsize) noexcept nogil:
    return (<const float*>values)[i] if itemsize == 4 else (<const double*>values)[i]


cdef inline void put(void* values, int64_t i, int64_t itemsize, double value) noexcept nogil:
    if itemsize == 4:
        (<float*>values)[i] = <float>value
    else:
        (<double*>values)[i] = value
