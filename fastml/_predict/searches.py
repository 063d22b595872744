"""What the classifier and the regressor know of their rows, and the searches among them."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._core.memory import pieces, require_memory
from fastml._core.threads import threads
from fastml._model.estimator import Estimator
from fastml._model.maps.map import Map
from fastml._numerics.blocks import is_dask_array
from fastml._numerics.inputs import in_memory
from fastml._numerics.parameters import COUNT, number, one_of
from fastml._numerics.scaling import stacked
from fastml._predict import learners
from fastml._predict.rows import BatchSearch, RowBatch
from fastml._tasks.voting import Neighbors
from fastml._typing import Rows, Table
from fastml.base import Learner

_RADIUS = number(lambda value: value >= 0, "from 0 up")


class Searches(Estimator):
    """An estimator whose training rows are indexed under a fitted learner."""

    learner_: Any
    n_neighbors_: int
    _batches_: list[RowBatch]
    _plain_: Map | None = None  # measures among the points of another library's transformer

    @property
    def n_samples_fit_(self) -> int:
        """The number of indexed rows."""
        return sum(map(len, self._batches_))

    @property
    def _metric(self) -> Map:
        inner: Any = learners.innermost(self.learner_)
        return self._plain_ or inner._map_

    def _locate(self, X: Table, estimates: bool = False) -> learners.Located:
        if not isinstance(self.learner_, Learner):  # which checks the columns itself
            self._check_columns(X)
        return learners.locate(self.learner_, X, estimates)

    def _points(self, X: Table) -> Rows:
        return self._locate(X).points

    def _snapshot(self) -> Self:
        """The model as it is now, which rows that another thread adds will not change."""
        return self._with()

    def _search(self, kind: str) -> BatchSearch:
        return BatchSearch(self._batches_, kind, self._metric.index)

    def _neighborhoods(
        self, queries: Rows, kind: str, k: int, width: int = 0, place: int | None = None
    ) -> Iterator[tuple[slice, Neighbors]]:
        """A few queries at a time. The rows of the batch at `place` do not find themselves."""
        search = self._search(kind)
        for piece in pieces(queries.shape[0], 4 * (k + width)):
            if place is None:
                yield piece, search.nearest(queries[piece], k)
            else:
                yield piece, search.nearest_others(place, piece, queries[piece], k)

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
        check_size(k, self.n_samples_fit_, spare=X is None)
        n_queries = self.n_samples_fit_ if X is None else count_rows(X)
        require_memory(
            32.0 * n_queries * k, "This search", "Pass fewer rows, or lower n_neighbors."
        )
        with threads(self.n_threads):
            model = self._snapshot()
            asking: list[tuple[Any, Rows]] = list(enumerate(b.points for b in model._batches_))
            parts = [
                (near.distances.astype(queries.dtype), near.rows)
                for place, queries in (asking if X is None else [(None, self._points(X))])
                for _, near in model._neighborhoods(queries, "all", k, place=place)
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
            model = self._snapshot()
            queries = stacked([b.points for b in model._batches_]) if X is None else self._points(X)
            # Rounding must not lose a row whose distance is given as the radius.
            reach = radius * (1 + 64 * float(np.finfo(queries.dtype).eps))
            asking, rows, lengths = model._search("all").within(queries, reach)
        order = np.lexsort((rows, lengths, asking) if sort_results else (rows, asking))
        order = order[asking[order] != rows[order]] if X is None else order
        ends = np.searchsorted(asking[order], np.arange(1, queries.shape[0]))
        distances, found = (
            np.fromiter(np.split(part[order], ends), object)
            for part in (lengths.astype(queries.dtype), rows)
        )
        return (distances, found) if return_distance else found


def count_rows(X: Table) -> int:
    """The rows of a table that has not been checked yet."""
    if isinstance(X, list | tuple):  # perhaps of texts, for a learner that takes them
        return len(X)
    X = in_memory(X)
    shape = X.shape if hasattr(X, "shape") else np.asarray(X).shape
    if is_dask_array(X) and np.isnan(shape).any():
        shape = X.compute_chunk_sizes().shape
    if not shape:
        raise ValueError(f"Expected a table of rows as X, not {X!r}.")
    return shape[0]


def check_size(n_neighbors: Any, n_rows: int, spare: int = 0) -> None:
    """Refuse more neighbours than there are rows to find."""
    COUNT.check("n_neighbors", n_neighbors)
    if n_neighbors + spare > n_rows:
        raise ValueError(
            f"n_neighbors={n_neighbors} is too many for n_samples={n_rows} training rows."
        )
