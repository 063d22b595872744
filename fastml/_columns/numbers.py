"""Numbers as people type them: 1,200.50, 1.200,50, $5, (35), 12% and 70 kg; and lists of them.

A cell's unit is whatever stands around its number. No list says which units there are.
"""

import re
import unicodedata
from collections import Counter
from datetime import timedelta
from functools import lru_cache
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from fastml._columns.ambiguity import AmbiguityError, AmbiguousCell, quoted
from fastml._columns.cells import LONGEST_VALUE, Column
from fastml._columns.hashes import concealed
from fastml._typing import Array

# A sign or a point just after a letter belongs to the letters, as in A-17 and Rs.1200.
_DRESSED = re.compile(
    r"(?P<sign>[-+]?)(?P<before>\D*?)(?P<inner_sign>(?<![^\W\d])-)?"
    r"(?P<digits>(?:(?<![^\W\d])[.,])?\d(?:[\d.,' ]*\d)?+\.?)(?P<power>[eE][-+]?\d+)?+"
    r"(?P<last_sign>-(?!\w))?(?P<after>\D*(?:(?:(?<=[^\W\d_])|(?<=[/^]))\d+\D*)?)"
).fullmatch
_BARE = re.compile(r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?", re.ASCII).fullmatch
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}").fullmatch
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
_WORDS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "falsch", "faux", "falso"], 0.0),
    **{"inf": inf, "infinity": inf, "-inf": -inf, "-infinity": -inf},
}
_MULTIPLES = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_MULTIPLE = re.compile(rf"(?i) ?({'|'.join(_MULTIPLES)})\b(.*)").fullmatch
# A word or a symbol after a number may be left off. Anything else changes the number's meaning,
# as in <5, 3+ and 1/2, unless nearly every cell has it.
_MAY_BE_LEFT_OFF = re.compile(r"%|°[cf]?|[^\W\d_]{1,12}(?:/[^\W\d_]{1,4})?").fullmatch
_NEARLY_ALL = 0.9
is_currency_code = re.compile(r"[A-Z]{3} ").fullmatch
_BRACKETED = re.compile(r"\[[-+.,\s\deEna]+\]").fullmatch  # as a CSV file has a list


class ParsedNumber(NamedTuple):
    """A cell's value under each decimal mark, or NaN where it has none, and its unit."""

    point: float
    comma: float
    unit: str = ""
    before: str = ""  # the part of the unit that comes first, as it is typed


_NO_NUMBER = ParsedNumber(nan, nan)


class ParsedNumbers(NamedTuple):
    """Some cells' values under each decimal mark, and their units."""

    point: Array
    comma: Array
    units: Array
    befores: Array

    @property
    def is_read(self) -> Array:
        """Whether each cell is a number."""
        return ~np.isnan(np.fmin(self.point, self.comma))

    @property
    def is_ambiguous(self) -> Array:
        """Whether each cell is another number under each mark, as 1,234 is."""
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell cannot be read without."""
        needs = {".": np.isnan(self.comma), ",": np.isnan(self.point)}
        return {mark for mark, cells in needs.items() if (cells & self.is_read).any()}

    def under(self, mark: str | None) -> tuple[Array, Array]:
        """The values under a mark, which is by default the point, and those under the other."""
        return (self.comma, self.point) if mark == "," else (self.point, self.comma)

    def in_unit(self, unit: str | None) -> "ParsedNumbers":
        """The cells that are bare or have this unit. "k" stands for 1.2k, 3M and the like."""
        factors = {"": 1.0}
        for own in set(self.units.tolist()) - {""}:
            if unit == "k":
                factors[own] = 10.0 ** _MULTIPLES.get(own, nan)
            elif unit is None:  # after a fit to bare numbers, these signs leave no doubt
                factors[own] = 1 if own == "%" or is_currency(own) else nan
            else:
                factors[own] = 1 if unit in (own, concealed(own)) else nan
        scales = np.array([factors[own] for own in self.units.tolist()])
        return self._replace(point=self.point * scales, comma=self.comma * scales)

    def shared_unit(self) -> str:
        """What the cells have around their numbers, or "" if they share nothing."""
        counts = Counter(self.units[self.is_read].tolist())
        unit = min(filter(None, counts), key=lambda each: (-counts[each], each), default="")
        sizes = np.fmin(abs(self.point), abs(self.comma))
        bare, marked = (sizes[(self.units == each) & (sizes > 0)] for each in ("", unit))
        if unit in _MULTIPLES:  # by itself, m is metres: but not beside 9k, or among 295000000
            ratio = np.median(bare) / np.median(marked) if len(bare) and len(marked) else 1
            if len(_MULTIPLES.keys() & counts) > 1 or ratio**2 > 10 ** _MULTIPLES[unit]:
                return "k"
        is_shared = counts[unit] > _NEARLY_ALL * counts.total()
        if not unit or is_currency(unit) or (is_shared and len(set(sizes[self.is_read])) > 1):
            return unit
        before = self.befores[self.units == unit].max()
        return unit if (is_currency_code(before) if before else _MAY_BE_LEFT_OFF(unit)) else ""


def is_currency(unit: str) -> bool:
    """Whether it is a currency's sign, perhaps with a country's letters, as in US$."""
    return len(unit) <= 3 and any(unicodedata.category(each) == "Sc" for each in unit)


def parse_number(cell: Any) -> ParsedNumber:
    """One cell as a number. A duration is in seconds, and 12% is 0.12."""
    if not isinstance(cell, str):
        value = cell.total_seconds() if isinstance(cell, timedelta) else cell
        if isinstance(value, int) and abs(value) > 1e308:
            value = inf
        return ParsedNumber(value, value) if isinstance(value, int | float) else _NO_NUMBER
    if _BARE(cell) and not _MAY_BE_THOUSANDS(cell):
        return ParsedNumber(value := float(cell), nan if "." in cell else value)
    return _NO_NUMBER if len(cell) > LONGEST_VALUE else _dressed(cell)


@lru_cache(2**14)  # a file's batches repeat one another's cells
def _dressed(cell: str) -> ParsedNumber:
    text = cell if cell.isascii() else cell.translate(_TYPOGRAPHY)
    is_debit = text.startswith("(") and text.endswith(")")
    if duration := _DURATION(text):
        days, hours, minutes, seconds = map(float, duration.groups())
        return ParsedNumber(value := ((days * 24 + hours) * 60 + minutes) * 60 + seconds, value)
    if not (found := _DRESSED(text[1:-1] if is_debit else text)):
        return ParsedNumber(value := _WORDS.get(text.lower(), nan), value)
    sign, before, inner_sign, digits, power, last_sign, after = found.groups("")
    if before.strip() and not power and (multiple := _MULTIPLE(after)):  # $5k
        power, after = f"e{_MULTIPLES[multiple[1].casefold()]}", multiple[2]
    unit = (before + after).casefold().replace(" ", "").replace(".", "")
    sign = "-" if is_debit or "-" in (sign, inner_sign, last_sign) else ""
    if unit == "%":
        power = f"e{int(power[1:] or 0) - 2}"
    point, comma = (
        float(sign + digits.translate(_TO_PLAIN[mark]) + power) if is_valid(digits) else nan
        for mark, is_valid in _UNDER_MARK.items()
    )
    return ParsedNumber(point, comma, unit.removesuffix("s") if len(unit) > 3 else unit, before)


def is_number(cell: Any) -> bool:
    """Whether a cell is one whatever its column holds: bare, or with a currency or a word."""
    point, comma, unit, before = parse_number(cell)
    is_usual = is_currency_code(before) if before else not unit or _MAY_BE_LEFT_OFF(unit)
    return bool(is_usual or is_currency(unit)) and not (isnan(point) and isnan(comma))


def parse_numbers(cells: list[Any]) -> ParsedNumbers:
    """Some cells as numbers, each by itself."""
    points, commas, *texts = zip(*map(parse_number, cells), strict=True)
    return ParsedNumbers(*np.array([points, commas], float), *np.array(texts, object))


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
