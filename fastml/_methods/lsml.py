"""Least squared-residual metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.from_tuples import Descent, FromTuples, start_in
from fastml._numerics.basis import Basis
from fastml._numerics.optimize.edges import EdgeLoss, Edges, near_identity, whitened_lbfgs
from fastml._numerics.optimize.solvers import Steps
from fastml._numerics.parameters import POSITIVE
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import (
    Pairs,
    Quadruplets,
    Triplets,
    Tuples,
    as_quadruplets,
    draw_quadruplets,
)
from fastml._typing import Array, Seed


def residual_loss(weights: Array) -> EdgeLoss:
    """The sum of weight [near - far]+^2, for edges listed as near, far, near, far, ..."""

    def loss(squared: Array) -> tuple[float, Array]:
        lengths = np.sqrt(squared).reshape(-1, 2)
        residuals = np.maximum(lengths[:, 0] - lengths[:, 1], 0)
        pulls = weights * residuals
        slopes = np.divide(pulls[:, None], lengths, out=lengths, where=lengths > 0)
        slopes[:, 1] *= -1
        return pulls @ residuals, slopes.ravel()

    return loss


def lsml_steps(edges: Edges, weights: Array, start: Array) -> Steps:
    """Improving maps of rows whose prior is the identity. Each weight is for two edges."""
    loss = residual_loss(weights)
    pulls = np.maximum(loss(edges.squared_lengths())[1], 0)
    curvature = np.eye(len(start)) + edges.scatter(pulls)
    return whitened_lbfgs(near_identity(edges.objective(loss)), start, curvature)


class LSML(FromTuples):
    """Least squared-residual metric learning (Liu et al., 2012), from comparisons of distances.

    It takes classes, `Quadruplets`, `Triplets` or `Pairs`, of which each match is set against a
    random other pair. It stays near a prior metric, by the LogDet divergence, and pays the
    square of the amount by which each pair that should be the nearer is the farther.

    Parameters
    ----------
    gamma : float, default=10.0
        The weight of each squared residual, in units of the pairs' mean squared distance under
        the prior. Lower it if the fit memorizes.
    n_components, prior, n_constraints, standardize, early_stopping, max_iter, tol
        As in `ITML`.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> from fastml import LSML, Quadruplets
    >>> X = [[0, 0], [9, 1], [1, 4], [8, 4]]
    >>> lsml = LSML().fit(X, Quadruplets([[0, 1, 0, 2], [2, 3, 1, 3]]))
    >>> lsml.get_mahalanobis_matrix().diagonal().round(1)
    array([0.4, 1.6])
    """

    learns_from = (Labels, Quadruplets, Triplets, Pairs)
    parameter_rules = {"gamma": POSITIVE}
    gamma: float
    prior: Any

    def __init__(
        self,
        n_components: int | None = None,
        *,
        gamma: float = 10.0,
        prior: Any = "identity",
        n_constraints: int | str = "auto",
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
        return draw_quadruplets(train.codes, self._count(train), rng)

    def _solve(self, problem: Problem) -> Fit:
        X, tuples = self._tuples(problem, rng := check_random_state(self.random_state))
        basis = Basis.under(self.prior, X, standardize=self.standardize)
        comparisons = as_quadruplets(tuples, rng)
        edges = Edges(basis.values, comparisons.indices.reshape(-1, 2))
        weights = self.gamma * comparisons.weights / edges.mean_square(comparisons.weights)
        steps = lsml_steps(edges, weights, start_in(basis, X, problem.earlier))
        descent = Descent(basis, steps, lambda A: A * basis.unit)
        return descent.to_fit(descent.run(problem.stopping), self.n_components)
