"""metric-learn's LSML and LSML_Supervised."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._methods.lsml import lsml_steps
from fastml._numerics.optimize.edges import Edges
from fastml._tasks.tuples import Quadruplets, draw_quadruplets, on_named_rows
from fastml._typing import Array, Seed, Table
from fastml.compat._priors import run, under_prior
from fastml.compat._tuples import FromClasses, QuadrupletLearner


class _Solver:
    tol: float
    prior: Any

    def _learn(self, X: Array, quadruplets: Quadruplets, rng: np.random.RandomState) -> None:
        X, root = under_prior(self.prior, X, rng)
        self.w_ = quadruplets.weights / quadruplets.weights.sum()
        steps = lsml_steps(Edges(X, quadruplets.indices.reshape(-1, 2)), self.w_, np.eye(len(root)))
        self.components_ = (root @ run(self, steps, self.tol).point).T


class LSML(_Solver, QuadrupletLearner):
    """metric-learn's LSML, from quadruplets whose weights are scaled to sum to 1.

    Parameters
    ----------
    tol, max_iter, prior, verbose, preprocessor, random_state
        As in metric-learn.

    Attributes
    ----------
    components_, w_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    random_state: Seed

    def __init__(
        self,
        tol: float = 1e-3,
        max_iter: int = 1000,
        prior: Any = "identity",
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, quadruplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Learn from quadruplets (m, 4, n_features), or (m, 4) identifiers."""
        with self._fitting():
            rows, numbers = self._training_tuples(quadruplets)
            self._learn(rows, Quadruplets(numbers, weights), check_random_state(self.random_state))
        return self


class LSML_Supervised(_Solver, FromClasses):
    """metric-learn's LSML, on quadruplets drawn from classes.

    Parameters
    ----------
    tol, max_iter, prior, n_constraints, weights, verbose, preprocessor, random_state
        As in metric-learn.
    num_constraints
        The deprecated name of `n_constraints`.

    Attributes
    ----------
    components_, w_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    weights: Any
    random_state: Seed

    def __init__(
        self,
        tol: float = 1e-3,
        max_iter: int = 1000,
        prior: Any = "identity",
        n_constraints: int | None = None,
        weights: Any = None,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_constraints: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), num_constraints="n_constraints")

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            (rows, codes), rng = self._labelled(X, y), check_random_state(self.random_state)
            rows, drawn = on_named_rows(rows, draw_quadruplets(codes, self._count(codes), rng))
            self._learn(rows, Quadruplets(drawn.indices, self.weights), rng)
        return self
