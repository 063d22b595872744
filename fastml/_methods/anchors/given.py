"""Fitting under a user's own distance or similarity, between rows or any objects.

The training objects are compared once. Their matrix is fitted as if it had been precomputed, and
the columns that became anchors are then replaced by their objects.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastml._core import search
from fastml._core.memory import require_memory
from fastml._core.threads import active_threads
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit
from fastml._methods.fitting.sampling import arrange, draw_seed
from fastml._model.maps.objects import METRIC, Metric, Objects, compared, holds_objects
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import GivenColumns, Measured, Similarity, UserFunction
from fastml._numerics.axes import relative_power
from fastml._numerics.checks import check_values
from fastml._numerics.scaling import dense
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows, Table

MOST_COMPARED = 4096  # objects: each is compared with every other, and their matrix takes 134 MB
_ROWS_TO_TELL = 50  # distances from similarities


class Comparing(Method):
    """A learner with a `metric`. If that is a function, X may be any sequence of objects."""

    parameter_rules = {"metric": METRIC}
    metric: Metric

    def _takes_objects(self, X: Table) -> bool:
        # A list may be of series that only happen to be of one length.
        return callable(self.metric) and (isinstance(X, list | tuple) or holds_objects(X))

    @property
    def _reads_objects(self) -> bool:
        similarity = getattr(vars(self).get("_map_"), "similarity", None)
        return similarity is not None and isinstance(similarity.anchors, Objects)

    def _check_training_rows(self, X: Table) -> Rows:
        if not self._takes_objects(X):
            return super()._check_training_rows(X)
        self.n_features_in_ = 1
        return Objects.of(X)

    def _check_rows(self, X: Table) -> Rows:
        return Objects.of(X) if self._reads_objects else super()._check_rows(X)

    def _explain(self, A: Rows, B: Rows) -> Array:
        if self._reads_objects:
            raise TypeError("A distance between objects has no columns to share it among.")
        return super()._explain(A, B)


def fit_compared(learner: Method, what: str, X: Any, y: Labels, earlier: Any) -> Fit:
    """The fit under the function or the name that the parameter `what` holds."""
    rows = _drawn(X, y, learner)
    items = X[rows]
    if earlier is None:
        scaler, metric = _scaling(items, getattr(learner, what), learner.standardize)
    else:
        scaler, metric = earlier._map_.scaler, _scaling(items, getattr(learner, what), False)[1]
    items = items if scaler is None else scaler.transform(items)
    n = len(rows)
    require_memory(4 * 8.0 * n * n, f"Comparing {n:,} objects with each other", "Set max_queries.")
    matrix = compared(metric, items, items, what)
    if earlier is not None:  # its anchors are further columns
        kept = earlier._map_.similarity
        matrix = np.hstack([matrix, compared(metric, items, kept.anchors, what)])
        columns = _comparing(kept, n + np.arange(len(kept)), "precomputed")
        earlier = earlier._with(_map_=replace(earlier._map_, scaler=None, similarity=columns))
    on_matrix = learner._with(standardize="auto", **{what: "precomputed"})
    fit = on_matrix._fit_rows(
        matrix, replace(y, codes=y.codes[rows], weights=y.weights[rows]), earlier
    )
    fitted: Any = fit.map
    if earlier is None:  # as ever, in the order of the user's rows
        anchors = items[fitted.similarity.anchors]
        fit = fit.with_attributes(anchor_indices_=rows[fitted.similarity.anchors])
    else:
        anchors = kept.anchors
    if n < np.count_nonzero(y.weights):
        fit.attributes["_summary_"].lines[:1] = [["Sampled", f"{n:,} of {len(y.codes):,} rows"]]
    similarity = _comparing(fitted.similarity, anchors, metric)
    return replace(fit, map=replace(fitted, scaler=scaler, similarity=similarity))


def _drawn(X: Any, y: Labels, learner: Method) -> Array:
    """The rising numbers of the rows to compare."""
    rows = np.flatnonzero(y.weights)
    most = MOST_COMPARED if learner.max_queries == "auto" else learner.max_queries
    if most is None or len(rows) <= most:
        return np.arange(len(y.codes))
    if isinstance(X, Objects):
        rng = np.random.default_rng(draw_seed(learner.random_state))
        return np.sort(rng.permutation(rows)[:most])
    return np.sort(arrange(X, y, most, 0, learner.random_state)[0].origin)


def _scaling(X: Any, metric: Metric, standardize: bool | str) -> tuple[Scaler | None, Metric]:
    """What is done to the rows first. Two metrics are Euclidean after a fitted scaling."""
    if metric in ("seuclidean", "mahalanobis"):
        scaler = Scaler.standardizing(X)
        if metric == "mahalanobis":
            covariance = np.atleast_2d(np.cov(dense(scaler.transform(X)), rowvar=False))
            scaler.mixing = relative_power(covariance, -0.5)
        return scaler, "l2"
    if standardize == "auto" or not standardize:
        return None, metric
    if isinstance(X, Objects):
        raise ValueError("standardize=True needs rows of numbers, and X holds other objects.")
    return Scaler.standardizing(X), metric


def _comparing(similarity: Similarity, anchors: Any, metric: Any) -> Similarity:
    """An equal similarity, with other anchors and another way to compare rows with them."""
    if isinstance(similarity, Measured):
        return replace(similarity, anchors=anchors, metric=metric)
    return UserFunction(anchors, metric) if callable(metric) else GivenColumns(anchors)


def check_square(X: Rows, what: str) -> None:
    """Refuse a precomputed matrix that cannot be `what` it is said to be."""
    n, d = X.shape
    if n != d:
        raise ValueError(f"A precomputed {what} matrix must be square at fit, but X is {n} x {d}.")
    if what == "distance":
        if sparse.issparse(X):
            raise ValueError("Precomputed distances must be dense: an absent one is not 0.")
        check_values("A matrix of distances", X, non_negative=True)
    if n > 2 and what == "similarity" and _holds_distances(X):
        raise ValueError(
            "These similarities are least between a row and itself, and greatest between unlike "
            "rows. If they are distances, pass them as `metric`, and leave `similarity` out."
        )
    if n > 2 and what == "distance" and _is_greatest_on_diagonal(X):
        raise ValueError(
            "These distances are greatest between a row and itself. If they are similarities, "
            "pass them as `similarity`, and leave `metric` out."
        )


def _is_greatest_on_diagonal(X: Array) -> bool:
    return bool(np.all(X.diagonal() >= X.max(axis=1)) and np.ptp(X))


def _holds_distances(X: Rows) -> bool:
    """A graph of affinities may lack its diagonal too, but there a high value joins like rows."""
    at = np.arange(0, X.shape[0], 1 + X.shape[0] // _ROWS_TO_TELL)
    some, own = dense(X[at]).astype(np.float64), (np.arange(len(at)), at)
    if np.any(some[own] > some.min(axis=1) + 1e-3 * np.ptp(some, axis=1)):
        return False
    masked = np.ma.masked_array(some, np.arange(X.shape[1]) == at[:, None])
    to_highest, to_lowest = (
        np.abs(some - dense(X[others])).sum(axis=1)
        for others in (masked.argmax(axis=1), masked.argmin(axis=1))
    )
    return bool(np.mean(to_highest > to_lowest) > 0.9)


class MatrixIndex:
    """A search by a matrix of lengths, in which a point is the number of a row."""

    def __init__(self, lengths: Array, points: Array) -> None:
        self.lengths, self.columns = lengths, points[:, 0]

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest points to each query: distances, then indices."""
        block = self.lengths[np.ix_(queries[:, 0], self.columns)]
        return search.least(block, np.arange(len(self.columns)), k, active_threads())
