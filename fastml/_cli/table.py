"""A file's table, as named columns of the cells that it stores."""

import difflib
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np

from fastml._cli import limits
from fastml._columns.cells import Column, as_text, folded, plain_cell
from fastml._columns.numbers import parse_number
from fastml._typing import Array

EMPTY = "The table is empty. It needs a header row and some rows of data."
# As many as fit on a line.
_MOST_ROWS_NAMED = 5


@dataclass
class Sheet:
    """Columns of text, typed cells or both, with what the file's format says of them."""

    columns: dict[str, Column]
    rows: Array  # each row's number, as a spreadsheet shows it
    trusts_points: bool = True  # whether 1.234 is a fraction if nothing else tells
    header_row: int | None = None  # where the names were found, if the format does not say
    unnamed: Collection[str] = ()  # stand-in names, of columns with values but no heading
    padding: str = ""  # what may stand around a cell without being part of it
    empty_rows: Collection[int] = ()  # the numbers of the rows that have cells, all empty
    targets: Sequence[str] = ()  # the columns that the format sets aside for labels
    group: str | None = None  # and for groups
    weights: Array | None = None
    omits_zeros: bool = False  # whether a column of zeros goes unmentioned
    hint: str = ""  # where else a missing column might be
    notes: list[str] = field(default_factory=list)  # of what was chosen or passed over

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            column.name = name

    def column(self, name: str, missing: Collection[str] = ()) -> Column:
        """A column for the reader, without the `missing` texts however they are spelled."""
        column, keys = self.columns[name], set(map(folded, missing))
        if not keys:
            return column
        if column.kind == "M":  # a stored day is spelled with its midnight
            keys |= {f"{key} 00:00:00" for key in keys}
        if (plain := column.plain_numbers(".")) is None:
            is_missing = np.array([key in keys for key in column.keys])[column.codes]
        else:
            is_missing = np.isin(plain, [n.point for n in map(parse_number, keys) if not n.unit])
        return column.emptied(is_missing) if is_missing.any() else column

    def text(self, name: str) -> list[str]:
        """A column's cells as they would be typed."""
        column = self.columns[name]
        return np.array(column.texts, object)[column.codes].tolist()

    def as_written(self, name: str) -> Array:
        """A column's cells for an output, with every digit and every character."""
        cells, codes = self.columns[name].written
        return np.array([_as_written(cell, self.padding) for cell in cells], object)[codes]

    def ids(self, name: str) -> list[str]:
        """A column that gives each row a text of its own."""
        (name,) = self.find([name], "given as --id")
        first_rows: dict[str, int] = {}
        for row, text in zip(self.rows, map(str.strip, self.as_written(name)), strict=True):
            if not text:
                raise ValueError(f"Column {name!r} has no id in row {row}.")
            if (first := first_rows.setdefault(text, row)) != row:
                raise ValueError(f"Column {name!r} has the same id in rows {first} and {row}.")
        return list(first_rows)

    def without(self, is_skipped: Array, why: str = "") -> Self:
        """The other rows, with a note of these if there is a reason to give."""
        if not is_skipped.any():
            return self
        if is_skipped.all():
            raise ValueError(f"The table has no rows of data{why and f', but for those {why}'}.")
        kept = selection(~is_skipped)
        return replace(
            self,
            columns={name: column.take(kept) for name, column in self.columns.items()},
            rows=self.rows[~is_skipped],
            weights=None if self.weights is None else self.weights[~is_skipped],
            notes=self.notes + [skipped(self.rows[is_skipped], why)] * bool(why),
        )

    def find(self, names: Sequence[str], why: str) -> list[str]:
        """The columns with these names, in any letter case. The error lists the real ones."""
        wanted = [clean_name(name) for name in names]
        spare: dict[str, list[str]] = {}
        for column in self.columns.keys() - set(wanted):
            spare.setdefault(column.casefold(), []).append(column)
        for at, name in enumerate(wanted):
            if name not in self.columns and len(spare.get(name.casefold(), [])) == 1:
                wanted[at] = spare.pop(name.casefold())[0]
        if missing := [name for name in wanted if name not in self.columns]:
            close = difflib.get_close_matches(missing[0].casefold(), spare, 1)
            guess = f" Did you mean {min(spare[close[0]])!r}?" if close else ""
            raise ValueError(
                f"The table has no column {listed(missing)} ({why}).{guess} Its header has: "
                f"{listed(list(self.columns))}.{self.hint}"
            )
        return wanted


def _as_written(cell: Any, padding: str) -> str:
    if isinstance(cell, str):
        return cell.strip(padding)
    return f"{cell:f}" if isinstance(cell, Decimal) else as_text(plain_cell(cell))


def release_memory() -> None:
    """Have Arrow give back what is no longer used."""
    from pyarrow import default_memory_pool

    default_memory_pool().release_unused()


def selection(is_kept: Array) -> slice | Array:
    """Some rows' positions; as a slice, which copies nothing, if they follow one another."""
    rows = np.flatnonzero(is_kept)
    return slice(rows[0], rows[-1] + 1) if len(rows) and np.ptp(rows) < len(rows) else rows


def skipped(rows: Array, why: str) -> str:
    """The note of some rows that are passed over."""
    shown = ", ".join(map(str, rows[:_MOST_ROWS_NAMED])) + ", ..." * (len(rows) > _MOST_ROWS_NAMED)
    plural = "s" * (len(rows) > 1)
    return f"Skipped {len(rows):,} row{plural} {why}: row{plural} {shown}"


def listed(names: Sequence[str]) -> str:
    """Names in quotes, without the middle of a very long list."""
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 60 else [*shown[:40], "...", *shown[-10:]])


def clean_name(name: str) -> str:
    """A column's name, whichever way its accents and spaces were stored."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def named_columns(columns: Sequence[Column]) -> dict[str, Column]:
    """The columns of a format that has names of its own, provided that no two are alike."""
    named: dict[str, Column] = {}
    for column in columns:
        if named.setdefault(name := clean_name(column.name), column) is not column:
            raise ValueError(f"The table has two columns named {name!r}. Rename one.")
    return named


def row_numbers(count: int) -> Array:
    """The row numbers of a format with no header row."""
    if not count:
        raise ValueError("The table has no rows of data.")
    return np.arange(1, count + 1)


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Explain a library's failure, which for a damaged file may be of any type."""
    try:
        yield
    except (ImportError, MemoryError, limits.TooLargeError):
        raise
    except Exception as error:
        raise ValueError(
            f"The table cannot be read as {kind} ({error}). Correct that, or save it again."
        ) from None
