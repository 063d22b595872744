"""Mahalanobis metric for clustering."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._core.lbfgs import inner
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.from_tuples import Descent, FromTuples, start_in
from fastml._numerics.basis import Basis
from fastml._numerics.optimize.edges import Edges, whitened_lbfgs
from fastml._numerics.optimize.solvers import Steps, lbfgs
from fastml._numerics.parameters import BOOLEAN
from fastml._numerics.products import embed
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Seed

# Of each column's spread between non-matches. It bounds the metric along a direction in which
# no match differs.
_RIDGE = 1e-9


class SpreadRatio:
    """The matches' mean squared distance, over the square of the others' mean distance.

    It ignores the map's scale, so its least value solves the paper's problem, which caps one
    of the two and optimizes the other.
    """

    def __init__(self, X: Array, pairs: Pairs) -> None:
        near, far = (pairs.weights * kind for kind in (pairs.similar, ~pairs.similar))
        if not (near.any() and far.any()):
            raise ValueError("MMC needs both pairs that match and pairs that do not.")
        self.shares = far[far > 0] / far.sum()
        self.far = Edges(X, pairs.indices[far > 0])
        self.mean_far = self.far.objective(self._mean_length)
        self.scatter = Edges(X, pairs.indices[near > 0]).scatter(near[near > 0] / near.sum())
        spreads = self.far.scatter(self.shares).diagonal().clip(0)
        self.scatter += np.diag(_RIDGE * np.where(spreads > 0, spreads, spreads.max() or 1))

    def _mean_length(self, squared: Array) -> tuple[float, Array]:
        lengths = np.sqrt(squared)
        slopes = np.divide(self.shares, 2 * lengths, out=np.zeros_like(lengths), where=lengths > 0)
        return self.shares @ lengths, slopes

    def mean_near(self, A: Array) -> float:
        """The matches' mean squared distance."""
        return inner(A, embed(self.scatter, A))

    def __call__(self, A: Array) -> tuple[float, Array]:
        far, far_gradient = self.mean_far(A)
        if not far > 0:
            return np.inf, np.zeros_like(A)
        pull = embed(self.scatter, A) / far**2
        ratio = inner(A, pull)
        return ratio, 2 * (pull - ratio / far * far_gradient)

    def steps(self, start: Array, *, diagonal: bool) -> Steps:
        """Improving maps, of any scale."""
        if not self.far.squared_lengths(start).any():
            return iter([(start, 0.0)])  # every non-match is of two equal rows
        if not diagonal:
            return whitened_lbfgs(self, start, self.scatter)
        spreads = np.sqrt(self.scatter.diagonal())

        def by_diagonal(scaled: Array) -> tuple[float, Array]:
            value, gradient = self(np.diag(scaled / spreads))
            return value, gradient.diagonal() / spreads

        scaled_steps = lbfgs(by_diagonal, np.linalg.norm(start, axis=1) * spreads)
        return ((np.diag(scaled / spreads), value) for scaled, value in scaled_steps)


class MMC(FromTuples):
    """Mahalanobis metric for clustering (Xing et al., 2002), from classes or `Pairs`.

    It makes the matches' mean squared distance as small as it can, for a fixed mean distance
    between the other pairs. The best such metric keeps very few directions. That suits k-means
    on compact classes, but seldom neighbours, so by default it stops short where that does harm.

    Parameters
    ----------
    diagonal : bool, default=False
        Learn only a weight for each column.
    n_components, n_constraints, standardize, early_stopping, max_iter, tol
        As in `ITML`.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, scaled so that the pairs that do not match keep their mean distance. It is diagonal,
        or else ordered by the variance of its outputs.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> from fastml import MMC, Pairs
    >>> X = [[0, 0], [9, 1], [1, 4], [8, 4]]
    >>> pairs = Pairs([[0, 1], [2, 3], [0, 2]], similar=[True, True, False])
    >>> MMC(diagonal=True).fit(X, pairs).components_.diagonal().round(2)
    array([0.  , 1.03])
    """

    learns_from = (Labels, Pairs)
    parameter_rules = {"diagonal": BOOLEAN}
    diagonal: bool

    def __init__(
        self,
        n_components: int | None = None,
        *,
        diagonal: bool = False,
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

    def _solve(self, problem: Problem) -> Fit:
        X, tuples = self._tuples(problem, check_random_state(self.random_state))
        basis = Basis.isometric(X, standardize=self.standardize, by_column=self.diagonal)
        ratio = SpreadRatio(basis.values, tuples)
        plain = ratio.mean_far(np.eye(basis.values.shape[1]))[0] or 1

        def rescaled(A: Array) -> Array:
            return A * (basis.unit * plain / (ratio.mean_far(A)[0] or 1))

        steps = ratio.steps(start_in(basis, X, problem.earlier), diagonal=self.diagonal)
        descent = Descent(basis, steps, rescaled, by_column=self.diagonal)
        return descent.to_fit(descent.run(problem.stopping), self.n_components)
