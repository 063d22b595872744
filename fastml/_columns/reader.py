"""The stored reading of a whole table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastml._columns.blocks import Block, Numbers
from fastml._columns.cells import Columns
from fastml._columns.dates import ORDERS
from fastml._columns.doubts import Doubt, DoubtError, noting
from fastml._columns.notation import Notation
from fastml._data import inputs
from fastml._data.checks import as_floats, magnitude
from fastml._data.columns import Categories, column_names, is_numeric
from fastml._data.turns import check_array
from fastml._maps.stored import Stored, expect_part
from fastml._runtime.memory import require_memory
from fastml._typing import Array, Rows


@dataclass(eq=False)
class Reader(Stored, tag="reader", fields=("width", "blocks", "notes", "decimal", "date_order")):
    """Takes a table of `width` columns to a matrix of numbers, level codes and NaN gaps.

    A column with no block holds plain numbers. The matrix keeps the columns' order.
    """

    width: int
    blocks: list[Block]
    notes: dict[int, str]  # by position: what was left out or retyped
    decimal: str | None = None
    date_order: str | None = None

    def block(self, position: int) -> Block:
        """The reading of one column."""
        return self._by_position.get(position) or Numbers(position)

    @property
    def types(self) -> list[str]:
        """What each input column is read as."""
        types = ["number"] * self.width
        for block in self.blocks:
            types[block.position] = block.type
        return types

    @cached_property
    def sources(self) -> Array:
        """The input column behind each of the matrix's."""
        widths = np.ones(self.width, int)
        for block in self.blocks:
            widths[block.position] = len(block.categories)
        widths[0] += not widths.any()  # a matrix needs a column, if only of zeros
        return np.repeat(np.arange(self.width), widths)

    @property
    def categories(self) -> Categories:
        """For each of the matrix's columns, the levels behind its codes, or None for numbers."""
        categories: Categories = [None] * len(self.sources)
        for block in self.blocks:
            start, own = np.searchsorted(self.sources, block.position), block.categories
            categories[start : start + len(own)] = own
        return categories

    def read(self, table: Any) -> Rows:
        """The matrix of what `as_table` returned. Only a dense one may have NaN."""
        if not self.blocks and is_numeric(table):
            return plain_matrix(table)
        columns, matrix = Columns(table), self.empty_matrix(table.shape[0])
        notation = Notation(columns, self.decimal, self.date_order)
        doubts: list[Doubt] = []
        for position, column in enumerate(columns):
            with noting(doubts):
                self.place(matrix, position, self.block(position).read(column, notation))
        if doubts:
            raise DoubtError(doubts)
        return matrix

    def empty_matrix(self, n_rows: int) -> Array:
        """Room for the matrix of so many rows."""
        shape = n_rows, len(self.sources)
        require_memory(8 * shape[0] * shape[1], f"Reading {n_rows:,} rows", "Pass fewer at a time.")
        return np.zeros(shape)

    def place(self, matrix: Array, position: int, part: Array) -> None:
        """Write one input column's part of the matrix."""
        start = self.sources.searchsorted(position)
        matrix[:, start : start + part.shape[1]] = part

    @cached_property
    def _by_position(self) -> dict[int, Block]:
        return {block.position: block for block in self.blocks}

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        for block in self.blocks:
            expect_part("reading of a column", block, Block, n_inputs)
        are_notes = isinstance(self.notes, dict) and all(
            position in range(n_inputs) and isinstance(note, str) for position, note in self.notes.items()
        )
        is_notation = self.decimal in (None, ".", ",") and self.date_order in (None, *ORDERS)
        is_whole = self.width == n_inputs and len(self._by_position) == len(self.blocks)
        if not (are_notes and is_notation and is_whole and isinstance(self.width, int)):
            raise ValueError("its reader does not match its features")


def plain_matrix(table: Any) -> Rows:
    """A table of numbers as floats, without a copy if it is an array of them already."""
    if sparse.issparse(table):
        return inputs.tidy(check_array(table, **inputs.ARRAY_OPTIONS))
    matrix = as_floats("X", np.asarray(table))
    if np.isnan(magnitude(matrix)) and np.isinf(matrix).any():
        row, at = np.argwhere(np.isinf(matrix))[0]
        raise ValueError(
            f"X contains infinity (see row {row}, column {column_names(table)[at]!r}). Write a gap "
            "as NaN."
        )
    return matrix
