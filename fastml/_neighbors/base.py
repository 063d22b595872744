"""What the classifier and the regressor share: the fit, the searches, and the vote."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._auto.examples import distinct_rows
from fastml._auto.metric import AutoMetric
from fastml._auto.rehearsal import Rehearsal
from fastml._data.blocks import is_dask_array, is_out_of_core, lazily
from fastml._data.checks import magnitude
from fastml._data.parameters import AUTO, COUNT, NONE, Rule, number, one_of
from fastml._data.training import TrainingSet
from fastml._estimator import Estimator
from fastml._maps.chained import IdentityMap
from fastml._maps.map import Map
from fastml._maps.stored import expect, expect_part
from fastml._neighbors import learners, voting
from fastml._neighbors.calibration import calibrate
from fastml._neighbors.rows import Batch, Neighbors, Search, appended
from fastml._neighbors.soft_vote import SoftVote
from fastml._runtime.memory import pieces, require_memory
from fastml._runtime.threads import threads
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

_MOST_CELLS_LOADED = 2**24
_WEIGHTS = one_of("auto", "linear", "uniform", "distance")
_RADIUS = number(lambda value: value >= 0, "from 0 up")


class NeighborsEstimator(Estimator):
    """Learns a metric, indexes the training rows under it, and lets the nearest vote."""

    _target: ClassVar[str]  # AutoMetric's name for what y holds
    _stored = {
        "batches": "_batches_",
        "vote": "_vote_",
        "left out": "_left_out_",
        "own distance": "_own_distance_",
    }
    parameter_rules = {
        "learner": NONE | Rule(learners.is_learner, "a metric learner or a transformer"),
        "n_neighbors": AUTO | COUNT,
        "weights": _WEIGHTS,
    }
    learner: Any
    n_neighbors: int | str
    weights: str
    random_state: Seed
    _batches_: list[Batch]
    _vote_: SoftVote | None = None
    # Some fitted rows' numbers, and their estimates' columns had each been left out.
    _left_out_: list[Array] | None = None
    # Whether a wrapped learner measures by its own distance. Older models' did not.
    _own_distance_ = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.learner is None or learners.is_learner(self.learner):
            takes = get_tags(AutoMetric() if self.learner is None else self.learner).input_tags
            for name in ("pairwise", "positive_only", "sparse", "allow_nan"):
                setattr(tags.input_tags, name, getattr(takes, name))
        return tags

    @property
    def feature_importances_(self) -> Array:
        """The learner's share for each input column, if it has them."""
        check_is_fitted(self)
        return self.learner_.feature_importances_

    @property
    def n_samples_fit_(self) -> int:
        """The number of indexed rows."""
        return sum(map(len, self._batches_))

    @property
    def _n_classes(self) -> int | None:
        return None

    @property
    def _metric(self) -> Map:
        """What measures and searches among the points."""
        learner = learners.innermost(self.learner_)
        if learner is not None and (self._own_distance_ or learner is self.learner_):
            return learner._map_
        return IdentityMap(self._batches_[0].points.shape[1])

    def _fit_rows(
        self, X: Table, y: Array, targets: Array, weights: Array | None, earlier: Any
    ) -> None:
        """Fit the learner to y, and index X with its `targets`: class codes or values."""
        if not isinstance(self.n_neighbors, str):
            _check_size(self.n_neighbors, len(targets))
        self.learner_ = learners.unfitted(self.learner, earlier, self.random_state, self._target)
        rehearsal = learners.fit_learner(self.learner_, X, y, weights)
        self._note_columns(X)
        self._own_distance_ = True
        rows, batch = self._new_batch(X, targets, weights)
        self._batches_ = [batch]
        if not isinstance(self.n_neighbors, str):
            self.n_neighbors_ = int(self.n_neighbors)
        elif self.weights != "auto":
            self.n_neighbors_ = self._choose_size(rows, batch)
        else:
            self._calibrate(rows, batch, rehearsal)

    def _new_batch(self, X: Table, targets: Array, weights: Array | None) -> tuple[Rows, Batch]:
        """The rows as numbers, by which copies are told, and their batch."""
        if is_out_of_core(X) and X.shape[0] * X.shape[1] > _MOST_CELLS_LOADED:
            rows = points = self._points_in_blocks(X)
        elif isinstance(self.learner_, Learner):
            rows = self._checked(X)
            points = self.learner_._apply(self.learner_._map_.transform, rows)
        else:
            rows = points = self._points(X).copy()
        if len(points) != len(targets):
            raise ValueError(f"The learner made {len(points)} points of {len(targets)} rows.")
        groups = distinct_rows(rows, np.ones(len(points))).position
        return rows, Batch(points, targets, weights, groups)

    def _points_in_blocks(self, X: Any) -> Array:
        if is_dask_array(X):
            return lazily(self, "_points", X, self._points(X[:1].compute())).compute()
        return np.concatenate([self._points(X[piece]) for piece in pieces(*X.shape)])

    def _lazily(self, method: str, X: Any, like: Array) -> Any:
        """A method's results for a Dask array, as a lazy one of rows such as `like`."""
        self._check_columns(X)
        return lazily(self, method, X, like)

    def _choose_size(self, rows: Rows, batch: Batch) -> int:
        # A row left out must take its copies with it; the vote then grows to make room for them.
        codes = np.zeros(len(batch), int) if self._n_classes is None else batch.targets
        whole = batch.points if np.isnan(magnitude(rows)) else rows  # gaps equal nothing
        distinct = TrainingSet.of(whole, codes, batch.row_weights, always_merge=True).origin
        points, targets = batch.points[distinct], batch.targets[distinct]
        index = self._metric.index(points)
        size = voting.choose_size(index, points, targets, self.weights, self._n_classes)
        return size * (int(np.count_nonzero(batch.row_weights)) // len(distinct))

    def _calibrate(self, rows: Rows, batch: Batch, rehearsal: Any) -> None:
        indexer = self._metric.index
        is_named = isinstance(self.learner_, Learner) and not isinstance(self.learner_, AutoMetric)
        if is_named and self._n_classes is not None and rows is not batch.points:
            distinct = batch.voters("distinct", indexer).rows
            rehearsal = learners.trial_split(self.learner_, rows, batch.targets, distinct)
        self._vote_, self.n_neighbors_ = calibrate(batch, indexer, self._n_classes, rehearsal)
        if isinstance(rehearsal, Rehearsal) and rehearsal.estimate is not None:
            self._left_out_ = [
                rehearsal.rows,
                rehearsal.points[:, -rehearsal.estimate.width :].copy(),
            ]

    def _with_rows(self, X: Table, targets: Array, batches: list[Batch]) -> list[Batch]:
        """Some batches, and these rows after them."""
        with threads(self.n_threads):
            batch = self._new_batch(X, targets, None)[1]
        batch.points = batch.points.astype(batches[0].points.dtype, copy=False)
        return appended(batches, batch)

    def _checked(self, X: Table) -> Rows:
        """X, checked for a learner of fastml's. One that an older model fitted has no names."""
        if hasattr(self, "feature_names_in_") and not hasattr(self.learner_, "feature_names_in_"):
            return self._check_rows(X)
        return self.learner_._check_rows(X)

    def _points(self, X: Table) -> Array:
        if isinstance(self.learner_, Learner):
            return self.learner_._apply(self.learner_._map_.transform, self._checked(X))
        self._check_columns(X)
        if self._own_distance_:
            return learners.points_of(self.learner_, X)
        return learners.transformed(self.learner_, X)

    def _search(self, kind: str) -> Search:
        return Search(self._batches_, kind, self._metric.index)

    def _neighborhoods(
        self, X: Table | None, kind: str, k: int, width: int = 0
    ) -> Iterator[tuple[Array, Neighbors]]:
        """A few queries at a time, with their k neighbours. None is every row, without itself."""
        room = 4 * (k + width)
        if X is not None:
            queries, search = self._points(X), self._search(kind)
            for piece in pieces(len(queries), room):
                yield queries[piece], search.nearest(queries[piece], k)
            return
        search = self._search(kind)
        for place, batch in enumerate(self._batches_):
            points = self._as_if_new(batch) if kind == "distinct" and not place else batch.points
            for piece in pieces(len(batch), room):
                yield points[piece], search.nearest_others(place, piece, points[piece], k)

    def _as_if_new(self, batch: Batch) -> Array:
        """The fitted rows' points, with the estimates that left them out where there are any."""
        if self._left_out_ is None:
            return batch.points
        (rows, columns), points = self._left_out_, batch.points.copy()
        points[rows, -columns.shape[1] :] = columns
        return points

    def _votes(self, X: Table | None) -> Iterator[Array]:
        """Class shares or values (n, 1), for a few rows at a time. Shares have the points' type."""
        if not hasattr(self, "_batches_"):  # the full check would be a tenth of one prediction
            check_is_fitted(self)
        _WEIGHTS.check("weights", self.weights)
        k, n_classes, n_fitted = self.n_neighbors_, self._n_classes, len(self._batches_[0])
        soft = self._vote_ if self.weights == "auto" else None
        if X is None:
            _check_size(1 if soft else k, self.n_samples_fit_, spare=1)
        parts: Iterable[tuple[Array, Neighbors | None]]
        if soft is None:
            parts = self._neighborhoods(X, "weighted", k + 1, n_classes or 1)
        elif X is None or soft.needs_neighbors or len(self._batches_) > 1:
            parts = self._neighborhoods(X, "distinct", k, n_classes or 1)
        else:
            parts = [(self._points(X), None)]
        for queries, near in parts:
            if soft is not None:
                results = soft(queries, near, n_fitted, n_classes)
            elif near is not None:
                weights = "linear" if self.weights == "auto" else self.weights
                results = voting.vote(near, k, weights, n_classes)
            yield results if n_classes is None else results.astype(queries.dtype, copy=False)

    def kneighbors(
        self, X: Table | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows under the learned metric.

        Parameters
        ----------
        X : array-like, CSR matrix or data frame of shape (n, n_features), optional
            The queries. By default the training rows, each without itself.
        n_neighbors : int, optional
            How many to find; `n_neighbors_` by default.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n, n_neighbors)
            The learned distances, nearest first. Only if `return_distance`.
        indices : ndarray of shape (n, n_neighbors)
            The rows' positions in the training set, after which added rows follow.
        """
        check_is_fitted(self)
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        _check_size(k, self.n_samples_fit_, spare=X is None)
        n_queries = self.n_samples_fit_ if X is None else count_rows(X)
        require_memory(
            32.0 * n_queries * k, "This search", "Pass fewer rows, or lower n_neighbors."
        )
        with threads(self.n_threads):
            parts = [
                (near.distances.astype(queries.dtype), near.rows)
                for queries, near in self._neighborhoods(X, "all", k)
            ]
        distances, found = map(np.vstack, zip(*parts, strict=True))
        return (distances, found) if return_distance else found

    def kneighbors_graph(
        self, X: Table | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> sparse.csr_matrix:
        """Link each query to its nearest training rows.

        Parameters
        ----------
        X : array-like, CSR matrix or data frame of shape (n, n_features), optional
            The queries. By default the training rows, each without itself.
        n_neighbors : int, optional
            How many to link; `n_neighbors_` by default.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether a link holds 1 or the learned distance.

        Returns
        -------
        CSR matrix of shape (n, n_samples_fit_)
            A row for each query.
        """
        one_of("connectivity", "distance").check("mode", mode)
        distances, found = self.kneighbors(X, n_neighbors)
        links = distances.ravel() if mode == "distance" else np.ones(found.size)
        starts = np.arange(0, found.size + 1, found.shape[1])
        return sparse.csr_matrix((links, found.ravel(), starts), (len(found), self.n_samples_fit_))

    def radius_neighbors(
        self,
        X: Table | None = None,
        radius: float = 1.0,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a learned distance, its edge included.

        Parameters
        ----------
        X : array-like, CSR matrix or data frame of shape (n, n_features), optional
            The queries. By default the training rows, each without itself.
        radius : float, default=1.0
            In the units of the distances that `kneighbors` returns.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether to list the nearest first, or else in the training set's order.

        Returns
        -------
        distances : ndarray of shape (n,)
            An array of distances for each query. Only if `return_distance`.
        indices : ndarray of shape (n,)
            An array of the rows' positions for each query.
        """
        check_is_fitted(self)
        _RADIUS.check("radius", radius)
        with threads(self.n_threads):
            points = np.vstack([batch.points for batch in self._batches_])
            queries = points if X is None else self._points(X).astype(points.dtype, copy=False)
            distances, found = np.empty((2, len(queries)), object)
            for piece in pieces(len(queries), len(points)):
                block = self._metric.pairwise(queries[piece], points)
                if X is None:
                    np.fill_diagonal(block[:, piece], np.inf)
                for query, row in enumerate(block, piece.start):
                    # Rounding must not lose a row whose distance is given as the radius.
                    within = np.flatnonzero(row <= radius * (1 + 64 * np.finfo(row.dtype).eps))
                    if sort_results:
                        within = within[np.argsort(row[within], kind="stable")]
                    distances[query], found[query] = row[within], within
        return (distances, found) if return_distance else found

    def _check_state(self) -> None:
        learner = self.learner_
        learner = learner.estimator if isinstance(learner, FrozenEstimator) else learner
        learner._check_loaded()
        width, n_classes = learner._map_.n_outputs, self._n_classes
        for batch in self._batches_:
            expect_part("training rows", batch, Batch, width)
            expect("labels", batch.targets, len(batch), indices_below=n_classes)
        _check_size(self.n_neighbors_, self.n_samples_fit_)
        if self._vote_ is not None:
            expect_part("vote", self._vote_, SoftVote, width)
            if n_classes is not None:
                expect("vote's classes", self._vote_.classes, None, indices_below=n_classes)
        if self._left_out_ is not None:
            rows, columns = self._left_out_
            expect("left-out rows", rows, None, indices_below=len(self._batches_[0]))
            expect("left-out estimates", columns, len(rows), None)
        if learner.n_features_in_ != self.n_features_in_:
            raise ValueError("its columns and its learner's do not match")


def count_rows(X: Table) -> int:
    """The rows of a table that has not been checked yet."""
    if isinstance(X, list | tuple):  # perhaps of texts, for a learner that takes them
        return len(X)
    shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
    if is_dask_array(X) and np.isnan(shape).any():
        shape = X.compute_chunk_sizes().shape
    if not shape:
        raise ValueError(f"Expected a table of rows as X, not {X!r}.")
    return shape[0]


def _check_size(n_neighbors: Any, n_rows: int, spare: int = 0) -> None:
    COUNT.check("n_neighbors", n_neighbors)
    if n_neighbors + spare > n_rows:
        raise ValueError(
            f"n_neighbors={n_neighbors} is too many for n_samples={n_rows} training rows."
        )
