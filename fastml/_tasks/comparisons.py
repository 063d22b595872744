"""Triplets or quadruplets of rows. A metric should put each first pair nearer than the second."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from fastml._core.memory import pieces
from fastml._numerics.search.distances import paired
from fastml._numerics.search.index import without
from fastml._tasks.chains import implied_classes, votes_of_unseen
from fastml._tasks.relevance import CUTOFF
from fastml._tasks.selection import Scores
from fastml._tasks.splits import MOST_HELD, Split, deal_tuples, first_splits, held_rows
from fastml._tasks.task import Placement, Task
from fastml._tasks.tuples import Tuples
from fastml._typing import Array


@dataclass(eq=False)
class Comparisons(Task):
    """A comparison is held out if a row of its nearer pair is one that the fit never sees."""

    target, measure = "comparisons", "accuracy"
    tuples: Tuples
    n_rows: int

    def __len__(self) -> int:
        return len(self.tuples)

    @cached_property
    def _classes(self) -> Array | None:
        return implied_classes(*_near_and_far(self.tuples.indices), self.n_rows)

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        rng = np.random.default_rng(seed)
        # So many folds of rows that one of them touches about 1 / n_folds of the tuples.
        order = np.argsort(rng.permutation(self.n_rows))
        n_distinct = 1 + np.count_nonzero(np.diff(np.sort(self.tuples.indices)), axis=1).max()
        folds = deal_tuples(self.tuples.indices, order, n_folds * n_distinct)

        def split(fitted: Array, inside: Array) -> Split:
            held = np.flatnonzero(inside[:, :2].any(axis=1))
            return Split(np.flatnonzero(fitted), rng.permutation(held)[:MOST_HELD])

        return first_splits((split(*fold) for fold in islice(folds, n_folds)), enough)

    def score(self, placements: Sequence[Placement]) -> Scores:
        """By the comparisons that come out right. A search that finds the near row has merit too.

        Comparisons with random far rows are so easy that a ruined metric still gets them right.
        """
        if self._classes is not None and (
            votes := votes_of_unseen(self._classes, self.tuples.indices, placements)
        ):
            return votes
        held = [(each, self.tuples.indices[each.split.held]) for each in placements]
        right = np.concatenate([_are_right(each.points, rows) for each, rows in held])
        found = np.concatenate([_search_gains(each, rows) for each, rows in held])
        items = held_rows([each.split for each in placements])
        return Scores(
            right + found, right, self.tuples.weights[items], self.tuples.indices[items, 0]
        )


def _near_and_far(rows: Array) -> tuple[Array, Array]:
    return rows[:, :2], rows[:, [0, 2] if rows.shape[1] == 3 else [2, 3]]


def _are_right(points: Array, rows: Array) -> Array:
    near, far = _near_and_far(rows)
    return (1 + np.sign(squared_lengths(points, far) - squared_lengths(points, near))) / 2


def _search_gains(placement: Placement, rows: Array) -> Array:
    """The discounted gain of each second row among the first one's nearest."""
    points, depth = placement.points, min(CUTOFF + 1, len(placement.points))
    found = without(rows[:, 0], *placement.indexer(points).query(points[rows[:, 0]], depth))[1]
    return (found == rows[:, 1:2]) @ (1 / np.log2(np.arange(2, depth + 1)))


def squared_lengths(points: Array, ends: Array) -> Array:
    """The squared distances between some pairs (m, 2) of the points."""
    parts = (ends[piece].T for piece in pieces(len(ends), points.shape[1]))
    return np.concatenate([paired(points[a], points[b], "sqeuclidean") for a, b in parts])
