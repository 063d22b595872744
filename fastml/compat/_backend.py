"""The methods through which scikit-learn's neighbour estimators search, on fastml's exact search.

Each takes the method that it stands in for, and passes it any call that it cannot serve, a faulty
one included, so the errors are scikit-learn's own. The indexes are kept here, and not in the
estimators, whose state stays that of a fit with ``algorithm="brute"``.
"""

import copy
import math
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from fastml._core.collect import nearest_bytes
from fastml._core.memory import require_memory
from fastml._core.threads import threads
from fastml._numerics import inputs
from fastml._numerics.checks import magnitude
from fastml._numerics.search.borrowed import BorrowedIndex, RowsChangedError
from fastml._numerics.search.index import ExactIndex, SparseIndex
from fastml._numerics.turns import in_turn, validate_data
from fastml._typing import Array, Rows, Table
from fastml.compat._metrics import Metric, may_reduce, metric_of

T = TypeVar("T")
Method = Callable[..., Any]
_FEW_PAIRS = 2**16  # too few to repay a tree, whose axes are the search's only use of BLAS
_SPARSE_FROM = 64  # columns; with fewer, a dense search is quick however many rows tie


class _Search:
    """The index of an estimator's rows. It is built on first use, and again if they change."""

    def __init__(self, rows: Rows, metric: Metric, owner: weakref.ref[Any]) -> None:
        self.rows, self.metric, self.owner = rows, metric, owner
        self._index: ExactIndex | None = None

    def points(self, X: Rows) -> Rows:
        return X if self.metric.points is None else self.metric.points(X)

    def run(self, work: Callable[[ExactIndex], T]) -> T:
        if (index := self._index) is not None:
            try:
                return work(index)
            except RowsChangedError:
                self._index = None
        points, metric = self.points(inputs.tidy(self.rows)), self.metric
        if metric.distance == "cosine" and not sparse.issparse(points) and _seldom_overlap(points):
            points = sparse.csr_array(points)
        kind = SparseIndex if sparse.issparse(points) else BorrowedIndex
        self._index = index = kind(points, metric.distance, squared=metric.squared)
        return work(index)


def _seldom_overlap(X: Array) -> bool:
    """Whether two rows share under one column, on average. No dense bound parts such ties."""
    shares = (X[:: 1 + len(X) // 256] != 0).mean(axis=0)
    return X.shape[1] >= _SPARSE_FROM and shares @ shares < 1


class Backend:
    """The searches of some estimators, each for as long as its estimator lives."""

    def __init__(self, always_sorts: bool) -> None:
        self.always_sorts = always_sorts  # the rows within a radius, even without their distances
        self.searches: dict[int, _Search] = {}  # by an estimator's id, since it may define ==

    def _search_of(self, estimator: Any) -> _Search | None:
        rows = getattr(estimator, "_fit_X", None)
        if rows is None:
            return None
        if (search := self.searches.get(key := id(estimator))) and search.rows is rows:
            return search
        if _has_another_tree(estimator):
            return None
        metric = metric_of(estimator.effective_metric_, estimator.effective_metric_params_, rows)
        if metric is None:
            return None
        owner = weakref.ref(estimator, lambda _: self.searches.pop(key, None))
        self.searches[key] = search = _Search(rows, metric, owner)
        return search

    def fit(self, original: Method, estimator: Any, X: Table, y: Any = None) -> Any:
        """`NeighborsBase._fit`, without its tree."""
        inputs.check_structure(X)
        self.searches.pop(id(estimator), None)
        if may_reduce(estimator):
            algorithm, estimator.algorithm = estimator.algorithm, "brute"
            try:
                with in_turn(X, y):
                    original(estimator, X, y)
            finally:
                estimator.algorithm = algorithm
            if self._search_of(estimator):
                return estimator
        return original(estimator, X, y)

    def prepare(self, estimator: Any) -> None:
        """Build a fitted estimator's index now."""
        if search := self._search_of(estimator):
            with _threads(estimator, None):
                search.run(ExactIndex.prepare)

    def kneighbors(
        self,
        original: Method,
        estimator: Any,
        X: Table | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """`KNeighborsMixin.kneighbors`."""
        search = self._search_of(estimator)
        asked = estimator.n_neighbors if n_neighbors is None else n_neighbors
        if not (
            search
            and isinstance(asked, int | Integral)
            and 0 < (k := int(asked)) <= estimator.n_samples_fit_ - (X is None)
            and not (search.metric.points and sparse.issparse(X))
        ):
            return original(estimator, X, n_neighbors, return_distance)
        with _threads(estimator, X):
            queries = None if X is None else search.points(_checked(estimator, X))
            m = estimator.n_samples_fit_ if queries is None else queries.shape[0]
            require_memory(m * nearest_bytes(k), "This search", "Lower n_neighbors.")
            distances, found = search.run(
                lambda index: index.among_themselves(k) if X is None else index.query(queries, k)
            )
        if search.metric.factor != 1:
            distances *= search.metric.factor
        return (distances, found) if return_distance else found

    def radius_neighbors(
        self,
        original: Method,
        estimator: Any,
        X: Table | None = None,
        radius: float | Array | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """`RadiusNeighborsMixin.radius_neighbors`."""
        search = self._search_of(estimator)
        is_faulty = sort_results and not (return_distance or self.always_sorts)
        if is_faulty or not search or (search.metric.points and sparse.issparse(X)):
            return original(estimator, X, radius, return_distance, sort_results)
        with _threads(estimator, X):
            queries = None if X is None else search.points(_checked(estimator, X))
            m = estimator.n_samples_fit_ if queries is None else queries.shape[0]
            radii = _radii(estimator.radius if radius is None else radius, m) / search.metric.factor
            is_sorted = self.always_sorts or return_distance
            distances, found, offsets = search.run(
                lambda index: index.query_radius(queries, radii, is_sorted)
            )
        if X is None:
            own = np.flatnonzero(found == np.arange(len(offsets) - 1).repeat(np.diff(offsets)))
            distances, found = np.delete(distances, own if is_sorted else []), np.delete(found, own)
            offsets -= np.searchsorted(own, offsets)
        if not return_distance:
            return _split(found, offsets)
        distances *= search.metric.factor
        return _split(distances, offsets), _split(found, offsets)

    def predict_proba(self, original: Method, estimator: Any, X: Table | None) -> Any:
        """A classifier's, which under "brute" would vote inside a search of its own."""
        if not self._search_of(estimator):
            return original(estimator, X)
        voter = copy.copy(estimator)
        voter._fit_method = "kd_tree"  # only so that it asks the methods below
        for name in ("kneighbors", "radius_neighbors"):
            setattr(voter, name, getattr(estimator, name, None))
        return original(voter, X)


def _has_another_tree(estimator: Any) -> bool:
    """Whether it was fitted to a tree, or to an estimator with one, whose metric is not its own."""
    if estimator._tree is None:
        return False
    if not isinstance(estimator._fit_X, np.ndarray):  # a view of the tree's memory
        return True
    (metric,) = (part for part in estimator._tree.__getstate__() if hasattr(part, "pairwise"))
    name = "euclidean" if estimator.effective_metric_ == "l2" else str(estimator.effective_metric_)
    return not type(metric).__name__.lower().startswith(name)


def _threads(estimator: Any, X: Table | None) -> AbstractContextManager[None]:
    if estimator.n_jobs not in (None, -1):
        return threads(effective_n_jobs(estimator.n_jobs))
    # Holding BLAS to one thread takes longer than a small search, which has no use for more.
    rows = estimator._fit_X
    queries = rows if X is None else X
    is_matrix = type(queries) is np.ndarray and queries.ndim == 2
    is_small = is_matrix and (len(queries) == 1 or len(queries) * rows.shape[0] < _FEW_PAIRS)
    return nullcontext() if is_small else threads(None)


def _checked(estimator: Any, X: Table) -> Rows:
    if (
        type(X) is np.ndarray
        and X.shape[1:] == estimator._fit_X.shape[1:]
        and X.dtype.char in "fd"
        and X.dtype.isnative
        and X.flags.carray
        and len(X)
        and not hasattr(estimator, "feature_names_in_")
        and math.isfinite(magnitude(X))
    ):
        return X  # validate_data would take longer than a query
    inputs.check_structure(X)
    return inputs.tidy(validate_data(estimator, X, accept_sparse="csr", reset=False, order="C"))


def _radii(radius: Any, n_queries: int) -> Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "fiu" or not (radii >= 0).all():
        raise ValueError(f"radius must be a number, at least 0, not {radius!r}.")
    if radii.shape not in ((), (1,), (n_queries,)):
        raise ValueError(f"There are {n_queries} queries, but radius has the shape {radii.shape}.")
    return radii.astype(np.float64)


def _split(values: Array, offsets: Array) -> Array:
    """An array of objects, each of which is one query's values."""
    parts = (values[start:end] for start, end in pairwise(offsets.tolist()))
    return np.fromiter(parts, object, len(offsets) - 1)
