"""From rows of cells to named columns: finding the header."""

import difflib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from fastml._cli import limits
from fastml._typing import Array

HEADER_WITHIN = 200  # rows

looks_numeric = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?").fullmatch


@dataclass
class Sheet:
    """A table's columns: cells as they were typed, or an array where the file stores numbers."""

    columns: dict[str, Sequence[str] | Array]
    rows: Sequence[int]  # each row's number, as a spreadsheet shows it
    usual_mark: str | None = "."  # the decimal mark, if no cell shows one
    header_row: int | None = None  # where the names were found, if the format does not say
    unnamed: Collection[str] = ()  # stand-in names, of columns with values but no heading
    categorical: Collection[str] = ()  # columns that the file declares to be categories
    target: str | None = None  # the column that the format sets aside for labels
    omits_zeros: bool = False  # whether a column of zeros goes unmentioned
    hint: str = ""  # where else a missing column might be

    def text(self, name: str) -> Sequence[str]:
        """A column's cells as text."""
        cells = self.columns[name]
        return cells if isinstance(cells, Sequence) else [as_cell(number) for number in cells]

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


def listed(names: Sequence[str]) -> str:
    """Names in quotes, without the middle of a very long list."""
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 60 else [*shown[:40], "...", *shown[-10:]])


def clean_name(name: str) -> str:
    """A column's name, whichever way its accents and spaces were stored."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(text: str) -> str:
    """What is left of a text when case and spacing are set aside."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def as_cell(value: object, mark: str = ".") -> str:
    """A stored value as a person would type it."""
    if value is None or value != value:
        return ""
    if isinstance(value, str):
        return value.strip()
    return str(value).removesuffix(".0").replace(".", mark)


def unique_names(names: Sequence[str], advice: str = "") -> Sequence[str]:
    """The names, provided that no two are alike."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(
                f"The header has {count} columns named {name!r}. Give each column a name of its "
                f"own.{advice}"
            )
    return names


def under_header(records: Iterator[list[str]], expected: Collection[str]) -> Sheet:
    """The columns under the row that best matches the `expected` names."""
    head = list(islice(records, HEADER_WITHIN))
    start = _header_position(head, set(expected))
    rows, filled = _filled(islice(chain(head, records), start, None), start + 1)
    if len(rows) < 2:
        raise ValueError("The table has no rows of data under its header.")
    headings, header_row = [clean_name(cell) for cell in filled.pop(0)], rows.pop(0)
    for row, record in zip(rows, filled, strict=True):
        if any(record[len(headings) :]):
            raise ValueError(
                f"Row {row} has more cells than the header's {len(headings)}. Put quotes around "
                "any cell that contains the delimiter, or name the extra column."
            )
    cells = _columns(rows, filled, len(headings), needed=_reach(headings))
    kept = [at for at, heading in enumerate(headings) if heading or any(cells[at])]
    hint = " If the table has no header, add --no-header."
    names = unique_names([headings[at] or f"column {at + 1}" for at in kept], hint)
    return Sheet(
        {name: cells[at] for name, at in zip(names, kept, strict=True)},
        rows,
        header_row=header_row,
        unnamed=[name for name, at in zip(names, kept, strict=True) if not headings[at]],
        hint=hint if any(map(looks_numeric, headings)) else "",
    )


def numbered(records: Iterator[list[str]]) -> Sheet:
    """The columns of a table with no header, named 1, 2 and so on."""
    rows, filled = _filled(records, 1)
    width = max(map(len, filled))
    cells = _columns(rows, filled, width, needed=max(map(_reach, filled)))
    return Sheet({str(at + 1): column for at, column in enumerate(cells)}, rows)


def _filled(records: Iterable[list[str]], first: int) -> tuple[list[int], list[list[str]]]:
    """The numbers and the cells of the rows that are not empty."""
    rows, filled = [], []
    for row, record in enumerate(records, first):
        if any(record):
            rows.append(row)
            filled.append(record)
    if not rows:
        raise ValueError("The table is empty. It needs a header row and some rows of data.")
    return rows, filled


def _reach(record: list[str]) -> int:
    """How many cells a row has, up to its last filled one."""
    return next((at for at in range(len(record), 0, -1) if record[at - 1]), 0)


def _columns(
    rows: list[int], records: list[list[str]], width: int, needed: int
) -> list[tuple[str, ...]]:
    limits.check_cells(len(rows) * width, width)
    short = [row for row, record in zip(rows, records, strict=True) if len(record) < needed]
    if short:
        warnings.warn(
            f"Row {short[0]} has fewer than the table's {needed} cells ({len(short)} such in all). "
            "The last columns count as empty there.",
            stacklevel=2,
        )
    columns = list(islice(zip_longest(*records, fillvalue=""), width))
    return columns + [("",) * len(rows)] * (width - len(columns))


def _header_position(head: list[list[str]], expected: set[str]) -> int:
    """The row with the expected names or, failing that, the last before the numbers begin."""
    rows = [[clean_name(cell) for cell in record if cell] for record in head]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    # Titles are narrower than the table; the header may lack a name or two.
    wide = [at for at, row in enumerate(rows) if len(row) >= max(min(usual, 2), usual / 2)]
    if not wide:
        return 0
    numeric = [at for at in wide if len(rows[at]) >= usual and any(map(looks_numeric, rows[at]))]
    by_shape = max((at for at in wide if numeric and at < numeric[0]), default=wide[0])

    def names_in(at: int) -> int:
        # A cell that recurs below is a label or a title's word, and a number is data.
        below = {cell for row in rows[at + 1 :] if row != rows[at] for cell in row}
        names = expected.intersection(rows[at]) - below
        return sum(at == by_shape or not looks_numeric(name) for name in names)

    early = [
        at for at in wide if at <= max(numeric[:1], default=at) and expected.intersection(rows[at])
    ]
    best = max(early, key=names_in, default=by_shape)
    return best if names_in(best) else by_shape
