"""What the commands write: messages, tables, and the comparison's chart."""

import csv
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from fastml._model.storage.files import replacing
from fastml._typing import Array

# Rows that become Python objects at a time.
_BLOCK = 1024
_LONGEST_CELL = 32_767  # characters, in Excel
_NO_FORMULA = re.compile(
    r" *(?:[-+]+|[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII
).fullmatch
# What XML cannot hold, and text that would be read as the escape of such a character
_ESCAPED = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[\dA-Fa-f]{4}_)")


def say(kind: str, message: object) -> None:
    """Write an error or a warning, as one line."""
    print(f"fastml: {kind}: {printable(message)}", file=sys.stderr)


def printable(message: object) -> str:
    """One line, in which a table's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(str(message).split()))


def as_text(cell: Any) -> Any:
    """A string that a spreadsheet would run as a formula, behind an apostrophe."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky and not _NO_FORMULA(cell) else cell


def write_table(path: str | None, columns: Mapping[str, Sequence[Any] | Array]) -> None:
    """Write a workbook or UTF-8 CSV to a file, all at once; or CSV to standard output."""
    write = _write_workbook if path and path.lower().endswith(".xlsx") else _write_csv
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        write(stream, columns)


def _rows(columns: Mapping[str, Sequence[Any] | Array]) -> Iterator[Sequence[Any]]:
    """The header and then each row, as Python's own numbers and strings."""
    yield list(columns)
    for start in range(0, len(next(iter(columns.values()))), _BLOCK):
        blocks = (column[start : start + _BLOCK] for column in columns.values())
        yield from zip(*(b if isinstance(b, Sequence) else b.tolist() for b in blocks), strict=True)


def _write_csv(stream: BinaryIO, columns: Mapping[str, Sequence[Any] | Array]) -> None:
    text = TextIOWrapper(stream, "utf-8", newline="")
    try:
        csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in _rows(columns))
    finally:
        text.detach()


def _write_workbook(stream: BinaryIO, columns: Mapping[str, Sequence[Any] | Array]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.xml.constants import MAX_COLUMN, MAX_ROW

    if len(columns) > MAX_COLUMN or len(next(iter(columns.values()))) >= MAX_ROW:
        raise ValueError("The result has more rows or columns than a sheet holds. Write a .csv.")
    for name, column in columns.items():
        texts = (cell for cell in chain([name], column) if isinstance(cell, str))
        if any(len(_escaped(text)) > _LONGEST_CELL for text in texts):
            raise ValueError(f"Column {name!r} has a longer text than a cell holds. Write a .csv.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def stored(value: Any) -> Any:
        cell = WriteOnlyCell(sheet, _escaped(value) if isinstance(value, str) else value)
        if isinstance(value, str):
            cell.data_type = "s"  # not a formula, whatever it starts with
        return cell

    for row in _rows(columns):
        sheet.append([stored(value) for value in row])
    book.save(stream)


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def check_destination(path: str | None, *sources: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: give a file's name, in a folder that exists.")
    for source in filter(None, sources):
        if target.is_file() and Path(source).exists() and target.samefile(source):
            raise ValueError(f"Writing {path} would overwrite an input. Choose another name.")


def chart_format(path: str) -> str:
    """The picture format that a file's name asks for, once it is known that we can draw."""
    import fastml.plot  # noqa: F401  (explains itself if matplotlib is missing)

    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot draw {path}: give --plot a name that ends in .png, .svg or .pdf.")
    return suffix[1:]


def write_chart(path: str, comparison: Any) -> None:
    """Draw each method's score on each split, and its mean."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    names, means = comparison.names, comparison.scores.mean(axis=1)
    figure = Figure(figsize=(6.5, 1.2 + 0.45 * len(names)), layout="constrained")
    ax = figure.subplots()
    for at, scores in enumerate(comparison.scores):
        ax.plot(scores, [at] * len(scores), "o", color="C0", alpha=0.3)
    ax.plot(means, range(len(names)), "|", color="black", markersize=18, markeredgewidth=2)
    ax.axvline(means[0], color="grey", linestyle=":")
    ax.set_yticks(range(len(names)), names)
    ax.set(
        xlabel=f"{comparison.scoring} on each split, and its mean", ylim=(len(names) - 0.5, -0.5)
    )
    if comparison.scoring == "accuracy":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    with replacing(path) as stream:
        figure.savefig(stream, format=chart_format(path), dpi=150)
