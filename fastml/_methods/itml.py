"""Information-theoretic metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.from_tuples import Descent, FromTuples, start_in
from fastml._numerics.basis import Basis
from fastml._numerics.optimize.edges import EdgeLoss, Edges, near_identity, whitened_lbfgs
from fastml._numerics.optimize.solvers import Steps, Stopping, descend
from fastml._numerics.parameters import AUTO, POSITIVE, Rule, list_of, number
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Pairs, draw_partners
from fastml._typing import Array, Seed

_BOUND_SAMPLE = 10_000  # pairs, of which 500 lie beyond each default bound
_SOFT = 30  # the greatest gamma that needs no approach
_ROUGHLY = Stopping(max_iter=200, tol=1e-5)
_DISTANCES = list_of(number(lambda value: 1e-150 < value < 1e150, "above 0"))
_BOUNDS = Rule(
    lambda value: _DISTANCES.accepts(value) and len(value) == 2, "two positive distances"
)


def usual_bounds(X: Array) -> Array:
    """The 5th and 95th percentiles of the squared distances between unequal rows."""
    everyone = np.zeros(len(X), np.int64)
    ends = draw_partners(everyone, _BOUND_SAMPLE, same=True, rng=np.random.RandomState(0))
    squared = Edges(X, ends).squared_lengths()
    return np.percentile(squared[squared > 0], [5, 95]) if squared.any() else np.ones(2)


def slack_loss(bounds: Array, similar: Array, weights: Array) -> EdgeLoss:
    """The sum of weight (r - 1 - log r) over the violated bounds, for r = length / bound."""
    least, greatest = np.where(similar, 1, 1e-300), np.where(similar, np.inf, 1)

    def loss(squared: Array) -> tuple[float, Array]:
        ratio = np.clip(squared / bounds, least, greatest)
        return float(weights @ (ratio - 1 - np.log(ratio))), weights / bounds * (1 - 1 / ratio)

    return loss


def itml_steps(X: Array, pairs: Pairs, bounds: Array, gamma: float, start: Array) -> Steps:
    """Improving maps of rows whose prior is the identity; `bounds` are squared.

    The paper's slack is at its best where it equals the bound or, if that is violated, the
    pair's length. What remains is smooth, so L-BFGS replaces the cyclic projections.
    """
    edges, limits = Edges(X, pairs.indices), np.where(pairs.similar, bounds[0], bounds[1])
    # No metric parts two equal rows: their term is an infinite constant.
    weights = gamma * pairs.weights * (edges.squared_lengths() > 1e-24 * limits)
    identity, pull = np.eye(len(start)), edges.scatter(weights * pairs.similar / limits)

    def steps(share: float, point: Array) -> Steps:
        loss = slack_loss(limits, pairs.similar, share * weights)
        return whitened_lbfgs(near_identity(edges.objective(loss)), point, identity + share * pull)

    # Stiff bounds make a narrow valley, which is best entered from the optima of softer ones.
    share, point = _SOFT / max(weights.mean(), _SOFT), start
    if share < 1:
        yield (best := next(steps(1, start)))
        while share < 1:
            point, share = descend(steps(share, point), _ROUGHLY).point, share * 10
        start = min(best, next(steps(1, point)), key=lambda step: step[1])[0]
    yield from steps(1, start)


class ITML(FromTuples):
    """Information-theoretic metric learning (Davis et al., 2007), from classes or `Pairs`.

    It stays as near to a prior metric as it can, by the LogDet divergence, while it brings
    matches within one bound and moves the other pairs beyond another.

    Parameters
    ----------
    n_components : int, optional
        After the fit, keep this many of the outputs that vary most. By default, all.
    gamma : float, default=1.0
        The weight of each violated bound, against the prior. Lower it if the fit memorizes.
    bounds : (float, float) or "auto", default="auto"
        The distances, not squared, that matches should be within and the others beyond. "auto"
        is the 5th and 95th percentiles of the distances between rows, under the prior.
    prior : {"identity", "covariance"} or array of shape (n_features, n_features)
        The plain metric, which is the default; or `Covariance`'s; or any M.
    n_constraints : int or "auto", default="auto"
        How many pairs of each kind are drawn from classes. "auto" is the greater of
        ``20 * n_classes**2`` and ``5 * n_samples``, up to 200,000.
    standardize : bool or "auto", default="auto"
        As in `LMNN`.
    early_stopping : bool or "auto", default="auto"
        As in `LMNN`.
    max_iter : int, default=500
        The most iterations.
    tol : float, default=1e-4
        The fit ends when an iteration gains less than this share of the objective.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    bounds_ : ndarray of shape (2,)
        The bounds that were used.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> from fastml import ITML, Pairs
    >>> X = [[0, 0], [9, 1], [1, 4], [8, 4]]
    >>> itml = ITML().fit(X, Pairs([[0, 1], [2, 3], [0, 2]], similar=[True, True, False]))
    >>> int(itml.pairwise_distances(X[:1], X[1:]).argmin()) + 1  # plainly, row 2 is the nearest
    1
    """

    learns_from = (Labels, Pairs)
    parameter_rules = {"gamma": POSITIVE, "bounds": AUTO | _BOUNDS}
    gamma: float
    bounds: Any
    prior: Any

    def __init__(
        self,
        n_components: int | None = None,
        *,
        gamma: float = 1.0,
        bounds: Any = "auto",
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

    def _solve(self, problem: Problem) -> Fit:
        X, tuples = self._tuples(problem, check_random_state(self.random_state))
        basis = Basis.under(self.prior, X, standardize=self.standardize)
        if isinstance(self.bounds, str):
            bounds = np.sqrt(usual_bounds(basis.values)) * basis.unit
        else:
            bounds = np.array(self.bounds, np.float64)
        squared = (bounds / basis.unit) ** 2
        steps = itml_steps(
            basis.values, tuples, squared, self.gamma, start_in(basis, X, problem.earlier)
        )
        descent = Descent(basis, steps, lambda A: A * basis.unit)
        return descent.to_fit(descent.run(problem.stopping), self.n_components, bounds_=bounds)
