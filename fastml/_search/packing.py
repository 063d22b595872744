"""Rows in the layout that the tile loop reads."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml._core.tiles import PANEL_BYTES
from fastml._data.checks import magnitude
from fastml._data.scaling import power_of_two
from fastml._typing import Array

# For one pair, in columns of the tile loop: testing its bound, and fetching it to measure again.
_SELECTION_COST, _MEASURING_COST = 6, 1500


class PackedRows(NamedTuple):
    """Rows and their squared norms."""

    values: Array
    norms: Array


class PackedColumns(NamedTuple):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""

    panels: Array
    norms: Array
    n_rows: int


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts a cache line: a load that straddles two costs twice as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + PANEL_BYTES, np.uint8)
    return room[-room.ctypes.data % PANEL_BYTES :][:size].view(dtype).reshape(shape)


def euclidean_floor(rows: Array, chi2: bool) -> Array:
    """Points whose squared distances are at most the rows' own, squared or chi-squared.

    Chi-squared is at least half of |sqrt(p) - sqrt(q)|^2. Just under half allows for its rounding.
    """
    return np.sqrt(rows, dtype=np.float64) * 0.707 if chi2 else rows


def pack_columns(rows: PackedRows) -> PackedColumns:
    """The same rows, as the columns of a sweep."""
    (n, d), dtype = rows.values.shape, rows.values.dtype
    per_panel = PANEL_BYTES // dtype.itemsize
    whole, rest = divmod(n, per_panel)
    panels = aligned_empty((whole + bool(rest), d, per_panel), dtype)
    panels[whole:] = 0
    blocks = rows.values[: n - rest].reshape(whole, per_panel, d)
    np.multiply(blocks.transpose(0, 2, 1), -2, out=panels[:whole])
    panels[whole:, :, :rest] = -2 * rows.values[n - rest :].T
    norms = np.zeros(len(panels) * per_panel, dtype)
    norms[:n] = rows.norms
    return PackedColumns(panels.reshape(len(panels), d * per_panel), norms, n)


def pack_rows(values: Array) -> PackedRows:
    """Rows as they are."""
    return PackedRows(values, np.einsum("ij,ij->i", values, values))


def centre_of(X: Array) -> Array:
    """A point among the rows. A product of centred rows loses the fewest digits."""
    sample = X[:: 1 + len(X) // 64]
    return np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]


def _shortened(centred: Array, n_leading: int) -> Array:
    rest, out = centred[:, n_leading:], np.empty((len(centred), n_leading + 1), centred.dtype)
    out[:, :n_leading], out[:, -1] = (
        centred[:, :n_leading],
        np.sqrt(np.einsum("ij,ij->i", rest, rest)),
    )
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
        costs: dict[int | None, float] = {None: 0.9 * (d + _SELECTION_COST)}
        for count in (d // 8, d // 4, 3 * d // 8, d // 2, 5 * d // 8):
            passed = np.mean(squared(_shortened(trial, count), _shortened(sample, count)) < limits)
            costs[count] = count + 1 + _SELECTION_COST + passed * (_MEASURING_COST + 12 * d)
    return min(costs, key=costs.__getitem__)


class Bounds:
    """Packs rows in float32 so that the tile loop gives lower bounds on squared distances.

    Rounding moves |x|^2 + |y|^2 - 2 x . y by under (3 d + 16) u (|x|^2 + |y|^2), with u the unit
    roundoff. Taking that share off the norms makes the result a bound.

    With `n_leading`, the later columns are replaced by their length: |x - y| is at least
    ||x| - |y||. That is a cheaper bound, and a tight one if they vary little.
    """

    def __init__(self, X: Array, n_leading: int | None = None) -> None:
        self.centre, self.n_leading = centre_of(X), n_leading
        centred = X - self.centre
        self.scale = max(power_of_two(magnitude(centred)), 2.0**-500)  # its square is above 0
        self.unit = min(self.scale * self.scale, 1e308)
        self.rows = self._pack_centred(centred)
        self.columns = pack_columns(self.rows)

    def pack(self, queries: Array) -> PackedRows:
        """Other rows, in the same frame. One that float32 cannot hold gets no bound."""
        with np.errstate(over="ignore", invalid="ignore"):
            rows = self._pack_centred(queries - self.centre)
            far = ~(rows.norms < 1e30)
        rows.values[far], rows.norms[far] = 0, -math.inf
        return rows

    def _pack_centred(self, centred: Array) -> PackedRows:
        centred *= 1 / self.scale
        shortened = centred if self.n_leading is None else _shortened(centred, self.n_leading)
        values, norms = pack_rows(shortened.astype(np.float32, copy=False))
        norms *= max(0.0, 1 - (3 * centred.shape[1] + 16) * 2.0**-24)
        norms -= 1e-30  # for underflow, and so that a tie is strictly under its limit
        return PackedRows(values, norms)
