"""What the classifier and the regressor know of their rows, and the searches among them."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastml._core.memory import pieces, require_memory
from fastml._core.threads import threads
from fastml._model.estimator import Estimator
from fastml._model.maps.map import Map
from fastml._model.summary import counted
from fastml._numerics.blocks import is_dask_array
from fastml._numerics.inputs import in_memory, numeric_rows
from fastml._numerics.parameters import COUNT, number, one_of
from fastml._numerics.scaling import stacked
from fastml._numerics.search.index import ExactIndex, Index
from fastml._predict import ids, learners, records
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.batch_search import BatchSearch
from fastml._predict.rows import RowBatch
from fastml._predict.votes import Vote
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows, Table
from fastml.base import Learner

_RADIUS = number(lambda value: value >= 0, "from 0 up")


class Searches(Estimator):
    """An estimator whose training rows are indexed under a fitted learner."""

    learner_: Any
    n_neighbors_: int
    _batches_: list[RowBatch]
    _vote_: Vote
    _merges_ties_ = False  # in the models of earlier releases, the last digit decides a tie
    _plain_: Map | None = None  # measures among the points of another library's transformer
    # Some fitted rows' slots, and their points' last columns had the fit not seen their targets.
    _left_out_: list[Array] | None = None

    @property
    def n_samples_fit_(self) -> int:
        """The number of indexed rows."""
        return sum(map(len, self._batches_))

    @property
    def ids_(self) -> Any:
        """Each indexed row's id, in the order of `targets_`."""
        if "ids_" not in vars(self):
            check_is_fitted(self)
            return self._snapshot()._own_ids()
        if hasattr(self, "_batches_"):  # a list that the user assigned stays theirs to extend
            self.__dict__["ids_"] = ids.in_step(self.__dict__["ids_"], self.n_samples_fit_)
        return self.__dict__["ids_"]

    @ids_.setter
    def ids_(self, assigned: Any) -> None:
        self.__dict__["ids_"] = assigned

    @ids_.deleter
    def ids_(self) -> None:
        self.__dict__.pop("ids_", None)

    def _own_ids(self) -> Array:
        if self._batches_[0].ids is None:
            return np.arange(self.n_samples_fit_)
        parts = [batch.decoded_ids for batch in self._batches_]  # once, for later edits to share
        return np.concatenate(list(map(RowBatch.remaining, self._batches_, parts)))

    def _ids_at(self, positions: Array) -> Array:
        """The ids of some rows, in a time that does not grow with the others."""
        if "ids_" in vars(self):
            assigned = self.ids_ if isinstance(self.ids_, list) else np.asarray(self.ids_)
            found = (assigned[at] for at in positions.flat)
            return np.fromiter(found, object, positions.size).reshape(positions.shape)
        if self._batches_[0].ids is None:
            return positions
        held: list[Any] = [batch.ids for batch in self._batches_]
        are_integers = all(keys.dtype.kind == "i" for keys in held)
        named, start = np.empty(positions.shape, np.int64 if are_integers else object), 0
        for batch, keys in zip(self._batches_, held, strict=True):
            is_own = (start <= positions) & (positions < start + len(batch))
            named[is_own] = ids.decoded(keys[batch.slots(positions[is_own] - start)])
            start += len(batch)
        return named

    def _targets(self) -> Array:
        return np.concatenate([batch.remaining(batch.targets) for batch in self._batches_])

    @property
    def _metric(self) -> Map:
        inner: Any = learners.innermost(self.learner_)
        return self._plain_ or inner._map_

    def _index(self, points: Rows) -> Index:
        """A search among points. Among categories many are equally far, and the earliest win."""
        index = self._metric.index(points)
        if isinstance(index, ExactIndex):
            index.merges_ties = self._merges_ties_
        return index

    def _has_named_cells(self, X: Table) -> bool:
        """Whether X is dicts to match by name. A model with no names may take dicts as objects."""
        if not records.are_records(X):
            return False
        learner = learners.unfrozen(self.learner_)
        if hasattr(self, "feature_names_in_"):
            return True
        if isinstance(learner, Learner) and not getattr(learner, "_reads_objects", False):
            raise ValueError("X holds dicts, but the fit's columns had no names. Pass an array.")
        return False

    def _as_table(self, X: Table) -> Table:
        if self._has_named_cells(X):
            return records.as_named_frame(X, self.feature_names_in_.tolist())
        return X

    def _locate(self, X: Table, estimates: bool = False) -> learners.Located:
        learner = learners.unfrozen(self.learner_)
        if isinstance(learner, Learner) and self._has_named_cells(X):
            return learners.locate_rows(learner, self._read_records(learner, X), estimates)
        X = self._as_table(X)
        if not isinstance(self.learner_, Learner):  # which checks the columns itself
            self._check_columns(X)
        return learners.locate(self.learner_, X, estimates)

    def _read_records(self, learner: Learner, X: Table) -> Rows:
        names, reader = self.feature_names_in_.tolist(), learner._reader
        if getattr(learner, "_reads_objects", False):
            return learner._check_rows(self._as_table(X))
        cells = records.as_cells(X, names, [names[at] for at in reader.unread])
        if isinstance(learner, AutoMetric):
            return reader.read(cells, learner.decimal, learner.date_order)
        return numeric_rows(np.asarray(cells), learner)

    def _points(self, X: Table) -> Rows:
        return self._locate(X).points

    def _snapshot(self) -> Self:
        """The model as it is now, which an edit in another thread will not change."""
        return self._with()

    def _asked(self, X: Table | None) -> Self:
        """A snapshot to put these queries to. Its own rows ask by their positions."""
        model = self._snapshot()
        if not hasattr(model, "_batches_"):  # the full check would be a tenth of one prediction
            check_is_fitted(model)
        if X is None:
            model._compact()
        return model

    def _compact(self, beyond: float = 0.0) -> None:
        """Free the slots of a snapshot's removed rows, where they are `beyond` a share of all."""
        old = self._batches_
        self._batches_ = [b.compacted() if len(b.removed) > beyond * b.n_slots else b for b in old]
        if self._left_out_ is not None and self._batches_[0] is not old[0]:
            rows, columns = (part[old[0].remains[self._left_out_[0]]] for part in self._left_out_)
            self._left_out_ = [old[0].positions(rows), columns] if len(rows) else None

    def _search(self, kind: str, where: ArrayLike | None = None) -> BatchSearch:
        if where is not None:
            where, n = np.asarray(where), self.n_samples_fit_
            if where.dtype != bool or where.shape != (n,):
                raise ValueError(
                    f"where must have a boolean for each of the {n:,} indexed rows, in the order "
                    f"of ids_. It has the shape {where.shape} and the type {where.dtype}."
                )
        return BatchSearch(self._batches_, kind, self._index, where)

    @staticmethod
    def _neighborhoods(
        search: BatchSearch, queries: Rows, k: int, width: int = 0, place: int | None = None
    ) -> Iterator[tuple[slice, Neighbors]]:
        """A few queries at a time. The rows of the batch at `place` do not find themselves."""
        for piece in pieces(queries.shape[0], 4 * (k + width)):
            if place is None:
                yield piece, search.nearest(queries[piece], k)
            else:
                yield piece, search.nearest_others(place, piece, queries[piece], k)

    def kneighbors(
        self,
        X: Table | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        where: ArrayLike | None = None,
        return_ids: bool = False,
    ) -> Any:
        """Find the nearest training rows under the learned metric.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict or list of dicts, optional
            The queries, of shape (n, n_features). By default the training rows, each without
            itself.
        n_neighbors : int, optional
            How many to find; `n_neighbors_` by default.
        return_distance : bool, default=True
            Whether to return the distances too.
        where : array-like of bool, of shape (n_samples_fit_,), optional
            The rows that may be found, in the order of `ids_`. There must be `n_neighbors` of them.
        return_ids : bool, default=False
            Whether to return the rows' ids in place of their positions.

        Returns
        -------
        distances : ndarray of shape (n, n_neighbors)
            The learned distances, nearest first. Only if `return_distance`.
        indices : ndarray of shape (n, n_neighbors)
            The rows' positions in `ids_` and `targets_`, or their ids.
        """
        model = self._asked(X)
        k = model.n_neighbors_ if n_neighbors is None else n_neighbors
        COUNT.check("n_neighbors", k)
        with threads(self.n_threads):
            search = model._search("all", where)
            if where is not None and k + (X is None) > len(search):
                raise ValueError(
                    f"where allows {counted(len(search), 'row')}, too few for n_neighbors={k}"
                    f"{' beside the query itself' * (X is None)}. Allow more, or ask for fewer."
                )
            check_size(k, len(search), spare=X is None)
            n_queries = model.n_samples_fit_ if X is None else count_rows(X)
            advice = "Pass fewer rows, or lower n_neighbors."
            require_memory(32.0 * n_queries * k, "This search", advice)
            asking: list[tuple[Any, Rows]] = list(enumerate(b.points for b in model._batches_))
            parts = [
                (near.distances.astype(queries.dtype), near.rows)
                for place, queries in (asking if X is None else [(None, model._points(X))])
                for _, near in model._neighborhoods(search, queries, k, place=place)
            ]
        distances, found = map(np.concatenate, zip(*parts, strict=True))
        found = model._ids_at(found) if return_ids else found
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
        model = self._snapshot()
        distances, found = model.kneighbors(X, n_neighbors)
        links = distances.ravel() if mode == "distance" else np.ones(found.size)
        starts = np.arange(0, found.size + 1, found.shape[1])
        return sparse.csr_matrix((links, found.ravel(), starts), (len(found), model.n_samples_fit_))

    def radius_neighbors(
        self,
        X: Table | None = None,
        radius: float = 1.0,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        where: ArrayLike | None = None,
        return_ids: bool = False,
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
        where : array-like of bool, of shape (n_samples_fit_,), optional
            The rows that may be found, in the order of `ids_`.
        return_ids : bool, default=False
            Whether to return the rows' ids in place of their positions.

        Returns
        -------
        distances : ndarray of shape (n,)
            An array of distances for each query. Only if `return_distance`.
        indices : ndarray of shape (n,)
            An array of the rows' positions, or of their ids, for each query.
        """
        model = self._asked(X)
        _RADIUS.check("radius", radius)
        with threads(self.n_threads):
            search, own = model._search("all", where), [b.points for b in model._batches_]
            queries = stacked(own) if X is None else model._points(X)
            # Rounding must not lose a row whose distance is given as the radius.
            reach = radius * (1 + 64 * float(np.finfo(queries.dtype).eps) + 1e-12)
            asking, rows, lengths = search.within(queries, reach)
        order = np.lexsort((rows, lengths, asking) if sort_results else (rows, asking))
        order = order[asking[order] != rows[order]] if X is None else order
        ends = np.searchsorted(asking[order], np.arange(1, queries.shape[0]))
        distances, found = (
            np.fromiter(np.split(part[order], ends), object)
            for part in (lengths.astype(queries.dtype), model._ids_at(rows) if return_ids else rows)
        )
        return (distances, found) if return_distance else found


def count_rows(X: Table) -> int:
    """The rows of a table that has not been checked yet."""
    if isinstance(X, list | tuple):  # perhaps of texts, for a learner that takes them
        return len(X)
    if records.is_record(X):
        return 1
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


def row_targets(X: Table, y: Any) -> Any:
    """The targets as a sequence, even if X is one dict and y its bare target."""
    return [y] if records.is_record(X) and np.ndim(y) == 0 else y
