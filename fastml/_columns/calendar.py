"""The parts of a moment that recur: its weekday, its time of day and its time of year.

`place_in_cycle` and `calendar_labels` use only arithmetic, so they take an ONNX graph's float64
tensors as they take arrays.
"""

from functools import reduce
from typing import Any

import numpy as np

from fastml._columns.dates import DAY, YEAR
from fastml._columns.hashes import mixed
from fastml._columns.tokens import Entries, Tokens
from fastml._typing import Array

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WIDTHS = {"weekday": 1, "time of day": 3, "time of year": 3}
FARTHEST = 1e13  # seconds; stored models' tokens are of moments clipped to this


def recurring_parts(seconds: Array) -> list[str]:
    """The parts that vary among these moments, and that come round again."""
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) if len(seconds) else 0
    has_times = len(np.unique(seconds % DAY // 60)) > 2  # midnight has two times in UTC
    months = _month_and_day(seconds.clip(-FARTHEST, FARTHEST))[0]
    recurs = {
        "weekday": span > 7 * DAY and len(np.unique(seconds // DAY % 7)) > 1,
        "time of day": has_times,
        "time of year": span > YEAR and np.ptp(months) > 0,
    }
    return [part for part in WIDTHS if recurs[part]]


def calendar_part(seconds: Array, part: str) -> Array:
    """A weekday's code, or a phase with its sine and cosine: (n, width)."""
    place = place_in_cycle(seconds, part)
    if part == "weekday":
        return place[:, None]
    waves = np.column_stack([np.sin(2 * np.pi * place), np.cos(2 * np.pi * place)])
    return np.column_stack([place, waves.round(12)])  # so that sin(pi) is sin(0)


def calendar_keys(seconds: Array) -> Array:
    """The hashes of each moment's labels: (n, labels)."""
    labels = calendar_labels(seconds.clip(-FARTHEST, FARTHEST))
    return np.column_stack(
        [
            reduce(mixed, (field.astype(np.int64) for field in fields), np.array([number]))
            for number, fields in enumerate(labels)
        ]
    )


def calendar_tokens(seconds: Array) -> Tokens:
    """The labels of the moments that are not missing, as tokens."""
    keys = calendar_keys(seconds[rows := np.flatnonzero(~np.isnan(seconds))])
    return Tokens(len(seconds), Entries(np.tile(rows, keys.shape[1]), keys.T.ravel()))


def place_in_cycle(seconds: Any, part: str) -> Any:
    """The weekday, from 0 for Monday, or the phase of the day or the year, from 0 to 1."""
    if part == "weekday":
        return (seconds // DAY + 3) % 7  # 1970 began on a Thursday
    period = DAY if part == "time of day" else YEAR
    return seconds % period / period


def calendar_labels(seconds: Any) -> list[tuple[Any, ...]]:
    """Tuples of fields, from which a linear map can learn holidays, paydays and rush hours."""
    month, day = _month_and_day(seconds)
    weekday, hour = place_in_cycle(seconds, "weekday"), seconds % DAY // 3600
    is_weekend = weekday > 4
    # A month's last week is always 4, so that the last Monday of May is one day in every year.
    is_last_week = (_month_and_day(seconds + 7 * DAY)[0] - month) % 12
    week = 4 * is_last_week + (1 - is_last_week) * (day // 7)
    return [
        (weekday,),
        (month,),
        (day,),
        (seconds // YEAR, is_weekend),
        (month, day),
        (month, day, is_weekend),
        (month, week, weekday),
        (month, day // 7, weekday),
        (hour, is_weekend),
        (hour, weekday),
    ]


def _month_and_day(seconds: Any) -> tuple[Any, Any]:
    """The month, and the day of the month, both from 0."""
    # Counted from a first of March, each leap day is the last of its year. 1 March 2000 is day
    # 11,017, and begins 400 years.
    days = seconds // DAY - 11_017
    days = (4 * days + 3) % 146_097 // 4  # into the century, which is a quarter of 146,097 days
    days = (4 * days + 3) % 1461 // 4  # into the year, which is a quarter of 1461
    fifths = 5 * days + 2  # from March on, every five months have 153 days
    return (fifths // 153 + 2) % 12, fifths % 153 // 5
