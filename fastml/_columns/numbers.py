"""Numbers as people type them: 1,200.50, 1.200,50, $5, (35), 12% and 70 kg; and lists of them."""

import re
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from fastml._columns.ambiguity import AmbiguityError, AmbiguousCell, quoted
from fastml._columns.cells import LONGEST_VALUE, Column
from fastml._typing import Array

_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|Rs\.?|kr\.?"
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>[eE][-+]?\d+)?(?P<last_sign>-?) ?"
    rf"(?P<after>%|{_CURRENCY}|°[CF]?|[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,4}})?\.?)?"
).fullmatch
_THOUSANDS = r"[1-9]\d{{0,2}}(?:[{0}' ]\d{{3}})+".format
_LAKHS = r"[1-9]\d?(?:,\d\d)+,\d{3}"  # India's 1,23,456
_UNDER_MARK = {
    ".": re.compile(rf"(?:\d*|{_THOUSANDS(',')}|{_LAKHS})(?:\.\d*)?").fullmatch,
    ",": re.compile(rf"(?:\d*|{_THOUSANDS('.')})(?:,\d*)?").fullmatch,
}
_TO_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_TYPOGRAPHY |= {0xFEE0 + code: code for code in range(33, 127)}  # the full-width forms
_DURATION = re.compile(r"(-?\d+) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)").fullmatch
_ONLY_PLAIN = re.compile(r"[-+.0-9eE ]*").fullmatch
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}").fullmatch
_WORDS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "falsch", "faux", "falso"], 0.0),
    **{"inf": inf, "infinity": inf, "-inf": -inf, "-infinity": -inf},
}
_MULTIPLES = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_is_measure = re.compile(
    r"[kmc]?[gml]|t|oz|lbs?|in|ft|mi|m?s|sec|min|h|hrs?|hour|d|day|week|mo|month|y|yrs?|year"
    r"|v|k?wh?|hp|cc|mph|[kmgt]b|kcal|pcs?|k"
).fullmatch
is_currency = re.compile(_CURRENCY, re.IGNORECASE).fullmatch
# Fewer fractions might all have three places by chance.
_FEWEST_GROUPED = 5
_BRACKETED = re.compile(r"\[[-+.,\s\deEna]+\]").fullmatch  # as a CSV file has a list


class ParsedNumber(NamedTuple):
    """A cell's value under each decimal mark, or NaN where it has none, and its unit."""

    point: float
    comma: float
    unit: str = ""


_NO_NUMBER = ParsedNumber(nan, nan)


class ParsedNumbers(NamedTuple):
    """Some cells' values under each decimal mark. One in another unit than most has no value."""

    point: Array
    comma: Array
    unit: str
    has_unit: Array

    @property
    def is_read(self) -> Array:
        """Whether each cell is a number."""
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def is_ambiguous(self) -> Array:
        """Whether each cell is another number under each mark, as 1,234 is."""
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def may_be_codes(self) -> bool:
        """Whether letters that are no usual unit tell some numbers apart, as in 12 and 12A."""
        if not self.unit.isalpha() or _is_measure(self.unit) or is_currency(self.unit):
            return False
        return bool(np.isin(self.point[self.has_unit], self.point[~self.has_unit]).any())

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        needs = {".": np.isnan(self.comma), ",": np.isnan(self.point)}
        return {mark for mark, cells in needs.items() if (cells & self.is_read).any()}

    @property
    def likely_mark(self) -> str | None:
        """The mark under which the ambiguous cells are thousands, if they plainly are."""
        ambiguous = self.is_ambiguous
        by_commas = self.point[ambiguous] % 1 == 0
        by_commas &= abs(self.point[ambiguous]) > abs(self.comma[ambiguous])
        if by_commas.all() and self.unit in ("$", "£", "¥", "₹"):
            return "."
        # Fractions would not have either three places or none, and never one or two.
        bare = abs(self.point[self.point == self.comma])
        if ambiguous.sum() >= _FEWEST_GROUPED and len(bare) and 100 <= bare.max() < 1000:
            return "." if by_commas.all() else None if by_commas.any() else ","
        return None


def parse_number(cell: Any) -> ParsedNumber:
    """One cell as a number. A duration is in seconds, and 12% is 0.12."""
    if not isinstance(cell, str):
        value = cell.total_seconds() if isinstance(cell, timedelta) else cell
        if isinstance(value, int) and abs(value) > 1e308:
            value = inf
        return ParsedNumber(value, value) if isinstance(value, int | float) else _NO_NUMBER
    if len(cell) > LONGEST_VALUE:
        return _NO_NUMBER
    text = cell if cell.isascii() else cell.translate(_TYPOGRAPHY)
    is_debit = text.startswith("(") and text.endswith(")")
    if not (found := _DRESSED(text[1:-1] if is_debit else text)):
        if duration := _DURATION(text):
            days, hours, minutes, seconds = map(float, duration.groups())
            value = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        else:
            value = _WORDS.get(text.lower(), nan)
        return ParsedNumber(value, value)
    sign, before, inner_sign, digits, power, last_sign, after = found.groups("")
    if before and after.lower() in _MULTIPLES and not power:  # $5k
        power, after = f"e{_MULTIPLES[after.lower()]}", ""
    if (before and after) or (last_sign and after.isalpha()):  # 3-door
        return _NO_NUMBER
    sign = "-" if is_debit or "-" in (sign, inner_sign, last_sign) else ""
    if after == "%":
        power = f"e{int(power[1:] or 0) - 2}"
    point, comma = (
        float(sign + digits.translate(_TO_PLAIN[mark]) + power) if is_valid(digits) else nan
        for mark, is_valid in _UNDER_MARK.items()
    )
    unit = (before or after).casefold().rstrip(".")
    return ParsedNumber(point, comma, unit.removesuffix("s") if len(unit) > 3 else unit)


def is_number(cell: Any) -> bool:
    """Whether a cell is one, under either decimal mark."""
    point, comma, _ = parse_number(cell)
    return not (isnan(point) and isnan(comma))


def parse_numbers(cells: list[Any], unit: str | None = None) -> ParsedNumbers:
    """Some cells as numbers, in the given unit or else in their commonest."""
    if (plain := plain_numbers(cells)) is not None:
        return plain
    points, commas, units = zip(*map(parse_number, cells), strict=True)
    point, comma = np.array(points, float), np.array(commas, float)
    if unit is None:
        counts = Counter(filter(None, units))
        unit = min(counts, key=lambda each: (-counts[each], each), default="")
        if unit in _MULTIPLES and _are_multiples(np.fmin(abs(point), abs(comma)), units, unit):
            unit = "k"
    if unit == "k":  # as in 950, 1.2k and 3M. By itself, m is more likely metres.
        scales = 10.0 ** np.array([_MULTIPLES.get(each, 0) for each in units])
        point, comma = point * scales, comma * scales
        units = tuple("k" if each in _MULTIPLES else each for each in units)
    is_bare = np.array([not each for each in units])
    has_unit = np.array([each == unit for each in units]) & ~is_bare
    point[~(has_unit | is_bare)] = comma[~(has_unit | is_bare)] = nan
    return ParsedNumbers(point, comma, unit, has_unit)


def _are_multiples(sizes: Array, units: tuple[str, ...], unit: str) -> bool:
    """Whether 625M stands beside another multiple, such as 9k, or among numbers like 295000000."""
    if len(_MULTIPLES.keys() & units) > 1:
        return True
    bare, marked = (sizes[(np.array(units) == each) & (sizes > 0)] for each in ("", unit))
    if not (len(bare) and len(marked)):
        return False
    return bool(np.log10(np.median(bare) / np.median(marked)) > _MULTIPLES[unit] / 2)


def plain_numbers(cells: list[Any]) -> ParsedNumbers | None:
    """The usual column, at once: bare digits, with a point that is certainly decimal or none."""
    with suppress(TypeError, ValueError, OverflowError):  # some cell is no such number
        if set(map(type, cells)) <= {int, float, bool}:
            point = np.array(cells, float)
            return ParsedNumbers(point, point, "", np.zeros(len(cells), bool))
        if _ONLY_PLAIN(cells[0]) and _ONLY_PLAIN(text := " ".join(cells)):
            point = np.array(cells, float)
            if "." not in text:
                return ParsedNumbers(point, point, "", np.zeros(len(cells), bool))
            if not all(_MAY_BE_THOUSANDS(cell) for cell in cells if "." in cell):
                return ParsedNumbers(
                    point, np.full(len(cells), nan), "", np.zeros(len(cells), bool)
                )
    return None


def vector_width(column: Column) -> int | None:
    """The length of the column's cells, if all that are filled are lists of so many numbers."""
    width = None
    for cell in column.data if column.kind == "O" else ():
        if not column.is_missing(cell):
            vector = _vector(cell)
            if vector is None or not len(vector) or len(vector) != (width or len(vector)):
                return None
            width = len(vector)
    return width


def read_vectors(column: Column, width: int) -> Array:
    """A row of numbers for each cell, or of NaN for a missing one."""
    matrix = np.full((len(column), width), np.nan)
    for row, cell in enumerate(column.data):
        if not column.is_missing(cell):
            vector = _vector(cell)
            if vector is None or len(vector) != width or np.isinf(vector).any():
                problem = f"{quoted(cell)} is not a list of {width} finite numbers"
                raise AmbiguityError([AmbiguousCell(column.name, row, problem, "cell")])
            matrix[row] = vector
    return matrix


def _vector(cell: Any) -> Array | None:
    if isinstance(cell, str) and _BRACKETED(cell):
        cell = cell[1:-1].replace(",", " ").split()
    elif not isinstance(cell, list | tuple | np.ndarray) or any(
        isinstance(x, str) for x in cell[:1]
    ):
        return None
    try:
        vector = np.asarray(cell, float)
    except (TypeError, ValueError):
        return None
    return vector if vector.ndim == 1 else None
