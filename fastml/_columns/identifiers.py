"""Columns that only tell rows apart. In a table sorted by class, one gives the answer away."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml._columns.hashes import fingerprints
from fastml._tasks.selection import is_clear_gain
from fastml._typing import Array, Rows

_FEWEST_ROWS = 20  # with fewer, any column may happen to count up
_ID = r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$"
_ID_NAME = re.compile(
    rf"{_ID}|(?i:(?:^|[\W_])(?:key|idx|(?<=\w[ _])n[or]\.?|row[ _]?(?:names?|id|num|number)?)$"
    r"|^(?:index|unnamed: 0|level_0|no\.?|nr\.?|#)$"
    r"|(?:serial|record|case|s[lr])[\W_]*(?:no\.?|number)$)"
).search
_CODE_NAME = re.compile(rf"{_ID}|(?i:(?:^|[\W_])(?:zip|plz|(?:zip|post|postal)[\W_]?code)$)").search
_MEASURE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:year|month|week|day|date|hour|minute|second|time|t|step|period|epoch|age"
    r"|rank|size|count|depth|dose)s?(?:$|[\W_\d]))"
).search
# Under 1, since a table may repeat some of its rows.
DISTINCT_SHARE = 0.9
_FEWEST_REPEATS = 10  # that measurements would be expected to have
# Numbers that count up within this range are more likely years than rows.
YEARS = 1500, 2200
# Rows that clear most columns without sorting them whole.
_HEAD = 1000
_STRETCHES, _SURE = 24, 0.99  # of the rows; a row number seldom has a bearing, so ask for much
_RUNS_OF_A_CLASS = 3  # a file may be two or three sorted ones, end to end


def counts_rows(name: Any, values: Array) -> bool:
    """Whether numbers are whole, and are a row number or are named as an id."""
    is_named, head = _ID_NAME(str(name)), values[:_HEAD]
    if not _are_whole(head) or not (is_named or len(np.unique(head)) == len(head)):
        return False
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST_ROWS or not _are_whole(values):
        return False
    n, distinct = len(values), np.unique(values)
    if is_named:
        return len(distinct) > DISTINCT_SHARE * n
    if len(distinct) < n or distinct[0] < 0 or are_years(distinct) or _MEASURE_NAME(str(name)):
        return False
    # Measurements in so narrow a range would repeat. A row number may have holes.
    return n * n / 2 / np.ptp(distinct) > _FEWEST_REPEATS and np.diff(distinct).min() == 1


def are_years(distinct: Array) -> bool:
    """Whether some rising numbers are whole, and within the years that tables tell of."""
    return bool(YEARS[0] <= distinct[0] and distinct[-1] <= YEARS[1]) and _are_whole(distinct)


def counts_in_steps(name: Any, values: Array) -> bool:
    """Whether numbers count the rows in steps of any size, under any name."""
    if not _are_whole(values) or np.abs(values).max() > 2**53:
        return False
    steps = (values - values.min()).astype(np.int64)
    return counts_rows(name if _ID_NAME(str(name)) else "", steps / (np.gcd.reduce(steps) or 1))


def _ascending(values: Array) -> Array:
    """The order of the values. Ties are shuffled, in the same way on every machine."""
    return np.lexsort((np.random.default_rng(0).permutation(len(values)), values))


def sorts(values: Array, targets: Rows) -> bool:
    """Whether rows in the order of these values are sorted by their targets (n, t)."""
    keys = fingerprints(targets)[_ascending(values)]
    steps = np.diff(keys)
    n_runs, n_kinds = np.count_nonzero(steps) + 1, len(np.unique(keys))
    is_in_runs = n_runs <= _RUNS_OF_A_CLASS * n_kinds and 4 * n_runs <= len(keys)
    return bool(is_in_runs or (steps >= 0).all() or (steps <= 0).all())


def foretells(values: Array, targets: Rows) -> bool:
    """Whether each stretch of the rows, in the order of these values, predicts the next one.

    In rows that were sorted by their targets, the order is an effect, and tells nothing of others.
    """
    stretches = np.array_split(_ascending(values), min(_STRETCHES, len(values)))
    means = np.array([targets[rows].mean(axis=0) for rows in stretches])
    means -= means.mean(axis=0)
    gains = (means[1:] * means[:-1]).sum(axis=1)
    return is_clear_gain(gains, np.ones(len(gains)), None, _SURE) and not sorts(values, targets)


def are_codes(name: Any, values: Array) -> bool:
    """Whether numbers are whole, and are named as a postcode or as the id of a shop or the like."""
    return bool(_CODE_NAME(str(name))) and _are_whole(values)


def suspects(matrix: Array, names: Sequence[Any]) -> list[int]:
    """The columns of numbers that may be ids, codes or empty. The first rows clear nearly all."""
    head = np.sort(matrix[: 2 * _FEWEST_ROWS], axis=0)
    is_suspect = (head[1:] != head[:-1]).all(axis=0) & ~(head % 1 > 0).any(axis=0)
    is_suspect |= np.isnan(head[0])
    is_suspect |= [isinstance(n, str) and bool(_ID_NAME(n) or _CODE_NAME(n)) for n in names]
    return np.flatnonzero(is_suspect).tolist()


def _are_whole(values: Array) -> bool:
    return not (np.isinf(values).any() or (values % 1 > 0).any())
