"""From an Excel workbook, old or new, to a sheet."""

import re
import zipfile
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from io import BytesIO, StringIO
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import limits
from fastml._cli.header import HEADER_WITHIN, Grid, as_texts, header_position, to_sheets
from fastml._cli.table import Sheet, listed, reading
from fastml._columns.cells import Column

_XLSX, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
SIGNATURES = _XLSX, _XLS
_KIND = "an Excel workbook"
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"').findall
_UNSAVED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*+><f[^>]*+>(?:[^<]*+</f>)?(?:<v ?/>|<v></v>)?</c>'
).search
_CALCULATED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*+><f[^>]*+>(?:[^<]*+</f>)?<v>([^<]*+)').findall
_AWAITS_CALCULATION = re.compile(rb'fullCalcOnLoad="(?:1|true)"').search
_IS_DURATION = re.compile(r"(?i)\[(?:h+|m+|s+)\]").search  # a format such as [h]:mm


class Worksheet(NamedTuple):
    """How to get one sheet's rows, and its merged ranges: from and to which row and column."""

    rows: Callable[[], Iterable[Sequence[Any]]]
    merged: Callable[[], Iterable[tuple[int, int, int, int]]]


def read(data: bytes, options: Namespace, expected: Collection[str]) -> Sheet:
    """The sheet that --sheet names, or else the first with a table under the `expected` names."""
    with reading(_KIND):
        sheets = _xlsx_sheets(data) if data.startswith(_XLSX) else _xls_sheets(data)
        name = options.sheet or _likeliest(sheets, expected)
    if name not in sheets:
        raise ValueError(f"The workbook has no sheet {name!r}. It has {listed(list(sheets))}.")
    with reading(_KIND):
        grid = _grid(sheets[name])
    (sheet,) = to_sheets([grid], options.header, expected)
    if len(sheets) > 1:
        choice = f"This is sheet {name!r}; --sheet takes {listed(list(sheets))}"
        sheet.hint += f" {choice}."
        sheet.notes[:0] = [] if options.sheet else [choice]
    return sheet


def _likeliest(sheets: dict[str, Worksheet], expected: Collection[str]) -> str:
    """A sheet that describes the columns has their names too, but few cells under them."""
    found = {}
    for name, sheet in sheets.items() if len(sheets) > 1 else ():
        head = as_texts([list(row) for row in islice(sheet.rows(), HEADER_WITHIN)]) or [[]]
        header, *body = head[header_position(head, expected) :]
        found[name] = len(set(expected).intersection(header)), sum(map(bool, chain(*body)))
    most_names, most_cells = max(found.values(), default=(0, 0))
    tables = (
        name for name, (n, cells) in found.items() if n == most_names and 4 * cells >= most_cells
    )
    return next(tables, next(iter(sheets)))


def _grid(sheet: Worksheet) -> Grid:
    """The cells, with a merged range's value in each of its own. A title stays in its first."""
    rows = _within_limits(sheet.rows())
    cells = np.full((len(rows), max(map(len, rows), default=0)), "", object)
    for own, row in zip(cells, rows, strict=True):
        own[: len(row)] = ["" if cell is None else _stripped(cell) for cell in row]
    n_filled, area = (cells != "").sum(axis=1), 0
    for top, bottom, left, right in sheet.merged():
        if (span := cells[top:bottom, left:right]).size and n_filled[top] > 1:
            limits.check_cells(area := area + span.size)
            span[:] = span[0, 0]
    return Grid(
        [Column(at, own) for at, own in enumerate(cells.T)], np.full(len(cells), cells.shape[1])
    )


def _stripped(cell: Any) -> Any:
    from openpyxl.utils.escape import unescape

    if isinstance(cell, str) and "_x" in cell:  # such as _x000D_, or an emoji's two halves
        cell = unescape(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return cell.strip().replace("\r\n", "\n") if isinstance(cell, str) else cell


def _within_limits(rows: Iterable[Sequence[Any]]) -> list[Sequence[Any]]:
    """A sheet's rows, up to the last that is filled. A small file can place a cell anywhere."""
    kept: list[Sequence[Any]] = []
    cells = height = width = characters = 0
    for row in rows:
        if len(kept) == limits.MAX_SHEET_ROWS:
            raise ValueError(f"it has a row beyond Excel's last, {limits.MAX_SHEET_ROWS:,}")
        kept.append(row if row.count(None) < len(row) else ())
        cells, width = cells + len(row), max(width, len(kept[-1]))
        height = len(kept) if kept[-1] else height
        limits.check_cells(max(cells, width * height))
        # A text is stored once, however many cells hold it.
        characters += sum(len(value) for value in filter(None, row) if isinstance(value, str))
        limits.check_bytes(characters)
    return kept[:height]


def _xlsx_sheets(data: bytes) -> dict[str, Worksheet]:
    from openpyxl import load_workbook
    from openpyxl.utils import range_boundaries

    archive = zipfile.ZipFile(BytesIO(data))
    limits.check_bytes(sum(part.file_size for part in archive.infolist()))

    def merged(sheet: Any) -> Iterator[tuple[int, int, int, int]]:
        # Row by row, openpyxl tells neither these nor an empty cell from an unsaved formula.
        xml = archive.read(sheet._worksheet_path)
        if unsaved := _unsaved_formula(xml, _AWAITS_CALCULATION(archive.read("xl/workbook.xml"))):
            raise ValueError(
                f"the formula in {unsaved.decode()} has no saved value, which a spreadsheet "
                "program would store"
            )
        for left, top, right, bottom in (range_boundaries(ref.decode()) for ref in _MERGED(xml)):
            yield top - 1, bottom, left - 1, right

    sheets = load_workbook(BytesIO(data), read_only=True, data_only=True).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # many programs state them wrongly
    return {
        sheet.title: Worksheet(partial(sheet.iter_rows, values_only=True), partial(merged, sheet))
        for sheet in sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible")
    }


def _unsaved_formula(xml: bytes, awaits_calculation: object) -> bytes | None:
    """A formula with no value, or in a column of those that their writer stored as 0."""
    if unsaved := _UNSAVED(xml):
        return unsaved[1]
    formulas = _CALCULATED(xml) if awaits_calculation else []
    calculated = {column for column, _, value in formulas if value != b"0"}
    return next((column + row for column, row, _ in formulas if column not in calculated), None)


def _xls_sheets(data: bytes) -> dict[str, Worksheet]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=data, logfile=StringIO(), formatting_info=True, ragged_rows=True
    )

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            if _IS_DURATION(book.format_map[book.xf_list[cell.xf_index].format_key].format_str):
                return timedelta(milliseconds=round(cell.value * 86_400_000))
            found = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return found.time() if 0 <= cell.value < 1 else found
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code.get(cell.value)
        if cell.ctype in (xlrd.XL_CELL_BLANK, xlrd.XL_CELL_EMPTY):
            return None
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def rows(sheet: Any) -> Iterator[list[Any]]:
        return (list(map(value, row)) for row in sheet.get_rows())

    return {
        sheet.name: Worksheet(partial(rows, sheet), sheet.merged_cells.copy)
        for sheet in sorted(book, key=lambda sheet: sheet.visibility)
    }
