"""Each column as several ramps, of which a linear map can make any piecewise-linear function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import numpy as np

from fastml._core.curves import curve_sums
from fastml._core.threads import active_threads
from fastml._model.maps.map import Encoder
from fastml._model.stored import Shape
from fastml._typing import Array, Rows

_UNIFORM_RANGE = 12**0.5  # in standard deviations
# Of scaled columns. Values that differ only by rounding, as 0.1 + 0.2 and 0.3 do, get no ramp.
_GRAIN = 2.0**-30


@dataclass(eq=False)
class Ramps(Encoder, tag="ramps", fields=("columns", "lows", "highs", "slopes")):
    """(clip(x[column], low, high) - low) * slope, for each ramp."""

    columns: Annotated[Array, Shape("r", below="d")]
    lows: Annotated[Array, Shape("r")]
    highs: Annotated[Array, Shape("r")]
    slopes: Annotated[Array, Shape("r")]

    @classmethod
    def over_quantiles(cls, X: Array, most_each: int, most_in_all: int) -> Self:
        """Ramps that tile each column, and share a variance of 1. An indicator stays as it is.

        A ramp's squared height follows its extent in value and in rank, so squared distances
        add up like absolute differences, and neither a tail nor a spike decides them.
        """
        tallies = [np.unique(np.rint(x / _GRAIN) * _GRAIN, return_counts=True) for x in X.T]
        n_graded = sum(len(values) > 2 for values, _ in tallies)
        n_ramps = int(np.clip(most_in_all // max(n_graded, 1), 1, most_each))
        parts = [(j, *_tile(*tally, n_ramps)) for j, tally in enumerate(tallies)]
        columns = np.concatenate([np.full(len(slopes), j, np.int64) for j, _, slopes in parts])
        if not len(columns):  # no column varies
            return cls(np.zeros(1, np.int64), *np.zeros((3, 1)))
        return cls(
            columns,
            np.concatenate([edges[:-1] for _, edges, _ in parts]),
            np.concatenate([edges[1:] for _, edges, _ in parts]),
            np.concatenate([slopes for _, _, slopes in parts]),
        )

    @property
    def n_outputs(self) -> int:
        return len(self.columns)

    def transform(self, X: Rows) -> Array:
        ramps = X.take(self.columns, axis=1)
        lows, highs, slopes = (
            part.astype(X.dtype, copy=False) for part in (self.lows, self.highs, self.slopes)
        )
        np.minimum(np.maximum(ramps, lows, out=ramps), highs, out=ramps)
        ramps -= lows
        ramps *= slopes
        return ramps

    def curves(self, A: Array) -> Callable[[Array], Array]:
        """transform(X) @ A as a look-up for each column, whose cost hardly grows with the ramps."""
        follows = (np.diff(self.columns) == 0) & (self.lows[1:] >= self.highs[:-1])
        starts = np.flatnonzero(np.concatenate([[True], ~follows, [True]]))
        lows, highs = self.lows.astype(np.float64), self.highs.astype(np.float64)
        slopes = np.ascontiguousarray(self.slopes[:, None] * A, np.float64)
        rises = np.split((highs - lows)[:, None] * slopes, starts[1:-1])
        bases = np.vstack([np.cumsum(each, axis=0) - each for each in rises])
        return partial(
            _curve_sums, (starts, self.columns.astype(np.int64), lows, highs, bases, slopes)
        )

    def jacobians(self, X: Array) -> Array:
        """The derivatives (n, n_outputs, d) of a step upwards."""
        values = X[:, self.columns]
        slopes = self.slopes * ((self.lows <= values) & (values < self.highs))
        return slopes[:, :, None] * (self.columns[:, None] == np.arange(X.shape[1]))

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        J = self.jacobians(X)
        return (J.transpose(0, 2, 1) @ tensors @ J).astype(X.dtype, copy=False)


def _curve_sums(pieces: tuple[Array, Array, Array, Array, Array, Array], X: Array) -> Array:
    sums = curve_sums(np.ascontiguousarray(X), *pieces, active_threads())
    return sums.astype(X.dtype, copy=False)


def _tile(values: Array, counts: Array, n_ramps: int) -> tuple[Array, Array]:
    """The edges and slopes of the ramps over one column's distinct values."""
    if len(values) <= 2:
        return values, np.ones(len(values) - 1)
    # Ranks by the counts' roots, or a column that is mostly zeros would get a single ramp.
    mass = np.sqrt(counts)
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    at = np.arange(len(values))
    if len(values) > n_ramps + 1:
        at = np.unique(np.searchsorted(ranks, np.linspace(0, 1, n_ramps + 1)).clip(max=at[-1]))
    edges = values[at]
    widths, shares = np.diff(edges), counts / counts.sum()
    spread = np.sqrt(shares @ (values - shares @ values) ** 2)
    heights = np.sqrt(widths / (spread or 1) + _UNIFORM_RANGE * np.diff(ranks[at]))
    # Each ramp's mean and mean square: the rows above it, and those on it.
    ramp = np.searchsorted(edges[1:-1], values)
    risen = (values - edges[ramp]) / widths[ramp]
    above = 1 - np.cumsum(np.bincount(ramp, shares))
    mean, square = (above + np.bincount(ramp, shares * risen**power) for power in (1, 2))
    variance = heights**2 @ (square - mean**2)
    return edges, heights / np.sqrt(variance) / widths
