"""Exact nearest neighbours: of queries among rows, and of rows by class."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse

from fastml._checks import magnitude
from fastml._core import search
from fastml._engine.distances import sparse_squared_distances
from fastml._engine.packing import Bounds, PackedRows
from fastml._engine.scaling import divided, safe_unit
from fastml._memory import pieces
from fastml._threads import active_threads
from fastml._typing import Array, Rows


class Index(Protocol):
    """Embedded training rows, ready to be searched under a learned distance."""

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each embedded query: distances, then indices."""


class RowIndex:
    """A search by "sqeuclidean", "chi2" or "fisher" (on square roots) distance.

    Chi-squared shares the Euclidean tile loop: it is at least half of |sqrt(p) - sqrt(q)|^2.
    """

    def __init__(self, rows: Array, distance: str = "sqeuclidean") -> None:
        self.distance, self.chi2 = distance, distance == "chi2"
        self.unit = safe_unit(rows) if distance == "sqeuclidean" else 1.0
        self.rows = divided(rows, self.unit)
        self.bounds = Bounds(self._bounded(self.rows))
        self.ids = np.arange(len(rows), dtype=np.int64)

    def _bounded(self, rows: Array) -> Array:
        # Just under half, to allow for the rounding of the distance itself.
        return np.sqrt(rows, dtype=np.float64) * 0.707 if self.chi2 else rows

    def _search(
        self,
        packed: PackedRows,
        rows: Array,
        ids: Array,
        k: int,
        ranges: tuple[Array, Array] | None,
    ) -> tuple[Array, Array]:
        bounds = self.bounds
        return search.nearest(
            packed,
            bounds.columns,
            rows,
            self.rows,
            bounds.unit,
            ids,
            k,
            self.chi2,
            active_threads(),
            ranges,
        )

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each query: unsquared distances, then indices."""
        far = 1e37 if self.rows.dtype == np.float32 else 1e150
        if self.unit != 1 or magnitude(queries) > far:
            with np.errstate(over="ignore"):
                queries = (queries.astype(np.float64) / self.unit).clip(-far, far)
        queries = queries.astype(self.rows.dtype, copy=False)
        packed = self.bounds.pack(self._bounded(queries))
        squared, found = self._search(packed, queries, self.ids, k, None)
        lengths = np.sqrt(squared)
        if self.distance == "fisher":
            return 4 * np.arcsin(np.minimum(lengths / 2, 1)), found
        return lengths * self.unit, found

    def among_themselves(self, ranges: tuple[Array, Array], ids: Array, k: int) -> Array:
        """The ids of each row's k nearest, over the pairs (i, j) with j in row i's range."""
        return self._search(self.bounds.rows, self.rows, ids, k, ranges)[1]


class Classes:
    """The classes of rows that are sorted by class, and the searches that depend on them.

    Parameters
    ----------
    codes : ndarray of shape (n,)
        Each row's class, never falling.
    ranks : ndarray of shape (n,)
        Distinct non-negative integers. Of two equally near rows, the lower rank wins.
    """

    def __init__(self, codes: Array, ranks: Array) -> None:
        n = len(codes)
        self.codes, self.ranks = codes, ranks.astype(np.int64, copy=False)
        self.start = np.searchsorted(codes, codes).astype(np.int64, copy=False)
        self.end = np.searchsorted(codes, codes, side="right").astype(np.int64, copy=False)
        # Each pair belongs to its earlier row, so both kinds of pair are ranges of columns.
        self.same_class = np.arange(1, n + 1, dtype=np.int64), self.end
        self.other_class = self.end, np.full(n, n, np.int64)
        self._position = np.full(ranks.max(initial=0) + 2, -1, np.int64)  # the last is for -1
        self._position[ranks] = np.arange(n)

    def neighbors(
        self, X: Rows, n_targets: int, n_impostors: int, distance: str = "sqeuclidean"
    ) -> tuple[Array, Array]:
        """Each row's nearest rows in its class and in the others; -1 where there are too few."""
        if sparse.issparse(X) or not len(X):
            X = divided(X, safe_unit(X))
            return self.neighbors_by(
                lambda piece: sparse_squared_distances(X[piece], X), n_targets, n_impostors
            )
        index = RowIndex(X, distance)
        targets = index.among_themselves(self.same_class, self.ranks, n_targets)
        impostors = index.among_themselves(self.other_class, self.ranks, n_impostors)
        return self._position[targets], self._position[impostors]

    def neighbors_by(
        self, distances: Callable[[slice], Array], n_targets: int, n_impostors: int
    ) -> tuple[Array, Array]:
        """The same, from a function that measures a slice of the rows against them all."""
        n = len(self.codes)
        targets, impostors = (np.empty((n, k), np.int64) for k in (n_targets, n_impostors))
        for piece in pieces(n, n):
            block = distances(piece)
            np.fill_diagonal(block[:, piece], np.inf)
            same = self.codes[piece, None] == self.codes
            for found, allowed in ((targets, same), (impostors, ~same)):
                masked = np.ascontiguousarray(np.where(allowed, block, np.inf))
                found[piece] = search.least(masked, self.ranks, found.shape[1], active_threads())[1]
        return self._position[targets], self._position[impostors]
