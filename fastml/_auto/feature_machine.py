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
_MOST_ROWS, _MOST_DIMENSIONS = 1500, 128
_MOST_OUTPUTS = 8


class MachineFit(NamedTuple):
    """A kernel fit under the learned view, and any views that were blind to half the rows."""

    fit: RidgeFit
    projection: Array
    blind_views: list[tuple[Array, Array]]  # row numbers, and a projection


def fit_feature_machine(
    X: Array, Y: Array, weights: Array, kernel: Kernel, ridge: float, n_judged: int
) -> MachineFit:
    """Learn the view without the last `n_judged` rows.

    If all are judged, each half learns a view for the other to judge, and the two are averaged.
    """
    n, d = X.shape
    if d <= _MOST_DIMENSIONS:
        basis = np.eye(d)
    else:
        some = X[:_MOST_ROWS]
        basis = randomized_svd(some - some.mean(axis=0), _MOST_DIMENSIONS, random_state=0)[2].T

    def learn(rows: Array) -> Array:
        return _learn(X[rows] @ basis, Y[rows], weights[rows], kernel, ridge)

    def fit(metric: Array, rows: Array, n_last: int, ridge: float | None) -> MachineFit:
        projection = basis @ _power(metric, 0.5)
        term = unfitted_term(X[rows], kernel, projection=projection)
        return MachineFit(fit_ridge(term, Y[rows], weights[rows], n_last, ridge), projection, [])

    everyone = np.arange(n)
    if n_judged < n:
        return fit(learn(everyone[: min(n - n_judged, _MOST_ROWS)]), everyone, n_judged, None)
    halves = everyone[: n // 2], everyone[n // 2 :]
    metrics, blind_views, left_out, chosen = [], [], np.empty_like(Y), None
    for seen, held in (halves, halves[::-1]):
        metrics.append(learn(seen))
        blind = fit(metrics[-1], np.concatenate([seen, held]), len(held), chosen)
        _, left_out[held], chosen = blind.fit
        blind_views.append((held, blind.projection))
    final = fit(metrics[0] + metrics[1], everyone, 0, chosen)
    return MachineFit(final.fit._replace(left_out=left_out), final.projection, blind_views)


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
