"""Real targets in the form that is learned: standardized, and without wild values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._numerics.search.index import index_of
from fastml._tasks.targets import Amounts, Targets
from fastml._typing import Array, Rows

_LEAP, _WILD_SHARE, _FEWEST_VALUES = 8, 0.02, 10
_NEIGHBORS = 6


class Units(NamedTuple):
    """A target is shift + scale * what is learned."""

    shift: Array
    scale: Array
    bounds: Array  # (2, t), that no value can pass: 0 if none changes sign, or a common extreme


def standardized(task: Targets) -> tuple[Targets, Units | None]:
    """Amounts with mean 0 and variance 1. Other targets stay as they are."""
    if not isinstance(task, Amounts):
        return task, None
    values = task.values[task.weights > 0]
    size, shares = np.abs(values).max(axis=0).clip(1e-300), task.weights[task.weights > 0]
    mean = np.average(values / size, 0, shares)
    spread = np.sqrt(np.average((values / size - mean) ** 2, 0, shares))
    spread[spread < 1e-15] = 1
    ends, endless = np.array([values.min(axis=0), values.max(axis=0)]), np.finfo(float).max
    bounds = np.where(ends * [[1], [-1]] >= 0, 0, [[-endless], [endless]])
    is_common = (values == ends[:, None]).sum(axis=1) > max(2, _WILD_SHARE * len(values))
    units = Units(mean * size, spread * size, np.where(is_common, ends, bounds))
    return replace(task, values=(task.values.clip(*ends) / size - mean) / spread), units


def wild_rows(task: Targets, points: Callable[[], Rows]) -> Array:
    """The rows with an amount that is far beyond all the others, and beyond its neighbours'.

    A long tail has no such leap, and a rare kind of row has neighbours that are as far out.
    """
    kept = np.flatnonzero(task.weights)
    is_far = np.zeros(len(kept), bool)
    for column in task.values[kept].T if isinstance(task, Amounts) else []:
        is_far |= _beyond_a_leap(column)
    if not is_far.any():
        return kept[is_far]
    rows = points()[kept]
    found = index_of(rows).query(rows[np.flatnonzero(is_far)], _NEIGHBORS)[1]
    return kept[is_far][2 * is_far[found].sum(axis=1) <= _NEIGHBORS]  # it finds itself too


def _beyond_a_leap(values: Array) -> Array:
    distinct = np.unique(values)
    centre = distinct[len(distinct) // 2] / 2
    n_suspects = max(2, int(_WILD_SHARE * len(distinct)))
    farthest = np.sort(np.abs(distinct / 2 - centre))[-n_suspects - 1 :]
    leaps = np.flatnonzero(farthest[1:] / _LEAP > farthest[:-1])
    if len(distinct) < _FEWEST_VALUES or not len(leaps):
        return np.zeros(len(values), bool)
    return np.abs(values / 2 - centre) > farthest[leaps[0]]


def without_rows(task: Targets, rows: Array) -> Targets:
    """The same task, in which these rows have no weight."""
    weights = task.weights.copy()
    weights[rows] = 0
    return replace(task, weights=weights)
