"""Ridge regression on TF-IDF, solved for every fold at once by conjugate gradients."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._columns.tfidf import FactoredTfidf
from fastml._typing import Array

# Falling by fours, so that each solution is a good start for the next.
_PENALTIES = 16.0, 4.0, 1.0, 0.25, 0.06
# A rough solution does, since the predictions are only columns of a metric.
_MOST_STEPS, _TOLERANCE, _LEAST_GAIN = 15, 0.02, 0.002


class Ridge(NamedTuple):
    """Each model's weight on each cell, and its prediction for each cell."""

    duals: Array  # (cells, models, t)
    predictions: Array  # (cells, models, t)


def cross_fit(
    features: FactoredTfidf, cells: Array, targets: Array, weights: Array, folds: Array
) -> Ridge:
    """Predict centred `targets` from each row's cell, at the penalty that held-out rows prefer.

    `weights` is (n, models), and `folds` has the model that predicts each row.
    """
    # Rows that share a cell are one equation, with their total weight and their mean target.
    members = sparse.csr_array((np.ones(len(cells), np.float32), (cells, np.arange(len(cells)))))
    weights, targets = weights.astype(np.float32), targets.astype(np.float32)
    roots = np.sqrt(members @ weights)[:, :, None]
    goal = np.stack([members @ (column[:, None] * targets) for column in weights.T], axis=1)
    goal /= np.where(roots > 0, roots, 1)
    system = _System(features, roots)
    duals, fitted = np.zeros_like(goal), np.zeros_like(goal)
    best, least_error = Ridge(duals, fitted), np.inf
    for penalty in _PENALTIES:
        system.solve(duals, goal - roots * fitted - penalty * duals, penalty, _dots(goal, goal))
        fitted = system.predictions(duals)
        error = _error_at_best_scale(fitted[cells, folds], targets, weights[:, -1])
        if error < least_error:
            best = Ridge(roots * duals, fitted)
        if error > (1 - _LEAST_GAIN) * least_error:
            break
        least_error = error
    return best


def _error_at_best_scale(predictions: Array, targets: Array, weights: Array) -> float:
    """The squared error. The metric scales the predictions, so shrinking costs nothing."""
    power = weights @ np.square(predictions).sum(axis=1)
    scale = max(weights @ (predictions * targets).sum(axis=1), 0) / (power or 1)
    return float(weights @ np.square(targets - scale * predictions).sum(axis=1))


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ift,ift->ft", first, second)


class _System:
    """(R K R + penalty) duals = goal, for the cells' kernel K and each fold's root weights R."""

    def __init__(self, features: FactoredTfidf, roots: Array) -> None:
        self.features, self.roots = features, roots
        lengths = features.direct.power(2).sum(axis=1) + features.words.power(2).sum(axis=1)
        self.diagonal = roots**2 * lengths[:, None, None]

    def predictions(self, duals: Array) -> Array:
        """What each fold's model says of each cell."""
        flat = (self.roots * duals).reshape(len(duals), -1)
        return self.features.times(self.features.transposed_times(flat)).reshape(duals.shape)

    def solve(self, duals: Array, residual: Array, penalty: float, goal_squares: Array) -> None:
        """Improve `duals` in place, with the diagonal as a preconditioner."""
        inverse, tiny = 1 / (self.diagonal + penalty), np.float32(1e-30)
        direction = inverse * residual
        size = _dots(residual, direction)
        for _ in range(_MOST_STEPS):
            image = self.roots * self.predictions(direction) + penalty * direction
            step = size / (_dots(direction, image) + tiny)
            duals += step * direction
            residual -= step * image
            if _dots(residual, residual).sum() <= _TOLERANCE**2 * goal_squares.sum():
                break
            scaled = inverse * residual
            size, earlier = _dots(residual, scaled), size
            direction *= size / (earlier + tiny)
            direction += scaled
