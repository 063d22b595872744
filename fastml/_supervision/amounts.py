"""Real targets in the form that is learned: standardized, with wild values set aside."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._search.index import index_of
from fastml._supervision.targets import Amounts, Targets
from fastml._typing import Array, Rows

_LEAP, _WILD_SHARE, _FEWEST_VALUES = 8, 0.02, 10
_NEIGHBORS = 6


class Units(NamedTuple):
    """A target is shift + scale * what is learned. The ranges are (2, t)."""

    shift: Array
    scale: Array
    limits: Array  # of the values that are not wild
    bounds: Array  # that no value can pass: 0 if none changes sign, or an extreme that many share


def standardized(task: Targets, points: Rows) -> tuple[Targets, Units | None]:
    """Amounts with mean 0 and variance 1. Other targets stay as they are."""
    if not isinstance(task, Amounts):
        return task, None
    values = np.column_stack([_tamed(column, points) for column in task.values.T])
    size = np.abs(values).max(axis=0).clip(1e-300)
    shares = task.weights / task.weights.sum()
    mean = shares @ (values / size)
    spread = np.sqrt(shares @ (values / size - mean) ** 2)
    spread[spread < 1e-15] = 1
    limits, endless = np.array([values.min(axis=0), values.max(axis=0)]), np.finfo(float).max
    bounds = np.where(limits * [[1], [-1]] >= 0, 0, [[-endless], [endless]])
    is_shared = (values == limits[:, None]).sum(axis=1) > max(2, _WILD_SHARE * len(values))
    units = Units(mean * size, spread * size, limits, np.where(is_shared, limits, bounds))
    return replace(task, values=(values / size - mean) / spread), units


def _tamed(values: Array, points: Rows) -> Array:
    """The values, with its neighbours' median for one that is far beyond all the others.

    A long tail has no such leap, and a rare kind of row has neighbours that are as far out.
    """
    distinct = np.unique(values)
    if len(distinct) < _FEWEST_VALUES:
        return values
    centre = distinct[len(distinct) // 2] / 2
    n_suspects = max(2, int(_WILD_SHARE * len(distinct)))
    farthest = np.sort(np.abs(distinct / 2 - centre))[-n_suspects - 1 :]
    leaps = np.flatnonzero(farthest[1:] / _LEAP > farthest[:-1])
    if not len(leaps):
        return values
    is_far = np.abs(values / 2 - centre) > farthest[leaps[0]]
    rows, tamed = np.flatnonzero(is_far), values.copy()
    found = index_of(points).query(points[rows], _NEIGHBORS)[1]
    alone = 2 * is_far[found].sum(axis=1) <= _NEIGHBORS  # it finds itself too
    sound = np.where(is_far[found[alone]], np.nan, values[found[alone]])
    tamed[rows[alone]] = np.nanmedian(sound, axis=1)
    return tamed
