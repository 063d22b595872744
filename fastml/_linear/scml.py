"""Sparse compositional metric learning."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.preprocessing import normalize

from fastml._core.edges import hinge
from fastml._core.products import cross_product
from fastml._data.checks import as_matrix
from fastml._data.parameters import ARRAY, AUTO, COUNT, NON_NEGATIVE
from fastml._data.products import embed
from fastml._data.scaling import scale_columns
from fastml._data.supervision import Labels
from fastml._data.training import TrainingSet
from fastml._data.tuples import (
    Pairs,
    Quadruplets,
    Triplets,
    Tuples,
    as_quadruplets,
    neighbor_triplets,
)
from fastml._linear.frame import Frame
from fastml._linear.from_tuples import Descent, FromTuples
from fastml._linear.scatter import scatter
from fastml._maps.scaler import Scaler
from fastml._optimize.edges import Edges
from fastml._optimize.solvers import WINDOW, Solution, Steps, lbfgs
from fastml._runtime.threads import active_threads
from fastml._search.classes import ClassSearch
from fastml._search.index import RowIndex
from fastml._typing import Array, Rows, Seed

BASES_PER_FEATURE = 10
_REGION_ROWS = 50
_RIDGE = 0.01  # of the mean variance of a region's near differences
_BLURS = 0.5 * 0.2 ** np.arange(10)  # half-widths of the hinge's rounded corner, in margins
_SETTLED = 1e-3  # a window's gain, as a share of the bound's surplus, that ends a blur
_NEGLIGIBLE = 10 ** np.linspace(-1, -8, 8)  # shares of the largest weight


def local_discriminants(
    X: Array, comparisons: Quadruplets, n_bases: int, rng: np.random.RandomState
) -> Array:
    """Unit rows (n_bases, d): the Fisher axes of the comparisons in small regions of the data.

    A region is the anchors nearest to a random one. Its axes are those along which its far
    differences spread most, against its near ones.
    """
    d, listed = X.shape[1], comparisons.indices[comparisons.weights > 0]
    listed = listed[np.argsort(listed[:, 0], kind="stable")]
    anchors, first, counts = np.unique(listed[:, 0], return_index=True, return_counts=True)
    n_axes, n_sampled = max(1, d // 4), 4 * d + 100
    centres = X[rng.choice(anchors, -(-n_bases // n_axes))]
    axes = []
    for region in RowIndex(X[anchors]).query(centres, min(_REGION_ROWS, len(anchors)))[1]:
        members = np.resize(region, n_sampled)
        a, b, c, e = X[listed[first[members] + rng.randint(counts[members])].T]
        within = scatter(a - b)
        within[np.diag_indices(d)] += _RIDGE * within.diagonal().mean() or 1
        axes.append(linalg.eigh(scatter(c - e), within, check_finite=False)[1][:, -n_axes:])
    bases = np.hstack(axes).T[-n_bases:]
    return np.ascontiguousarray(bases / np.linalg.norm(bases, axis=1, keepdims=True))


def checked_bases(name: str, bases: Any, n_features: int) -> Array:
    """A user's bases, in float64."""
    checked = as_matrix(name, bases).astype(np.float64)
    if checked.shape[1] != n_features or not checked.any():
        raise ValueError(
            f"{name} must have shape (n_bases, {n_features}) and not be zero, but its shape is "
            f"{checked.shape}."
        )
    return checked


class CompositionLoss:
    """The mean hinge under M = sum_k w_k b_k' b_k, plus sum_k w_k times `beta`.

    The variable is s, with w_k = s_k^2 / (the edges' mean square along b_k). That keeps w
    non-negative without a constraint, and gives every basis the same leverage.
    """

    def __init__(self, X: Array, comparisons: Quadruplets, bases: Array, beta: float) -> None:
        keys = comparisons.indices[:, ::2] * len(X) + comparisons.indices[:, 1::2]
        keys, rivals = np.unique(keys, return_inverse=True)  # triplets share their edges
        self.rivals = rivals.reshape(-1, 2).astype(np.int64, copy=False)
        self.edges = Edges(X, np.column_stack(np.divmod(keys, len(X))))
        self.shares = comparisons.weights / comparisons.weights.sum()
        usage = np.bincount(self.rivals.ravel(), np.repeat(self.shares / 2, 2))
        squares = _quadratic_forms(bases, self.edges.scatter(usage))
        useful = squares > 1e-18 * squares.max()
        self.leverage = np.divide(1, squares, out=np.zeros_like(squares), where=useful)
        self.bases, self.beta = bases * np.sqrt(self.leverage)[:, None], beta
        self.latest = np.empty(0), np.inf

    def weights(self, s: Array) -> Array:
        """W."""
        return s * s * self.leverage

    def variable(self, weights: Array) -> Array:
        """S."""
        return np.sqrt(weights / np.where(self.leverage > 0, self.leverage, np.inf))

    def map(self, s: Array) -> Array:
        """A of shape (d, d), with A A' = M."""
        scaled = self.bases * s[:, None]
        values, vectors = np.linalg.eigh(cross_product(scaled, scaled, active_threads()))
        return np.ascontiguousarray(vectors * np.sqrt(values.clip(0)))

    def _values(self, s: Array, blur: float = 0.0) -> tuple[float, float, Array]:
        """The objective, its smooth bound, and the bound's slope by each edge's length."""
        lengths, penalty = (
            self.edges.squared_lengths(self.map(s)),
            self.beta * self.weights(s).sum(),
        )
        mean, bound, slopes = hinge(lengths, self.rivals, self.shares, blur)
        return mean + penalty, bound + penalty, slopes

    def __call__(self, s: Array, blur: float) -> tuple[float, Array]:
        """The smooth bound and its gradient. The objective itself is left in `latest`."""
        value, bound, slopes = self._values(s, blur)
        self.latest = s, value
        by_square = _quadratic_forms(self.bases, self.edges.scatter(slopes))
        return bound, 2 * s * (by_square + self.beta * self.leverage)

    def steps(self, start: Array | None = None) -> Steps:
        """Improving s. By default all bases start alike, with edges a few margins long.

        L-BFGS jams at the hinges' corners, so it descends a smooth bound, which is tightened
        whenever it overstates the objective by more than the last steps gained.
        """
        s = np.sqrt(5 / len(self.bases)) * (self.leverage > 0) if start is None else start
        best = np.inf
        for blur in _BLURS:
            bounds = []
            for point, bound in lbfgs(partial(self, blur=blur), s):
                s, value = (
                    self.latest if self.latest[0] is point else (point, self._values(point)[0])
                )
                if value < best:
                    yield s, (best := value)
                bounds.append(bound)
                if len(bounds) > WINDOW and bounds[-1 - WINDOW] - bound < _SETTLED * (
                    bound - value
                ):
                    break

    def pruned(self, solution: Solution) -> Solution:
        """With s at 0 wherever that costs next to nothing: descent alone only nears 0."""
        s, (*earlier, value), status = solution
        for share in _NEGLIGIBLE:
            trial = s * (s * s > share * np.max(s * s))
            if (trial_value := self._values(trial)[0]) <= value * (1 + 1e-6):
                return Solution(trial, [*earlier, trial_value], status)
        return solution


def _quadratic_forms(rows: Array, matrix: Array) -> Array:
    return np.einsum("kd,kd->k", embed(rows, matrix), rows)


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
    n_neighbors: int
    n_impostors: int
    bases: Any
    beta: float
    bases_: Array
    weights_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        bases: Any = "auto",
        beta: float = 1e-4,
        standardize: bool = False,
        early_stopping: bool = False,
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

    def _descent(self, X: Rows, tuples: Tuples, rng: np.random.RandomState) -> Descent:
        frame, comparisons = Frame.of(X, standardize=self.standardize), as_quadruplets(tuples, rng)
        resume = len(getattr(self, "bases_", ())) > 0
        given: Any = self.bases_ if resume else self.bases
        if ARRAY.accepts(given) and np.ndim(given):
            bases = frame.from_components(checked_bases("bases", given, X.shape[1])).T
            bases /= np.abs(bases).max() or 1
        else:
            count = BASES_PER_FEATURE * frame.values.shape[1] if given == "auto" else given
            bases = local_discriminants(frame.values, comparisons, count, rng)
        bases = np.ascontiguousarray(normalize(bases))
        edges = Edges(frame.values, comparisons.indices.reshape(-1, 2))
        bases /= np.sqrt(edges.mean_square(comparisons.weights))
        loss = CompositionLoss(frame.values, comparisons, bases, self.beta)

        def finish(solution: Solution) -> Solution:
            solution = loss.pruned(solution)
            weights = loss.weights(solution.point)
            self.bases_ = bases[weights > 0] @ frame.basis.T
            self.weights_ = weights[weights > 0]
            return solution

        start = loss.variable(self.weights_) if resume else None
        return Descent(frame, loss.steps(start), loss.map, finish=finish)
