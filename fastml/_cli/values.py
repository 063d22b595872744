"""From cells to numbers and labels. A cell that could mean two things is never guessed at."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from fastml._cli.table import Sheet
from fastml._typing import Array

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\u00a0\u202f\u2009\u2019"  # that group thousands under either decimal mark


def _plain(mark: str) -> str:
    return rf"[+-]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+(?:[{mark}]\d*)?"


_PLAIN = {mark: re.compile(_plain(mark), re.ASCII).fullmatch for mark in ".,"}
_NUMBER = {
    mark: re.compile(f"{_plain(mark)}|{_grouped(mark)}", re.ASCII).fullmatch for mark in ".,"
}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII).fullmatch


def is_plain_number(text: str) -> bool:
    """Whether a spreadsheet would take the text for a number and nothing else."""
    return bool(_PLAIN["."](text))


def numbers(sheet: Sheet, names: Sequence[str], decimal: str | None, way_out: str) -> Array:
    """The named columns as floats. `way_out` ends the advice on a bad cell, given {name}."""
    columns = {
        name: [cell.replace("\u2212", "-") for cell in sheet.cells[name].tolist()] for name in names
    }
    mark = decimal or _decimal_mark(sheet.delimiter, list(columns.values()))
    out = np.empty((len(sheet.cells), len(names)))
    for at, (name, cells) in enumerate(columns.items()):

        def refuse(row: int, fault: str, name: str = name) -> NoReturn:
            where = f"Column {name!r}, row {sheet.cells.index[row]}"
            raise ValueError(f"{where}: {fault}{way_out.format(name=name)}.")

        out[:, at] = _column(cells, mark, bool(decimal), refuse)
        if not np.isfinite(out[:, at]).all():
            refuse(int(np.isinf(out[:, at]).argmax()), "the number is too large. Correct it")
    return out


def _decimal_mark(delimiter: str, columns: list[list[str]]) -> str | None:
    """The mark that most columns' first telling cell uses, or None if no cell tells."""
    votes = []
    for cells in columns:
        marked = (cell for cell in cells if "." in cell or "," in cell)
        readings = ([mark for mark in ".," if _NUMBER[mark](cell)] for cell in marked)
        votes += next((marks for marks in readings if len(marks) == 1), [])
    if not votes:
        return "." if delimiter == "," else None
    return max(".,", key=votes.count)


def _column(
    cells: list[str], mark: str | None, stated: bool, refuse: Callable[[int, str], NoReturn]
) -> list[float]:
    known, mark = mark is not None, mark or "."
    other = _OTHER_MARK[mark]
    if known and all(map(_PLAIN[mark], cells)):
        return [float(cell.replace(",", ".")) for cell in cells]
    # 1,234 counts as a thousand only where the user or another cell of the column says so.
    groups = stated or any(
        other in cell and _NUMBER[mark](cell) and not _AMBIGUOUS(cell) for cell in cells
    )
    for row, cell in enumerate(cells):
        shown = repr(cell if len(cell) <= 40 else cell[:40] + "...")
        if not cell:
            refuse(row, "the cell is empty. Fill it in or delete the row")
        if _AMBIGUOUS(cell) and not (known and (mark in cell or groups)):
            refuse(
                row,
                f"{shown} is ambiguous: its mark may set off decimals or thousands. Name the "
                "decimal mark with --decimal point or --decimal comma",
            )
        if not _NUMBER[mark](cell):
            if _NUMBER[other](cell):
                refuse(
                    row, f"{shown} does not use the table's decimal mark, {mark!r}. Make them agree"
                )
            refuse(row, f"{shown} is text, not a number. Correct it")
    plain = str.maketrans(mark, ".", other + _SPACERS)
    return [float(cell.translate(plain)) for cell in cells]


def labels(sheet: Sheet, name: str) -> Array:
    """The named column as class labels, which stay text."""
    cells = [unicodedata.normalize("NFC", cell) for cell in sheet.cells[name].tolist()]
    if "" in cells:
        raise ValueError(
            f"Column {name!r}, row {sheet.cells.index[cells.index('')]}: the label is empty. "
            "Fill it in or delete the row."
        )
    if 2 * (distinct := len(set(cells))) > len(cells):
        raise ValueError(
            f"Column {name!r} has {distinct} different values in {len(cells)} rows, like an "
            "identifier or a measurement. Give --target a column of class labels."
        )
    alike: dict[str, str] = {}
    for label in dict.fromkeys(cells):
        first = alike.setdefault(
            " ".join(unicodedata.normalize("NFKC", label).casefold().split()), label
        )
        if first != label:
            warnings.warn(
                f"{first!r} and {label!r} in column {name!r} count as different classes. If they "
                "are one, type them alike.",
                stacklevel=2,
            )
    return np.array(cells, dtype=object)
