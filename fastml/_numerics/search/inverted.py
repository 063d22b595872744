"""The sparse search: each column lists the rows that use it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core import inverted
from fastml._core.collect import Collector
from fastml._core.threads import active_threads
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows


class _Compressed(NamedTuple):
    """A CSR matrix in the types that the kernel reads."""

    indptr: Array
    indices: Array
    data: Array

    @classmethod
    def of(cls, X: Rows) -> "_Compressed":
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        parts = X.indptr, X.indices, X.data
        return cls(*map(np.ascontiguousarray, parts, (np.int64, np.int32, np.float64)))

    def norms(self, n_terms: int, is_cosine: bool) -> tuple[Array, Array]:
        """The squared norms, and those of the bound.

        The latter are less what rounding can add to |x|^2 + |y|^2 - 2 x . y or take from D.
        """
        norms = inverted.squared_norms(self)
        bounding = np.ones(len(norms)) if is_cosine else norms
        # The last term is for underflow, and so that a tie is strictly under its limit.
        return norms, bounding * (1 - (8 * n_terms + 32) * 2.0**-53) - 1e-300


class InvertedSearch:
    """CSR rows, which stay sparse. Its memory grows with their values, not with their columns."""

    def __init__(self, rows: Rows, is_cosine: bool, ids_rise: bool) -> None:
        if max(rows.shape) >= 2**31:
            raise ValueError("A sparse search takes fewer than 2**31 rows and columns.")
        self.rows, self.n_rows, self.is_cosine = _Compressed.of(rows), rows.shape[0], is_cosine
        self.ids_rise, self.used, n_columns = ids_rise, None, rows.shape[1]
        self.norms = self.rows.norms(min(n_columns, len(self.rows.data)), is_cosine)
        if n_columns > 4 * len(self.rows.data):  # most are empty, so only the rest get lists
            used, renumbered = np.unique(rows.indices, return_inverse=True)
            self.used = np.append(used, [n_columns])  # so that every column has a place
            shape = self.n_rows, len(self.used)
            rows = sparse.csr_array((rows.data, renumbered, rows.indptr), shape)
        self.by_column = _Compressed.of(rows.T.tocsr())
        if is_cosine:
            lengths = np.sqrt(np.where(self.norms[0] > 0, self.norms[0], 1))
            self.by_column.data[:] /= lengths[self.by_column.indices]

    def prepare(self) -> None:
        """Do nothing, since the columns' lists are built already."""

    def search(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        """Offer each query its rows. With no queries, each row is offered the others."""
        m, asked = collector.n_queries, self.rows if queries is None else _Compressed.of(queries)
        ranges = scope.ranges(self.n_rows) if scope else [(np.zeros(m), np.full(m, self.n_rows))]
        if queries is None and scope and scope.inside:
            ranges = [(scope.start, np.arange(m)), (np.arange(1, m + 1), scope.end)]
        listed = asked.indices
        if self.used is not None:
            places = np.searchsorted(self.used, listed)
            listed = np.where(self.used[places] == listed, places, -1).astype(np.int32)
        n_terms = len(self.by_column.indptr) + int(np.diff(asked.indptr).max())
        inverted.scan(
            collector,
            asked,
            self.rows,
            self.by_column,
            listed=listed,
            query_norms=asked.norms(n_terms, self.is_cosine),
            row_norms=self.norms,
            ranges=np.column_stack([bound for pair in ranges for bound in pair]).astype(np.int64),
            is_cosine=self.is_cosine,
            ids_rise=self.ids_rise,
            n_threads=active_threads(),
        )
