"""Rows in the layout that the tile loop reads."""

import math
from typing import NamedTuple

import numpy as np

from fastml._core import packing
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.scaling import power_of_two
from fastml._typing import Array

# For one pair, in columns of the tile loop: testing its bound, and fetching it to measure again.
_SELECTION_COST, _MEASURING_COST = 6, 1500
_ROUNDED_FROM = 48  # columns; with fewer, 16-bit products save little, and loosen the bounds


class PackedRows(NamedTuple):
    """Rows and their squared norms."""

    values: Array
    norms: Array


class PackedColumns(NamedTuple):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""

    panels: Array
    norms: Array
    n_rows: int
    is_rounded: bool


def euclidean_floor(rows: Array, chi2: bool) -> Array:
    """Points whose squared distances are at most the rows' own, squared or chi-squared.

    Chi-squared is at least half of |sqrt(p) - sqrt(q)|^2. Just under half allows for its rounding.
    """
    return np.sqrt(rows, dtype=np.float64) * 0.707 if chi2 else rows


def pack_columns(rows: PackedRows, is_rounded: bool = False) -> PackedColumns:
    """Packed rows, as the columns of a sweep."""
    n, d = rows.values.shape
    panels = packing.panels(np.ascontiguousarray(rows.values), is_rounded, active_threads())
    norms = np.zeros(panels.size // d, panels.dtype)
    norms[:n] = rows.norms
    return PackedColumns(panels, norms, n, is_rounded)


def pack_rows(values: Array) -> PackedRows:
    """Rows as they are."""
    return PackedRows(values, np.einsum("ij,ij->i", values, values))


def centre_of(X: Array) -> Array:
    """A point among the rows. A product of centred rows loses the fewest digits."""
    sample = X[:: 1 + len(X) // 64]
    return np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]


def is_rounded(width: int) -> bool:
    """Whether a search multiplies so many columns in 16 bits."""
    return width >= _ROUNDED_FROM and packing.has_shorts()


def pair_cost(width: int) -> float:
    """The time to bound one distance and test the bound, in float32 columns of the tile loop."""
    return (0.6 * width if is_rounded(width) else width) + _SELECTION_COST


def _shortened(centred: Array, n_leading: int) -> Array:
    rest, out = centred[:, n_leading:], np.empty((len(centred), n_leading + 1), centred.dtype)
    out[:, :n_leading] = centred[:, :n_leading]
    out[:, -1] = np.sqrt(np.einsum("ij,ij->i", rest, rest))
    return out


def best_leading_count(rows: Array, queries: Array, k: int) -> int | None:
    """The `n_leading` that makes this search the quickest, by a trial on a few of the queries."""
    (n, d), m = rows.shape, len(queries)
    if d < 12 or m < 256 or m * n < 2e8:  # the trial and the packing would not be repaid
        return None
    centre, n_sampled = centre_of(rows), min(n, 2**21 // d)
    trial, sample = queries[:: m // 32] - centre, rows[:: n // n_sampled] - centre

    def squared(first: Array, second: Array) -> Array:
        return pack_rows(first).norms[:, None] + pack_rows(second).norms - 2 * first @ second.T

    # Through most of a sweep, a query's limit is that of a fraction of the rows.
    rank = min(4 * k * len(sample) // n, len(sample) - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        limits = np.partition(squared(trial, sample), rank, axis=1)[:, rank, None]
        costs: dict[int | None, float] = {None: 0.9 * pair_cost(d)}
        for count in (d // 8, d // 4, 3 * d // 8, d // 2, 5 * d // 8):
            passed = np.mean(squared(_shortened(trial, count), _shortened(sample, count)) < limits)
            costs[count] = pair_cost(count + 1) + passed * (_MEASURING_COST + 12 * d)
    return min(costs, key=costs.__getitem__)


class Bounds:
    """Packs rows in float32 so that the tile loop gives lower bounds on squared distances.

    Rounding moves |x|^2 + |y|^2 - 2 x . y by under (3 d + 16) u (|x|^2 + |y|^2), with u the unit
    roundoff. Wide rows are rounded to 16 bits too, which adds under sqrt(d) / 30000 to that share.
    Taking it off the norms makes the result a bound.

    With `n_leading`, the later columns are replaced by their length: |x - y| is at least
    ||x| - |y||. That is a cheaper bound, and a tight one if they vary little.
    """

    def __init__(self, X: Array, n_leading: int | None = None) -> None:
        d, self.centre = X.shape[1], centre_of(X).astype(np.float64)
        self.width = d if n_leading is None else min(n_leading + 1, d)
        self.is_rounded = is_rounded(self.width)
        size = magnitude(X[:: 1 + len(X) // 64] - self.centre) or magnitude(X - self.centre)
        self.scale = max(power_of_two(size), 2.0**-500)  # its square is above 0
        self.unit = min(self.scale * self.scale, 1e308)
        self.error = (3 * d + 16) * 2.0**-24 + self.is_rounded * math.sqrt(self.width) / 30_000
        self.rows = self.pack(X)
        self.columns = pack_columns(self.rows, self.is_rounded)

    def pack(self, X: Array) -> PackedRows:
        """Any rows, in the same frame. One that float32 cannot hold gets no bound."""
        packed = packing.bounding_rows(
            X,
            self.centre,
            1 / self.scale,
            width=self.width,
            share=max(0.0, 1 - self.error),
            is_rounded=self.is_rounded,
            n_threads=active_threads(),
        )
        return PackedRows(*packed)
