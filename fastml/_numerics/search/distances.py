"""Matrices of distances between two sets of rows."""

import numpy as np
from scipy import sparse

from fastml._core import pairwise as core
from fastml._core.memory import pieces, require_memory
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.scaling import dense, divided, power_of_two, scale_columns, squared_norms
from fastml._numerics.search.packing import PackedRows, centre_of, pack_columns, pack_rows
from fastml._typing import Array, Rows


class DistancesTo:
    """Distances to fixed dense rows, which are packed once. By default, squared Euclidean ones."""

    def __init__(self, columns: Array) -> None:
        self.exact, self.centre = columns, centre_of(columns)
        # Centring costs copies, and only spares pairs from being measured a second time. With
        # an offset of the rows' spread, or 8 times that in float64, those pairs are few.
        spread = np.median(squared_norms(columns[:: 1 + len(columns) // 64] - self.centre))
        self.is_offset = self.centre @ self.centre > spread * (1 if columns.itemsize == 4 else 64)
        self.packed = pack_columns(self._pack(columns))

    def _pack(self, X: Array) -> PackedRows:
        return pack_rows(X - self.centre if self.is_offset else X)

    def __call__(self, X: Array, form: str = "sqeuclidean") -> Array:
        rows = self._pack(X)
        return core.from_products(rows, self.packed, X, self.exact, form, active_threads())


def pairwise(X: Array, Y: Array, form: str) -> Array:
    """All distances: "euclidean", "chi2", or "fisher" between square roots of distributions."""
    require_memory(
        float(len(X)) * len(Y) * X.itemsize,
        f"A matrix of {len(X):,} x {len(Y):,} distances",
        "Pass fewer rows at a time.",
    )
    if not (len(X) and len(Y)):
        return np.zeros((len(X), len(Y)), X.dtype)
    if form == "chi2":
        return core.chi2(X, Y, active_threads())
    size, bound = max(magnitude(X), magnitude(Y)), 1e12 if X.dtype == np.float32 else 1e100
    unit = 1.0 if 1 / bound < size < bound else power_of_two(size)
    found = DistancesTo(divided(Y, unit))(divided(X, unit), form)
    return found if unit == 1 else found * unit


def paired(X: Array, Y: Array, distance: str) -> Array:
    """From row i of X to row i of Y, unsquared, under "sqeuclidean", "chi2" or "fisher"."""
    gaps = X.astype(np.float64) - Y
    if distance == "chi2":
        sums = X + Y
        gaps /= np.sqrt(2 * np.where(sums > 0, sums, 1))
    unit = power_of_two(magnitude(gaps))
    return from_chords(np.sqrt(squared_norms(gaps / unit)) * unit, distance).astype(X.dtype)


def from_chords(lengths: Array, distance: str) -> Array:
    """Straight lengths between points as distances: Fisher's is twice the arc on the sphere."""
    return 4 * np.arcsin(np.minimum(lengths / 2, 1)) if distance == "fisher" else lengths


def inner_products(X: Rows, Y: Rows) -> Array:
    """X @ Y.T as an array, where one or both are sparse."""
    out = np.empty((X.shape[0], Y.shape[0]), np.result_type(X.dtype, Y.dtype))
    transposed = Y.T.tocsr() if sparse.issparse(Y) else Y.T
    for piece in pieces(*out.shape):
        out[piece] = dense(X[piece] @ transposed)
    return out


def sparse_squared_distances(X: Rows, Y: Rows) -> Array:
    """Squared Euclidean distances where one or both sets are sparse, summed in float64."""
    X, Y = X.astype(np.float64, copy=False), Y.astype(np.float64, copy=False)
    # A column with no zeros may have a large offset, such as a timestamp's, and would cancel.
    n, d = Y.shape
    full = np.bincount(Y.indices, minlength=d) == n if sparse.issparse(Y) else Y.all(axis=0)
    if full.any():
        X_full, Y_full = (np.ascontiguousarray(dense(M[:, np.flatnonzero(full)])) for M in (X, Y))
        X, Y = scale_columns(X, ~full), scale_columns(Y, ~full)
    squared = inner_products(X, Y)
    squared *= -2
    squared += squared_norms(X)[:, None]
    squared += squared_norms(Y)
    np.maximum(squared, 0, out=squared)
    return squared + DistancesTo(Y_full)(X_full) if full.any() else squared
