"""What the commands write: messages, tables, and the comparison's chart."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from fastml._model.storage.files import check_writable, replacing
from fastml._typing import Array

Batch: TypeAlias = Mapping[str, Sequence[Any] | Array]  # some rows, by column

_CELLS_AT_ONCE = 2**17  # that become Python objects
_LONGEST_CELL = 32_767  # characters, in Excel
_NO_FORMULA = re.compile(
    r" *(?:[-+]+|[-+](?:\d++\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII
).fullmatch
_NEEDS_QUOTES = re.compile(r'[",\r\n]').search
# What XML cannot hold, and text that would be read as the escape of such a character
_ESCAPED = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[\dA-Fa-f]{4}_)")


def say(kind: str, message: object) -> None:
    """Write an error or a warning, as one line."""
    print(f"fastml: {kind}: {printable(message)}", file=sys.stderr)


def printable(message: object) -> str:
    """One line, in which a table's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(str(message).split()))


def write_table(path: str | None, batches: Iterable[Batch]) -> None:
    """Write a workbook or UTF-8 CSV to a file, all at once; or CSV to standard output."""
    write = _write_workbook if path and path.lower().endswith(".xlsx") else _write_csv
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        write(stream, _blocks(batches))


def _blocks(batches: Iterable[Batch]) -> Iterator[dict[str, Sequence[Any]]]:
    """The header and then a few rows at a time, as Python's own numbers and strings."""
    for number, batch in enumerate(batches):
        if number == 0:
            yield {name: [name] for name in batch}
        step = 1 + _CELLS_AT_ONCE // len(batch)
        for start in range(0, len(next(iter(batch.values()))), step):
            parts = {name: column[start : start + step] for name, column in batch.items()}
            yield {
                n: part if isinstance(part, Sequence) else part.tolist()
                for n, part in parts.items()
            }


def _write_csv(stream: BinaryIO, blocks: Iterable[dict[str, Sequence[Any]]]) -> None:
    for block in blocks:
        empty = '""' if len(block) == 1 else ""  # or the row would be a blank line
        columns = [_fields(cells, empty) for cells in block.values()]
        lines = map(",".join, zip(*columns, strict=True)) if len(columns) > 1 else columns[0]
        stream.write(("\n".join(lines) + "\n").encode())


def _fields(cells: Sequence[Any], empty: str) -> Iterable[str]:
    """Cells as CSV has them. Text that a spreadsheet would run is put behind an apostrophe."""

    @cache
    def field(cell: Any) -> str:
        if not isinstance(cell, str) or not cell:
            return empty if cell in (None, "") else str(cell)
        if cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) and not _NO_FORMULA(cell):
            cell = f"'{cell}"
        return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES(cell) else cell

    return map(str if set(map(type, cells)) == {float} else field, cells)


def _write_workbook(stream: BinaryIO, blocks: Iterable[dict[str, Sequence[Any]]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.xml.constants import MAX_COLUMN, MAX_ROW

    book, n_rows = Workbook(write_only=True), 0
    sheet = book.create_sheet()

    def stored(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(text := _escaped(value)) > _LONGEST_CELL:
            raise ValueError(f"Column {name!r} has a longer text than a cell holds. Write a .csv.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # not a formula, whatever it starts with
        return cell

    try:
        for block in blocks:
            n_rows += len(next(iter(block.values())))
            if len(block) > MAX_COLUMN or n_rows > MAX_ROW:
                raise ValueError(
                    "The result has more rows or columns than a sheet holds. Write a .csv."
                )
            for row in zip(*block.values(), strict=True):
                sheet.append(list(map(stored, block, row)))
    except BaseException:
        sheet.close()
        raise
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
    check_writable(path)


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
