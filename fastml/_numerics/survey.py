"""A first look at the columns: whether their units differ, and whether some rows are strays."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._numerics.blocks import Blocks
from fastml._numerics.population import row_hashes
from fastml._numerics.scaling import column_range, dense, divided, safe_unit
from fastml._typing import Array, Rows

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 2000, 2**19, 20
SAME_UNIT = 1.5  # columns within this ratio of one another
_TAIL = 0.05  # the share of the rows, at each end of a column, that may be strays
_FENCE = 4  # times the span between the tails, which for a Gaussian is 15 deviations out
_INFLATION = 5  # of a column's standard deviation, by the values beyond the fence
_DWARFING = 100  # times the range of the usual column, where that is mostly one value


class Strays(NamedTuple):
    """The fences of the columns that a few far values dominate, and where the other rows lie."""

    columns: Array
    low: Array
    high: Array
    least: Array
    greatest: Array

    def among(self, X: Rows) -> Array:
        """Whether each row has a value beyond a fence."""
        values = dense(X[:, self.columns])
        return np.count_nonzero((values < self.low) | (values > self.high), axis=1) > 0

    def moved_in(self, X: Rows) -> Rows:
        """A copy, with each stray row clipped to the other rows' range."""
        is_stray, X = self.among(X), X.copy()
        if sparse.issparse(X):
            at = np.flatnonzero(np.repeat(is_stray, np.diff(X.indptr)))
            X.data[at] = X.data[at].clip(self.least[X.indices[at]], self.greatest[X.indices[at]])
        else:
            X[is_stray] = X[is_stray].clip(self.least, self.greatest)
        return X


@dataclass
class Survey:
    """A sample of the distinct rows, which their order, copies and storage do not change."""

    numbers: Array  # in the user's X
    rows: Rows  # with any strays moved in
    strays: Strays | None
    unit_ratio: float  # how many times one column is larger than another

    @classmethod
    def of(cls, X: Rows, counts: Array) -> Self:
        """Look at the rows that count, in one pass."""
        blocks = Blocks.of(X)
        parts = blocks.reduce(_keys_and_range, list.__add__, counts)
        keys, least, greatest = (np.concatenate(each) for each in zip(*parts, strict=True))
        most = int(np.clip(_MOST_VALUES // X.shape[1], _MOST_ROWS // 4, _MOST_ROWS))
        drawn = np.flatnonzero(counts)[_least_distinct(keys, most)]
        numbers = np.sort(drawn)
        rows = blocks[numbers][np.searchsorted(numbers, drawn)]
        columns = _worth_a_look(rows)
        values = _sorted_columns(rows, columns)
        extremes = np.array([least.min(axis=0), greatest.max(axis=0)])[:, columns]
        strays = _find_strays(rows, columns, values, extremes, len(keys))
        if strays is None:
            return cls(drawn, rows, None, _unit_ratio(rows, values))
        mended = strays.moved_in(rows)
        unit_ratio = _unit_ratio(mended, _sorted_columns(mended, columns))
        # Among columns of one unit, a value that would be usual in another is only a long tail.
        widest = np.ptp(extremes / 2, axis=0)[np.isin(columns, strays.columns)].max()
        if unit_ratio < SAME_UNIT and widest / 2 <= (strays.greatest / 2 - strays.least / 2).max():
            return cls(drawn, rows, None, unit_ratio)
        return cls(drawn, mended, strays, unit_ratio)

    def mended(self, X: Rows) -> Rows:
        """All the rows, with any strays moved in."""
        if self.strays is None:
            return X
        move = self.strays.moved_in
        return X.through(move) if isinstance(X, Blocks) else move(X)


def _keys_and_range(block: Rows, first_row: int, counts: Array) -> list[tuple[Array, ...]]:
    if not counts.any():
        return []
    rows = block if counts.all() else block[np.flatnonzero(counts)]
    least, greatest = column_range(rows)
    return [(row_hashes(0, rows), least[None], greatest[None])]


def _least_distinct(keys: Array, most: int) -> Array:
    """Where the least few keys first occur, in their order."""
    near = np.flatnonzero(keys <= np.partition(keys, k := min(2 * most, len(keys) - 1))[k])
    first = near[np.unique(keys[near], return_index=True)[1]]
    if len(first) < most and len(near) < len(keys):  # they are mostly copies
        first = np.unique(keys, return_index=True)[1]
    return first[:most]


def _worth_a_look(rows: Rows) -> Array:
    """The columns, less any of a sparse matrix that are zero but for a tail."""
    if not sparse.issparse(rows):
        return np.arange(rows.shape[1])
    entries = np.bincount(rows.indices, minlength=rows.shape[1])
    return np.flatnonzero(entries > _TAIL * rows.shape[0])


def _sorted_columns(rows: Rows, columns: Array) -> Array:
    """A row for each column. The values are halved, so that no difference overflows."""
    values = np.multiply(dense(rows[:, columns]).T, 0.5, dtype=np.float64, order="C")
    values.sort()
    return values


def _find_strays(
    rows: Rows, columns: Array, values: Array, extremes: Array, n_rows: int
) -> Strays | None:
    if (m := values.shape[1]) < _FEWEST_ROWS:
        return None
    tail = max(2, int(_TAIL * m))
    span, middle = values[:, -1 - tail] - values[:, tail], values[:, m // 2]
    with np.errstate(over="ignore"):
        low, high = values[:, tail] - _FENCE * span, values[:, -1 - tail] + _FENCE * span
        far = np.flatnonzero((span > 0) & ((extremes[0] / 2 < low) | (extremes[1] / 2 > high)))
        if not len(far):
            return None
        values, low, high, span, middle = (each[far] for each in (values, low, high, span, middle))
        inside = (low[:, None] <= values) & (values <= high[:, None])
        squares = ((values - middle[:, None]) / span[:, None]) ** 2
        # The sample may have missed the farthest value.
        farthest = (((extremes[:, far] / 2 - middle) / span) ** 2).max(axis=0) / n_rows
        usual = squares.mean(axis=1, where=inside)
        wild = np.maximum(squares.mean(axis=1), usual + farthest) > _INFLATION**2 * usual
        strays = Strays(columns[far[wild]], 2 * low[wild], 2 * high[wild], *np.empty((2, 0)))
    if not wild.any() or (is_stray := strays.among(rows)).mean() > 2 * _TAIL + 2 / m:
        return None  # far values are the rule
    least, greatest = column_range(rows[np.flatnonzero(~is_stray)])
    return strays._replace(least=least, greatest=greatest)


def _unit_ratio(rows: Rows, values: Array) -> float:
    """How far a column dwarfs another, both in its spread and in its range.

    Pixels share a range though a corner seldom varies, and standardized columns share a spread.
    A column that mostly holds one value, as a flag or a rare word does, says little of its unit.
    """
    quarter = values.shape[1] // 4
    filled = values[values[:, quarter] < values[:, -1 - quarter]]
    if not len(filled):
        return 1.0
    least, greatest = column_range(rows)
    every_range, ranges = greatest / 2 - least / 2, filled[:, -1] - filled[:, 0]
    if ranges.max() / _DWARFING > np.median(every_range[every_range > 0]):
        return np.inf
    spreads = divided(filled, safe_unit(filled)).std(axis=1)
    least_live = len(filled) // 50  # an embedding may have a few dead dimensions
    with np.errstate(over="ignore", divide="ignore"):
        return min(each.max() / np.sort(each)[least_live] for each in (ranges, spreads))
