"""Dates and times as people type them, as seconds since 1970 in UTC."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np

from fastml._columns.cells import LONGEST_VALUE
from fastml._typing import Array

ORDERS = ("dmy", "mdy", "ymd")
DAY = 86_400  # seconds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A spreadsheet's number for 1 January 1970.
_SERIAL_OF_EPOCH = 25_569
_LAST_SHORT_YEAR = 68  # is 2068, and 69 is 1969, as in POSIX
# In English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?").fullmatch
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|,? (?:at )?)(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m))"
    r" ?(?:([ap])\.?m\.?)? ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
).search
_DOTTED_CLOCK = re.compile(r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)").fullmatch
_FILLER = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|er)\b| (?:of|de)\b"
)
_FIELDS = re.compile(r"[^-/., 年月日]+").findall
_NUMERIC = re.compile(r"\d+([-/.]) ?\d+\1 ?\d+\.?|\d{4}[-/]\d\d|\d\d?/\d{4}|\d{4}年.*").fullmatch
_NO_DATE = (nan, nan, nan)


class Moments(NamedTuple):
    """Some cells' seconds under each of `ORDERS`, with NaN where a cell has no such reading."""

    seconds: Array  # (cells, 3)

    @property
    def is_read(self) -> Array:
        """Whether each cell is a date or a time."""
        return ~np.isnan(np.fmax.reduce(self.seconds, axis=1))

    @property
    def orders(self) -> list[str]:
        """The orders that suit every cell. A short year comes first only if it must."""
        suits = ~np.isnan(self.seconds[self.is_read].sum(axis=0))
        orders = [order for order, is_suited in zip(ORDERS, suits, strict=True) if is_suited]
        return [order for order in orders if order != "ymd"] or orders

    @property
    def is_ambiguous(self) -> Array:
        """Whether each cell is another date with the day first than with the month first."""
        return abs(self.seconds[:, 0] - self.seconds[:, 1]) > 0

    def under(self, order: str) -> Array:
        """Each cell's seconds in this order or, if it has none, in one that it has."""
        seconds = self.seconds[:, ORDERS.index(order)]
        for other in self.seconds.T:
            seconds = np.where(np.isnan(seconds), other, seconds)
        return seconds


def parse_moments(cells: list[Any]) -> Moments:
    """Some cells as dates. A time with no date is on the first day of 1970."""
    seconds = np.array([_moment(cell) for cell in cells]).reshape(-1, len(ORDERS))
    # 18.00.00 is a time, and 10.03.04 is one too if only that suits the whole column.
    if np.isnan(seconds).all(axis=1).any():
        clocks = [isinstance(cell, str) and _DOTTED_CLOCK(cell) for cell in cells]
        if sum(map(bool, clocks)) > (~np.isnan(seconds).all(axis=1)).sum():
            times = [_on_the_clock(*clock.groups()) if clock else nan for clock in clocks]
            seconds = np.repeat(times, len(ORDERS)).reshape(seconds.shape)
    return Moments(seconds)


def elapsed(data: Array) -> Array:
    """The seconds of NumPy's moments or durations."""
    durations = data - np.datetime64(0, "s") if data.dtype.kind == "M" else data
    return durations / np.timedelta64(1, "s")


def seconds_of_numbers(numbers: Array) -> Array:
    """Numbers in a column of dates: 2024, 20240131, a spreadsheet's 45322, or else seconds."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    for at, number in enumerate(distinct.tolist()):
        if number % 1 == 0 and (1000 <= number < 3000 or 1e7 <= number < 3e7):
            digits = f"{number:.0f}0101"
            day = _day(digits[:4], digits[4:6], digits[6:8])
            distinct[at] = number if isnan(day) else day
        elif 3000 <= number < 1e5:
            distinct[at] = (number - _SERIAL_OF_EPOCH) * DAY
    return distinct[codes]


def _moment(cell: Any) -> tuple[float, ...]:
    if isinstance(cell, str):
        if len(cell) > LONGEST_VALUE:
            return _NO_DATE
        if not _ISO(cell):
            return _typed_moment(cell)
        try:
            cell = datetime.fromisoformat(cell)
        except ValueError:
            return _typed_moment(cell)
    if isinstance(cell, time):
        cell = datetime.combine(_EPOCH, cell)
    elif isinstance(cell, date) and not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())
    if not isinstance(cell, datetime):
        return _NO_DATE
    return ((cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH).total_seconds(),) * len(ORDERS)


def _typed_moment(text: str) -> tuple[float, ...]:
    letters = unicodedata.normalize("NFKD", text.lower())
    text = " ".join("".join(c for c in letters if not unicodedata.combining(c)).split())
    if not (clock := _CLOCK(text)):
        return _days(text)
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half == "p")
    offset = _on_the_clock(zone_hours, zone_minutes, "0") * (-1 if sign == "-" else 1)
    since = _on_the_clock(str(hour), minutes, seconds.replace(",", ".")) - offset
    days = _days(text[: clock.start()]) if clock.start() else (0.0,) * len(ORDERS)
    return tuple(day + since for day in days)


def _on_the_clock(hours: str, minutes: str, seconds: str) -> float:
    return (int(hours) * 60 + int(minutes)) * 60 + float(seconds) if int(minutes) < 60 else nan


@lru_cache(4096)
def _days(text: str) -> tuple[float, ...]:
    """The start of a date, under each order."""
    fields = _FIELDS(_FILLER.sub("", text))
    numbers = [field for field in fields if field.isdecimal()]
    names = [field for field in fields if not field.isdecimal()]
    if len(names) == 1 and names[0] in _MONTHS and len(numbers) in (1, 2):
        if len(numbers) == 1 and len(numbers[0]) != 4:  # Jan 24 may be a day or a year
            return _NO_DATE
        day, year = sorted(["1", *numbers][-2:], key=lambda field: len(field) == 4)
        return (_day(year, str(_MONTHS[names[0]]), day),) * len(ORDERS)
    if names or len(numbers) not in (2, 3) or not _NUMERIC(text):
        return _NO_DATE
    if len(numbers[0]) == 4:
        return (_day(*[*numbers, "1"][:3]),) * len(ORDERS)
    if len(numbers) == 2:
        return (_day(numbers[1], numbers[0], "1"),) * len(ORDERS)
    first, second, third = numbers
    month_first = nan if "." in text else _day(third, first, second)  # no country writes that
    return _day(third, second, first), month_first, _day(first, second, third)


def _day(year: str, month: str, day: str) -> float:
    if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
        century = 0 if len(year) == 4 else 2000 if int(year) <= _LAST_SHORT_YEAR else 1900
        with suppress(ValueError):
            return float(
                (date(century + int(year), int(month), int(day)) - _EPOCH.date()).days * DAY
            )
    return nan
