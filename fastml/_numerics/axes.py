"""The leading principal axes of some rows."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from fastml._numerics.products import embed
from fastml._numerics.scaling import with_canonical_signs
from fastml._numerics.scatter import scatter
from fastml._typing import Array, Rows

_LARGEST_EXACT = 1024  # all the eigenvectors of a larger matrix cost more than a few do
_POWER_ITERATIONS = 3  # the axes only start or approximate a metric, so rough ones serve
_POWER_STEPS = 4
_FLAT = 1e-10  # of the largest variance; a scatter matrix loses smaller ones to rounding


def all_axes(rows: Array) -> tuple[Array, Array]:
    """The d principal axes (d, d) of centred rows, and the falling sums of squares along them."""
    squares, axes = np.linalg.eigh(scatter(rows).astype(np.float64, copy=False))
    return np.ascontiguousarray(axes[:, ::-1]), squares[::-1]


def leading_axes(X: Rows, most: int) -> tuple[Array, Array]:
    """Up to `most` orthonormal axes (d, k) of rows that are centred or sparse.

    Also the sum of the rows' squares along each, which falls. There is always one axis.
    """
    n, d = X.shape
    if sparse.issparse(X) or min(n, d) > _LARGEST_EXACT:
        n_iter = _POWER_ITERATIONS if most < min(n, d) else 0  # a whole span needs none
        _, roots, found = randomized_svd(X, min(most, n, d), n_iter=n_iter, random_state=0)
        squares, axes = roots.astype(np.float64) ** 2, found.T.astype(np.float64)
    else:
        tall = np.ascontiguousarray(X if d <= n else X.T, np.float64)
        axes, squares = all_axes(tall)
        axes, squares = np.ascontiguousarray(axes[:, :most]), squares[:most]
        if d > n:  # from the rows' inner products
            axes = embed(tall, axes / np.sqrt(squares.clip(1e-300)))
        del tall
    if not (kept := squares > _FLAT * max(squares[0], 1e-20)).any():
        return np.eye(d, 1), np.zeros(1)
    return np.ascontiguousarray(with_canonical_signs(axes[:, : kept.sum()])), squares[kept]


def mixed_axes(X: Array, most: int) -> Array:
    """Orthonormal axes (d, k) that lean to the leading ones, after a few steps of the power method.

    Many classes' probabilities vary about alike, and the leading axes alone would lose some whole.
    """
    axes = np.random.default_rng(0).standard_normal((X.shape[1], min(most, X.shape[1])))
    for _ in range(_POWER_STEPS):
        axes = np.linalg.qr(X.T @ (X @ axes))[0]
    return axes


def relative_power(matrix: Array, exponent: float) -> Array:
    """A power of a symmetric matrix over its largest eigenvalue. Of zeros, the identity."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    relative = (values / values[-1]).clip(1e-12) if values[-1] > 0 else np.ones(len(values))
    return (vectors * relative**exponent) @ vectors.T
