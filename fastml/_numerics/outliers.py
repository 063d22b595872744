"""Values far beyond the rest of their column, found by fences around its middle.

As with Tukey's fences, a value is an outlier if it lies some multiple of the middle's span beyond
the middle. The middle is all but a short tail at each end.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._numerics.scaling import column_range, dense, rounding
from fastml._typing import Array, Rows

_FEWEST_ROWS = 20  # in fewer, the two tails would be over a fifth of the rows
_INFLATION = 5  # of a column's standard deviation by its outliers: less does not dominate a metric


class Fence(NamedTuple):
    """The share of the values in each tail, and the fence's distance in spans of the middle."""

    tail_share: float
    reach: float

    def tail(self, n: Array | int) -> Array:
        """How many of n values are in each tail: at least two, unless that is over a quarter."""
        return np.minimum(np.maximum(2, np.multiply(self.tail_share, n).astype(int)), (n - 1) // 4)

    def around(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The fences of a middle from `low` to `high`. A middle of one value has none."""
        with np.errstate(over="ignore"):
            reach = np.where(low < high, self.reach * (high - low), np.inf)
            return low - reach, high + reach


# For a Gaussian, these are 10 and 15 deviations out. Leaving a value out of a mean and a spread
# costs little, and so takes less evidence than moving its row.
_FOR_STATISTICS, FOR_ROWS = Fence(0.02, 2.0), Fence(0.05, 4.0)


class Bulk(NamedTuple):
    """For each column, the statistics of the values that are not far beyond the rest."""

    least: Array
    greatest: Array
    median: Array
    mean: Array
    spread: Array  # the standard deviation or, of two values, what sets them as far apart as flags

    @property
    def ranges(self) -> Array:
        """Half of each column's range, since the whole could overflow."""
        return self.greatest / 2 - self.least / 2


def column_bulk(X: Array, columns: Array) -> Bulk:
    """The statistics of some columns, without their outliers and missing values."""
    parts = [np.empty((len(Bulk._fields), 0))]
    for piece in pieces(len(columns), 4 * len(X)):
        parts.append(_bulk_of_sorted(np.sort(X[:, columns[piece]].T.astype(np.float64, "C"))))
    return Bulk(*np.hstack(parts))


def _bulk_of_sorted(values: Array) -> Array:
    """The fields of `Bulk` for rows of sorted values, with any missing ones last."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)[:, None]
    values[counts[:, 0] == 0, 0] = 0
    counts = counts.clip(1)

    def at(places: Array) -> Array:
        return np.take_along_axis(values, places, axis=1)

    def count(is_so: Array) -> Array:
        return np.count_nonzero(is_so, axis=1, keepdims=True)

    # The bulk is that of the rows, and of the distinct values too: one sentinel may be common.
    ranks = np.cumsum(np.diff(values / 2, prepend=values[:, :1] / 2) > 0, axis=1, dtype=np.int32)
    top, tail = ranks[:, -1:], _FOR_STATISTICS.tail
    by_rows = tail(counts), counts - 1 - tail(counts)
    by_values = count(ranks < tail(top + 1)), count(ranks < top - tail(top + 1))
    kept = ~np.isnan(values)
    for first, last in (by_rows, by_values):
        low, high = _FOR_STATISTICS.around(at(first), at(last))
        kept &= (low <= values) & (values <= high)
    first, n = kept.argmax(axis=1)[:, None], count(kept)
    least, greatest = at(first), at(first + n - 1)
    size = np.maximum(-least, greatest).clip(1e-300)
    scaled = np.where(kept, values, 0) / size
    mean = scaled.sum(axis=1, keepdims=True) / n
    spread = np.sqrt((((scaled - mean) * kept) ** 2).sum(axis=1, keepdims=True) / n) * size
    n_steps = np.take_along_axis(ranks, first + n - 1, 1) - np.take_along_axis(ranks, first, 1)
    spread = np.where(n_steps == 1, (greatest / 2 - least / 2) * 2**0.5, spread)
    spread[greatest / size - least / size <= rounding(float)] = 0
    return np.hstack([least, greatest, at(first + n // 2), mean * size, spread]).T


class OutlierRows(NamedTuple):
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
        """A copy, with each outlying row clipped to the other rows' range."""
        is_outlier, X = self.among(X), X.copy()
        if sparse.issparse(X):
            at = np.flatnonzero(np.repeat(is_outlier, np.diff(X.indptr)))
            X.data[at] = X.data[at].clip(self.least[X.indices[at]], self.greatest[X.indices[at]])
        else:
            X[is_outlier] = X[is_outlier].clip(self.least, self.greatest)
        return X


def find_outlier_rows(
    rows: Rows, columns: Array, values: Array, extremes: Array, n_rows: int
) -> OutlierRows | None:
    """From a sample of `n_rows` rows, if a few far values dominate some of these columns.

    `values` has a row for each column, sorted and halved. `extremes` (2, columns) are of all rows.
    """
    if (m := values.shape[1]) < _FEWEST_ROWS:
        return None
    tail = FOR_ROWS.tail(m)
    first, middle, last = values[:, tail], values[:, m // 2], values[:, -1 - tail]
    (low, high), span = FOR_ROWS.around(first, last), last - first
    if not len(far := np.flatnonzero((extremes[0] / 2 < low) | (extremes[1] / 2 > high))):
        return None
    values, low, high, span, middle = (each[far] for each in (values, low, high, span, middle))
    with np.errstate(over="ignore"):
        squares = ((values - middle[:, None]) / span[:, None]) ** 2
        # The sample may have missed the farthest value.
        farthest = (((extremes[:, far] / 2 - middle) / span) ** 2).max(axis=0) / n_rows
        usual = squares.mean(axis=1, where=(low[:, None] <= values) & (values <= high[:, None]))
        inflated = np.maximum(squares.mean(axis=1), usual + farthest) > _INFLATION**2 * usual
        fences = 2 * low[inflated], 2 * high[inflated]
    found = OutlierRows(columns[far[inflated]], *fences, *np.empty((2, 0)))
    if not inflated.any():
        return None
    if (is_outlier := found.among(rows)).mean() > 2 * FOR_ROWS.tail_share + 2 / m:
        return None  # far values are the rule
    least, greatest = column_range(rows[np.flatnonzero(~is_outlier)])
    return found._replace(least=least, greatest=greatest)
