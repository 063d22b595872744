"""From cells to numbers, categories and labels. A cell that could mean two things is named."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from fastml._cli.table import Sheet, listed
from fastml._typing import Array

DECIMAL_MARKS = {"point": ".", "comma": ","}
GAPS = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\u00a0\u202f\u2009\u2019"  # that group thousands under either decimal mark
_SAMPLE = 1000  # cells, to tell a column's kind from
_EXPLAINED = 3  # columns, when many are at fault


def _plain(mark: str) -> str:
    return rf"[+-]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACERS}]\d{{3}})+(?:[{mark}]\d*)?"


def _to_plain(mark: str) -> dict[int, int | None]:
    return str.maketrans(mark, ".", _OTHER_MARK[mark] + _SPACERS)


_PLAIN = {mark: re.compile(_plain(mark), re.ASCII).fullmatch for mark in ".,"}
_NUMBER = {
    mark: re.compile(f"{_plain(mark)}|{_grouped(mark)}", re.ASCII).fullmatch for mark in ".,"
}
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII).fullmatch
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ]\d\d(?:\d\d)?)(?:[ T].*)?"
).fullmatch
# A number however it is dressed, as in $1,200, (35), 12% or 70 kg. None is meant as a category.
_QUANTITY = re.compile(
    rf"[-+\u2212($€£¥₹ ]*[.,]?\d[\d.,{_SPACERS}]*(?:[eE][-+\u2212]?\d+)?"
    r"(?:[-%)$€£¥₹]|\s\S{1,3})?"
).fullmatch


class _DoubtfulCell(Exception):
    """Its position in the column, what is wrong with it, and the cure."""


def is_plain_number(text: str) -> bool:
    """Whether a spreadsheet would take the text for a number and nothing else."""
    return bool(_PLAIN["."](text))


def has_fraction(text: str) -> bool:
    """Whether a number is certainly not whole: 12.0 is, and 1,200 may be."""
    readings = [float(text.translate(_to_plain(mark))) for mark in ".," if _NUMBER[mark](text)]
    return bool(readings) and not any(number.is_integer() for number in readings)


def holds_categories(sheet: Sheet, name: str, gaps: Collection[str]) -> bool:
    """Whether a column is mostly words. One of mostly numbers must be all numbers."""
    if name in sheet.categorical or not isinstance(sheet.columns[name], str):
        return name in sheet.categorical
    filled = [cell for cell in sheet.text(name) if cell not in gaps]
    sample = filled[:: 1 + len(filled) // _SAMPLE]
    words = [cell for cell in sample if not (_QUANTITY(cell) or _DATE(cell))]
    return 2 * len(words) > len(sample) and 2 * len(set(words)) > len(set(sample))


def categories(sheet: Sheet, name: str, gaps: Collection[str]) -> Array:
    """A column as strings, with NaN for a gap."""
    cells = sheet.text(name)
    levels = {c: np.nan if c in gaps else unicodedata.normalize("NFC", c) for c in set(cells)}
    return np.array([levels[cell] for cell in cells], dtype=object)


def numbers(
    sheet: Sheet,
    names: Sequence[str],
    gaps: Collection[str],
    mark: str | None,
    way_out: str = "",
    witnesses: Sequence[str] = (),
) -> dict[str, Array]:
    """The named columns as floats, with NaN for a gap.

    One error names every column with a doubtful cell, and ends with `way_out`, given a {name}.
    With no `mark` stated, these columns and the `witnesses` tell the decimal mark.
    """
    stated = mark is not None
    mark = mark or _decimal_mark(sheet, [*names, *witnesses])
    found, faults = {}, {}
    for name in names:
        column = sheet.columns[name]
        try:
            if isinstance(column, str):
                cells = ["" if c in gaps else c.replace("\u2212", "-") for c in sheet.text(name)]
                found[name] = np.array(_parsed(cells, mark, stated))
            else:
                codes = [float(gap) for gap in gaps if is_plain_number(gap)]
                found[name] = np.where(np.isin(column, codes), np.nan, column.astype(float))
            for at in np.flatnonzero(np.isinf(found[name])):
                raise _DoubtfulCell(at, "the number is too large. Correct it")
        except _DoubtfulCell as doubt:
            at, fault = doubt.args
            faults[name] = f"Column {name!r}, row {sheet.rows[at]}: {fault}."
    if faults:
        others = list(faults)[_EXPLAINED:]
        raise ValueError(
            " ".join(list(faults.values())[:_EXPLAINED])
            + (f" There are doubtful cells in {listed(others)} too." if others else "")
            + way_out.format(name=next(iter(faults)))
        )
    return found


def _decimal_mark(sheet: Sheet, names: Sequence[str]) -> str | None:
    """The mark that most columns' first telling cell uses, or None if no cell tells."""
    votes = []
    for name in names:
        if isinstance(sheet.columns[name], str):
            cells = sheet.text(name)
            marked = (cell.replace("\u2212", "-") for cell in cells if "." in cell or "," in cell)
            readings = ([mark for mark in ".," if _NUMBER[mark](cell)] for cell in marked)
            votes += next((marks for marks in readings if len(marks) == 1), [])
    return max(".,", key=votes.count) if votes else sheet.usual_mark


def _parsed(cells: list[str], mark: str | None, stated: bool) -> list[float]:
    known, mark = mark is not None, mark or "."
    other = _OTHER_MARK[mark]
    if known and all(map(_PLAIN[mark], filter(None, cells))):
        return [float(cell.replace(",", ".") or "nan") for cell in cells]
    # 1,234 counts as a thousand only where the user or another cell of the column says so.
    groups = stated or any(
        other in cell and _NUMBER[mark](cell) and not _AMBIGUOUS(cell) for cell in cells
    )
    for at, cell in enumerate(cells):
        if _AMBIGUOUS(cell) and not (known and (mark in cell or groups)):
            fault = (
                "is ambiguous: its mark may set off decimals or thousands. Name the decimal mark "
                "with --decimal point or --decimal comma"
            )
        elif not cell or _NUMBER[mark](cell):
            continue
        elif _NUMBER[other](cell):
            fault = f"does not use the table's decimal mark, {mark!r}. Make them agree"
        elif _DATE(cell):
            fault = "is a date. Turn it into a number, such as an age in days"
        elif _QUANTITY(cell):
            fault = "is not a plain number. Write it as digits, with any minus sign first"
        else:
            fault = "is text, not a number. Correct it, or call it a gap with --missing"
        raise _DoubtfulCell(at, f"{cell if len(cell) <= 40 else cell[:40] + '...'!r} {fault}")
    plain = _to_plain(mark)
    return [float(cell.translate(plain) or "nan") for cell in cells]


def labels(sheet: Sheet, name: str) -> Array:
    """A column as labels, which stay text: NA is a label like any other."""
    cells = sheet.text(name)
    if "" in cells:
        raise ValueError(
            f"Column {name!r}, row {sheet.rows[cells.index('')]}: the label is empty. "
            "Fill it in or delete the row."
        )
    return categories(sheet, name, ())
