"""The dense search that meets every pair: it needs no building, and suits any rows."""

import numpy as np

from fastml._core import search
from fastml._core.collect import Collector
from fastml._core.threads import active_threads
from fastml._numerics.search.packing import Bounds, best_leading_count, euclidean_floor
from fastml._numerics.search.scope import Scope
from fastml._typing import Array


class Sweep:
    """Dense rows, packed on first use. `n_leading` says that the later columns are small."""

    def __init__(self, rows: Array, chi2: bool, n_leading: int | None = None) -> None:
        self.rows, self.chi2, self.n_leading = rows, chi2, n_leading
        self.packed: dict[int | None, Bounds] = {}  # by the number of leading columns

    def bounds(self, n_leading: int | None = None) -> Bounds:
        """The rows as the tile loop reads them."""
        if n_leading not in self.packed:
            self.packed[n_leading] = Bounds(euclidean_floor(self.rows, self.chi2), n_leading)
        return self.packed[n_leading]

    def search(self, collector: Collector, queries: Array | None, scope: Scope | None) -> None:
        """Offer each query its rows. With no queries, each row is offered the others."""
        n, n_leading = len(self.rows), self.n_leading
        if queries is not None and scope is None and collector.n_wanted and not self.chi2:
            n_leading = best_leading_count(self.rows, queries, collector.n_wanted)
        bounds, ranges = self.bounds(n_leading), scope and scope.ranges(n)
        if queries is None:  # each pair is met once, from its earlier row
            assert scope and ranges
            queries, packed = self.rows, bounds.rows
            later = np.arange(1, n + 1, dtype=np.int64), scope.end
            ranges = [later if scope.inside else ranges[1]]
        else:
            packed = bounds.pack(euclidean_floor(queries, self.chi2))
        search.sweep(
            collector,
            packed,
            bounds,
            queries,
            self.rows,
            ranges=ranges,
            chi2=self.chi2,
            n_threads=active_threads(),
        )
