from libc.stdint cimport int64_t

from fastml._core.matrix cimport Matrix
from fastml._core.parallel cimport Job
from fastml._core.simd cimport fm_strip


cdef enum:
    MAX_TILE = 240  # a multiple of the strip's height and of both panel widths


cdef struct Tile:
    int64_t top, bottom, left, right
    int thread


cdef class Sweep(Job):
    cdef Matrix rows, norms, panels, panel_norms
    cdef fm_strip strip
    cdef int64_t n_columns, height, width, round_first, round_last, n_blocks
    cdef const int64_t[::1] first_column, last_column
    cdef bint each_pair_once, is_ranged

    cdef int attach(self, rows, columns) except -1
    cdef int all_pairs(self, int n_threads) except -1
    cdef int set_ranges(self, first_column, last_column) except -1
    cdef int later_pairs(self, first_column, last_column, int n_threads) except -1
    cdef void do_tile(self, int64_t row_block, int64_t column_block, int thread) noexcept nogil
    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil
    cdef void finish(self, const Tile* tile) noexcept nogil
