"""scikit-learn's NearestNeighbors and KNeighborsTransformer, on fastml's exact search."""

import math
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastml._core.memory import require_memory
from fastml._core.threads import threads
from fastml._numerics import inputs
from fastml._numerics.parameters import COUNT, Rule
from fastml._numerics.scaling import divided, safe_unit, scale_rows, squared_norms
from fastml._numerics.search.index import ExactIndex, index_of, without
from fastml._numerics.turns import validate_data
from fastml._typing import Array, Rows, Table

_RADIUS = Rule(lambda value: isinstance(value, Real) and float(value) >= 0, "a number, at least 0")


def _directions(X: Rows, are_queries: bool) -> Rows:
    """Unit rows, whose squared distance is twice the cosine distance.

    A row of zeros is at a cosine distance of 1 from any other. So it gets an axis of its own: one
    added column among the indexed rows, and another among the queries.
    """
    scaled = X.astype(np.float64, copy=False)
    scaled = divided(scaled, safe_unit(scaled))
    lengths = np.sqrt(squared_norms(scaled))
    added = np.zeros((len(lengths), 2), X.dtype)
    added[:, int(are_queries)] = lengths == 0
    units = scale_rows(scaled, 1 / np.where(lengths > 0, lengths, 1)).astype(X.dtype, copy=False)
    if sparse.issparse(X):
        return sparse.csr_array(sparse.hstack([units, sparse.csr_array(added)], format="csr"))
    return np.hstack([units, added])


def _without_own(distances: Array, found: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """The indexed rows' lists of neighbours, each less the row itself."""
    own = np.flatnonzero(found == np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)))
    return np.delete(distances, own), np.delete(found, own), offsets - np.searchsorted(own, offsets)


def _split(values: Array, offsets: Array) -> Array:
    """An array of objects, each of which is one query's values."""
    parts = np.split(values, offsets[1:-1])
    return np.fromiter(parts, object, len(parts))


class _ExactNeighbors(BaseEstimator):
    """Fitting and the nearest few. The graphs are scikit-learn's, which asks these methods."""

    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    n_jobs: int | None
    n_neighbors: int

    def _threads(self) -> AbstractContextManager[None]:
        return threads(None if self.n_jobs in (None, -1) else effective_n_jobs(self.n_jobs))

    def _metric_name(self) -> str:
        settings = dict(self.metric_params or {})
        p = settings.pop("p", self.p)
        if self.metric == "minkowski" and p != 2:
            refused = f"metric='minkowski' with p={p!r}"
        elif self.metric not in ("minkowski", "euclidean", "l2", "cosine"):
            refused = f"metric={self.metric!r}"
        elif settings:
            refused = f"metric_params={self.metric_params!r}"
        else:
            return "cosine" if self.metric == "cosine" else "euclidean"
        raise ValueError(
            f"fastml searches by the Euclidean and cosine distances, not by {refused}. "
            f"Use sklearn.neighbors.{type(self).__name__} for that."
        )

    def _checked(self, X: Table, reset: bool) -> Rows:
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and len(X) > 0
        is_unnamed = not (reset or hasattr(self, "feature_names_in_"))
        if is_plain and is_unnamed and X.shape[1] == self.n_features_in_:
            return inputs.tidy(X)  # validate_data would take longer than a query
        inputs.check_structure(X)
        return inputs.tidy(validate_data(self, X, reset=reset, **inputs.ARRAY_OPTIONS))

    def fit(self, X: Table, y: Any = None) -> Self:
        """Index dense or sparse rows X, of shape (n_samples, n_features). y is ignored."""
        metric, before = self._metric_name(), dict(vars(self))
        self._validate_params()
        try:
            with self._threads():
                self._fit_X = self._checked(X, reset=True)
                self.effective_metric_ = metric
                self.effective_metric_params_: dict[str, Any] = {}
                self.n_samples_fit_ = self._n_features_out = self._fit_X.shape[0]
                self._indexes: dict[np.dtype, ExactIndex] = {}
                self._index(self._fit_X.dtype).prepare()
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def __getstate__(self) -> dict[str, Any]:
        # The rows are enough: searches build the index again.
        state = dict(super().__getstate__())
        return state | {"_indexes": {}} if "_indexes" in state else state

    @property
    def _is_cosine(self) -> bool:
        return self.effective_metric_ == "cosine"

    def _index(self, dtype: np.dtype) -> ExactIndex:
        if dtype not in self._indexes:
            rows = self._fit_X.astype(dtype, copy=False)
            self._indexes[dtype] = index_of(_directions(rows, False) if self._is_cosine else rows)
        return self._indexes[dtype]

    def _index_and_queries(self, X: Table | None) -> tuple[ExactIndex, Rows]:
        """Both in the wider of the two types, so that no query is rounded."""
        queries = self._fit_X if X is None else self._checked(X, reset=False)
        queries = queries.astype(np.result_type(queries.dtype, self._fit_X.dtype), copy=False)
        index = self._index(queries.dtype)
        return index, _directions(queries, True) if self._is_cosine else queries

    def _in_metric(self, lengths: Array) -> Array:
        return np.minimum(lengths * lengths / 2, 2) if self._is_cosine else lengths

    def kneighbors(
        self, X: Table | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest rows. Of two equally near, the earlier comes first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the indexed rows, none of which is then its own neighbour.
        n_neighbors : int, optional
            By default, the constructor's.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            In float64, nearest first.
        indices : ndarray of shape (n_queries, n_neighbors)
            The rows' numbers.
        """
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        COUNT.check("n_neighbors", k)
        if k > (most := self.n_samples_fit_ - (X is None)):
            raise ValueError(
                f"n_neighbors={k} is more than the {most} rows that a query can have for "
                f"neighbours (n_samples_fit={self.n_samples_fit_})."
            )
        with self._threads():
            index, queries = self._index_and_queries(X)
            require_memory(32.0 * queries.shape[0] * k, "This search", "Lower n_neighbors.")
            if X is None and not self._is_cosine:
                lengths, found = index.among_themselves(int(k))
            elif X is None:
                lengths, found = without(np.arange(most + 1), *index.query(queries, int(k) + 1))
            else:
                lengths, found = index.query(queries, int(k))
        return (self._in_metric(lengths), found) if return_distance else found


class NearestNeighbors(_ExactNeighbors, neighbors.NearestNeighbors):
    """scikit-learn's class, for dense or sparse rows under the Euclidean or cosine distance.

    Parameters
    ----------
    n_neighbors, radius, metric, p, metric_params
        As in ``sklearn.neighbors.NearestNeighbors``. `metric` is "euclidean", "l2", "cosine", or
        "minkowski" with a `p` of 2.
    algorithm, leaf_size
        These have no effect: the search is always exact, and chooses its own way.
    n_jobs : int, optional
        The number of threads. By default, every core that the process may use.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in the original.

    Examples
    --------
    >>> from fastml.compat import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]]).kneighbors([[4.0]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    def radius_neighbors(
        self,
        X: Table | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find the rows at up to a distance from each query, nearest first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the indexed rows, none of which is then its own neighbour.
        radius : float, optional
            By default, the constructor's.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            It has no effect: the results are always sorted.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array of distances for each query.
        indices : ndarray of shape (n_queries,)
            An array of row numbers for each query.
        """
        check_is_fitted(self)
        radius = self.radius if radius is None else radius
        _RADIUS.check("radius", radius)
        chord = _longest_chord(float(radius)) if self._is_cosine else radius
        with self._threads():
            index, queries = self._index_and_queries(X)
            lengths, found, offsets = index.query_radius(queries, chord)
        if X is None:
            lengths, found, offsets = _without_own(lengths, found, offsets)
        indices = _split(found, offsets)
        return (_split(self._in_metric(lengths), offsets), indices) if return_distance else indices


def _longest_chord(radius: float) -> float:
    """The greatest length between unit rows whose cosine distance, as rounded, is within this."""
    if radius >= 2:
        return math.inf
    chord = math.sqrt(2 * radius) * (1 + 1e-15)
    for _ in range(16):
        chord = chord if chord * chord / 2 <= radius else math.nextafter(chord, 0)
    return chord


class KNeighborsTransformer(_ExactNeighbors, neighbors.KNeighborsTransformer):
    """scikit-learn's class: it turns rows into the sparse graph of their nearest indexed rows.

    Parameters
    ----------
    mode, n_neighbors, metric, p, metric_params
        As in ``sklearn.neighbors.KNeighborsTransformer``. `metric` is "euclidean", "l2", "cosine",
        or "minkowski" with a `p` of 2.
    algorithm, leaf_size
        These have no effect: the search is always exact, and chooses its own way.
    n_jobs : int, optional
        The number of threads. By default, every core that the process may use.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As in the original.

    Examples
    --------
    >>> from fastml.compat import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [5.0]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """
