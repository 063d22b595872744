"""The sparse search: each column lists the rows that use it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core import inverted
from fastml._core.collect import Collector, Nearest
from fastml._core.memory import pieces
from fastml._core.threads import active_threads
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows

_BUDGET = 2**14  # the entries of the lists that one query may read
_SPARE = 24  # rows that are measured in full, beyond twice those that are wanted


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
            self.used = np.append(used, n_columns)  # so that every column has a place
            shape = self.n_rows, len(self.used)
            rows = sparse.csr_array((rows.data, renumbered, rows.indptr), shape)
        self.by_column = _Compressed.of(rows.T.tocsr())
        if is_cosine:
            lengths = np.sqrt(np.where(self.norms[0] > 0, self.norms[0], 1))
            self.by_column.data[:] /= lengths[self.by_column.indices]

    def prepare(self) -> None:
        """It is built already."""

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


class GroupedRows(NamedTuple):
    """CSR rows in float32 and int32, with no negative value, whose columns fall into groups."""

    rows: sparse.csr_array
    groups: Array  # of each column, in int32
    n_groups: int

    @classmethod
    def of(cls, parts: list[sparse.csr_array], groups: Array) -> "GroupedRows":
        """Some matrices side by side, each a group."""
        if sum(part.nnz for part in parts) >= 2**31:
            raise ValueError("A table may have at most two billion tokens. Pass fewer rows.")
        rows = sparse.csr_array(sparse.hstack(parts, "csr", np.float32))
        rows.indices, rows.indptr = (np.asarray(p, np.int32) for p in (rows.indices, rows.indptr))
        return cls(rows, groups, len(parts))

    def products(self, others: "GroupedRows", ends: Array) -> Array:
        """(m, n_groups): the product in each group, for pairs of a row here and one of `others`."""
        return inverted.grouped_products(
            self.rows,
            others.rows,
            np.ascontiguousarray(ends, np.int64),
            groups=self.groups,
            n_groups=self.n_groups,
            n_threads=active_threads(),
        )

    def greatest(
        self, others: "GroupedRows", asked: Array, weights: Array, k: int, budget: int = _BUDGET
    ) -> Array:
        """Pairs of each asked row and the k `others` of the greatest weighted product, in order.

        A column that many rows use would make the work quadratic. So a query reads only its rarest
        columns, up to a budget, and the leaders by those are measured in full. A row is not paired
        with itself, nor with one that shares nothing with it.
        """
        by_column, n_rows = others.rows.T.tocsr(), others.rows.shape[0]
        width, found = min(2 * k + _SPARE, n_rows), [np.empty((0, 2), np.int64)]
        column_weights = (weights / weights.max()).astype(np.float32)[self.groups]
        for piece in pieces(len(asked), width * self.n_groups):
            some = np.ascontiguousarray(asked[piece], np.int64)
            leaders = Nearest(len(some), n_rows, width)
            inverted.shortlist(
                leaders,
                self.rows,
                by_column,
                asked=some,
                weights=column_weights,
                budget=budget,
                n_threads=active_threads(),
            )
            listed = leaders.finish(active_threads())[1]
            ends = np.column_stack([some.repeat(width), listed.ravel()])
            is_pair = (ends[:, 1] >= 0) & ((ends[:, 0] != ends[:, 1]) | (others is not self))
            totals = np.zeros(len(ends))
            totals[is_pair] = (self.products(others, ends[is_pair]) * weights).sum(axis=1)
            order = np.argsort(-totals.reshape(-1, width), axis=1, kind="stable")[:, :k]
            best = (order + width * np.arange(len(some))[:, None]).ravel()
            found.append(ends[best[is_pair[best]]])
        return np.concatenate(found)
