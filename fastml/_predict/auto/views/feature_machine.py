"""A linear view that stretches the directions along which a kernel fit changes.

This is a recursive feature machine (Radhakrishnan et al., 2024), with shorter steps.
"""

import numpy as np

from fastml._model.maps.linear import LinearMap
from fastml._numerics.axes import leading_axes, relative_power
from fastml._numerics.products import embed
from fastml._predict.auto.ridge import ROUGH, KernelRidge, input_gradients, unfitted_term
from fastml._predict.auto.views.view import Variants, ViewLearner, ViewProblem

MOST_OUTPUTS = 2048  # of any kernel fit
_ROUNDS, _FEWEST_OF_A_CLASS = 3, 8
# Each round costs the cube of the rows, and the cube of the dimensions.
_MOST_ROWS, _MOST_DIMENSIONS = 1500, 128
_ROWS_FOR_RIDGE, _LEAST_RIDGE, _ROWS_FOR_GRADIENTS = 300, 1e-3, 500


def rough_ridge(problem: ViewProblem) -> float:
    """The best ridge is a ratio of noise to signal, which a few rows can tell."""
    rows = np.arange(min(len(problem.task), _ROWS_FOR_RIDGE))
    term = unfitted_term(problem.X[rows], ROUGH)
    return KernelRidge(term, problem.task, rows, len(rows)).best().ridge


def _learn(problem: ViewProblem) -> Variants:
    """M, as the root of the mean outer product of the gradients of a fit under the last M."""
    rows, task = problem.task.subset(problem.task.sample(np.arange(len(problem.task)), _MOST_ROWS))
    X, d = problem.X[rows], problem.X.shape[1]
    if d <= _MOST_DIMENSIONS:
        basis = np.eye(d)
    else:
        basis = leading_axes(X if problem.is_sparse else X - X.mean(axis=0), _MOST_DIMENSIONS)[0]
    X, everyone = embed(X.astype(np.float64, copy=False), basis), np.arange(len(rows))
    ridge = max((problem.whole or problem).shared(rough_ridge), _LEAST_RIDGE)
    metric = np.eye(X.shape[1])
    for _ in range(_ROUNDS):
        term = unfitted_term(X, ROUGH, projection=relative_power(metric, 0.5))
        term = KernelRidge(term, task, everyone, 0).solve(ridge).term
        gradients = input_gradients(term, term.anchors[:_ROWS_FOR_GRADIENTS])
        gradients = gradients.reshape(-1, X.shape[1])
        metric = relative_power(gradients.T @ gradients, 0.5)
    return {"feature machine": lambda: LinearMap((basis @ relative_power(metric, 0.5)).T)}


def _suits(problem: ViewProblem) -> bool:
    """On wide rows it is slow, and half of a tiny class gives a kernel no slope to follow."""
    task, is_wide = problem.task.known_targets, problem.X.shape[1] > _MOST_DIMENSIONS
    if task is None or task.n_outputs > MOST_OUTPUTS:
        return False
    return not is_wide or len(task) >= _FEWEST_OF_A_CLASS * (task.n_classes or 1)


CANDIDATE = ViewLearner(_learn, _suits, projects=True)
