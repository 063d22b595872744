cdef class Descent:
    cdef readonly double value

    cdef int start(self) except -1
    cdef int step(self) except -1 nogil
    cdef point(self)
