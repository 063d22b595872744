"""The dense search that skips: a tree of boxes over leaves of nearby rows."""

import math

import numpy as np

from fastml._core import tree
from fastml._core.collect import Collector
from fastml._core.packing import aligned_empty
from fastml._core.threads import active_threads
from fastml._core.tree import BOX_AXES, FAN, LEAF
from fastml._core.walk import Layout, Walk
from fastml._numerics.search.frame import Frame
from fastml._numerics.search.packing import euclidean_floor
from fastml._numerics.search.scope import Scope
from fastml._typing import Array

_FIRST_LEAVES = 10  # that a query visits alone, and more if it wants many rows
_TRIAL_QUERIES = 16  # that measure what a tree costs, at little cost themselves


class Tree:
    """Dense rows in classes that begin at `starts`. Each class has leaves of its own.

    Where rows have many copies, the leaves hold one, and the rest follow it in order of `ids`.
    """

    work_per_query = 0.0  # in a trial, or else in its first search

    def __init__(self, rows: Array, distance: str, starts: Array, ids: Array | None) -> None:
        self.rows, self.distance = rows, distance
        self.work = 0.0  # of the latest search, in axes of a leaf
        self.starts = np.append(starts, len(rows))
        chosen, self.next_copy = _distinct(rows, self.starts, ids)
        floor = euclidean_floor(rows, distance)
        self.frame = Frame(floor, chosen, distance)
        points = self.frame.points(floor, chosen)
        sizes = np.diff(np.searchsorted(chosen, self.starts.astype(np.int32)))
        self.first_leaves = np.append(0, np.cumsum(-(-sizes // LEAF))).astype(np.int32)
        self.slots = tree.arrange(points, sizes.tolist(), active_threads())
        n_leaves, width = len(self.slots) // LEAF, points.shape[1]
        self.leaves = aligned_empty((n_leaves, width, LEAF), np.float32)
        self.levels = [_empty_nodes(n_leaves, min(width, BOX_AXES))]
        tree.pack(points, chosen, self.slots, self.leaves, self.levels[0], active_threads())
        while len(self.levels[-1]) > 1:
            self.levels.append(_parents(self.levels[-1]))
        self.layout = Layout(self.leaves, self.levels, self.slots, self.next_copy)

    def search(
        self,
        collector: Collector,
        queries: Array | None,
        scope: Scope | None,
        most_work: float = math.inf,
    ) -> bool:
        """Offer each query its rows. With no queries, each row is offered the others.

        If a few queries show that all would take over `most_work`, in axes of a leaf, it leaves
        the collector empty and returns False.
        """
        is_own, queries = queries is None, self.rows if queries is None else queries
        leaf_ranges = None
        if scope is not None:
            leaf_at = np.empty(len(self.rows) + 1, np.int32)  # only where a class starts or ends
            leaf_at[self.starts] = self.first_leaves
            leaf_ranges = np.column_stack([leaf_at[scope.start], leaf_at[scope.end]])
        points, slack = self.frame.queries(euclidean_floor(queries, self.distance))
        outside = scope is not None and not scope.inside
        walk = Walk(collector, self, points, slack, queries, leaf_ranges, outside, is_own)
        if len(queries) == 1:
            self.work = walk.search_for_one()
            return True
        is_ordered = is_own and not len(self.next_copy)
        order = self.slots[self.slots >= 0] if is_ordered else np.arange(len(queries))
        order = order.astype(np.int64, copy=False)
        k = collector.n_wanted  # a row's own leaf gives it a fair reach
        n_first = min((1 if is_ordered else _FIRST_LEAVES) + k // 4, 48) if k else 0
        tried = 0
        if most_work < math.inf and len(order) >= _TRIAL_QUERIES:
            step = max(len(order) // _TRIAL_QUERIES, 8)
            trial = order[step // 2 :: step].copy()
            self.work = tried = walk.search(trial, n_first, is_ordered, active_threads())
            if tried / len(trial) * len(order) > most_work:
                collector.clear()
                return False
            order = np.delete(order, slice(step // 2, None, step))
        self.work = tried + walk.search(order, n_first, is_ordered, active_threads())
        return True


def _distinct(rows: Array, starts: Array, ids: Array | None) -> tuple[Array, Array]:
    """The rows that the leaves hold and, if copies are merged, each row's next in its class."""
    n = len(rows)
    sample = np.sort(
        tree.hashes(rows, np.arange(0, n, 1 + n // 1024, dtype=np.int64), active_threads())
    )
    if np.count_nonzero(sample[1:] == sample[:-1]) < 0.05 * len(sample):
        return np.arange(n, dtype=np.int32), np.empty(0, np.int32)
    hashed = tree.hashes(rows, None, active_threads())
    if len(starts) > 2:
        hashed += np.repeat(starts[:-1], np.diff(starts)).astype(np.uint64)
    order = np.arange(n) if ids is None else np.argsort(ids, kind="stable")
    is_first, next_copy = tree.chain_copies(rows, hashed, order.astype(np.int64, copy=False))
    return np.flatnonzero(is_first).astype(np.int32), next_copy


def _empty_nodes(n_boxes: int, n_axes: int) -> Array:
    """Room for some boxes' least and greatest values. The spare ones are beyond any reach."""
    nodes = aligned_empty((-(-n_boxes // FAN), n_axes, 2, FAN), np.float32)
    nodes[-1, :, 0], nodes[-1, :, 1] = np.inf, -np.inf
    return nodes


def _parents(nodes: Array) -> Array:
    """The next level up, with a box around each of these nodes."""
    parents = _empty_nodes(len(nodes), nodes.shape[1])
    node, place = np.divmod(np.arange(len(nodes)), FAN)
    by_box = np.ascontiguousarray(nodes.transpose(2, 3, 0, 1))
    parents[node, :, 0, place] = by_box[0].min(axis=0)
    parents[node, :, 1, place] = by_box[1].max(axis=0)
    return parents
