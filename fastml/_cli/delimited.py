"""Rows of cells from delimited text."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice

from fastml._cli import limits
from fastml._cli.table import HEADER_WITHIN, clean_name

DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
_UNASKED = "\t;,|"  # a space is far more often part of a cell
_HEAD = 2**23  # characters, for the rows that may hold the header
_SAMPLE = 2**14  # characters, to tell the dialect from


def delimiter_of(text: str, expected: Collection[str]) -> str:
    """CleverCSV's choice, among the delimiters that set off the most `expected` names."""
    from clevercsv import Detector

    def names_found(delimiter: str) -> int:
        head = islice(_reader(text[:_HEAD], delimiter), HEADER_WITHIN)
        cells = {clean_name(cell) for record in head if len(record) > 1 for cell in record}
        return len(cells.intersection(expected))

    found = {delimiter: names_found(delimiter) for delimiter in _UNASKED}
    possible = [delimiter for delimiter in found if found[delimiter] == max(found.values())]
    dialect = Detector().detect(text[:_SAMPLE], delimiters=possible)
    return (dialect and dialect.delimiter) or possible[0]


def records(text: str, delimiter: str) -> Iterator[list[str]]:
    """Each row's cells, without the spaces around them."""
    limits.check_cells(text.count(delimiter) + text.count("\n"))
    record: list[str] = []
    row = width = 0
    # The empty line at the end comes back as an empty row, unless a quote swallows it.
    for row, record in enumerate(_reader(text + "\n", delimiter), 1):
        cells = [cell.strip() for cell in record]
        if "\n" in "".join(cells) and any(
            "\n" in cell and cell.count(delimiter) >= max(1, width - 1) for cell in cells if width
        ):
            raise ValueError(
                f"Row {row} opens a quote that runs on over the rows below it. Close or remove "
                "the quote, or remove the line breaks in that cell."
            )
        width = max(width, len(cells) - cells.count(""))
        yield cells
    if record:
        raise ValueError(f"Row {row} has an unclosed quote. Close or remove it.")


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(limits.MAX_BYTES)
    lines = (line + "\n" for line in text.split("\n"))  # StringIO takes four bytes a character
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
