"""What `_columns.calendar` makes of a column of seconds, in a float64 graph."""

from functools import reduce

import numpy as np

from fastml._columns.calendar import FARTHEST, YEAR, calendar_labels, weekday_of
from fastml._columns.dates import DAY
from fastml._columns.hashes_graph import mixed
from fastml._model.onnx.graph import Tensor, side_by_side

# Counted from a first of March, each leap day is the last of its year, and of its longer cycle.
_MARCH_2000, _DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS = 11_017, 146_097, 1461
_DAYS_FROM_MARCH = np.arange("2003-03-01", "2004-03-01", dtype="M8[D]")


def calendar_part(seconds: Tensor, part: str) -> Tensor:
    """A weekday's code, or a phase from 0 to 1 with its sine and cosine."""
    if part == "weekday":
        return weekday_of(seconds)
    period = DAY if part == "time of day" else YEAR
    phase = seconds % period / period
    waves = (2 * np.pi * phase + np.array([0, np.pi / 2])).op("Sin")  # Cos may lack float64
    return side_by_side([phase, waves])


def calendar_tokens(seconds: Tensor) -> Tensor:
    """Each row's tokens, side by side."""
    known = (seconds // 3600 * 3600).op("Clip", -FARTHEST, FARTHEST)
    month, day = _month_and_day(known)
    week = _month_and_day(known + 7 * DAY)[0].op("Equal", month).where(day // 7, 4)
    labels = calendar_labels(known, month, day, week)
    numbers = (seconds.graph.constant(number, np.int64) for number in range(len(labels)))
    return side_by_side(
        [
            reduce(mixed, (field.cast(np.int64) for field in fields), number)
            for number, fields in zip(numbers, labels, strict=True)
        ]
    )


def _month_and_day(seconds: Tensor) -> tuple[Tensor, Tensor]:
    """Both counted from 0."""
    days = (seconds.op("Clip", -FARTHEST, FARTHEST) // DAY - _MARCH_2000) % _DAYS_IN_400_YEARS
    days = _within_a_quarter(days, _DAYS_IN_400_YEARS) % _DAYS_IN_4_YEARS
    places = _within_a_quarter(days, _DAYS_IN_4_YEARS).cast(np.int64)
    months = _DAYS_FROM_MARCH.astype("M8[M]")
    return (
        places.rows_of(months.astype(np.int64) % 12),
        places.rows_of((_DAYS_FROM_MARCH - months).astype(np.int64)),
    )


def _within_a_quarter(days: Tensor, cycle: int) -> Tensor:
    """The days since a century or a year began. The last of a cycle's four is a day longer."""
    return days - (days // (cycle // 4)).op("Min", 3) * (cycle // 4)
