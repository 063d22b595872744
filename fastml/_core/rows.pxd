from fastml._core.matrix cimport Matrix
from fastml._core.parallel cimport Job


cdef enum Step:
    ROOTS
    NORMALIZE
    PROJECT
    SQUARE
    ROOT_GRADIENT  # carries `out` back through SQUARE at `source`
    ANGULAR
    MATERN


cdef class RowMap(Job):
    cdef Matrix source, out
    cdef Step step

    cdef int apply(self, Step step, Matrix source, Matrix out, int n_threads) except -1 nogil
