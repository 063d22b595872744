"""metric-learn's SDML and SDML_Supervised."""

from typing import Any

import numpy as np

from fastml._methods.sdml import UnboundedError, safe_balance, sdml_steps, signed_scatter
from fastml._numerics.optimize.solvers import Stopping, descend
from fastml._numerics.parameters import NON_NEGATIVE
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed
from fastml.compat._fits import centred
from fastml.compat._priors import prior_root
from fastml.compat._tuples import PairLearner, PairTwin

_STOPPING = Stopping(max_iter=1000, tol=1e-8)


class _Solver:
    balance_param: float
    sparsity_param: float
    prior: Any

    def _learn(self, X: Array, pairs: Pairs, rng: np.random.RandomState, **options: Any) -> None:
        NON_NEGATIVE.check("balance_param", self.balance_param)
        NON_NEGATIVE.check("sparsity_param", self.sparsity_param)
        X = centred(X)
        inverse_root = np.linalg.inv(prior_root("prior", self.prior, X, rng))
        K, inverse_prior = signed_scatter(X, pairs), inverse_root.T @ inverse_root
        steps = sdml_steps(inverse_prior + self.balance_param * K, self.sparsity_param)
        try:
            self.components_ = np.linalg.cholesky(descend(steps, _STOPPING, len(K)).point).T
        except UnboundedError:
            raise RuntimeError(
                f"SDML's objective has no least value at balance_param={self.balance_param}. "
                f"These pairs allow balance_param={safe_balance(K, inverse_prior):.2g}."
            ) from None


class SDML(_Solver, PairLearner):
    """metric-learn's SDML, from pairs.

    Parameters
    ----------
    balance_param, sparsity_param, prior, verbose, preprocessor, random_state
        As in metric-learn.

    Attributes
    ----------
    components_, threshold_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        balance_param: float = 0.5,
        sparsity_param: float = 0.01,
        prior: Any = "identity",
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())


class SDML_Supervised(_Solver, PairTwin):
    """metric-learn's SDML, on pairs drawn from classes.

    Parameters
    ----------
    balance_param, sparsity_param, prior, n_constraints, verbose, preprocessor, random_state
        As in metric-learn.
    num_constraints
        The deprecated name of `n_constraints`.

    Attributes
    ----------
    components_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        balance_param: float = 0.5,
        sparsity_param: float = 0.01,
        prior: Any = "identity",
        n_constraints: int | None = None,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
        num_constraints: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), num_constraints="n_constraints")
