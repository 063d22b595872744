"""metric-learn's ITML and ITML_Supervised."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._methods.itml import itml_steps, usual_bounds
from fastml._numerics.checks import as_floats
from fastml._numerics.parameters import POSITIVE
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed, Table
from fastml.compat._priors import run, under_prior
from fastml.compat._tuples import PairLearner, PairTwin

_HARD = 1e5  # a gamma that stands in for infinity


class _Solver:
    gamma: float
    tol: float
    prior: Any

    def _learn(self, X: Array, pairs: Pairs, rng: np.random.RandomState, **options: Any) -> None:
        gamma = _HARD if self.gamma == np.inf else self.gamma
        POSITIVE.check("gamma", gamma)
        X, root = under_prior(self.prior, X, rng)
        if options["bounds"] is None:
            self.bounds_ = usual_bounds(X)
        else:
            bounds = as_floats("bounds", options["bounds"]).ravel().astype(np.float64)
            if len(bounds) != 2 or not np.all((bounds >= 0) & (bounds < np.inf)):
                raise ValueError(f"bounds must be two squared distances, not {bounds}.")
            self.bounds_ = np.where(bounds > 0, bounds, 1e-9)
        steps = itml_steps(X, pairs, self.bounds_, gamma, np.eye(len(root)))
        self.components_ = (root @ run(self, steps, self.tol).point).T


class ITML(_Solver, PairLearner):
    """metric-learn's ITML, from pairs. Its bounds are on squared distances.

    Parameters
    ----------
    gamma, max_iter, tol, prior, verbose, preprocessor, random_state
        As in metric-learn.
    convergence_threshold
        The deprecated name of `tol`.

    Attributes
    ----------
    components_, bounds_, n_iter_, threshold_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        gamma: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-3,
        prior: Any = "identity",
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        convergence_threshold: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), convergence_threshold="tol")

    def fit(  # type: ignore[override]
        self, pairs: ArrayLike, y: ArrayLike, bounds: Any = None, calibration_params: Any = None
    ) -> Self:
        """Learn from pairs (m, 2, n_features) labelled 1 or -1, and set the threshold on them."""
        return self._fit_pairs(pairs, y, calibration_params, bounds=bounds)


class ITML_Supervised(_Solver, PairTwin):
    """metric-learn's ITML, on pairs drawn from classes.

    Parameters
    ----------
    gamma, max_iter, tol, n_constraints, prior, verbose, preprocessor, random_state
        As in metric-learn.
    num_constraints
        The deprecated name of `n_constraints`.
    convergence_threshold
        The deprecated name of `tol`.

    Attributes
    ----------
    components_, bounds_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        gamma: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_constraints: int | None = None,
        prior: Any = "identity",
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_constraints: Any = "deprecated",
        convergence_threshold: Any = "deprecated",
    ) -> None:
        self._store_parameters(
            locals(), num_constraints="n_constraints", convergence_threshold="tol"
        )

    def fit(self, X: Table, y: ArrayLike, bounds: Any = None) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        return self._fit_classes(X, y, bounds=bounds)
