from fastml._core.matrix cimport Matrix


cdef class Objective:
    cdef Matrix like
    cdef int n_threads

    cdef int prepare(self, x) except -1
    cdef int evaluate(self, Matrix x, Matrix gradient, double* value) except -1 nogil
