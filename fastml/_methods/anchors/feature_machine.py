"""The first step of similarity="auto": stretching the directions along which the classes change.

This is a recursive feature machine (Radhakrishnan et al., 2024), with shorter steps. Kernel ridge
regression under a Laplacian fits the classes, and M sums the outer products of its gradients.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastml._core import cholesky
from fastml._core.memory import pieces
from fastml._core.threads import active_threads
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import DistancesToRows, Laplacian
from fastml._numerics.axes import relative_power
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense, divided, power_of_two, scale_columns, squared_norms
from fastml._numerics.scatter import scatter
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

# A third round, or a ridge from 0.02 to 0.1, made no difference on 28 tables.
_ROUNDS, _RIDGE = 2, 0.03
_POWER = 0.25  # of M. The machine's own 0.5 flattens directions that the second stage can use.
_OWN_SHARE = 0.3  # of M that is its diagonal: few rows tell more of a column than of a direction
_FEWEST_ROWS, _MOST_ROWS = 600, 1500  # between these, a quarter of them: a round costs their cube
_WIDEST_MIXED = 1024  # columns; wider rows are only weighted, so that sparse ones stay so
_COINCIDENT = 1e-3  # of the mean distance. The Laplacian has no slope at its peak.


def stretched(scaler: Scaler, train: TrainingSet) -> Scaler:
    """The scaler, followed by the learned stretch."""
    count = min(len(train), int(np.clip(len(train) // 4, _FEWEST_ROWS, _MOST_ROWS)))
    rows = np.linspace(0, len(train) - 1, count).round().astype(np.int64)  # from every class
    X = scaler.transform(train.X[rows].astype(np.float64))
    is_mixed = X.shape[1] <= _WIDEST_MIXED
    if is_mixed or not sparse.issparse(X):
        X = dense(X) - dense(X).mean(axis=0)
    if not (size := np.sqrt(squared_norms(X).mean())):
        return scaler
    X = divided(X, power_of_two(size)).astype(np.float32)
    codes, weights = np.unique(train.codes[rows], return_inverse=True)[1], train.weights[rows]
    stretch = np.eye(X.shape[1]) if is_mixed else np.ones(X.shape[1])
    for _ in range(_ROUNDS):
        if is_mixed:
            T = stretch.astype(np.float32)
            Z = embed(X, T)
            M = scatter(embed(embed(_gradient_weights(Z, codes, weights), Z), T))
            M = (1 - _OWN_SHARE) * M + _OWN_SHARE * np.diag(M.diagonal())
            stretch = relative_power(M, _POWER)
        else:
            B = _gradient_weights(Z := scale_columns(X, stretch), codes, weights)
            squares = sum(np.sum((B[at] @ Z) ** 2.0, axis=0) for at in pieces(*Z.shape))
            squares = squares * stretch**2
            # A column that the rows lack is not known to be useless.
            squares = np.where(squares > 0, squares, np.median(squares[squares > 0]))
            stretch = np.nan_to_num(squares / squares.max(), nan=1.0) ** _POWER
    if is_mixed:
        return replace(scaler, mixing=stretch)
    return replace(scaler, factors=scaler.factors * stretch)


def _gradient_weights(Z: Rows, codes: Array, weights: Array) -> Array:
    """B, such that row i of B Z is the gradient at z_i of the score of its own class.

    For the score sum_j a_j k(z, z_j), that is sum_j a_j k_ij (z_j - z_i) / d_ij, up to a factor.
    """
    n, n_threads = len(codes), active_threads()
    distances = DistancesToRows(Z)(Z, "euclidean")
    mean = distances.mean(dtype=np.float64) or 1.0
    kernel = Laplacian(Z, np.full(n, 1 / mean)).of_exponents(distances.copy(), normalized=False)
    distances[distances < _COINCIDENT * mean] = np.inf
    B = np.divide(kernel, distances, out=distances)
    kernel.flat[:: n + 1] += _RIDGE * (weights.mean() / weights).clip(0.1, 1e6)
    if (factor := cholesky.factorize(kernel, n_threads)) is None:  # rounding has spoilt it
        return np.zeros_like(B)
    Y = (codes[:, None] == np.arange(codes.max() + 1)).astype(np.float32)
    B *= np.ascontiguousarray(cholesky.solve(factor, Y - Y.mean(axis=0), n_threads).T)[codes]
    B.flat[:: n + 1] = -B.sum(axis=1)
    return B
