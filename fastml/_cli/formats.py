"""From a file to a sheet, through the library that owns its format."""

import gzip
import sys
import zlib
from argparse import Namespace
from collections.abc import Collection
from io import BytesIO
from pathlib import Path

from fastml._cli import delimited, libsvm, limits, parquet, weka, workbooks
from fastml._cli.table import Sheet

_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read(options: Namespace, expected: Collection[str]) -> Sheet:
    """The command's TABLE, whose header should have the `expected` names."""
    data = _read_bytes(options.table)
    if data.startswith(workbooks.SIGNATURES):
        return workbooks.read(data, options, expected)
    if options.sheet:
        raise ValueError(f"{options.table} is not a workbook. Leave out --sheet.")
    if data.startswith(parquet.SIGNATURE) and b"\0" in data:  # or that is a column's name
        return parquet.read(data)
    text = _decode(data, options.encoding)
    del data
    if weka.is_arff(text):
        return weka.read(text)
    return libsvm.read(text) if libsvm.is_libsvm(text) else delimited.read(text, options, expected)


def _read_bytes(path: str) -> bytes:
    """The content of a plain or gzipped file, or of standard input for "-"."""
    if path == "-":
        data = sys.stdin.buffer.read(limits.MAX_BYTES + 1)
    else:
        limits.check_bytes(Path(path).stat().st_size)
        with Path(path).open("rb") as stream:
            data = stream.read(limits.MAX_BYTES + 1)
    limits.check_bytes(len(data))
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(limits.MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise ValueError(f"{path} is a damaged gzip file. Compress the table again.") from None
        limits.check_bytes(len(data))
    if not data:
        raise ValueError("The table is empty. It needs a header row and some rows of data.")
    return data


def _decode(data: bytes, encoding: str | None) -> str:
    """The text, with plain newlines."""
    from bs4 import UnicodeDammit

    if encoding:
        try:
            text = data.decode(encoding)
        except LookupError:
            raise ValueError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
        except UnicodeError:
            raise ValueError(f"The table is not {encoding} text. Correct --encoding.") from None
    else:
        text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise ValueError(
            "The table has a NUL, so it is not a text file. Save it as CSV, or give --encoding."
        )
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
