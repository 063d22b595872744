"""The parts of a moment that recur: its weekday, its time of day and its time of year."""

from functools import reduce
from typing import Any

import numpy as np

from fastml._columns.dates import DAY
from fastml._columns.hashes import mixed
from fastml._columns.tokens import Entries, Tokens
from fastml._typing import Array

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WIDTHS = {"weekday": 1, "time of day": 3, "time of year": 3}
YEAR = 365.2425 * DAY
FARTHEST = 1e13  # seconds, within NumPy's calendar


def recurring_parts(seconds: Array) -> list[str]:
    """The parts that vary among these moments, and that come round again."""
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) if len(seconds) else 0
    has_times = len(np.unique(seconds % DAY // 60)) > 2  # midnight has two times in UTC
    recurs = {
        "weekday": span > 7 * DAY and len(np.unique(seconds // DAY % 7)) > 1,
        "time of day": has_times,
        "time of year": span > YEAR and np.ptp(_month_and_day(seconds)[0]) > 0,
    }
    return [part for part in WIDTHS if recurs[part]]


def calendar_part(seconds: Array, part: str) -> Array:
    """A weekday's code, or a phase from 0 to 1 with its sine and cosine: (n, width)."""
    if part == "weekday":
        return weekday_of(seconds)[:, None]
    period = DAY if part == "time of day" else YEAR
    phase = seconds % period / period
    waves = np.column_stack([np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)])
    return np.column_stack([phase, waves.round(12)])  # so that sin(pi) is sin(0)


def calendar_tokens(seconds: Array) -> Tokens:
    """Labels from which a linear map can learn holidays, paydays and rush hours."""
    rows = np.flatnonzero(~np.isnan(seconds))
    known = seconds[rows].clip(-FARTHEST, FARTHEST)
    month, day = _month_and_day(known)
    is_last = _month_and_day(known + 7 * DAY)[0] != month
    labels = calendar_labels(known, month, day, np.where(is_last, 4, day // 7))
    keys = [
        reduce(mixed, (field.astype(np.int64) for field in fields), np.full(len(rows), number))
        for number, fields in enumerate(labels)
    ]
    return Tokens(len(seconds), Entries(np.tile(rows, len(labels)), np.concatenate(keys)))


def calendar_labels(seconds: Any, month: Any, day: Any, week: Any) -> list[tuple[Any, ...]]:
    """The fields of each token, for arrays or for an ONNX graph's tensors.

    A month's last `week` is always 4, so that the last Monday of May is one day in every year.
    """
    weekday, hour = weekday_of(seconds), seconds % DAY // 3600
    is_weekend = weekday > 4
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


def weekday_of(seconds: Any) -> Any:
    """From 0, for Monday."""
    return (seconds // DAY + 3) % 7  # 1970 began on a Thursday


def _month_and_day(seconds: Array) -> tuple[Array, Array]:
    """Both counted from 0."""
    days = (seconds.clip(-FARTHEST, FARTHEST) // DAY).astype(np.int64).astype("M8[D]")
    months = days.astype("M8[M]")
    return months.astype(np.int64) % 12, (days - months).astype(np.int64)
