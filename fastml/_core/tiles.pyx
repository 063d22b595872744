"""The tile loop over squared distances, which sweeps, distance matrices and softmaxes share.

A subclass of Sweep is shown each row's distances to one tile's columns while they are in
the first-level cache. A row meets its tiles in a fixed order and on one thread at a time,
so what a subclass keeps for each row needs no lock and ignores the thread count.
"""

from fastml._core.blas cimport product_nanoseconds
from fastml._core.matrix cimport at, readable
from fastml._core.simd cimport FM_PANEL_BYTES, FM_STRIP, ops_for


cdef class Sweep(Job):
    cdef void visit(self, int64_t i, int64_t left, int64_t right, void* squared,
                    const Tile* tile) noexcept nogil:
        """Take row i's squared distances to columns left .. right; they may be overwritten."""

    cdef void finish(self, const Tile* tile) noexcept nogil:
        """Called after a tile's last row."""

    cdef int attach(self, rows, columns) except -1:
        """Take packed rows and columns (see search/packing.py), and size the tiles."""
        self.rows = readable(rows.values)
        cdef int64_t size = self.rows.itemsize, panel = FM_PANEL_BYTES // size
        self.n_columns = columns.n_rows
        cdef int64_t padded = (self.n_columns + panel - 1) // panel * panel
        self.norms = readable(rows.norms, 1, self.rows.rows, size)
        self.panels = readable(columns.panels, padded // panel, panel * self.rows.columns, size)
        self.panel_norms = readable(columns.norms, 1, padded, size)
        self.ops = ops_for(size)
        self.strip = (
            self.ops.byte_strip if columns.bits == 8
            else self.ops.short_strip if columns.bits == 16 else self.ops.strip_distances
        )
        if not self.strip:
            raise ValueError("These rows were packed for another instruction set.")
        # A tile's columns stay in the second-level cache.
        self.width = 48 * max(1, min(MAX_TILE // 48, 5000 // max(1, self.rows.columns * size)))
        self.height = FM_STRIP * min(MAX_TILE // FM_STRIP, 1 + self.rows.rows // (40 * FM_STRIP))
        return 0

    cdef int all_pairs(self, int n_threads) except -1:
        """Visit every row against every column, or against its range if ranges are set.

        Only what belongs to the row may change.
        """
        cdef int64_t n_blocks = (self.n_columns + self.width - 1) // self.width
        cdef double cost = tile_nanoseconds(self)
        cdef int64_t step = 1 + <int64_t>(2e7 / cost)
        self.each_pair_once, self.round_last = False, 0
        while self.round_last < n_blocks:
            self.round_first = self.round_last
            self.round_last = min(self.round_first + step, n_blocks)
            self.run((self.rows.rows + self.height - 1) // self.height,
                     cost * (self.round_last - self.round_first), n_threads)
        return 0

    cdef int set_ranges(self, first_column, last_column) except -1:
        """Limit row i to columns first_column[i] .. last_column[i]. Neither bound may fall."""
        if not len(first_column) == len(last_column) == self.rows.rows:
            raise ValueError("A sweep needs a range of columns for each row.")
        self.first_column, self.last_column, self.is_ranged = first_column, last_column, True
        return 0

    cdef int later_pairs(self, first_column, last_column, int n_threads) except -1:
        """Visit row i against rows first_column[i] .. last_column[i] of the same set.

        The first bound must exceed i. What belongs to either row may change: round r takes the
        tiles (I, J) with I + J = r modulo the number of blocks, and no two share a block.
        """
        self.set_ranges(first_column, last_column)
        if self.rows.rows != self.n_columns:
            raise ValueError("A sweep over pairs needs the same rows as columns.")
        self.width = min(self.width, 48 * (1 + self.n_columns // (16 * 48)))
        self.each_pair_once, self.height = True, self.width
        self.n_blocks = (self.n_columns + self.width - 1) // self.width
        cdef int64_t turn
        for turn in range(self.n_blocks):
            self.round_first = turn
            self.run((self.n_blocks + 2 - turn % 2) // 2, tile_nanoseconds(self), n_threads)
        return 0

    cdef void work(self, int64_t first, int64_t last, int thread) noexcept nogil:
        cdef int64_t item, block, other
        for item in range(first, last):
            if self.each_pair_once:
                # Walk outwards from the diagonal, in both directions around the ring.
                block = (self.round_first // 2 - item + self.n_blocks) % self.n_blocks
                other = ((self.round_first + 1) // 2 + item) % self.n_blocks
                self.do_tile(min(block, other), max(block, other), thread)
            else:
                for block in range(self.round_first, self.round_last):
                    self.do_tile(item, block, thread)

    cdef void do_tile(self, int64_t row_block, int64_t column_block, int thread) noexcept nogil:
        cdef double buffer[FM_STRIP * MAX_TILE]
        cdef int64_t size = self.rows.itemsize, panel = FM_PANEL_BYTES // size
        cdef Matrix strip = Matrix(<char*>buffer, FM_STRIP, MAX_TILE, size)
        cdef Tile tile = Tile(
            row_block * self.height, min((row_block + 1) * self.height, self.rows.rows),
            column_block * self.width, min((column_block + 1) * self.width, self.n_columns),
            thread,
        )
        cdef int64_t top, bottom = tile.top, i, origin = tile.left
        cdef int64_t left = tile.left, right = tile.right
        while bottom < tile.bottom:
            top, bottom = bottom, min(bottom + FM_STRIP, tile.bottom)
            if self.is_ranged:
                origin = max(tile.left, self.first_column[top] // panel * panel)
                right = min(tile.right, self.last_column[bottom - 1])
                if origin >= right:
                    continue
            self.strip(
                at(self.rows, top), at(self.norms, 0, top), bottom - top,
                at(self.panels, origin // panel), at(self.panel_norms, 0, origin),
                right - origin, self.rows.columns, strip.data, MAX_TILE,
            )
            for i in range(top, bottom):
                if self.is_ranged:
                    left = max(tile.left, self.first_column[i])
                    right = min(tile.right, self.last_column[i])
                if left < right:
                    self.visit(i, left, right, at(strip, i - top, left - origin), &tile)
        self.finish(&tile)


cdef double tile_nanoseconds(Sweep sweep) noexcept:
    return product_nanoseconds(
        sweep.rows.itemsize, <double>sweep.height * sweep.width * (sweep.rows.columns + 24)
    )
