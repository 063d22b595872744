"""A first look at the columns: whether their units differ, and whether some rows are outliers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fastml._numerics.blocks import Blocks
from fastml._numerics.outliers import FOR_ROWS, OutlierRows, find_outlier_rows
from fastml._numerics.population import row_hashes
from fastml._numerics.scaling import column_range, dense, divided, safe_unit
from fastml._typing import Array, Rows

_MOST_ROWS, _MOST_VALUES = 2000, 2**19  # every fit pays for this look, so it is brief
SAME_UNIT = 1.5  # columns within this ratio of one another
_DWARFING = 100  # times the range of the usual column, where that is mostly one value


@dataclass
class Survey:
    """A sample of the distinct rows, which their order, copies and storage do not change."""

    numbers: Array  # in the user's X
    rows: Rows  # with any outliers moved in
    outliers: OutlierRows | None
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
        outliers = find_outlier_rows(rows, columns, values, extremes, len(keys))
        if outliers is None:
            return cls(drawn, rows, None, _unit_ratio(rows, values))
        mended = outliers.moved_in(rows)
        unit_ratio = _unit_ratio(mended, _sorted_columns(mended, columns))
        # Among columns of one unit, a value that would be usual in another is only a long tail.
        widest = np.ptp(extremes / 2, axis=0)[np.isin(columns, outliers.columns)].max()
        if (
            unit_ratio < SAME_UNIT
            and widest / 2 <= (outliers.greatest / 2 - outliers.least / 2).max()
        ):
            return cls(drawn, rows, None, unit_ratio)
        return cls(drawn, mended, outliers, unit_ratio)

    @property
    def blur(self) -> float:
        """The most that float32 moves a value, as a share of half its column's range, up to 1."""
        if sparse.issparse(self.rows) or self.rows.dtype == np.float32:
            return 0.0
        with np.errstate(over="ignore"):
            errors = np.abs(self.rows - self.rows.astype(np.float32)).max(axis=0)
        ranges = np.ptp(self.rows / 2, axis=0)
        return float((np.minimum(errors, ranges)[ranges > 0] / ranges[ranges > 0]).max(initial=0))

    def mended(self, X: Rows) -> Rows:
        """All the rows, with any outliers moved in."""
        if self.outliers is None:
            return X
        move = self.outliers.moved_in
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
    return np.flatnonzero(entries > FOR_ROWS.tail_share * rows.shape[0])


def _sorted_columns(rows: Rows, columns: Array) -> Array:
    """A row for each column. The values are halved, so that no difference overflows."""
    values = np.multiply(dense(rows[:, columns]).T, 0.5, dtype=np.float64, order="C")
    values.sort()
    return values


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
