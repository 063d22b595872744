"""From delimited text to sheets. pyarrow reads what is well formed, and Python's csv the rest."""

import csv
import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from io import StringIO
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from fastml._cli import limits
from fastml._cli.arguments import DELIMITERS
from fastml._cli.header import HEADER_WITHIN, Grid, to_sheets
from fastml._cli.table import Sheet, clean_name
from fastml._typing import Array

_UNASKED = "\t;,|"  # a space is far more often part of a cell
_SAMPLE = 2**14  # characters, to tell the dialect from
_PIECES_IN_A_BATCH = 3  # more would take longer to get memory for than to read
_LONGEST_ROW = 2**24  # bytes. A quote that is open for longer is taken never to close.
_QUOTE, _RETURN, _NEWLINE = b'"\r\n'
_STARTS_WITH_APOSTROPHE = re.compile(r"(?m)(?:^|[\t;,| ])'").search


class Rows(NamedTuple):
    """Some rows, as Arrow's strings."""

    columns: list[Any]
    lengths: Array  # how many cells each has


def sheets(
    head: str,
    pieces: Iterable[bytes],
    options: Namespace,
    expected: Collection[str],
    in_batches: bool,
) -> Iterator[Sheet]:
    """The table in these pieces of UTF-8, of which `head` is the first."""
    csv.field_size_limit(limits.MAX_BYTES)
    dialect = _dialect(head, options.delimiter, () if options.header is False else expected)
    for sheet in to_sheets(_grids(_parsed(pieces, dialect), in_batches), options.header, expected):
        sheet.trusts_points, sheet.padding = dialect["delimiter"] == ",", " \t"
        yield sheet


def _dialect(head: str, asked: str | None, expected: Collection[str]) -> dict[str, Any]:
    """The delimiter that sets off the most `expected` names. CleverCSV settles any doubt."""

    def records(text: str, **dialect: Any) -> Iterator[list[str]]:
        return islice(csv.reader(StringIO(text), **dialect), HEADER_WITHIN)

    def names_found(delimiter: str) -> int:
        rows = records(head, delimiter=delimiter) if delimiter in head else []
        cells = {cell for row in rows if len(row) > 1 for cell in row}
        return len(set(map(clean_name, cells)).intersection(expected))

    found = {DELIMITERS[asked]: 0} if asked else {each: names_found(each) for each in _UNASKED}
    possible = [delimiter for delimiter in found if found[delimiter] == max(found.values())]
    sample = head[: head.rfind("\n", 0, _SAMPLE) + 1] or head[:_SAMPLE]
    dialect: dict[str, Any] = {"delimiter": possible[0], "quotechar": '"', "skipinitialspace": True}
    if len(possible) == 1 and "\\" not in sample and not _STARTS_WITH_APOSTROPHE(sample):
        return dialect
    from clevercsv import Detector

    guess = Detector().detect(sample, delimiters=possible)
    if guess and guess.delimiter in possible:
        dialect["delimiter"] = guess.delimiter
    is_standard = _row_ends(sample.encode(), dialect["delimiter"]) is not None
    plain = list(map(len, records(sample, **dialect)))
    for name, mark in ("quotechar", "'"), ("escapechar", "\\"):
        if guess and getattr(guess, name) == mark:
            # Unless it evens the rows' lengths: an apostrophe that would join rows is text, and
            # so is a backslash among standard quotes.
            other = list(map(len, records(sample, **dialect | {name: mark})))
            is_harmless = len(other) == len(plain) if mark == "'" else not is_standard
            dialect |= {name: mark} if is_harmless or len(set(other)) < len(set(plain)) else {}
    return dialect


def _parsed(pieces: Iterable[bytes], dialect: dict[str, Any]) -> Iterator[Rows]:
    """The rows of each piece. One that a piece cuts short goes on to the next."""
    is_usual = dialect["quotechar"] == '"' and "escapechar" not in dialect
    rest, n_rows = b"", 0
    for piece in chain(pieces, [None]):
        data = rest + (b"\n" * bool(rest) if piece is None else piece)
        found = _by_arrow(data, dialect["delimiter"]) if is_usual else None
        rows, rest = found or _by_python(data, dialect, n_rows)
        n_rows += len(rows.lengths)
        if len(rest) > _LONGEST_ROW or (rest and piece is None):
            raise _open_quote(n_rows + 1)
        if len(rows.lengths):
            yield rows


def _row_ends(data: bytes, delimiter: str) -> Array | None:
    """Where the rows end, if newlines end them and every quote bounds a cell or is doubled."""
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    ends = np.flatnonzero(codes[1:-1] == _NEWLINE) + 1
    if b"\r" in data and (codes[1:][codes[:-1] == _RETURN] != _NEWLINE).any():
        return None
    if b'"' not in data:
        return ends
    quotes, is_edge = np.flatnonzero(codes == _QUOTE), np.zeros(256, bool)
    is_edge[list(f'{delimiter}"\r\n'.encode())] = True
    if is_edge[codes[quotes[::2] - 1]].all() and is_edge[codes[quotes[1::2] + 1]].all():
        return ends[quotes.searchsorted(ends) % 2 == 0]
    return None


def _by_arrow(data: bytes, delimiter: str) -> tuple[Rows, bytes] | None:
    """The whole rows and the rest, if those are of one length and no line is blank."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if delimiter == " " or (ends := _row_ends(data, delimiter)) is None or not len(ends):
        return None
    width = min(data.count(delimiter.encode(), 0, ends[0]), limits.MAX_COLUMNS) + 1
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[: ends[-1]]),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
            ),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                column_types={f"f{at}": pa.string() for at in range(width)}, check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(ends):
        return None
    limits.check_cells(0, table.num_columns)
    columns = [column.combine_chunks() for column in table.columns]
    return Rows(columns, np.full(len(table), len(columns), np.int32)), data[ends[-1] :]


def _by_python(data: bytes, dialect: dict[str, Any], n_earlier: int) -> tuple[Rows, bytes]:
    """The whole rows and the rest. A stray quote must not join rows in silence."""
    import pyarrow as pa

    lines, rows, first = StringIO(data.decode(), newline="").readlines(), list[list[str]](), 0
    n_whole = len(lines) - (not data.endswith((b"\n", b"\r")))
    records = csv.reader([*lines[:n_whole], "\n"], **dialect)  # which an open quote swallows
    for record in records:
        if records.line_num > n_whole:
            break
        if records.line_num > first + 1:
            try:
                list(csv.reader(lines[first : records.line_num], strict=True, **dialect))
            except csv.Error:
                raise _open_quote(n_earlier + len(rows) + 1) from None
        rows.append(record)
        first = records.line_num
    lengths = np.array(list(map(len, rows)), np.int32)
    limits.check_cells(len(rows) * int(lengths.max(initial=0)), lengths.max(initial=0))
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*rows, fillvalue="")]
    return Rows(columns, lengths), "".join(lines[first:]).encode()


def _open_quote(row: int) -> ValueError:
    return ValueError(f"Row {row} opens a quote that it does not close. Close or remove the quote.")


def _grids(parsed: Iterable[Rows], in_batches: bool) -> Iterator[Grid]:
    """The rows joined. The last batch has two pieces or more, so that its notes can be told."""
    held: list[Rows] = []
    start = size = height = width = 0
    for rows in parsed:
        if in_batches and len(held) > _PIECES_IN_A_BATCH:
            yield (grid := _grid(held[:-1], start, is_last=False))
            held, start, size, height = held[-1:], start + len(grid.lengths), 0, 0
        held.append(rows)
        height, width = height + len(rows.lengths), max(width, len(rows.columns), 1)
        size += sum(each.get_total_buffer_size() - 4 * len(each) for each in rows.columns)
        limits.check_whole(size, height * width)
    yield _grid(held, start, is_last=True)


def _grid(parts: list[Rows], start: int, is_last: bool) -> Grid:
    import pyarrow as pa

    from fastml._columns.arrow import ArrowText

    def column(at: int) -> ArrowText:
        chunks = [own[at] if at < len(own) else pa.repeat("", len(n)) for own, n in parts]
        return ArrowText(at, pa.chunked_array(chunks))

    width = max((len(part.columns) for part in parts), default=0)
    lengths = np.concatenate([np.empty(0, np.int32), *(part.lengths for part in parts)])
    return Grid(list(map(column, range(width))), lengths, start, is_last)
