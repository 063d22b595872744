"""The few columns, among many, that each tell something of the target by themselves."""

import numpy as np
from scipy import special

from fastml._core.memory import pieces
from fastml._model.maps.linear import LinearMap
from fastml._numerics.scaling import column_moments
from fastml._predict.auto.views.view import Variants, ViewLearner, ViewProblem

_FALSE_COLUMNS = 0.3  # how many of them chance may let through
_MOST_KEPT, _LARGEST_SHARE = 128, 0.25
_MOST_ROWS, _MOST_PRODUCTS = 10_000, 2**24  # budgets of time and of memory


def _learn(problem: ViewProblem) -> Variants:
    """For a column of noise, n times its squared correlations with the targets is a chi-square."""
    rows, task = problem.task.subset(np.arange(min(len(problem.task), _MOST_ROWS)))
    X, weights, d = problem.X[rows], task.capped_weights, problem.X.shape[1]
    means, spread = task.mean(weights), column_moments(X)[1]
    products, variances = np.zeros((d, task.n_outputs)), np.zeros(task.n_outputs)
    for piece in pieces(len(rows), task.n_outputs):
        centred = (task.matrix(piece) - means) * weights[piece, None]
        products += X[piece].T @ centred.astype(X.dtype)
        variances += (centred**2).sum(axis=0)
    statistics = products**2 @ (1 / variances.clip(1e-12)) / np.where(spread, spread, np.inf) ** 2
    chance = special.chdtri(np.count_nonzero(variances > 1e-12) or 1, _FALSE_COLUMNS / d)
    kept = np.flatnonzero(statistics > chance)
    if not 0 < len(kept) <= min(_MOST_KEPT, _LARGEST_SHARE * d):
        return {}
    components = np.zeros((len(kept), d))
    components[np.arange(len(kept)), kept] = np.sqrt(1 - chance / statistics[kept]) / spread[kept]
    return {"selected columns": lambda: LinearMap(components)}


def _suits(problem: ViewProblem) -> bool:
    task = problem.task.known_targets
    return task is not None and problem.X.shape[1] * task.n_outputs <= _MOST_PRODUCTS


CANDIDATE = ViewLearner(_learn, _suits, projects=True)
