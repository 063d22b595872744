"""Rows in the layout that the tile loop reads."""

import math
from typing import NamedTuple

import numpy as np

from fastml._core import packing, simd
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.scaling import power_of_two, squared_norms
from fastml._typing import Array

# The columns from which rounding pays. With fewer it saves little, and loosens the bounds.
_SHORTS_FROM, _BYTES_FROM = 48, 96
_COLUMN_COSTS = {32: 1.0, 16: 0.6, 8: 0.3}  # in the tile loop, by the bits of a value
_FUSED_LEVELS = ("vnni", "dotprod")  # they multiply and add bytes in one instruction, and not two


class PackedRows(NamedTuple):
    """Rows and their squared norms."""

    values: Array
    norms: Array
    slack: float = 0.0  # the most that was taken off any norm, beyond a share for rounding


class PackedColumns(NamedTuple):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""

    panels: Array
    norms: Array
    n_rows: int
    bits: int = 32  # unless they are rounded, the rows have their own type


def euclidean_floor(rows: Array, distance: str) -> Array:
    """Rows whose squared distances are at most these rows' own, once `points_of` them are taken.

    Chi-squared is at least half of |sqrt(p) - sqrt(q)|^2. Just under half allows for its rounding.
    """
    return np.sqrt(rows, dtype=np.float64) * 0.707 if distance == "chi2" else rows


def points_of(sample: Array, distance: str) -> Array:
    """A few rows in float64, as the kernels take them: under the cosine, of length 1."""
    sample = sample.astype(np.float64)
    if distance == "cosine":
        lengths = np.sqrt(squared_norms(sample))
        sample /= np.where(lengths > 0, lengths, 1)[:, None]
    return sample


def absolute_error(distance: str, width: int) -> float:
    """How far a measured distance may fall short of its points', however near they are."""
    return (width + 16) * (2.0**-49 if distance == "cosine" else 2.0**-1073)


def pack_columns(rows: PackedRows) -> PackedColumns:
    """Packed rows, as the columns of a sweep."""
    n, d = rows.values.shape
    panels = packing.panels(np.ascontiguousarray(rows.values), active_threads())
    norms = np.zeros(panels.size // d, panels.dtype)
    norms[:n] = rows.norms
    return PackedColumns(panels, norms, n)


def pack_rows(values: Array) -> PackedRows:
    """Rows as they are."""
    return PackedRows(values, np.einsum("ij,ij->i", values, values))


def centre_of(X: Array) -> Array:
    """A point among the rows. A product of centred rows loses the fewest digits."""
    sample = X[:: 1 + len(X) // 64]
    return np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]


def has_bytes_for(width: int) -> bool:
    """Whether so many columns may be multiplied in 8 bits."""
    return width >= _BYTES_FROM and packing.has_bytes()


def fine_bits(width: int) -> int:
    """The quickest precision whose bounds are close to the distances."""
    return 16 if width >= _SHORTS_FROM and packing.has_shorts() else 32


def pair_cost(width: int, bits: int) -> float:
    """The time to bound one distance and test the bound, in float32 columns of the tile loop."""
    is_fused = bits == 8 and simd.level() in _FUSED_LEVELS
    return _COLUMN_COSTS[bits] / (1 + is_fused) * width + 6


def measuring_cost(width: int) -> float:
    """The time to fetch a row and measure its distance, in float32 columns of the tile loop."""
    return 1500 + 12 * width


def _shortened(centred: Array, n_leading: int) -> Array:
    rest, out = centred[:, n_leading:], np.empty((len(centred), n_leading + 1), centred.dtype)
    out[:, :n_leading] = centred[:, :n_leading]
    out[:, -1] = np.sqrt(squared_norms(rest))
    return out


def best_leading_count(rows: Array, queries: Array, k: int) -> int | None:
    """The `n_leading` that makes this search the quickest, by a trial on a few of the queries."""
    (n, d), m = rows.shape, len(queries)
    if d < 12 or m < 256 or m * n < 2e8:  # the trial and the packing would not be repaid
        return None
    centre, n_sampled = centre_of(rows), min(n, 2**21 // d)

    def squared(first: Array, second: Array) -> Array:
        return squared_norms(first)[:, None] + squared_norms(second) - 2 * first @ second.T

    with np.errstate(over="ignore", invalid="ignore"):
        trial, sample = queries[:: m // 32] - centre, rows[:: n // n_sampled] - centre
        # Through most of a sweep, a query's limit is that of a fraction of the rows.
        rank = min(4 * k * len(sample) // n, len(sample) - 1)
        limits = np.partition(squared(trial, sample), rank, axis=1)[:, rank, None]
        costs: dict[int | None, float] = {None: 0.9 * pair_cost(d, fine_bits(d))}
        for count in (d // 8, d // 4, 3 * d // 8, d // 2, 5 * d // 8):
            passed = np.mean(squared(_shortened(trial, count), _shortened(sample, count)) < limits)
            costs[count] = pair_cost(count + 1, fine_bits(count + 1)) + passed * measuring_cost(d)
    return min(costs, key=costs.__getitem__)


def _spreads(sample: Array, centre: Array) -> Array:
    gaps = sample - centre
    return np.abs(gaps, out=gaps).max(axis=1)


class Bounds:
    """Packs rows so that the tile loop gives lower bounds on their distances, in `unit`s.

    Rounding moves |x|^2 + |y|^2 - 2 x . y by under (3 d + 16) u (|x|^2 + |y|^2), with u float32's
    unit roundoff. Rounding to 16 bits adds under sqrt(d) / 30000 to that share. Taking it off the
    norms makes the result a bound. In 8 bits, each row's own error is taken off too, and what is
    bounded is a slightly stretched distance (see `packing.BYTE_STRETCH`).

    With `n_leading`, the later columns are replaced by their length: |x - y| is at least
    ||x| - |y||. That is a cheaper bound, and a tight one if they vary little.

    Under "product", -2 x . y is the squared distance less the squared lengths before centring.
    """

    def __init__(self, X: Array, distance: str, bits: int, n_leading: int | None = None) -> None:
        d, sample = X.shape[1], X[:: 1 + len(X) // 64]
        sample = points_of(sample, distance) if distance == "cosine" else sample
        self.distance, self.bits, self.centre = distance, bits, centre_of(sample).astype(np.float64)
        self.width = d if n_leading is None else min(n_leading + 1, d)
        spreads = _spreads(sample, self.centre)
        if len(spreads := np.sort(spreads[spreads > 0])):  # a few rows may dwarf the others
            size = min(float(spreads[-1]), 2.0**30 * float(spreads[len(spreads) // 2]))
        else:
            size = 1.0 if distance == "cosine" else magnitude(X - self.centre)
        self.scale = min(max(power_of_two(size), 2.0**-500), 2.0**500)  # so that it has a square
        self.stretch = 1 + (bits == 8) * packing.BYTE_STRETCH
        self.unit = self.scale**2 / self.stretch
        self.error = (3 * d + 16) * 2.0**-24 + (bits == 16) * math.sqrt(self.width) / 30_000
        # The first term is for underflow, and so that a tie is strictly under its limit.
        self.slack = 1e-30 + absolute_error(distance, d) / self.unit
        # Whether a bound also shows how great the distance may be.
        is_whole = distance in ("sqeuclidean", "cosine") and self.width == d
        self.has_ceiling = is_whole and self.error < 0.05
        panels, norms, self.column_slack = packing.bounding_rows(X, self, True, active_threads())
        self.columns = PackedColumns(panels, norms, len(X), bits)

    def pack(self, X: Array) -> PackedRows:
        """Any rows, in the same frame. One that float32 cannot hold gets no bound."""
        return PackedRows(*packing.bounding_rows(X, self, False, active_threads()))
