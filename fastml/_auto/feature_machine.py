"""A linear view that stretches the directions along which a kernel fit changes.

This is a recursive feature machine (Radhakrishnan et al., 2024), with shorter steps.
"""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from fastml._auto.ridge import Kernel, RidgeFit, fit_ridge, unfitted_term
from fastml._maps.estimate import KernelSum
from fastml._typing import Array

_ROUNDS = 3
_MOST_DIMENSIONS = 128
_MOST_OUTPUTS = 8


class MachineFit(NamedTuple):
    """A kernel fit under the learned view, and for each half of the rows a view blind to it."""

    fit: RidgeFit
    projection: Array
    blind_views: list[tuple[Array, Array]]  # row numbers, and a projection


def fit_feature_machine(
    X: Array, Y: Array, weights: Array, kernel: Kernel, ridge: float, seed: int
) -> MachineFit:
    """Learn a view on each half of the rows, judge it on the other, and average the two."""
    n, d = X.shape
    if d <= _MOST_DIMENSIONS:
        basis = np.eye(d)
    else:
        basis = randomized_svd(X - X.mean(axis=0), _MOST_DIMENSIONS, random_state=seed)[2].T
    halves = np.arange(n // 2), np.arange(n // 2, n)
    metrics, blind_views, left_out, chosen = [], [], np.empty_like(Y), None
    for seen, held in (halves, halves[::-1]):
        metrics.append(_learn(X[seen] @ basis, Y[seen], weights[seen], kernel, ridge))
        projection, order = basis @ _power(metrics[-1], 0.5), np.concatenate([seen, held])
        term = unfitted_term(X[order], kernel, projection=projection)
        _, left_out[held], chosen = fit_ridge(term, Y[order], weights[order], len(held), chosen)
        blind_views.append((held, projection))
    projection = basis @ _power(metrics[0] + metrics[1], 0.5)
    fit = fit_ridge(unfitted_term(X, kernel, projection=projection), Y, weights, 0, chosen)
    return MachineFit(fit._replace(left_out=left_out), projection, blind_views)


def input_gradients(term: KernelSum, points: Array) -> Array:
    """Gradients by the term's ramps or columns, for the few mixtures of outputs that vary most."""
    coefficients = term.coefficients
    n_outputs = min(max(coefficients.shape[1] - 1, 1), _MOST_OUTPUTS)  # class shares sum to 1
    mixtures = np.linalg.eigh(coefficients.T @ coefficients)[1][:, -n_outputs:]
    return term.unprojected(term.gradients(points, np.ascontiguousarray(coefficients @ mixtures)))


def _learn(X: Array, Y: Array, weights: Array, kernel: Kernel, ridge: float) -> Array:
    """M, as the root of the mean outer product of the gradients of a fit under the last M."""
    metric = np.eye(X.shape[1])
    for _ in range(_ROUNDS):
        term = unfitted_term(X, kernel, projection=_power(metric, 0.5))
        term = fit_ridge(term, Y, weights, 0, ridge).term
        gradients = input_gradients(term, term.anchors).reshape(-1, X.shape[1])
        metric = _power(gradients.T @ gradients, 0.5)
        metric /= metric.trace()
    return metric


def _power(matrix: Array, exponent: float) -> Array:
    """A symmetric power, up to a factor. The identity, for a matrix of zeros."""
    values, vectors = np.linalg.eigh(matrix)
    relative = (values / values[-1]).clip(1e-12) if values[-1] > 0 else np.ones(len(values))
    return (vectors * relative**exponent) @ vectors.T
