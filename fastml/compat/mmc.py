"""metric-learn's MMC and MMC_Supervised."""

from typing import Any

import numpy as np

from fastml._methods.mmc import SpreadRatio
from fastml._numerics.parameters import POSITIVE
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed
from fastml.compat._fits import centred
from fastml.compat._priors import prior_root, run
from fastml.compat._tuples import PairLearner, PairTwin

_BUDGET = 0.01  # the matches' squared distances, as a share of those at the start


class _Solver:
    tol: float
    init: Any
    diagonal: bool
    diagonal_c: float

    def _learn(self, X: Array, pairs: Pairs, rng: np.random.RandomState, **options: Any) -> None:
        POSITIVE.check("diagonal_c", self.diagonal_c)
        X = centred(X)
        start, ratio = prior_root("init", self.init, X, rng, definite=False), SpreadRatio(X, pairs)
        solution = run(self, ratio.steps(start, diagonal=self.diagonal), self.tol)
        if self.diagonal:  # the scale at which sum(near^2) - c log sum(far) is least
            budget = self.diagonal_c / (2 * pairs.similar.sum())
        else:
            budget = _BUDGET * ratio.mean_near(start)
        self.components_ = solution.point.T * np.sqrt(
            budget / (ratio.mean_near(solution.point) or 1)
        )
        self.A_ = self.components_.T @ self.components_
        self.converged_ = solution.status == "converged"


class MMC(_Solver, PairLearner):
    """metric-learn's MMC, from pairs.

    Parameters
    ----------
    max_iter, tol, init, diagonal, diagonal_c, verbose, preprocessor, random_state
        As in metric-learn.
    max_proj
        Of no effect: the solver needs no projections.
    convergence_threshold
        The deprecated name of `tol`.

    Attributes
    ----------
    components_, A_, converged_, n_iter_, threshold_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        max_iter: int = 100,
        max_proj: int = 10000,
        tol: float = 1e-3,
        init: Any = "identity",
        diagonal: bool = False,
        diagonal_c: float = 1.0,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        convergence_threshold: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), convergence_threshold="tol")


class MMC_Supervised(_Solver, PairTwin):
    """metric-learn's MMC, on pairs drawn from classes.

    Parameters
    ----------
    max_iter, tol, n_constraints, init, diagonal, diagonal_c, verbose, preprocessor, random_state
        As in metric-learn.
    max_proj
        Of no effect: the solver needs no projections.
    num_constraints
        The deprecated name of `n_constraints`.
    convergence_threshold
        The deprecated name of `tol`.

    Attributes
    ----------
    components_, A_, converged_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        max_iter: int = 100,
        max_proj: int = 10000,
        tol: float = 1e-6,
        n_constraints: int | None = None,
        init: Any = "identity",
        diagonal: bool = False,
        diagonal_c: float = 1.0,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_constraints: Any = "deprecated",
        convergence_threshold: Any = "deprecated",
    ) -> None:
        self._store_parameters(
            locals(), num_constraints="n_constraints", convergence_threshold="tol"
        )
