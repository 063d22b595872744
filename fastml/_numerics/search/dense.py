"""The choice between sweeping dense rows and building a tree over them."""

import math

import numpy as np

from fastml._core.collect import Collector, Nearest
from fastml._core.search import WIDE
from fastml._core.tree import LEAF
from fastml._numerics.search.frame import MOST_AXES
from fastml._numerics.search.scope import Scope
from fastml._numerics.search.sweep import Sweep
from fastml._numerics.search.tree import Tree
from fastml._typing import Array

# Costs are in the time of one axis of a leaf, which is about a nanosecond.
_ALWAYS_WALKED = 8  # columns; with so few, a tree needs no trial
_TYPICAL_K, _TYPICAL_QUERIES = 10, 16  # of the rows' own, by which a tree is judged in advance
# A tree of wide rows is first tried on one row in 16, where it skips less. There, images that it
# suits took up to 2 times a sweep's cost, and sentence embeddings over 12.
_SAMPLED, _LOSING_ON_A_SAMPLE = 16, 6
_PATIENCE = 32  # a tree that loses may waste one part in so many of the sweeps' time
_MOST_DEBT = 4  # searches' costs, so that one large loss does not keep it from many small wins


class DenseSearch:
    """Sweeps until that has cost more than a tree would, and then walks wherever it is quicker.

    `codes`, if given, holds the rows' classes in rising order.
    """

    def __init__(
        self,
        rows: Array,
        codes: Array | None,
        ids: Array | None = None,
        distance: str = "sqeuclidean",
        n_leading: int | None = None,
    ) -> None:
        self.rows, self.ids, self.distance = rows, ids, distance
        self.starts = np.zeros(1, np.int64)  # of the classes
        if codes is not None:
            self.starts = np.append(self.starts, 1 + np.flatnonzero(codes[1:] != codes[:-1]))
        self.sweep = Sweep(rows, distance, n_leading)
        self.tree: Tree | None = None
        self.is_prepared = False
        self.is_hopeless = False  # a tree cannot find the nearest of all rows as soon as a sweep
        self.spent = 0.0  # what a tree might have saved so far
        self.credit = 0.0  # what the tree has lately saved; under 0, it rests

    def prepare(self) -> None:
        """Build now what a search for each of the rows would, so that no later query stalls."""
        (n, d), k = self.rows.shape, _TYPICAL_K
        tree = self._tree_for(self._sweeping_cost(float(n) * n, n, k, True), n, k, True)
        self.is_prepared = True
        if tree and (self._walk_over_sweep(tree) < 1 or d <= _ALWAYS_WALKED):
            self.credit = math.inf  # so that one hard query does not wait for a packing
            return
        self.sweep.prepare(k)  # which shows what sweeping really costs
        # A narrow tree stays, since it may win for other queries. A wide one outweighs the bytes.
        if tree and d > MOST_AXES and self._walk_over_sweep(tree) > 1:
            self.tree, self.is_hopeless = None, True

    def search(self, collector: Collector, queries: Array | None, scope: Scope | None) -> None:
        """Offer each query its rows. With no queries, each row is offered the others."""
        (n, d), m, k = self.rows.shape, collector.n_queries, collector.n_wanted
        n_pairs = float(n) * m if scope is None else scope.count_pairs(n)
        if queries is None:
            n_pairs /= 2
        cost = self._sweeping_cost(n_pairs, m, k, scope is None)
        self.credit = max(self.credit, -_MOST_DEBT * cost) + cost / _PATIENCE
        tree = self._tree_for(cost, m, k, is_plain=k > 0 and scope is None)
        most_work = cost if d > _ALWAYS_WALKED else math.inf
        if tree and (d <= _ALWAYS_WALKED or self.credit > 0):
            is_done = tree.search(collector, queries, scope, most_work)
            self.credit = min(self.credit + is_done * cost, _PATIENCE * cost) - tree.work
            if is_done and not tree.work_per_query and scope is None:
                tree.work_per_query = tree.work / m
            if is_done:
                return
        self.sweep.search(collector, queries, scope)

    def best_way(self, n_allowed: int, n_queries: int, k: int) -> str:
        """Whether to search some rows by a "copy", to "measure" each, or to "skip" the others."""
        (n, d), n_allowed = self.rows.shape, max(n_allowed, 1)
        skipping = self._sweeping_cost(float(n) * n_queries, n_queries, k, True)
        if self.tree and self.credit > 0:
            # The k-th allowed row is as far as the (k n / n_allowed)-th of all.
            walk = max(self.tree.work_per_query, 400 + 120 * k) * math.sqrt(n / n_allowed)
            skipping = min(skipping, n_queries * walk)
        sweeping = self._sweeping_cost(float(n_allowed) * n_queries, n_queries, k, True)
        costs = {
            "skip": skipping,
            "measure": n / 16 + n_allowed * (5 + d / 4) * (1 + n_queries),
            "copy": 1.5e5 + n / 4 + n_allowed * (30 + 4 * d) + sweeping,
        }
        return min(costs, key=costs.__getitem__)

    def _walk_over_sweep(self, tree: Tree) -> float:
        """How many times a sweep's cost a tree takes, for the neighbours of its own rows."""
        n, k = len(tree.rows), _TYPICAL_K
        queries = tree.rows[:: 1 + n // _TYPICAL_QUERIES].copy()
        tree.search(Nearest(len(queries), n, k), queries, None)
        tree.work_per_query = float(tree.work / len(queries))
        return tree.work_per_query * n / self._sweeping_cost(float(n) * n, n, k, True)

    def _sweeping_cost(self, n_pairs: float, n_queries: int, k: int, is_previewed: bool) -> float:
        d = self.rows.shape[1]
        # Few queries wait for memory. Of rows in no order, the j-th is kept with chance k / j.
        multiplying = n_pairs * self.sweep.pair_cost(k) / 52 * (1 + 5 / n_queries)
        growth = n_pairs / n_queries / max(k, 1) * ((d + 10) / 2500 if is_previewed else 1)
        n_kept = n_queries * k * (1 + math.log1p(growth))
        keeping = 55 + d / 2 if d < WIDE else 12  # wide rows wait, and few are measured
        return multiplying + n_kept * keeping + n_queries * k * (d / 2 if d < WIDE else 60 + d / 2)

    def _tree_for(
        self, sweeping_cost: float, n_queries: int, k: int, is_plain: bool
    ) -> Tree | None:
        """The tree, which is built if it seems time. `is_plain` is for the nearest of all rows."""
        n, d = self.rows.shape
        most_saved = sweeping_cost - n_queries * (400 + 120 * k)  # beside the shortest walks
        if most_saved <= 0 or (is_plain and self.is_hopeless):
            return None
        if self.tree is None and n >= 2 * LEAF * len(self.starts):
            width = min(d, MOST_AXES)
            building = 2e5 + 150 * d * width + n * (50 + 1.5 * d + d * width / 52)
            packing = 0 if self.sweep.packed else 7e4 + n * (10 + 1.5 * d)
            # Once prepared, only a search that repays a tree by itself may wait for one.
            self.spent = most_saved + (0 if self.is_prepared else self.spent)
            # The wider the rows, the likelier that a tree skips too little, and is wasted.
            if self.spent > min(2 + d / 20, 12) * (building - packing):
                if is_plain and d > MOST_AXES and not self._wins_on_a_sample():
                    self.is_hopeless = True
                    return None
                self.tree = Tree(self.rows, self.distance, self.starts, self.ids)
        return self.tree

    def _wins_on_a_sample(self) -> bool:
        sample = self.rows[::_SAMPLED].copy()
        small = Tree(sample, self.distance, self.starts[:1], None)
        return self._walk_over_sweep(small) < _LOSING_ON_A_SAMPLE
