"""Nearest-neighbour classification under a learned metric."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._auto.metric import AutoMetric
from fastml._data.checks import as_floats, finite_result
from fastml._data.parameters import AUTO, COUNT, NONE, Rule, one_of
from fastml._data.scaling import dense
from fastml._data.supervision import Labels
from fastml._data.training import TrainingSet
from fastml._estimator import Estimator
from fastml._maps.stored import expect
from fastml._neighbors import voting
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import threads
from fastml._search.index import Index, RowIndex, without
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Learner

_WEIGHTS = one_of("linear", "uniform", "distance")


def _is_learner(value: Any) -> bool:
    usable = isinstance(value, Learner) or hasattr(value, "transform")
    return usable and hasattr(value, "get_params") and not isinstance(value, type)


class MetricKNNClassifier(ClassifierMixin, Estimator):
    """Learn a metric, then classify raw rows by their nearest training rows under it.

    Parameters
    ----------
    learner : estimator, optional
        Any fastml learner, or any transformer after which distances are Euclidean. The
        default is the best that fastml has, and may improve from release to release: a
        mixture of SBFIML maps that needs neither scaling nor tuning.
    n_neighbors : int or "auto", default="auto"
        The size of the vote. "auto" picks up to 15 distinct rows, by leave-one-out accuracy.
    weights : {"linear", "uniform", "distance"}, default="linear"
        A vote falls linearly with distance, to 0 at the first row that has none; or all are
        equal; or each is one over its distance.
    random_state : int or RandomState, optional
        The seed of a learner that has none of its own. The default learner's is 0 without it.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    learner_ : estimator
        The fitted copy of the learner.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_neighbors_ : int
        The size of the vote.
    """

    _stored = {"points": "_embedded_", "codes": "_codes_"}
    parameter_rules = {
        "learner": NONE | Rule(_is_learner, "a metric learner or a transformer"),
        "n_neighbors": AUTO | COUNT,
        "weights": _WEIGHTS,
    }

    def __init__(
        self,
        learner: Any = None,
        n_neighbors: int | str = "auto",
        *,
        weights: str = "linear",
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.learner = learner
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.random_state = random_state
        self.n_threads = n_threads

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if _is_learner(self.learner):
            takes = get_tags(self.learner).input_tags
            for name in ("pairwise", "positive_only", "sparse"):
                setattr(tags.input_tags, name, getattr(takes, name))
        return tags

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the metric and index the training rows.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows, in the form that the learner takes.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        self
        """
        with self._fitting():
            rows = self._check_training_rows(X)
            labels = Labels.of(y, rows.shape[0])
            self.classes_, self._codes_ = labels.classes, labels.codes
            if not isinstance(self.n_neighbors, str):
                self._check_size(self.n_neighbors)
            learner = AutoMetric(random_state=0) if self.learner is None else clone(self.learner)
            unseeded = self.learner is None or getattr(learner, "random_state", 0) is None
            if unseeded and self.random_state is not None:
                learner.set_params(random_state=self.random_state)
            ours = isinstance(learner, Learner)  # another's may pick columns by name
            self.learner_ = learner.fit(rows if ours else X, self.classes_[self._codes_])
            self._embedded_ = self._embed(X, rows)
            if isinstance(self.n_neighbors, str):
                self.n_neighbors_ = self._choose_size(rows)
            else:
                self.n_neighbors_ = int(self.n_neighbors)
        return self

    def _choose_size(self, rows: Rows) -> int:
        # A row left out must take its copies with it; the vote then grows to make room for them.
        distinct = TrainingSet.of(rows, self._codes_, always_merge=True)
        embedded = self._embedded_[distinct.origin]
        size = voting.choose_size(self._new_index(embedded), embedded, distinct.codes, self.weights)
        return size * (len(self._codes_) // len(distinct))

    def _check_size(self, n_neighbors: int, spare: int = 0) -> None:
        COUNT.check("n_neighbors", n_neighbors)
        if n_neighbors + spare > (n := len(self._codes_)):
            raise ValueError(
                f"n_neighbors={n_neighbors} is too many for n_samples={n} training rows."
            )

    def _embed(self, X: Table, checked: Rows) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(self.learner_, Learner):
                return finite_result(self.learner_._map_.transform(checked))
            return finite_result(
                as_floats("The learner's output", dense(self.learner_.transform(X)))
            )

    def _new_index(self, embedded: Array) -> Index:
        ours = isinstance(self.learner_, Learner)
        return self.learner_._map_.index(embedded) if ours else RowIndex(embedded)

    def _search(self, queries: Array, k: int) -> tuple[Array, Array]:
        require_memory(
            48.0 * len(queries) * k, "This search", "Pass fewer rows, or lower n_neighbors."
        )
        index = self._cached("index", lambda: self._new_index(self._embedded_))
        distances, found = index.query(queries, k)
        return finite_result(distances), found

    def kneighbors(
        self, X: Table | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows under the learned metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features), optional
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
            The rows' positions in the training set.
        """
        check_is_fitted(self)
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        self._check_size(k, spare=X is None)
        with threads(self.n_threads):
            queries = self._embedded_ if X is None else self._embed(X, self._check_rows(X))
            distances, found = self._search(queries, k + (X is None))
        if X is None:
            distances, found = without(np.arange(len(found)), distances, found)
        return (distances.astype(queries.dtype), found) if return_distance else found

    def predict_proba(self, X: Table) -> Array:
        """Find each class's share of the vote.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n, n_classes)
            Rows that sum to 1, in the order of `classes_`.
        """
        _WEIGHTS.check("weights", self.weights)
        with threads(self.n_threads):
            queries = self._embed(X, self._check_rows(X))
            k = self.n_neighbors_
            distances, found = self._search(queries, min(k + 1, len(self._codes_)))
        shares = voting.vote(distances, self._codes_[found], k, self.weights, len(self.classes_))
        return shares.astype(queries.dtype, copy=False)

    def predict(self, X: Table) -> Array:
        """Find each row's class. A tie goes to the first in `classes_`.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n,)
            Labels, as `fit` was given them.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _check_state(self) -> None:
        self.learner_._check_loaded()
        expect("training rows", self._embedded_, None, self.learner_._map_.n_outputs)
        expect("labels", self._codes_, len(self._embedded_), indices_below=len(self.classes_))
        self._check_size(self.n_neighbors_)
        if self.learner_.n_features_in_ != self.n_features_in_ or self.classes_.ndim != 1:
            raise ValueError("its learner or its classes do not match it")
