"""Parametric local metric learning."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import listed_triplets_objective, population_record
from fastml._methods.local_span import fit_span, require_local_memory
from fastml._methods.plml import stages
from fastml._model.maps.local import BlendedMap
from fastml._numerics.clusters import cluster_centres
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.parameters import COUNT, NON_NEGATIVE
from fastml._numerics.population import Population
from fastml._numerics.search.index import RowIndex
from fastml._typing import Seed
from fastml.base import WithComponents


class PLML(Method, WithComponents):
    """Parametric local metric learning (Wang, Woznica and Kalousis, 2012).

    Row i's metric is ``sum_b W_ib M_b``, over k-means anchors U. First the weights W, rows on
    the simplex, minimize ``|X - W U|**2 + locality tr(W G) + smoothness tr(W' D W)``, with G the
    squared distances to the anchors and D a neighbour graph's Laplacian. Then the M_b minimize
    ``alpha sum |M_b|**2 + pull_weight sum(D_ij) + sum(max(0, 1 + D_ij - D_il))``, with D squared
    distances under row i's metric. Rows are first scaled to a total variance of 1.

    A query takes the weights of its nearest training row. Distances are not symmetric, and
    there is no `transform`.

    Parameters
    ----------
    n_anchors : int, default=20
        The anchors, if there are as many distinct rows.
    locality, smoothness : float, default=1.0 and 100.0
        The first stage's weights.
    alpha, pull_weight : float, default=0.1 and 1.0
        The second stage's.
    n_neighbors, n_impostors, standardize, early_stopping, max_queries, max_iter, tol
        As in `SBFIML`.
    warm_start : bool, default=False
        Start from the earlier fit's anchors, scaling and metrics.
    callback, verbose, random_state, n_threads
        As in `SBFIML`.

    Attributes
    ----------
    components_ : ndarray of shape (n_anchors, r, r)
        Factors with ``M_b = L_b' L_b``, in scaled coordinates; r is n_features, or the rank of
        fewer rows. `metric_tensor` gives metrics in the units of X.
    objective_, objective_error_, objective_history_, n_iter_, converged_
        The second stage's, as in `SBFIML`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import PLML
    >>> X, y = load_wine(return_X_y=True)
    >>> PLML(5, random_state=0).fit(X, y).metric_tensor(X[:2]).shape
    (2, 13, 13)
    """

    parameter_rules = {
        "n_anchors": COUNT,
        "locality": NON_NEGATIVE,
        "smoothness": NON_NEGATIVE,
        "alpha": NON_NEGATIVE,
        "pull_weight": NON_NEGATIVE,
        "n_neighbors": COUNT,
        "n_impostors": COUNT,
    }
    _streams = _grows_samples = True
    n_anchors: int
    locality: float
    smoothness: float
    alpha: float
    pull_weight: float
    n_impostors: int

    def __init__(
        self,
        n_anchors: int = 20,
        *,
        locality: float = 1.0,
        smoothness: float = 100.0,
        alpha: float = 0.1,
        pull_weight: float = 1.0,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_queries: int | str | None = "auto",
        max_iter: int = 300,
        tol: float = 1e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _resumable(self, earlier: Any) -> Any:
        return earlier if earlier and isinstance(earlier._map_, BlendedMap) else None

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        return self._run(problem)  # a local map, like any other of this learner's

    def _solve(self, problem: Problem) -> Fit:
        train = problem.train
        if problem.earlier:
            earlier = problem.earlier._map_
            span, anchors, start = earlier.span, earlier.anchors, earlier.components
            if len(anchors) != min(self.n_anchors, len(earlier.rows)):
                raise ValueError("warm_start keeps the earlier anchors, but n_anchors has changed.")
            points = span.transform(train.X)
        else:
            n, d = train.X.shape
            solver, embeddings = 20, 3 * n / min(n, d)  # for each anchor, in square matrices
            advice = "Lower n_anchors, or reduce the features."
            require_local_memory("PLML", train.X, self.n_anchors * (solver + embeddings), advice)
            span, start = fit_span(train.X, self.standardize), None
            points, rng = span.transform(train.X), check_random_state(self.random_state)
            anchors = cluster_centres(points, min(self.n_anchors, n), rng)
        weights = stages.anchor_weights(points, anchors, self.locality, self.smoothness)
        # A query takes the weights of the first of equal rows, so the fit must use those too.
        weights = weights[RowIndex(points).query(points, 1)[1][:, 0]]
        bases = stages.Bases(points, train, weights, self.n_neighbors, self.n_impostors)
        solution = bases.solve(self.alpha, self.pull_weight, start, problem.stopping)
        fitted = BlendedMap(span, anchors, solution.point, points, weights)

        def describe(population: Population) -> dict[str, Any]:
            value, error = listed_triplets_objective(
                population,
                fitted,
                Loss("sqeuclidean", 1.0, self.pull_weight),
                space=span.transform,
                distance="sqeuclidean",
                counts=(self.n_neighbors, self.n_impostors),
            )
            value += self.alpha * np.sum(fitted.anchor_metrics**2)
            return population_record(solution, len(population) / len(train), value, error)

        return replace(Fit.of(fitted, solution, objective_error_=0.0), describe=describe)
