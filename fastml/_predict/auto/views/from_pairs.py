"""Linear maps from pairs: RCA, the same weighted by each axis's signal, and ITML."""

from functools import cache, partial

import numpy as np

from fastml._methods.itml import itml_steps, usual_bounds
from fastml._methods.linear.principal import thinned
from fastml._methods.rca import rca_map
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.damped import DampedMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._numerics.axes import leading_axes
from fastml._numerics.groups import linked_groups
from fastml._numerics.optimize.solvers import Stopping, descend
from fastml._numerics.products import embed
from fastml._numerics.scaling import column_moments
from fastml._numerics.scatter import leading
from fastml._predict.auto.views.view import Variants, ViewLearner, ViewProblem
from fastml._typing import Array

# The map takes 16 MB in float64, within these numbers of axes.
_MOST_AXES, _MAP_VALUES, _FEWEST_AXES = 1024, 2**21, 64
_ROWS_FOR_AXES = 20_000
# Each of its steps costs the square of the width.
_WIDEST_FOR_ITML = 128


def _learn(problem: ViewProblem) -> Variants:
    rows, task = problem.task.subset(np.arange(len(problem.task)))
    X = problem.X[rows].astype(np.float64, copy=False)
    pairs, d = task.known_pairs, X.shape[1]
    mean, some = column_moments(X)[0], thinned(X, _ROWS_FOR_AXES)
    most = int(np.clip(_MAP_VALUES // d, _FEWEST_AXES, _MOST_AXES))
    axes = leading_axes(some if problem.is_sparse else some - mean, most)[0]
    values, identity = embed(X, axes) - mean @ axes, np.eye(axes.shape[1])
    white, variances, _ = rca_map(
        values, linked_groups(pairs.indices[pairs.similar], len(rows)), None
    )

    @cache
    def itml() -> Array:
        steps = itml_steps(values, pairs, usual_bounds(values), 1 / pairs.weights.mean(), identity)
        return descend(steps, Stopping(max_iter=50, tol=1e-3)).point

    # For Gaussian things seen through white noise, this is their log-likelihood ratio (KISSME).
    signal = np.sqrt(1 - 1 / np.maximum(variances, 1))
    methods = {"centred": lambda: identity, "RCA": lambda: white, "KISSME": lambda: white * signal}
    if d <= _WIDEST_FOR_ITML:  # it alone learns from hard non-matches
        methods["ITML"] = itml

    def fit(name: str, cosine: bool) -> Map:
        A = methods[name]()
        A = leading(A, max(A.shape[1], 1))
        if len(A) < d and not problem.is_sparse:
            return _keeping_the_rest(axes, A, mean, cosine)
        L = embed(axes, A).T
        return CosineMap(L, L @ mean) if cosine else LinearMap(L)

    return {
        name + ", cosine" * cosine: partial(fit, name, cosine)
        for name in methods
        for cosine in ((True,) if name == "centred" else (False, True))
    }


def _keeping_the_rest(axes: Array, A: Array, mean: Array, cosine: bool) -> DampedMap:
    """The metric of A along the axes. New rows also vary across them, with the usual gain."""
    squares, turn = np.linalg.eigh(embed(A, A.T.copy()))
    gains = np.sqrt(squares.clip(0))
    usual = np.median(gains[gains >= 1e-6 * gains[-1]]) or 1.0
    return DampedMap(mean, embed(axes, np.ascontiguousarray(turn)), gains / usual, cosine)


CANDIDATE = ViewLearner(_learn, lambda problem: problem.task.known_pairs is not None)
