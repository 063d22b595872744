"""From a file's bytes to its text."""

import codecs
import gzip
import sys
import warnings
import zlib
from io import BytesIO
from pathlib import Path

MAX_BYTES = 200 * 10**6

_BOMS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: str, encoding: str | None = None) -> str:
    """The text of a plain or gzipped file, or of standard input for "-", with plain newlines."""
    data = _read_bytes(path)
    if data.startswith(_WORKBOOKS):
        raise ValueError(f"{path} is a workbook or an archive. Save the sheet as CSV and use that.")
    chosen = encoding or _encoding_of(data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {chosen} text. Name its encoding with --encoding."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is not a text file. Save the table as CSV and use that.")
    if chosen == "cp1252" and not encoding:
        warnings.warn(
            f"{path} is not UTF-8, so it is read as Windows-1252; --encoding names another.",
            stacklevel=2,
        )
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: str) -> bytes:
    too_large = ValueError(
        f"{path} holds more than {MAX_BYTES // 10**6} MB, the most that the command line reads. "
        "Take a sample of its rows, or use fastml from Python."
    )
    if path == "-":
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    elif Path(path).stat().st_size > MAX_BYTES:
        raise too_large
    else:
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_BYTES:
        try:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise ValueError(f"{path} is a damaged gzip file. Compress the table again.") from None
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def _encoding_of(data: bytes) -> str:
    for marks, name in _BOMS:
        if data.startswith(marks):
            return name
    head = data[:4000]
    for offset, name in enumerate(("utf-16-be", "utf-16-le")):  # digits have a zero byte each
        if 4 * head[offset::2].count(0) > len(head):
            return name
    try:
        data.decode("utf-8")
    except UnicodeError:
        return "cp1252"
    return "utf-8"
