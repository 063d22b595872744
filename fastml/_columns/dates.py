"""Dates and times as people type them, as seconds since 1970 in UTC."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from math import nan
from typing import Any, NamedTuple

import numpy as np

from fastml._columns import ORDERS
from fastml._columns.cells import LONGEST_VALUE
from fastml._typing import Array

READINGS = (*ORDERS, "hms")  # 10.03.04 may also be a time
DAY = 86_400  # seconds
YEAR = 365.2425 * DAY  # the Gregorian mean
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d.*)?|\d{8}T\d{4}.*|\d{4}-W\d\d.*").fullmatch
# A time may stand anywhere in a stamp. A zone's name is passed over, since many name two zones.
_CLOCK = re.compile(
    r"(?:^|(?<=\d)[tT_]|(?<=\d{4}):|(?<=[a-zA-Z]\d\d):|,? (?:at |- )?)"
    r"(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?= ?[apAP]\.?[mM]))"
    r"(?i: ?([ap])\.?m\b\.?)?"
    r"(?: ?(?i:z|utc|gmt)\b| (?:[A-Z]{1,4}T|MSK|ME?SZ|MEZ)\b| [A-Z]\w+/[\w/]+)?"
    r"(?: ?([-+])(\d\d?):?(\d\d)?(?: [A-Z]{3,5})?)?(?: \([\w ]+\))?(?=[ ,]|$)"
).search
_DOTTED_CLOCK = re.compile(r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)").fullmatch
_FILLER = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|er)\b| (?:of|de)\b"
)
_FIELDS = re.compile(r"\d+|[^-/., 年月日\d]+").findall
_NUMERIC = re.compile(r"\d+([-/.]) ?\d+\1 ?\d+\.?|\d{4}[-/]\d\d|\d\d?/\d{4}|\d{4}年.*").fullmatch
_NO_DATE = (nan,) * len(READINGS)


class Moments(NamedTuple):
    """Some cells' seconds under each of `READINGS`, with NaN where a cell has no such reading."""

    seconds: Array  # (cells, 4)

    @property
    def is_read(self) -> Array:
        """Whether each cell is a date or a time."""
        return ~np.isnan(np.fmax.reduce(self.seconds, axis=1))

    @property
    def orders(self) -> list[str]:
        """The readings that suit every cell: ymd or hms only if neither dmy nor mdy does."""
        suits = ~np.isnan(self.seconds[self.is_read].sum(axis=0))
        orders = [order for order, is_suited in zip(READINGS, suits, strict=True) if is_suited]
        return [order for order in orders if order in ("dmy", "mdy")] or orders[:1]

    @property
    def is_ambiguous(self) -> Array:
        """Whether each cell is another date with the day first than with the month first."""
        return abs(self.seconds[:, 0] - self.seconds[:, 1]) > 0

    def under(self, *orders: str) -> Array:
        """Each cell's seconds in the first of these orders that it suits."""
        seconds = np.full(len(self.seconds), nan)
        for order in orders:
            seconds = np.where(np.isnan(seconds), self.seconds[:, READINGS.index(order)], seconds)
        return seconds


def parse_moments(cells: list[Any]) -> Moments:
    """Some cells as dates, each by itself. A time with no date is on the first day of 1970."""
    return Moments(np.array([_moment(cell) for cell in cells]).reshape(-1, len(READINGS)))


def elapsed(data: Array) -> Array:
    """The seconds of NumPy's moments or durations."""
    durations = data - np.datetime64(0, "s") if data.dtype.kind == "M" else data
    return durations / np.timedelta64(1, "s")


def seconds_of_numbers(numbers: Array, years: tuple[int, int]) -> Array:
    """Numbers in a column of dates, in the first form that puts each within these years.

    The forms are 2024, 20240131, a spreadsheet's 45322, and seconds or their thousandths,
    millionths or billionths since 1970.
    """
    distinct, codes = np.unique(numbers, return_inverse=True)
    seconds = np.full(len(distinct), nan)
    in_digits = ((distinct >= 1000) & (distinct < 3000)) | ((distinct >= 1e7) & (distinct < 3e7))
    for at in np.flatnonzero(in_digits & (distinct == distinct.round())):
        digits = f"{distinct[at]:.0f}0101"
        seconds[at] = _day(digits[:4], digits[4:6], digits[6:8])
    serials = np.where((distinct >= 3000) & (distinct < 1e5), distinct - _SERIAL_OF_EPOCH, nan)
    first, last = (np.array(years) - 1970) * YEAR
    for form in serials * DAY, *(distinct / 1000**power for power in range(4)):
        seconds = np.where(np.isnan(seconds) & (form >= first) & (form <= last), form, seconds)
    return seconds[codes]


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
        cell = datetime.combine(EPOCH, cell)
    elif isinstance(cell, date) and not isinstance(cell, datetime):
        cell = datetime.combine(cell, time())
    if not isinstance(cell, datetime):
        return _NO_DATE
    return ((cell.replace(tzinfo=cell.tzinfo or UTC) - EPOCH).total_seconds(),) * len(READINGS)


@lru_cache(2**14)  # a file's batches repeat one another's cells
def _typed_moment(text: str) -> tuple[float, ...]:
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(each for each in letters if not unicodedata.combining(each))
    text = " ".join(text.strip("[]").split())
    if dotted := _DOTTED_CLOCK(text):
        return *_days(text)[:-1], _on_the_clock(*dotted.groups())
    if not (clock := _CLOCK(text)):
        return _days(text.lower())
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half in "pP")
    offset = _on_the_clock(zone_hours, zone_minutes, "0") * (-1 if sign == "-" else 1)
    since = _on_the_clock(str(hour), minutes, seconds.replace(",", ".")) - offset
    rest = (text[: clock.start()] + text[clock.end() :]).strip(" ,").lower()
    return tuple(day + since for day in (_days(rest) if rest else (0.0,) * len(READINGS)))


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
        return (_day(year, str(_MONTHS[names[0]]), day),) * len(READINGS)
    if names or len(numbers) not in (2, 3) or not _NUMERIC(text):
        return _NO_DATE
    if len(numbers[0]) == 4:
        return (_day(*[*numbers, "1"][:3]),) * len(READINGS)
    if len(numbers) == 2:
        return (_day(numbers[1], numbers[0], "1"),) * len(READINGS)
    first, second, third = numbers
    month_first = nan if "." in text else _day(third, first, second)  # no country writes that
    return _day(third, second, first), month_first, _day(first, second, third), nan


def _day(year: str, month: str, day: str) -> float:
    if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
        century = 0 if len(year) == 4 else 2000 if int(year) <= _LAST_SHORT_YEAR else 1900
        with suppress(ValueError):
            return float(
                (date(century + int(year), int(month), int(day)) - EPOCH.date()).days * DAY
            )
    return nan
