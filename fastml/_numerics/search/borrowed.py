"""An index of a user's own array, which the user may go on to change."""

import numpy as np

from fastml._core import tree
from fastml._core.collect import Collector
from fastml._core.threads import active_threads
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows

_WATCHED_FROM = 64  # columns; narrower rows cost less to copy once than to check at each search


class RowsChangedError(RuntimeError):
    """The rows are no longer those that were indexed."""


class BorrowedIndex(RowIndex):
    """Answers for the rows as they were, or raises `RowsChangedError`. No query is rounded.

    A search reads only the few rows that its bounds let through. If those have not changed, it
    finds what it would have found before any other did.
    """

    def _build(self) -> None:
        self.hashes = None
        if self.n_columns >= _WATCHED_FROM:
            self.hashes = tree.hashes(self.rows, None, active_threads())
        else:
            self.rows = self.rows.copy()
        super()._build()

    def _converted(self, queries: Rows) -> Array:
        return self._as_dense(queries, max(self.dtype, queries.dtype))

    def _offer(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        if self.hashes is None:
            super()._offer(collector, queries, scope)
            return
        was_read = collector.watch()
        was_read[:] = queries is None or queries is self.rows  # then every row is a query
        super()._offer(collector, queries, scope)
        read = was_read.nonzero()[0].astype(np.int64, copy=False)
        if (tree.hashes(self.rows, read, active_threads()) != self.hashes[read]).any():
            raise RowsChangedError("The rows were changed during a search among them.")
