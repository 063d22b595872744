"""From delimited text to a sheet. CleverCSV finds the dialect, and pandas reads the cells."""

import csv
import re
from argparse import Namespace
from collections.abc import Collection, Iterator
from io import BytesIO
from itertools import islice
from typing import Any

import numpy as np

from fastml._cli import limits
from fastml._cli.arguments import DELIMITERS
from fastml._cli.header import HEADER_WITHIN, Grid, to_sheet
from fastml._cli.table import Sheet, clean_name, reading
from fastml._typing import Array

_UNASKED = "\t;,|"  # a space is far more often part of a cell
_HEAD = 2**18  # characters, for the rows that may hold the header
_SAMPLE = 2**14  # characters, to tell the dialect from


def read(text: str, options: Namespace, expected: Collection[str]) -> Sheet:
    """The table whose header should have the `expected` names."""
    import pandas as pd

    csv.field_size_limit(limits.MAX_BYTES)
    text = text.removesuffix("\n") + "\n"
    limits.check_cells(text.count("\n"))
    dialect = _dialect(text, options.delimiter, () if options.header is False else expected)
    lengths = _row_lengths(text, dialect)
    width = max(int(lengths.max()), 1)
    limits.check_cells(int(np.count_nonzero(lengths)) * width, width)
    limits.check_cells(len(lengths) * width // 2)
    with reading("CSV"):
        frame = pd.read_csv(
            BytesIO((dialect["delimiter"].join("x" * width) + "\n" + text).encode()),
            header=None,  # the row of full width that is put first tells it every row's width
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            **dialect,
        )
        cells = frame.to_numpy(copy=True)[1:].reshape(len(lengths), width)
    del frame
    np.frompyfunc(str.strip, 1, 1)(cells, out=cells)
    sheet = to_sheet(Grid(cells, lengths), options.header, expected)
    sheet.trusts_points = dialect["delimiter"] == ","
    return sheet


def _dialect(text: str, asked: str | None, expected: Collection[str]) -> dict[str, Any]:
    """CleverCSV's choice, among the delimiters that set off the most `expected` names."""
    from clevercsv import Detector

    start = text[: text.find("\n", _HEAD) + 1 or None]

    def names_found(delimiter: str) -> int:
        head = islice(csv.reader(_lines(start), delimiter=delimiter), HEADER_WITHIN)
        cells = {clean_name(cell) for record in head if len(record) > 1 for cell in record}
        return len(cells.intersection(expected))

    found = {DELIMITERS[asked]: 0} if asked else {each: names_found(each) for each in _UNASKED}
    possible = [delimiter for delimiter in found if found[delimiter] == max(found.values())]
    sample = text[: text.rfind("\n", 0, _SAMPLE) + 1] or text[:_SAMPLE]
    dialect = Detector().detect(sample, delimiters=possible)
    return {
        "delimiter": dialect.delimiter
        if dialect and dialect.delimiter in possible
        else possible[0],
        "quotechar": "'" if dialect and dialect.quotechar == "'" else '"',  # later rows may quote
        "escapechar": "\\" if dialect and dialect.escapechar == "\\" else None,
        "skipinitialspace": True,
    }


def _row_lengths(text: str, dialect: dict[str, Any]) -> Array:
    """How many cells each row has. pandas pads a short row, and lets an open quote join rows."""
    lines, lengths, first = list(_lines(text)), list[int](), 0
    records = csv.reader([*lines, "\n"], **dialect)  # which an unclosed quote swallows
    for record in records:
        if records.line_num > first + 1:
            try:
                list(csv.reader(lines[first : records.line_num], strict=True, **dialect))
            except csv.Error:
                raise ValueError(
                    f"Row {len(lengths) + 1} opens a quote that it does not close. Close or remove "
                    "the quote."
                ) from None
        lengths.append(len(record))
        first = records.line_num
    return np.array(lengths[:-1])


def _lines(text: str) -> Iterator[str]:
    return (line.group() for line in re.finditer(".*\n", text))
