"""The sparse search: each column lists the rows that use it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core import inverted
from fastml._core.collect import Collector
from fastml._runtime.threads import active_threads
from fastml._search.scope import Scope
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
        indptr, indices = (np.ascontiguousarray(part, np.int64) for part in (X.indptr, X.indices))
        return cls(indptr, indices, np.ascontiguousarray(X.data, np.float64))

    def short_norms(self, n_terms: int) -> Array:
        """Squared norms, less what rounding can add to |x|^2 + |y|^2 - 2 x . y or take from D."""
        counts = np.diff(self.indptr)
        norms = np.bincount(np.repeat(np.arange(len(counts)), counts), self.data**2, len(counts))
        # The last term is for underflow, and so that a tie is strictly under its limit.
        return norms * (1 - (8 * n_terms + 32) * 2.0**-53) - 1e-300


class InvertedSearch:
    """CSR rows, which stay sparse. Its memory grows with their values, not with their columns."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.n_rows = _Compressed.of(rows), rows.shape[0]
        self.used, renumbered = np.unique(self.rows.indices, return_inverse=True)
        shape = self.n_rows, max(len(self.used), 1)
        narrowed = sparse.csr_array((self.rows.data, renumbered, self.rows.indptr), shape)
        self.by_column = _Compressed.of(narrowed.T.tocsr())
        self.used = np.append(self.used, rows.shape[1])  # so that every column has a place
        self.norms = self.rows.short_norms(len(self.used))

    def prepare(self) -> None:
        """It is built already."""

    def search(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        """Offer each query its rows. With no queries, each row is offered the others."""
        m, asked = collector.n_queries, self.rows if queries is None else _Compressed.of(queries)
        ranges = scope.ranges(self.n_rows) if scope else [(np.zeros(m), np.full(m, self.n_rows))]
        if queries is None and scope and scope.inside:
            ranges = [(scope.start, np.arange(m)), (np.arange(1, m + 1), scope.end)]
        places = np.searchsorted(self.used, asked.indices).astype(np.int64, copy=False)
        inverted.scan(
            collector,
            asked,
            self.rows,
            self.by_column,
            listed=np.where(self.used[places] == asked.indices, places, -1),
            query_norms=asked.short_norms(len(self.used) + int(np.diff(asked.indptr).max())),
            row_norms=self.norms,
            ranges=np.column_stack([bound for pair in ranges for bound in pair]).astype(np.int64),
            n_threads=active_threads(),
        )
