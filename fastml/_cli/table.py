"""From a table's text to named columns of cells, as they were typed."""

import csv
import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from io import StringIO
from typing import Any, NamedTuple

MAX_CELLS = 50 * 10**6

_DELIMITERS = "\t;,|"  # in order of preference: a comma may be a decimal mark
_SAMPLE_ROWS = 200
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?").fullmatch


class Layout(NamedTuple):
    """One reading of a table's first rows. The greater is the more convincing."""

    names_found: int
    regular_rows: int
    preference: int
    delimiter: str
    header_row: int


class Sheet(NamedTuple):
    """A table's cells, as strings in a data frame whose index is the spreadsheet's row number."""

    cells: Any
    delimiter: str
    unnamed: list[str]  # the stand-in names of columns that have values but no heading

    def require(self, names: Collection[str], why: str) -> None:
        """Raise, listing the real columns, unless all of `names` are among them."""
        real = list(self.cells.columns)
        for name in names:
            if name not in real:
                folded = {column.casefold(): column for column in real}
                close = difflib.get_close_matches(name.casefold(), folded, 1)
                hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
                shown = real if len(real) <= 60 else [*real[:40], "...", *real[-10:]]
                raise ValueError(
                    f"The table has no column {name!r} ({why}).{hint} Its header has: "
                    f"{', '.join(map(repr, shown))}."
                )


def clean_name(name: str) -> str:
    """A column's name, whichever way its accents and spaces were stored."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number under some convention."""
    return bool(_NUMERIC(cell))


def parse(text: str, expected: Collection[str]) -> Sheet:
    """Split text into cells, under the header row that best matches the `expected` names."""
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("Reading a table needs pandas: run `pip install pandas`.") from None
    if not text.strip():
        raise ValueError("The table is empty. It needs a header row and some rows of data.")
    layout = max(_layout(text, delimiter, set(expected)) for delimiter in _DELIMITERS)
    lines = text.split("\n")
    width = 1 + max(line.count(layout.delimiter) for line in lines)
    if width * len(lines) > MAX_CELLS or width > MAX_CELLS // 1000:
        raise ValueError(
            f"The table has {len(lines):,} rows of up to {width:,} cells, and the command line "
            f"reads {MAX_CELLS:,} cells in {MAX_CELLS // 1000:,} columns. Use fastml from Python."
        )
    del lines
    # A quoted line break spreads one row over lines, so leave room for a header that has them.
    header = [*_records(text, layout.delimiter), []][layout.header_row]
    width = max(width, len(header)) + 1
    try:
        cells = pd.read_csv(
            StringIO(layout.delimiter * (width - 1) + "\n" + text), sep=layout.delimiter,
            header=None, dtype=object, na_filter=False, skip_blank_lines=False,
            skipinitialspace=True, low_memory=False,
        ).iloc[1 + layout.header_row :]  # fmt: skip
    except pd.errors.ParserError as error:
        reason = str(error).split("error: ")[-1].strip()
        raise ValueError(
            f"The table has an unclosed quote or an overlong row ({reason})."
        ) from None
    cells = pd.DataFrame(
        {at: [cell.strip() for cell in column.tolist()] for at, column in cells.items()},
        index=cells.index,
        dtype=object,
    )
    filled = cells.to_numpy() != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if len(cells) < 2:
        raise ValueError("The table has no rows of data under its header.")
    _check_quotes(cells, layout.delimiter)
    return _named(cells, layout.delimiter, len(header))


def _records(text: str, delimiter: str) -> list[list[str]]:
    records: list[list[str]] = []
    reader = csv.reader(StringIO(text[: 2**23]), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            records.append(record)
            if len(records) >= _SAMPLE_ROWS:
                break
    except csv.Error:
        pass  # judge by the rows before the fault, which pandas will report
    return records


def _layout(text: str, delimiter: str, expected: set[str]) -> Layout:
    rows = [[clean_name(cell) for cell in row if cell.strip()] for row in _records(text, delimiter)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    usual, regular = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    # Titles are narrower than the table; the header may lack a name or two.
    wide = [at for at, row in enumerate(rows) if len(row) >= max(min(usual, 2), usual / 2)]
    header = _header_among(wide, rows, usual, expected) if wide else 0
    found = len(expected.intersection(rows[header])) if wide else 0
    return Layout(found, regular, -_DELIMITERS.index(delimiter), delimiter, header)


def _header_among(wide: list[int], rows: list[list[str]], usual: int, expected: set[str]) -> int:
    """The row with the expected names or, failing that, the last before the numbers begin."""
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


def _check_quotes(cells: Any, delimiter: str) -> None:
    """Refuse a cell that seems to hold whole rows, as two stray quotes would make it."""
    for _, column in cells.iloc[1:].items():
        for row, cell in column.items() if "\n" in "".join(column.tolist()) else ():
            if "\n" in cell and cell.count(delimiter) >= max(1, cells.shape[1] - 1):
                raise ValueError(
                    f"Row {row} opens a quote that runs on over the rows below it. Remove the "
                    "stray quote, or the line breaks in that cell."
                )


def _named(cells: Any, delimiter: str, header_width: int) -> Sheet:
    """Name the columns after the first row."""
    headings: Sequence[str] = [clean_name(cell) for cell in cells.iloc[0]]
    for at in cells.columns[cells.columns >= header_width]:
        row = cells.index[cells[at] != ""][0]
        raise ValueError(
            f"Row {row} has more cells than the header's {header_width}. Put quotes around any "
            f"cell that contains {delimiter!r}, or name the extra column."
        )
    names = [name or f"column {at + 1}" for at, name in zip(cells.columns, headings, strict=True)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The header, in row {cells.index[0]}, has {count} columns named {name!r}. Give the "
            "table a first row with a different name for each column."
        )
    unnamed = [name for name, heading in zip(names, headings, strict=True) if not heading]
    return Sheet(cells.iloc[1:].set_axis(names, axis=1), delimiter, unnamed)
