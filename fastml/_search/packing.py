"""Rows in the layout that the tile loop reads."""

import math
from typing import NamedTuple

import numpy as np

from fastml._core.tiles import PANEL_BYTES
from fastml._data.checks import magnitude
from fastml._data.scaling import power_of_two
from fastml._typing import Array


class PackedRows(NamedTuple):
    """Rows and their squared norms."""

    values: Array
    norms: Array


class PackedColumns(NamedTuple):
    """Minus twice the rows, in panels that hold each feature of a few rows together."""

    panels: Array
    norms: Array
    n_rows: int


def pack_columns(rows: PackedRows) -> PackedColumns:
    """The same rows, as the columns of a sweep."""
    (n, d), dtype = rows.values.shape, rows.values.dtype
    per_panel = PANEL_BYTES // dtype.itemsize
    whole, rest = divmod(n, per_panel)
    # A panel's feature is one cache line: a load that straddles two costs twice as much.
    room = np.zeros(((whole + bool(rest)) * d + 1) * per_panel, dtype)
    skip = -room.ctypes.data % PANEL_BYTES // dtype.itemsize
    panels = room[skip : skip - per_panel].reshape(whole + bool(rest), d, per_panel)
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


class Bounds:
    """Packs rows in float32 so that the tile loop gives lower bounds on squared distances.

    Rounding moves |x|^2 + |y|^2 - 2 x . y by under (3 d + 16) u (|x|^2 + |y|^2), with u the unit
    roundoff. Taking that share off the norms makes the result a bound.
    """

    def __init__(self, X: Array) -> None:
        self.centre = centre_of(X)
        centred = X - self.centre
        self.scale = power_of_two(magnitude(centred))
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
        values, norms = pack_rows(centred.astype(np.float32, copy=False))
        norms *= max(0.0, 1 - (3 * centred.shape[1] + 16) * 2.0**-24)
        norms -= 1e-30  # for underflow, and so that a tie is strictly under its limit
        return PackedRows(values, norms)
