"""LMNN on plain subsamples, as a rival to the fit of a very large population's terms.

The denser the rows, the more closely their targets follow the metric that picked them, and the
less the objective's optimum can move from it. A few rows' targets leave more to learn.
"""

from functools import partial

import numpy as np

from fastml._core import pairwise
from fastml._core.threads import active_threads
from fastml._methods.linear.problem import LinearProblem
from fastml._methods.lmnn.passes import LMNNSettings, run_passes
from fastml._model.maps.linear import LinearMap
from fastml._numerics.coordinates import by_variance, with_fixed_signs
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.population import Population
from fastml._numerics.scaling import column_moments
from fastml._numerics.search import streamed
from fastml._numerics.search.streamed import Queries
from fastml._numerics.training import TrainingSet
from fastml._tasks.scores import is_clear_gain
from fastml._typing import Array, Rows

_SUBSAMPLES, _ROWS, _RANKS = 8, 3000, 3


def fit_subsamples(
    population: Population,
    settings: LMNNSettings,
    prepare: partial[LinearProblem],
    stopping: Stopping,
) -> Solution | None:
    """The mean metric of a few disjoint subsamples, unless their classes are too small."""
    pool, maps = population.sample(_SUBSAMPLES * _ROWS), []
    for first in range(_SUBSAMPLES):
        train = pool.subset(np.arange(first, len(pool), _SUBSAMPLES))
        if np.count_nonzero(np.bincount(train.codes) > settings.n_neighbors) < 2:
            return None
        solution = _fit_exactly(train, settings, prepare(train.X, train.codes), stopping)
        maps.append(solution.point)
    share = len(population) / len(train)
    return solution._replace(
        point=mean_metric(maps, pool.X), history=[share * value for value in solution.history]
    )


def _fit_exactly(
    train: TrainingSet, settings: LMNNSettings, problem: LinearProblem, stopping: Stopping
) -> Solution:
    return problem.solve(lambda rule: run_passes(train, problem, settings, rule)[0], stopping)


def mean_metric(maps: list[Array], X: Rows) -> Array:
    """The L of their shape whose L'L is nearest to the mean of theirs, in X's standard units."""
    X = X.astype(np.float64, copy=False)
    stacked = np.vstack(maps) / np.sqrt(len(maps))  # its own L'L is that mean
    mixtures = np.linalg.svd(stacked * column_moments(X)[1], full_matrices=False)[0]
    A = stacked.T @ mixtures[:, : len(maps[0])]
    return with_fixed_signs(np.ascontiguousarray(by_variance(X, A).T))


def has_better_neighbors(population: Population, rows: Array, L: Array, other: Array) -> bool:
    """Whether, among the whole population, these rows' classes are clearly nearer under L."""
    first, second = (
        streamed.agreement(population, Queries.of(population, rows, space), space, _RANKS)
        for space in (LinearMap(L).transform, LinearMap(other).transform)
    )
    return is_clear_gain(first - second, population.weights[rows])


def scaled_like(
    population: Population, rows: Array, targets: Array, L: Array, like: Array
) -> Array:
    """L, scaled to suit the margin: it puts these rows' targets as far as another map does."""
    everyone, (listed,) = streamed.with_neighbors(rows, targets)
    own, other = (
        pairwise.listed(
            streamed.gather(population, everyone, space), listed, active_threads()
        ).sum()
        for space in (LinearMap(each).transform_in_float64 for each in (L, like))
    )
    return L * np.sqrt(other / own) if own and other else L
