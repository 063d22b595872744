"""Cells that could mean two things. One error names them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastml._columns.cells import Column, as_text
from fastml._typing import Array

_LONGEST_QUOTE, _MOST_EXPLAINED = 40, 8
_WHERE = "; a classifier or a regressor takes that as its learner."
_CURES = {
    "decimal": "Say which is the decimal mark, with AutoMetric(decimal='.') or ','" + _WHERE,
    "order": "Say which comes first, with AutoMetric(date_order='dmy') or 'mdy'" + _WHERE,
    "number": "Correct it, or set the column's type in column_types: 'number' makes "
    "gaps of such cells, and 'level' or 'text' keeps them.",
    "date": "Correct it, or set the column's type in column_types: 'date' makes "
    "gaps of such cells, and 'level' or 'text' keeps them.",
    "type": "Give the column another type in column_types.",
    "unlisted": "List the column in categorical_features, or leave that at 'auto'.",
    "cell": "Correct it, or write a gap as NaN.",
    "size": "Shorten it, or 'ignore' the column in column_types.",
}


class Doubt(NamedTuple):
    """A column's first doubtful row, what is wrong with it, and the kind of cure."""

    column: Any
    row: int
    problem: str
    cure: str


class DoubtError(ValueError):
    """The table cannot be read without a guess."""

    def __init__(self, doubts: Sequence[Doubt]) -> None:
        super().__init__(doubts)
        self.doubts = doubts

    def __str__(self) -> str:
        return self.worded(_CURES, lambda row: row)

    def worded(self, cures: Mapping[str, str], row_number: Callable[[int], int]) -> str:
        """Every doubt, with those of one kind before their cure, which may hold a {column}."""
        parts = []
        for cure in dict.fromkeys(doubt.cure for doubt in self.doubts):
            alike = [doubt for doubt in self.doubts if doubt.cure == cure]
            for column, row, problem, _ in alike[:_MOST_EXPLAINED]:
                parts.append(f"Column {column!r}, row {row_number(row)}: {problem}.")
            if others := [repr(doubt.column) for doubt in alike[_MOST_EXPLAINED:]]:
                parts.append(f"Likewise {', '.join(others)}.")
            parts.append(cures[cure].format(column=repr(alike[0].column) if len(alike) == 1 else "COLUMN"))
        return " ".join(parts)


def quoted(cell: Any) -> str:
    """The start of a cell, for a message."""
    text = as_text(cell)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def doubtful(column: Column, cell: int, problem: str, cure: str) -> DoubtError:
    """The error for one of a column's distinct cells."""
    problem = f"{quoted(column.cells[cell])} {problem}"
    return DoubtError([Doubt(column.name, column.first_row(cell), problem, cure)])


@contextmanager
def rows_numbered(numbers: Array) -> Iterator[None]:
    """Let doubts about a sample name its rows by their numbers in the whole table."""
    try:
        yield
    except DoubtError as error:
        doubts = [doubt._replace(row=int(numbers[doubt.row])) for doubt in error.doubts]
        raise DoubtError(doubts) from None


@contextmanager
def noting(doubts: list[Doubt]) -> Iterator[None]:
    """Go on to the next column after a doubt, so that the user hears of all at once."""
    try:
        yield
    except DoubtError as error:
        doubts.extend(error.doubts)
