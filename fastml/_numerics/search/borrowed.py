"""An index of a user's own array, which the user may go on to change."""

import numpy as np

from fastml._core import tree
from fastml._core.collect import Collector
from fastml._core.threads import active_threads
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows

_WATCHED_FROM = 64  # columns; narrower rows cost less to copy once than to check at each search


class RowsChangedError(Exception):
    """The rows are no longer those that were indexed."""


class BorrowedIndex(RowIndex):
    """Answers for the rows as they were, or raises `RowsChangedError`. No query is rounded.

    A search reads only the few rows that its bounds let through. If those have not changed, it
    finds what it would have found before any other did.
    """

    def _build(self, rows: Array) -> None:
        is_watched = rows.shape[1] >= _WATCHED_FROM
        self.rows = rows if is_watched else rows.copy()
        self.hashes = tree.hashes(rows, active_threads()) if is_watched else None
        super()._build(self.rows)

    def _converted(self, queries: Rows) -> Array:
        return self._as_dense(queries, max(self.dtype, queries.dtype))

    def _offer(self, collector: Collector, queries: Rows | None, scope: Scope | None) -> None:
        if self.hashes is None:
            return super()._offer(collector, queries, scope)
        was_read = collector.watch()
        if queries is None:
            self._check(np.arange(self.n_rows))
        super()._offer(collector, queries, scope)
        return self._check(was_read.nonzero()[0])

    def _check(self, chosen: Array) -> None:
        assert self.hashes is not None
        if not tree.have_hashes(self.rows, self.hashes, chosen.astype(np.int64, copy=False)):
            raise RowsChangedError
