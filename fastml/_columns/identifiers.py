"""Columns that only tell rows apart. In a table sorted by class, one gives the answer away."""

import re
from typing import Any

import numpy as np

from fastml._typing import Array

FEWEST_ROWS = 20  # with fewer, any column may happen to count up
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key|idx|row ?(?:names?|id|num|number)?)$|^id[\W_]"
    r"|^(?:index|unnamed: 0|level_0|no\.?|nr\.?|#)$|(?:serial|record|case|s[lr])\W*_?(?:no\.?|number)$)"
    r"|[a-z]I[dD]$"
).search
_MEASURE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:year|month|week|day|date|hour|minute|second|time|t|step|period|epoch|age"
    r"|rank|size|count|depth|dose|x)s?(?:$|[\W_\d]))"
).search
_HEXADECIMAL = re.compile(r"[-\da-fA-F{}]{16,}").fullmatch
_DIGITS = re.compile(r"\d+")
_DISTINCT_SHARE = 0.9
# A training set keeps only some of the file's rows, so a row number has holes.
_MOST_SPREAD = 2.1
_YEARS = 1500, 2200


def counts_rows(name: Any, values: Array) -> bool:
    """Whether numbers are whole, and are a row number or are named as an id."""
    if len(values) < FEWEST_ROWS or not (np.isfinite(values).all() and (values % 1 == 0).all()):
        return False
    distinct = np.unique(values).astype(float)
    if _ID_NAME(str(name)):
        return len(distinct) > _DISTINCT_SHARE * len(values)
    are_years = _YEARS[0] <= distinct[0] and distinct[-1] <= _YEARS[1]
    if len(distinct) < len(values) or distinct[0] < 0 or are_years or _MEASURE_NAME(str(name)):
        return False
    # Measurements in so narrow a range would repeat.
    return distinct[-1] - distinct[0] < _MOST_SPREAD * len(values) and np.diff(distinct).min() == 1


def names_rows(name: Any, texts: list[str], n_rows: int) -> bool:
    """Whether the distinct texts of so many rows are serial numbers, hashes, or named as ids."""
    if n_rows < FEWEST_ROWS or len(texts) <= _DISTINCT_SHARE * n_rows:
        return False
    if _ID_NAME(str(name)) or all(map(_HEXADECIMAL, texts)):
        return True
    pattern = _DIGITS.split(texts[0])
    is_serial = len(pattern) > 1 and texts[0].count(" ") <= 1
    return is_serial and all(_DIGITS.split(text) == pattern for text in texts)
