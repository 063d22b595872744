"""From a file to sheets, through the library that owns its format."""

import codecs
import gzip
import re
import sys
import zlib
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

from fastml._cli import delimited, libsvm, limits, output, parquet, weka, workbooks
from fastml._cli.table import EMPTY, Sheet
from fastml._columns.ambiguity import quoted

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_PIECE = 2**20  # bytes, which stay in the processor's cache while they are parsed
_FOREIGN_CELL = re.compile(
    r'[^\n\r\t,;|"\x80-\U0010ffff]{0,20}[^\0-\x7f][^\n\r\t,;|"]{0,20}'
).search


def read(options: Namespace, expected: Collection[str]) -> Sheet:
    """The command's TABLE, whose header should have the `expected` names."""
    (sheet,) = sheets(options, expected, in_batches=False)
    return sheet


def sheets(options: Namespace, expected: Collection[str], in_batches: bool) -> Iterator[Sheet]:
    """The table whole or, if its format allows, in batches of rows."""
    path = options.table
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stream:
        content, magic = _unpacked(stream)
        pieces = _pieces(content, magic, path)
        if not (start := next(pieces, b"")):
            raise ValueError(EMPTY)
        pieces = chain([start], pieces)
        if start.startswith(workbooks.SIGNATURES):
            yield workbooks.read(_joined(pieces), options, expected)
        elif options.sheet:
            raise ValueError(f"{path} is not a workbook. Leave out --sheet.")
        elif start.startswith(parquet.SIGNATURE) and b"\0" in start:  # or that is a column's name
            is_plain = content is stream and stream.seekable()
            yield from parquet.sheets(stream if is_plain else BytesIO(_joined(pieces)), in_batches)
        else:
            yield from _of_text(_as_utf8(pieces, options), options, expected, in_batches)


def _of_text(
    pieces: Iterator[bytes], options: Namespace, expected: Collection[str], in_batches: bool
) -> Iterator[Sheet]:
    pieces = chain([start := next(pieces).removeprefix(codecs.BOM_UTF8)], pieces)
    head = _text(start)
    if weka.is_arff(head) or libsvm.is_libsvm(head):
        yield (weka if weka.is_arff(head) else libsvm).read(_text(_joined(pieces)))
    else:
        yield from delimited.sheets(head, pieces, options, expected, in_batches)


def _unpacked(stream: Any) -> tuple[Any, bytes]:
    """A plain or gzipped file's content, and any of that which has been read already."""
    if (magic := stream.read(2)) != b"\x1f\x8b":
        return stream, magic
    packed = stream if stream.seekable() else BytesIO(magic + stream.read(limits.MAX_BYTES))
    limits.check_bytes(0 if packed is stream else len(packed.getbuffer()))
    packed.seek(0)
    return gzip.GzipFile(fileobj=packed), b""


def _pieces(stream: Any, start: bytes, path: str) -> Iterator[bytes]:
    """The content, in pieces that end where a line does."""
    try:
        while piece := start + stream.read(_PIECE - len(start)):
            if b"\0" not in piece:  # in UTF-16, a line does not end with the byte of a newline
                piece += stream.readline(limits.MAX_BYTES)
            limits.check_bytes(len(piece))
            start = b""
            yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError(f"{path} is a damaged gzip file. Compress the table again.") from None


def _joined(pieces: Iterable[bytes]) -> bytes:
    whole = BytesIO()
    for piece in pieces:
        limits.check_bytes(whole.tell() + whole.write(piece))
    return whole.getvalue()


def _as_utf8(pieces: Iterable[bytes], options: Namespace) -> Iterator[bytes]:
    """The text in UTF-8. Without --encoding, the first piece that is not ASCII decides."""
    encoding, decode = options.encoding, None
    for piece in pieces:
        if not (encoding or piece.isascii()):
            encoding = _encoding_of(piece, options.table)
        if encoding:
            try:
                "".encode(encoding)  # which refuses a codec that is not for text
                decode = decode or codecs.getincrementaldecoder(encoding)().decode
                piece = decode(piece, len(piece) < _PIECE).encode()
            except LookupError:
                raise ValueError(
                    f"There is no encoding {encoding!r}. Try utf-8 or cp1252."
                ) from None
            except UnicodeError:
                raise ValueError(f"The table is not {encoding} text. Correct --encoding.") from None
        if b"\0" in piece:
            raise ValueError(
                "The table has a NUL, so it is not a text file. Save it as CSV, or give --encoding."
            )
        yield piece.rstrip(b"\x1a")  # old Windows tools end a file with Ctrl-Z


def _encoding_of(piece: bytes, path: str) -> str:
    """Unicode or Windows-1252. Another code page passes for that, so the user is shown a cell."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(piece, user_encodings=_ENCODINGS)
    encoding, text = found.original_encoding or "utf-8", found.unicode_markup or ""
    if encoding != "utf-8" and "\0" not in text:
        shown = f", with cells such as {quoted(cell[0])}" if (cell := _FOREIGN_CELL(text)) else ""
        advice = "If that is wrong, give --encoding."
        output.say("note", f"{path} is not UTF-8. It is read as {encoding}{shown}. {advice}")
    return encoding


def _text(data: bytes) -> str:
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")
