"""The dense search that meets every pair: it needs no building, and suits any rows."""

import numpy as np

from fastml._core import search, simd
from fastml._core.collect import Collector, Nearest, Within
from fastml._core.threads import active_threads
from fastml._numerics.search.packing import (
    Bounds,
    best_leading_count,
    euclidean_floor,
    fine_bits,
    has_bytes_for,
    measuring_cost,
    pair_cost,
)
from fastml._numerics.search.scope import Scope
from fastml._typing import Array

_TRIAL_QUERIES = 12  # two strips of the tile loop
_TRIED_FROM = 16 * _TRIAL_QUERIES  # queries, beside which a trial costs little
_LEAST_WORK = 10**8  # pairs x columns; with less, bytes would not repay their trial
_PACKING_COST = 128  # pairs, that take as long as packing one row


class Sweep:
    """Dense rows, packed on first use. `n_leading` says that the later columns are small.

    Wide rows are bounded in 8 bits, unless that lets through more rows than it saves time for.
    """

    def __init__(self, rows: Array, distance: str, n_leading: int | None = None) -> None:
        self.rows, self.distance, self.n_leading = rows, distance, n_leading
        self.packed: dict[tuple[str, int, int | None], Bounds] = {}
        # What bytes may still lose on few queries before a finer packing is worth making.
        self._credit = self._most_credit = len(rows) * _PACKING_COST * pair_cost(rows.shape[1], 16)

    def _bounds(self, bits: int, n_leading: int | None = None) -> Bounds:
        key = simd.level(), bits, n_leading
        if key not in self.packed:
            floor = euclidean_floor(self.rows, self.distance)
            self.packed[key] = Bounds(floor, self.distance, bits, n_leading)
        return self.packed[key]

    def _may_use_bytes(self, k: int) -> bool:
        n, d = self.rows.shape
        # Beyond the nearest few, rows lie too close together for a loose bound to tell them apart.
        return self.n_leading is None and has_bytes_for(d) and k <= 64 + n // 256

    def pair_cost(self, k: int) -> float:
        """What a pair is likely to cost, in float32 columns of the tile loop."""
        d = self.rows.shape[1]
        return pair_cost(d, 8 if self._may_use_bytes(k) and self._credit > 0 else fine_bits(d))

    def prepare(self, k: int) -> None:
        """Pack the rows as a search for the k nearest of some of their own would."""
        n, d = self.rows.shape
        if self._may_use_bytes(k) and self._bytes_pass_trial(Nearest(n, n, 0), k, self.rows, None):
            return
        self.packed, self._credit = {}, -self._most_credit
        self._bounds(fine_bits(d))

    def adopt(self, bounds: Bounds) -> None:
        """Search with the packing that `prepare` made for the same rows."""
        self.packed = {(simd.level(), bounds.bits, None): bounds}
        if bounds.bits != 8:
            self._credit = -self._most_credit

    def search(self, collector: Collector, queries: Array | None, scope: Scope | None) -> None:
        """Offer each query its rows. With no queries, each row is offered the others."""
        (n, d), m, k = self.rows.shape, collector.n_queries, collector.n_wanted
        if self._may_use_bytes(k):
            if m >= _TRIED_FROM and m * n * d >= _LEAST_WORK:
                asking = self.rows if queries is None else queries
                if self._bytes_pass_trial(collector, k, asking, scope):
                    self._sweep(self._bounds(8), collector, queries, scope)
                    return
            elif queries is not None and self._credit > 0:
                saved = self._saved(self._bounds(8), collector, queries, scope)
                self._credit = min(self._credit + saved, self._most_credit)
                return
            elif queries is not None:  # these queries may not be like the last
                self._credit += m * n * pair_cost(d, 8) / 32
        n_leading = self.n_leading
        if queries is not None and scope is None and k and self.distance == "sqeuclidean":
            n_leading = best_leading_count(self.rows, queries, k)
        bits = fine_bits(d if n_leading is None else min(n_leading + 1, d))
        self._sweep(self._bounds(bits, n_leading), collector, queries, scope)

    def _bytes_pass_trial(
        self, collector: Collector, k: int, queries: Array, scope: Scope | None
    ) -> bool:
        """Whether bytes are the quicker for a few of the queries."""
        step = -(-len(queries) // _TRIAL_QUERIES)
        some = slice(step // 2, None, step)
        reaches, n = collector.reaches[some], len(self.rows)
        m = len(reaches)
        trial = Nearest(m, n, k + 1, None, reaches) if k else Within(m, n, reaches, 0)
        scope = scope and Scope(scope.start[some].copy(), scope.end[some].copy(), scope.inside)
        return self._saved(self._bounds(8), trial, queries[some].copy(), scope) > 0

    def _saved(
        self, bounds: Bounds, collector: Collector, queries: Array, scope: Scope | None
    ) -> float:
        """Sweep in bytes, and return the time that this saved beside a finer bound."""
        (n, d), m = self.rows.shape, len(queries)
        n_pairs = m * n if scope is None else scope.count_pairs(n)
        n_wasted = self._sweep(bounds, collector, queries, scope)
        saving = pair_cost(d, fine_bits(d)) - pair_cost(d, 8)
        return n_pairs * saving - n_wasted * measuring_cost(d)

    def _sweep(
        self, bounds: Bounds, collector: Collector, queries: Array | None, scope: Scope | None
    ) -> int:
        n, is_own = len(self.rows), queries is None
        ranges = scope and scope.ranges(n)
        if queries is None:  # each pair is met once, from its earlier row
            assert scope and ranges
            queries, later = self.rows, (np.arange(1, n + 1, dtype=np.int64), scope.end)
            ranges = [later if scope.inside else ranges[1]]
        return search.sweep(
            collector,
            bounds.pack(euclidean_floor(queries, self.distance)),
            bounds,
            queries,
            self.rows,
            ranges=ranges,
            each_pair_once=is_own,
            n_threads=active_threads(),
        )
