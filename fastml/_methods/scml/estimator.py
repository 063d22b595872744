"""Sparse compositional metric learning."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.from_tuples import Descent, FromTuples
from fastml._methods.scml.bases import BASES_PER_FEATURE, checked_bases, local_discriminants
from fastml._methods.scml.loss import CompositionLoss
from fastml._model.maps.scaler import Scaler
from fastml._numerics.basis import Basis
from fastml._numerics.optimize.edges import Edges
from fastml._numerics.parameters import ARRAY, AUTO, COUNT, NON_NEGATIVE
from fastml._numerics.scaling import scale_columns
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import (
    Pairs,
    Quadruplets,
    Triplets,
    Tuples,
    as_quadruplets,
    neighbor_triplets,
)
from fastml._typing import Seed


class SCML(FromTuples):
    """Sparse compositional metric learning (Shi et al., 2014): a few of many rank-one metrics.

    M is a non-negative sum of outer products of bases. The fit minimizes the mean of
    ``[1 + near**2 - far**2]+``, plus `beta` times the sum of the weights. It takes classes,
    `Triplets`, `Quadruplets` or `Pairs`, of which each match is set against a random other pair.

    Parameters
    ----------
    n_neighbors, n_impostors : int, default=3 and 10
        From classes, each row is compared with this many of its nearest classmates and others.
    bases : int, "auto" or array of shape (n_bases, n_features), default="auto"
        The directions, or how many to find as the Fisher axes of small regions. "auto" is 10
        for each feature.
    beta : float, default=1e-4
        The penalty. A basis has length 1 in units of the compared pairs' root mean square.
    n_components, standardize, early_stopping, max_iter, tol
        As in `ITML`.
    warm_start : bool, default=False
        Resume from the earlier fit, with the bases that it kept.
    callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    bases_ : ndarray of shape (n_kept, n_features)
        The bases whose weights are not 0.
    weights_ : ndarray of shape (n_kept,)
        Their weights: M is ``bases_.T * weights_ @ bases_``.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> from fastml import SCML, Triplets
    >>> X = [[0, 0], [9, 1], [1, 4], [8, 4]]
    >>> scml = SCML(bases=[[1, 0], [0, 1]]).fit(X, Triplets([[0, 1, 2], [3, 2, 1]]))
    >>> scml.feature_importances_.round(2)
    array([0., 1.])
    """

    learns_from = (Labels, Triplets, Quadruplets, Pairs)
    parameter_rules = {
        "n_neighbors": COUNT,
        "n_impostors": COUNT,
        "bases": AUTO | COUNT | ARRAY,
        "beta": NON_NEGATIVE,
    }
    n_impostors: int
    bases: Any
    beta: float

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        bases: Any = "auto",
        beta: float = 1e-4,
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-4,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _draw(self, train: TrainingSet, rng: np.random.RandomState) -> Tuples:
        X, most = train.X, len(train)
        if self.standardize:
            X = scale_columns(X.astype(np.float64, copy=False), Scaler.standardizing(X).factors)
        counts = min(self.n_neighbors, most), min(self.n_impostors, most)
        return neighbor_triplets(*ClassSearch.of(train).neighbors(X, *counts))

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        kept = {"bases_": plain.components, "weights_": np.ones(plain.n_outputs)}
        return self._run(replace(problem, earlier=self._with(**kept)))

    def _solve(self, problem: Problem) -> Fit:
        X, tuples = self._tuples(problem, rng := check_random_state(self.random_state))
        basis = Basis.isometric(X, standardize=self.standardize)
        comparisons = as_quadruplets(tuples, rng)
        resume = problem.earlier and len(problem.earlier.bases_)
        given: Any = problem.earlier.bases_ if resume else self.bases
        if ARRAY.accepts(given) and np.ndim(given):
            bases = basis.from_components(checked_bases("bases", given, X.shape[1])).T
            lengths = np.hypot.reduce(bases, axis=1, initial=0)
            bases /= np.abs(bases).max() or 1
        else:
            count = BASES_PER_FEATURE * basis.values.shape[1] if given == "auto" else given
            bases = local_discriminants(basis.values, comparisons, count, rng)
        bases = np.ascontiguousarray(normalize(bases))
        edges = Edges(basis.values, comparisons.indices.reshape(-1, 2))
        unit = np.sqrt(edges.mean_square(comparisons.weights))
        bases /= unit
        loss = CompositionLoss(basis.values, comparisons, bases, self.beta)
        start = loss.variable(problem.earlier.weights_ * (lengths * unit) ** 2) if resume else None
        descent = Descent(basis, loss.steps(start), loss.map)
        solution = loss.pruned(descent.run(problem.stopping))
        weights = loss.weights(solution.point)
        kept = {
            "bases_": basis.to_components(bases[weights > 0].T),
            "weights_": weights[weights > 0],
        }
        return descent.to_fit(solution, self.n_components, **kept)
