"""The stored reading of a whole table, and its description in a summary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastml._columns.ambiguity import AmbiguityError, AmbiguousCell, noting
from fastml._columns.blocks import Block, ColumnPart, Dates, Ignored, Numbers
from fastml._columns.cells import Column, Columns, first_row
from fastml._columns.notation import Notation
from fastml._core.memory import require_memory
from fastml._model.stored import Stored, expect_part
from fastml._numerics import inputs
from fastml._numerics.checks import as_floats, is_count, magnitude
from fastml._numerics.tables import Categories, column_names, is_numeric
from fastml._numerics.turns import check_array
from fastml._typing import Array, Rows

_TOPICS = {
    "number": "Numbers",
    "level": "Categories",
    "text": "Text",
    "date": "Dates",
    "vector": "Vectors",
}
# Columns, so that a line of the summary stays readable.
_MOST_NAMED = 20


@dataclass(eq=False)
class TableReader(Stored, tag="planned reader", fields=("width", "blocks")):
    """Takes a table of `width` columns to a matrix of numbers, category codes and NaN.

    A column with no block holds plain numbers. The matrix keeps the columns' order.
    """

    width: int
    blocks: list[Block]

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
    def n_outputs(self) -> int:
        """The matrix's width."""
        return max(self.width + sum(len(block.categories) - 1 for block in self.blocks), 1)

    @property
    def categories(self) -> Categories:
        """For each column of the matrix, the categories behind its codes, or None for numbers."""
        categories: Categories = [None] * len(self.sources)
        for block in self.blocks:
            start, own = self.sources.searchsorted(block.position), block.categories
            categories[start : start + len(own)] = own
        return categories

    @property
    def has_learned_columns(self) -> bool:
        """Whether some of the matrix's columns are the outputs of learned maps."""
        return any(block.n_learned for block in self.blocks)

    @cached_property
    def only_selects(self) -> bool:
        """Whether the matrix of a table of numbers is just some of its columns."""
        return len(self.blocks) < self.width and all(type(b) is Ignored for b in self.blocks)

    def selected(self, matrix: Rows) -> Rows:
        """The columns of a matrix that are not ignored."""
        if not self.blocks:
            return matrix
        return matrix[:, self.sources] if sparse.issparse(matrix) else matrix.take(self.sources, 1)

    def read(self, table: Any, decimal: str | None = None, date_order: str | None = None) -> Rows:
        """The matrix of what `as_table` returned. Only a dense one may have NaN."""
        if self.only_selects and is_numeric(table):
            return self.selected(plain_matrix(table))
        notation = Notation((), decimal, date_order)
        if table.shape[0] == 1:
            return self._read_row(table, notation)
        return self.read_columns(Columns(table), table.shape[0], notation)

    def read_columns(
        self, columns: Sequence[Column] | Mapping[int, Column], n_rows: int, notation: Notation
    ) -> Array:
        """The matrix of some columns, by position. Only those that it uses need be there."""
        matrix = self.empty_matrix(n_rows)
        self._fill(matrix, self.used, columns, notation)
        return matrix

    @cached_property
    def used(self) -> list[Block]:
        """The plans of the columns that it reads."""
        return list(map(self.block, np.unique(self.sources).tolist()))

    @cached_property
    def unread(self) -> list[int]:
        """The positions of the columns that it leaves out."""
        return [block.position for block in self.blocks if type(block) is Ignored]

    def _read_row(self, table: Any, notation: Notation) -> Array:
        """Each ordinary cell by itself. Arrays would take a hundred times as long."""
        cells, row, others = first_row(table), list[float](), []
        for block in self.used:
            if (outputs := block.read_cell(cells[block.position])) is None:
                others.append(block)
                outputs = [0] * len(block.categories)
            row += outputs
        matrix = np.array([row or [0]], float)
        if others:
            self._fill(matrix, others, Columns(table), notation)
        return matrix

    def _fill(self, matrix: Array, blocks: list[Block], columns: Any, notation: Notation) -> None:
        found: list[AmbiguousCell] = []
        for block in blocks:
            with noting(found):
                part = block.read(columns[block.position], notation)
                self.place(matrix, part, part.projected())
        if found:  # the types are settled now, so an unreadable cell is the user's to correct
            cures = {"number": "query", "date": "query"}
            raise AmbiguityError([c._replace(cure=cures.get(c.cure, c.cure)) for c in found])

    def pulled_back(self, tensors: Array) -> Array:
        """Metric tensors in the input's columns, of which only numbers and dates take steps."""
        if not self.blocks:
            return tensors
        steps = np.flatnonzero(np.isin(self.types, ("number", "date")))
        own = self.sources.searchsorted(steps)
        pulled = np.zeros((len(tensors), self.width, self.width), tensors.dtype)
        pulled[:, steps[:, None], steps] = tensors[:, own[:, None], own]
        return pulled

    def empty_matrix(self, n_rows: int) -> Array:
        """Room for the matrix of so many rows."""
        shape = n_rows, len(self.sources)
        require_memory(8 * shape[0] * shape[1], f"Reading {n_rows:,} rows", "Pass fewer at a time.")
        return np.zeros(shape)

    def place(self, matrix: Array, part: ColumnPart, learned: Array) -> None:
        """Write what one input column makes of the matrix."""
        start = self.sources.searchsorted(part.block.position)
        middle = start + part.fixed.shape[1]
        matrix[:, start:middle], matrix[:, middle : middle + learned.shape[1]] = part.fixed, learned

    @cached_property
    def _by_position(self) -> dict[int, Block]:
        return {block.position: block for block in self.blocks}

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        for block in self.blocks:
            expect_part("reading of a column", block, Block, n_inputs)
        is_whole = self.width == n_inputs and len(self._by_position) == len(self.blocks)
        if not (is_count(self.width) and is_whole):
            raise ValueError("its reader does not match its features")


def plain_matrix(table: Any) -> Rows:
    """A table of numbers as floats, without a copy if it is an array of them already."""
    if sparse.issparse(table):
        return inputs.tidy(check_array(table, **inputs.ARRAY_OPTIONS))
    return checked_matrix(as_floats("X", np.asarray(table)), table)


def checked_matrix(matrix: Array, table: Any) -> Array:
    """A table's numbers, unless one is infinite."""
    if np.isnan(magnitude(matrix)) and np.isinf(matrix).any():
        row, at = np.argwhere(np.isinf(matrix))[0]
        raise ValueError(
            f"X contains infinity (see row {row}, column {column_names(table)[at]!r}). Write a "
            "missing value as NaN."
        )
    return matrix


def described(
    reader: TableReader, notes: Mapping[int, Sequence[str]], names: Sequence[Any]
) -> Iterator[tuple[str, str]]:
    """A summary's lines: the columns of each type, and those that were left out or retyped."""
    if not (reader.blocks or any(notes.values())):  # and there may be millions
        yield "Numbers", "every column"
        return
    by_type, by_note = defaultdict(list), defaultdict(list)
    for name, kind in zip(names, reader.types, strict=True):
        by_type[kind].append(name)
    for kind, topic in _TOPICS.items():
        if alike := by_type[kind]:
            yield topic, "every column" if len(alike) == len(names) > 1 else _listed(alike)
    for position, own in notes.items():
        for note in own:
            by_note[note].append(names[position])
    for block in reader.blocks:
        if isinstance(block, Dates):
            added = [*block.parts, *["particular days or hours"] * bool(block.projection)]
            by_note[f"adds its {', '.join(added)}"] += [names[block.position]] * bool(added)
    for note in sorted(by_note, key=lambda note: not note.startswith("left out")):
        reason = note.removeprefix("left out").lstrip(":, ")
        if by_note[note]:
            yield "Read so" if reason == note else "Left out", f"{_listed(by_note[note])}: {reason}"


def _listed(names: list[Any]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more
