"""Cells that could mean two things, or cannot be read. One error names them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fastml._columns.cells import Column, as_text
from fastml._typing import Array

# Characters of a cell, and columns for each cure, that keep a message readable.
_LONGEST_QUOTE, _MOST_EXPLAINED = 40, 8
_WHERE = "; a classifier or a regressor takes that as its learner."
_CURES = {
    "decimal": "Say which is the decimal mark, with AutoMetric(decimal='.') or ','" + _WHERE,
    "order": "Say which comes first, with AutoMetric(date_order='dmy') or 'mdy'" + _WHERE,
    "number": "Correct it, or set the column's type in column_types: 'number' makes "
    "such cells missing, and 'level' or 'text' keeps them.",
    "date": "Correct it, or set the column's type in column_types: 'date' makes "
    "such cells missing, and 'level' or 'text' keeps them.",
    "query": "Write it as the fit's table did, or as a missing value.",
    "type": "Give the column another type in column_types.",
    "cell": "Correct it, or write a missing value as NaN.",
    "size": "Shorten it, or fit with the column as 'ignore' in column_types.",
}
# Characters. They bound the memory that a column's tokens take.
LONGEST_CELL, LONGEST_COLUMN = 10**6, 2 * 10**8


class AmbiguousCell(NamedTuple):
    """A column's first ambiguous row, what is wrong with it, and the kind of cure."""

    column: Any
    row: int
    problem: str
    cure: str


class AmbiguityError(ValueError):
    """The table cannot be read without a guess."""

    def __init__(self, ambiguities: Sequence[AmbiguousCell]) -> None:
        super().__init__(ambiguities)
        self.ambiguities = ambiguities

    def __str__(self) -> str:
        return worded(self.ambiguities, lambda alike: _CURES[alike[0].cure], lambda row: row)


def worded(
    ambiguities: Sequence[AmbiguousCell],
    cure: Callable[[Sequence[AmbiguousCell]], str],
    row_number: Callable[[int], int],
) -> str:
    """A message for all the cells, with those of one kind before their cure."""
    parts = []
    for kind in dict.fromkeys(cell.cure for cell in ambiguities):
        alike = [cell for cell in ambiguities if cell.cure == kind]
        for column, row, problem, _ in alike[:_MOST_EXPLAINED]:
            parts.append(f"Column {column!r}, row {row_number(row)}: {problem}.")
        if others := [repr(cell.column) for cell in alike[_MOST_EXPLAINED:]]:
            parts.append(f"Likewise {', '.join(others)}.")
        parts.append(cure(alike))
    return " ".join(parts)


def quoted(cell: Any) -> str:
    """The start of a cell, for a message."""
    text = as_text(cell)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def ambiguity_in(column: Column, cell: int, problem: str, cure: str) -> AmbiguityError:
    """The error for one of a column's distinct cells."""
    problem = f"{quoted(column.cells[cell])} {problem}"
    return AmbiguityError([AmbiguousCell(column.name, column.first_row(cell), problem, cure)])


def refuse_rows(column: Column, is_wrong: Array, problem: str, cure: str) -> None:
    """Raise the error for the first wrong row, if there is any."""
    if is_wrong.any():
        raise ambiguity_in(column, column.codes[is_wrong.argmax()], problem, cure)


def refuse_cells(column: Column, *faults: tuple[Array, str, str]) -> None:
    """Raise one error for all faults. Each is a mask of the filled cells, a problem and a cure."""
    ambiguities: list[AmbiguousCell] = []
    for is_wrong, problem, cure in faults:
        with noting(ambiguities):
            if is_wrong.any():
                refuse_rows(column, column.spread(is_wrong) == 1, problem, cure)
    if ambiguities:
        raise AmbiguityError(ambiguities)


@contextmanager
def rows_numbered(numbers: Array) -> Iterator[None]:
    """Let an error about a sample name its rows by their numbers in the whole table."""
    try:
        yield
    except AmbiguityError as error:
        ambiguities = [cell._replace(row=int(numbers[cell.row])) for cell in error.ambiguities]
        raise AmbiguityError(ambiguities) from None


@contextmanager
def noting(ambiguities: list[AmbiguousCell]) -> Iterator[None]:
    """Go on to the next column after an ambiguous cell, so that the user hears of all at once."""
    try:
        yield
    except AmbiguityError as error:
        ambiguities.extend(error.ambiguities)


def check_length(column: Column) -> None:
    """Refuse a cell, or a column's distinct cells, of more text than is read."""
    lengths = list(map(len, column.texts))
    if max(lengths, default=0) > LONGEST_CELL:
        at = lengths.index(max(lengths))
        raise ambiguity_in(column, at, f"has over {LONGEST_CELL:,} characters", "size")
    if sum(lengths) > LONGEST_COLUMN:
        problem = f"by here the column has over {LONGEST_COLUMN:,} characters"
        raise AmbiguityError([AmbiguousCell(column.name, len(column) - 1, problem, "size")])
