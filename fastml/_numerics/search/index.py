"""Exact nearest neighbours of queries among rows, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy import sparse

from fastml._core import local, search
from fastml._core.collect import Collector, Nearest, Within
from fastml._core.memory import available_memory, pieces, require_memory
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.scaling import dense, divided, safe_unit, scale_rows, squared_norms
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.distances import from_chords
from fastml._numerics.search.inverted import InvertedSearch
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows

_BYTES_PER_NEIGHBOR = 48  # within a radius: a list that is half empty, and then the result
_UNLIMITED = 2**62
_NEAR_FLOATS = np.arange(-16, 17)  # more steps than a distance's few roundings can span
_FEW_PAIRS = 2**22  # their neighbours always fit in memory, so the system is not asked


class Index(Protocol):
    """Embedded training rows, ready to be searched under a learned distance."""

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each embedded query: distances, then indices."""

    def query_radius(self, queries: Array, radius: float) -> tuple[Array, Array, Array]:
        """The rows within a radius: distances, indices, and where each query's begin."""

    def among(self, allowed: Array, count: int, n_queries: int, k: int) -> "Index":
        """The index of the `count` flagged rows, for so many queries. Their indices stay."""


class ExactIndex:
    """Finite rows under the "sqeuclidean", "cosine", "chi2" or "fisher" (on roots) distance.

    Results hold unsquared distances and `ids`, which by default number the rows. They are nearest
    first, ties go to the lower id, and (inf, -1) stands for a neighbour that does not exist.
    `codes` gives the classes of rows that are sorted by class; without it they are one class.
    With `squared`, "sqeuclidean" results and radii are squares.
    """

    engine: DenseSearch | InvertedSearch
    allowed: Array | None = None  # a flag for each row that may be found
    is_reordered = False  # whether the ids are others than the engine was built with
    merges_ties = False  # whether distances that differ only by rounding count as equal

    def __init__(
        self,
        rows: Rows,
        distance: str = "sqeuclidean",
        *,
        codes: Array | None = None,
        ids: Array | None = None,
        squared: bool = False,
    ) -> None:
        self.distance, self.codes, (self.n_rows, self.n_columns) = distance, codes, rows.shape
        self.ids, self.squared = ids, squared
        # Distances are summed in float64, in which no float32's square overflows or vanishes.
        self.unit = safe_unit(rows) if distance == "sqeuclidean" and rows.dtype == "f8" else 1.0
        self.rows = _levelled(rows) if distance == "cosine" else divided(rows, self.unit)
        self._build()

    def _build(self) -> None:
        raise NotImplementedError

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        return other

    def _converted(self, queries: Rows) -> Rows:
        """Queries in the rows' own form and units."""
        raise NotImplementedError

    def _in_units(self, values: Array, dtype: np.dtype) -> Array:
        far = 3e38 if dtype == np.float32 else 1e150
        if self.unit != 1 or (values.dtype != np.float32 and magnitude(values) > far):
            with np.errstate(over="ignore"):
                values = (values.astype(np.float64) / self.unit).clip(-far, far)
        return np.ascontiguousarray(values, dtype)

    def _checked(self, queries: Rows) -> Rows:
        if queries.shape[1] != self.n_columns:
            raise ValueError(
                f"The queries have {queries.shape[1]} columns, but the rows have {self.n_columns}."
            )
        return self._converted(_levelled(queries) if self.distance == "cosine" else queries)

    def _distances(self, squared: Array) -> Array:
        if self.distance == "cosine":
            return squared / 2
        if self.squared:
            return squared * self.unit * self.unit
        lengths = np.sqrt(squared, out=squared)
        if self.distance == "fisher":
            return np.where(lengths < np.inf, from_chords(lengths, self.distance), np.inf)
        return lengths if self.unit == 1 else lengths * self.unit

    def _reach(self, radii: Array) -> Array:
        """For each radius, the most that an engine may measure for a distance within it."""
        if self.distance == "cosine":
            return 2 * radii.clip(max=2)
        lengths = np.sqrt(radii) if self.squared else radii
        if self.distance == "fisher":
            lengths = np.where(radii < 2 * np.pi, 2 * np.sin(radii.clip(max=7) / 4), radii)
        guess = (lengths.clip(max=1e154 * self.unit) / self.unit) ** 2
        # The way back rounds too, so the neighbouring floats are tried.
        near = np.maximum(guess.view(np.int64)[:, None] + _NEAR_FLOATS, 0).view(np.float64)
        with np.errstate(over="ignore"):
            return (near * (self._distances(near.copy()) <= radii[:, None])).max(axis=1)

    def _offer(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        collector.configure(self.allowed, self.is_reordered, self.merges_ties)
        self.engine.search(collector, queries, scope)

    def among(self, allowed: Array, count: int, n_queries: int, k: int) -> Self:
        """The index of the `count` flagged rows, for so many queries. It shares the engine."""
        other = self._copy()
        other.allowed = np.ascontiguousarray(allowed)
        return other

    def _nearest(self, queries: Rows | None, scope: Scope | None, k: int) -> tuple[Array, Array]:
        m = self.n_rows if queries is None else queries.shape[0]
        nearest = Nearest(m, self.n_rows, k, self.ids)
        if m and k and self.n_rows:
            self._offer(nearest, queries, scope)
        squared, found = nearest.finish(active_threads())
        return self._distances(squared), found

    def _scope(self, codes: Array | None, same_class: bool) -> Scope:
        own = np.zeros(self.n_rows, np.int64) if self.codes is None else self.codes
        return Scope.of(own, own if codes is None else codes, same_class)

    def prepare(self) -> None:
        """Build now what many queries will need. Otherwise each search builds what it repays."""
        self.engine.prepare()

    def query(self, queries: Rows, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each query: distances and ids, of shape (n_queries, k)."""
        return self._nearest(self._checked(queries), None, k)

    def query_by_class(
        self, queries: Rows, codes: Array, k: int, *, same_class: bool
    ) -> tuple[Array, Array]:
        """The nearest rows inside each query's class or outside it. Queries are sorted by class."""
        return self._nearest(self._checked(queries), self._scope(codes, same_class), k)

    def among_themselves(self, k: int, *, same_class: bool = True) -> tuple[Array, Array]:
        """The nearest others of each of the rows themselves."""
        return self._nearest(None, self._scope(None, same_class), k)

    def query_radius(
        self, queries: Rows | None, radius: float | Array, is_sorted: bool = True
    ) -> tuple[Array, Array, Array]:
        """The rows at up to `radius` from each query: distances, ids and offsets.

        There is one radius, or one for each query. Query i's rows are at offsets[i]:offsets[i + 1],
        as in a CSR matrix. With no queries, the rows themselves ask, and find themselves too.
        Unless `is_sorted`, a query's rows are in any order, and the distances are left empty.
        """
        queries = self.rows if queries is None else self._checked(queries)
        m, reach = queries.shape[0], self._reach(np.array(radius, float, ndmin=1))
        size = _BYTES_PER_NEIGHBOR if is_sorted else _BYTES_PER_NEIGHBOR // 3
        room = _UNLIMITED if m * self.n_rows <= _FEW_PAIRS else available_memory() // size
        while True:
            within = Within(m, self.n_rows, reach, room, self.ids, is_sorted)
            if m and self.n_rows:
                self._offer(within, queries, None)
            if not within.has_overflowed or room == _UNLIMITED:
                break
            total, room = within.total(), _UNLIMITED
            within.clear()  # or its lists would count against the memory
            require_memory(size * total, f"A list of {total:,} neighbours", "Lower the radius.")
        squared, found, offsets = within.finish(active_threads())
        return self._distances(squared), found, offsets


class RowIndex(ExactIndex):
    """The index of C-ordered dense rows."""

    engine: DenseSearch
    n_measured: int | None = None  # the allowed rows, if they are too few to need the engine

    def _build(self) -> None:
        self.dtype = self.rows.dtype
        self.engine = DenseSearch(self.rows, self.codes, self.ids, self.distance)

    def with_ids(self, ids: Array) -> Self:
        """An index that shares these rows and this engine, but reports and breaks ties by `ids`."""
        other = self._copy()
        other.ids, other.is_reordered = ids, True
        return other

    def among(self, allowed: Array, count: int, n_queries: int, k: int) -> Self:
        """The index of the `count` rows whose flag is set: of a copy, if they are few."""
        if (way := self.engine.best_way(count, n_queries, k)) != "copy":
            other = super().among(allowed, count, n_queries, k)
            other.n_measured = count if way == "measure" else None
            return other
        chosen, other = np.flatnonzero(allowed), self._copy()
        other.rows, other.n_rows = self.rows.take(chosen, axis=0), len(chosen)
        other.ids = chosen.astype(np.int64) if self.ids is None else self.ids[chosen]
        other.is_reordered = False
        other._build()
        return other

    def _offer(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        if self.n_measured is None or queries is None:
            super()._offer(collector, queries, scope)
            return
        collector.configure(self.allowed, self.is_reordered, self.merges_ties)
        rows, count = self.rows, self.n_measured
        search.offer_allowed(collector, queries, rows, self.distance, count, active_threads())

    def _converted(self, queries: Rows) -> Array:
        return self._as_dense(queries, self.dtype)

    def _as_dense(self, queries: Rows, dtype: np.dtype) -> Array:
        return self._in_units(queries if type(queries) is np.ndarray else dense(queries), dtype)


class SparseIndex(ExactIndex):
    """The index of well-formed CSR rows, under any distance but "chi2"."""

    def _build(self) -> None:
        if self.distance == "chi2":
            raise ValueError("Sparse rows cannot be searched under the chi-squared distance.")
        self.engine = InvertedSearch(
            sparse.csr_array(self.rows), self.distance == "cosine", self.ids is None
        )

    def _converted(self, queries: Rows) -> Rows:
        X = sparse.csr_array(queries)
        X.data = self._in_units(X.data.astype(np.float64, copy=False), np.dtype(np.float64))
        return X


def _levelled(rows: Rows) -> Rows:
    """Rows in the same directions, whose squared lengths can be multiplied in float64."""
    if rows.dtype == np.float32:
        return rows
    with np.errstate(over="ignore"):
        squares = squared_norms(rows)
    extreme = np.flatnonzero((squares < 1e-100) | (squares > 1e100))
    sizes = dense(abs(rows[extreme]).max(axis=1)).ravel() if len(extreme) else np.zeros(0)
    if not sizes.any():
        return rows
    factors = np.ones(len(squares))
    factors[extreme] = np.ldexp(1.0, -np.frexp(sizes)[1].clip(-1000, 1000))
    return scale_rows(rows, factors)


def index_of(
    rows: Rows,
    distance: str = "sqeuclidean",
    *,
    codes: Array | None = None,
    ids: Array | None = None,
) -> ExactIndex:
    """The index that suits these rows. Either takes dense or sparse queries."""
    kind = SparseIndex if sparse.issparse(rows) else RowIndex
    return kind(rows, distance, codes=codes, ids=ids)


@dataclass
class LocalIndex:
    """Rows searched under each query's own metric, which `tensors` gives for a few queries."""

    rows: Array
    tensors: Callable[[Array], Array]
    ids: Array | None = None  # rising

    def among(self, allowed: Array, count: int, n_queries: int, k: int) -> Self:
        """The index of the `count` rows whose flag is set."""
        return replace(self, rows=self.rows[allowed], ids=self._ids[allowed])

    @property
    def _ids(self) -> Array:
        return np.arange(len(self.rows), dtype=np.int64) if self.ids is None else self.ids

    def _pieces(self, queries: Array) -> list[slice]:
        n, d = self.rows.shape
        return list(pieces(len(queries), max(n, d * d // 4)))

    def _squared(self, queries: Array) -> Array:
        queries = queries.astype(np.float64, copy=False)
        return local.local_distances(queries, self.tensors(queries), self.rows, active_threads())

    def distances(self, queries: Array) -> Array:
        """From every query to every row."""
        out = np.empty((len(queries), len(self.rows)))
        for piece in self._pieces(queries):
            np.sqrt(self._squared(queries[piece]), out=out[piece])
        return out

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each query: distances, then indices."""
        found = [
            search.least(self._squared(queries[piece]), self._ids, k, active_threads())
            for piece in self._pieces(queries)
        ]
        squared, neighbors = map(np.vstack, zip(*found, strict=True))
        return np.sqrt(squared), neighbors

    def query_radius(self, queries: Array, radius: float) -> tuple[Array, Array, Array]:
        """The rows within a radius: distances, indices, and where each query's begin."""
        parts = []
        for piece in self._pieces(queries):
            is_within = (block := self.distances(queries[piece])) <= radius
            parts.append((block[is_within], is_within.nonzero()[1], is_within.sum(axis=1)))
        distances, found, counts = map(np.concatenate, zip(*parts, strict=True))
        return distances, self._ids[found], np.append(0, counts.cumsum())


def without(rows: Array, distances: Array, found: Array) -> tuple[Array, Array]:
    """Training rows' neighbours, less one: the row itself, or the last if copies crowd it out."""
    is_other, shape = found != rows[:, None], (len(found), found.shape[1] - 1)
    is_other[:, -1] &= ~is_other.all(axis=1)
    return distances[is_other].reshape(shape), found[is_other].reshape(shape)
