"""The stored reading of a whole table, and its description in a summary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._columns.ambiguity import AmbiguityError, AmbiguousCell, noting
from fastml._columns.blocks import Block, Categorical, ColumnPart, Dates, Ignored, Numbers
from fastml._columns.cells import MISSING_TEXTS, Column, Columns, folded, is_numeral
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


class Lookup(NamedTuple):
    """The reading of a categorical column, as a table of texts."""

    texts: Array
    rows: Array  # of `part`, for each text
    part: ColumnPart  # whose last row is for any other text


@dataclass(eq=False)
class TableReader(Stored, tag="reader", fields=("width", "blocks")):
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
        columns, matrix = Columns(table), self.empty_matrix(table.shape[0])
        notation = Notation(columns, decimal, date_order)
        ambiguities: list[AmbiguousCell] = []
        for position in np.unique(self.sources).tolist():
            with noting(ambiguities):
                part = self.block(position).read(columns[position], notation)
                self.place(matrix, part, part.projected())
        if ambiguities:
            # The types are settled now, so an unreadable cell is the user's to correct.
            settled = {"number": "cell", "date": "cell"}
            raise AmbiguityError(
                [d._replace(cure=settled.get(d.cure, d.cure)) for d in ambiguities]
            )
        return matrix

    def lookup(self, block: Categorical) -> Lookup:
        """What `read` makes of each likely spelling in a categorical column."""
        spellings = _likely_spellings(block)
        missing_texts = sorted({" ", *MISSING_TEXTS}.difference(spellings))
        unseen = "?" * (2 + max(map(len, spellings), default=0))
        column = Column("", np.array([*spellings, "", unseen], object), is_categorical=True)
        rows = np.append(np.arange(len(spellings)), np.full(len(missing_texts), len(spellings)))
        return Lookup(
            np.array([*spellings, *missing_texts], object), rows, block.read(column, Notation([]))
        )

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


def _likely_spellings(block: Categorical) -> list[str]:
    """The fit's spellings; each in other cases; and a whole number as a float is printed."""
    seen = {*block.levels.tolist(), *(() if block.spellings is None else block.spellings.tolist())}
    others = {case(text) for text in seen for case in (str.lower, str.upper, str.title, folded)}
    others |= {f"{folded(text)}.0" for text in seen if is_numeral(text) and "." not in folded(text)}
    return sorted((seen | (others - MISSING_TEXTS)) - {""})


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
