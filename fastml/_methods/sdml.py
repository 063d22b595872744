"""Sparse high-dimensional metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from fastml._core import glasso
from fastml._core.threads import active_threads
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.from_tuples import Descent, FromTuples, start_in
from fastml._numerics.basis import Basis, metric_root
from fastml._numerics.optimize.edges import Edges
from fastml._numerics.optimize.solvers import Steps
from fastml._numerics.parameters import AUTO, NON_NEGATIVE
from fastml._numerics.scatter import is_definite, scatter
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed


class UnboundedError(ValueError):
    """The objective falls without limit as the metric grows."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(
            "SDML's objective has no least value: the pairs that do not match outweigh the prior. "
            'Lower the balance; fastml.SDML(balance="auto") finds one that is safe.'
        )


def signed_scatter(X: Array, pairs: Pairs) -> Array:
    """K: the scatter of the matches' differences, less that of the others'."""
    return Edges(X, pairs.indices).scatter(np.where(pairs.similar, pairs.weights, -pairs.weights))


def safe_balance(K: Array, inverse_prior: Array) -> float:
    """Half of the balance at which inverse_prior + balance K stops being positive definite.

    If that is never, or only far off, the metric may shrink a direction by about fifty times.
    """
    ratios = linalg.eigh(K, inverse_prior, eigvals_only=True)
    return 0.5 / (max(-ratios[0], ratios[-1] / 100) or 1)


def _unpenalized(P: Array) -> Array:
    values, vectors = np.linalg.eigh(P)
    if values[0] < 1e-10:
        return np.eye(len(P))
    return scatter(np.ascontiguousarray((vectors / np.sqrt(values)).T))


def sdml_steps(P: Array, sparsity: float, start: Array | None = None) -> Steps:
    """Improving matrices M, for tr(P M) - log det M + sparsity |M off its diagonal|_1.

    By default they start from the optimum without the penalty, if there is one.
    """
    if not (P.diagonal() > 0).all():
        raise UnboundedError
    spreads = np.sqrt(P.diagonal())
    units = np.outer(spreads, spreads)
    P, penalty = P / units, sparsity / units
    M = _unpenalized(P) if start is None else start * units
    np.fill_diagonal(penalty, 0)
    duals = P + penalty * np.sign(M)
    np.fill_diagonal(duals, 0)
    while True:
        # If this part is not positive, every multiple of M is better than the last.
        linear = np.vdot(P, M) + np.vdot(penalty, np.abs(M))
        root, indefinite = linalg.lapack.dpotrf(M)
        if indefinite or not 0 < linear < np.inf:
            raise UnboundedError
        yield M / units, linear - 2 * np.log(root.diagonal() / spreads).sum()
        glasso.sweep(M, duals, P, penalty, active_threads())


class SDML(FromTuples):
    """Sparse metric learning (Qi et al., 2009), from classes or `Pairs`: an M with many zeros.

    It minimizes ``tr((inv(prior) + balance K) M) - log det M``, plus `sparsity` times the sum of
    ``|M|`` off the diagonal. K is the scatter of the matches' differences less the others'.

    Parameters
    ----------
    balance : float or "auto", default="auto"
        The weight of the pairs, against the prior. Past some value the objective has no
        minimum, which is an error. "auto" is half of the largest that is always safe.
    sparsity : float, default=0.01
        The weight of the penalty.
    n_components, prior, n_constraints, standardize, early_stopping, max_iter, tol
        As in `ITML`, but the prior must be invertible.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, which by default is M's Cholesky factor.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import SDML
    >>> sdml = SDML(sparsity=0.05, standardize=True, random_state=0)
    >>> M = sdml.fit(*load_wine(return_X_y=True)).get_mahalanobis_matrix()
    >>> bool((abs(M) < 1e-12).mean() > 0.5)
    True
    """

    learns_from = (Labels, Pairs)
    parameter_rules = {"balance": AUTO | NON_NEGATIVE, "sparsity": NON_NEGATIVE}
    balance: float | str
    sparsity: float
    prior: Any

    def __init__(
        self,
        n_components: int | None = None,
        *,
        balance: float | str = "auto",
        sparsity: float = 0.01,
        prior: Any = "identity",
        n_constraints: int | str = "auto",
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _inverse_prior(self, basis: Basis) -> Array:
        """Of the columns as given, or as standardized."""
        (n, d), factors = basis.values.shape, basis.factors * basis.unit
        if not isinstance(self.prior, str):
            root = metric_root("prior", self.prior, d) / np.where(factors, factors, 1)[:, None]
            inverse = linalg.pinvh(root @ root.T)
        elif self.prior == "covariance":
            inverse = scatter(basis.values) * basis.unit**2 / (n - 1) + np.diag(factors == 0)
        else:
            return np.eye(d)
        if not is_definite(inverse):
            raise np.linalg.LinAlgError("SDML's prior must be invertible, and this one is not.")
        return inverse

    def _solve(self, problem: Problem) -> Fit:
        X, tuples = self._tuples(problem, check_random_state(self.random_state))
        basis = Basis.isometric(X, standardize=self.standardize, by_column=True)
        K, inverse_prior = signed_scatter(basis.values, tuples), self._inverse_prior(basis)
        given = self.balance
        balance = (
            safe_balance(K, inverse_prior) if isinstance(given, str) else given * basis.unit**2
        )
        start = None
        if problem.earlier:
            A = start_in(basis, X, problem.earlier)
            start = A @ A.T
        steps = sdml_steps(inverse_prior + balance * K, self.sparsity, start)
        descent = Descent(
            basis, steps, lambda M: np.linalg.cholesky(M) * basis.unit, by_column=True
        )
        return descent.to_fit(descent.run(problem.stopping), self.n_components)
