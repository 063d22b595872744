"""Pairs of rows that match or do not. A metric should put the matches nearer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from fastml._data.tuples import Pairs, draw_partners, on_named_rows
from fastml._runtime.memory import pieces
from fastml._search.distances import paired
from fastml._select.pair_folds import linked_groups, pair_folds
from fastml._select.scores import Scores
from fastml._select.splits import Split, deal
from fastml._supervision.task import Placement, Task
from fastml._typing import Array

_MOST_HELD = 10_000  # pairs of one split


@dataclass(eq=False)
class PairTask(Task):
    """Pairs of `n_rows` rows. No row is on both sides of a split.

    To `generalize` to "classes", neither are two rows that a chain of matches joins.
    """

    target, measure = "pairs", "AUC"
    pairs: Pairs
    n_rows: int
    generalize: str = "classes"

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def things(self) -> Array:
        """For each row, a number that it shares with those to which matches lead."""
        return linked_groups(self.pairs.indices[self.pairs.similar], self.n_rows)

    def with_non_matches(self, seed: int) -> Self:
        """The same, with random pairs of two things if it has only matches."""
        pairs = self.pairs
        if not pairs.similar.all():
            return self
        rng = np.random.RandomState(seed)
        drawn = draw_partners(self.things, 2 * len(pairs), same=False, rng=rng)
        similar = np.arange(len(pairs) + len(drawn)) < len(pairs)
        weights = np.append(pairs.weights, np.full(len(drawn), pairs.weights.mean()))
        both = Pairs(np.vstack([pairs.indices, drawn]), similar, weights)
        return type(self)(both, self.n_rows, self.generalize)

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        pairs, rng = self.pairs, np.random.RandomState(seed)
        if self.generalize == "rows":
            folds = deal(self.things, np.arange(self.n_rows), n_folds, enough, seed)
            touched = (np.isin(pairs.indices, fold.held).any(axis=1) for fold in folds)
            masks = ((~held, held) for held in touched)
        else:
            masks = (fold for fold in pair_folds(pairs, self.n_rows, n_folds, rng))
        splits = (
            Split(
                np.flatnonzero(fitted), np.sort(rng.permutation(np.flatnonzero(held))[:_MOST_HELD])
            )
            for fitted, held in masks
        )
        usable = (s for s in splits if pairs.similar[s.fitted].any() & pairs.similar[s.held].any())
        return list(islice(usable, n_folds))

    def subset(self, items: Array) -> tuple[Array, Self]:
        rows, pairs = on_named_rows(np.arange(self.n_rows), self.pairs.subset(items))
        return rows, type(self)(pairs, len(rows), self.generalize)

    def score(self, placements: Sequence[Placement]) -> Scores:
        """For each match, the share of the non-matches that are farther. Their mean is the AUC."""
        shares, weights = [], []
        for split, points, *_ in placements:
            held = self.pairs.subset(split.held)
            matches, apart = held.indices[held.similar], held.indices[~held.similar]
            if 4 * len(apart) < len(matches):  # the rows of two different matches stand in
                ends = matches[:, 0], np.roll(matches[:, 1], len(matches) // 2)
                differ = self.things[ends[0]] != self.things[ends[1]]
                apart = np.vstack([apart, np.column_stack(ends)[differ | ~differ.any()]])
            near, far = _lengths(points, matches), np.sort(_lengths(points, apart))
            ranks = np.searchsorted(far, near, "left") + np.searchsorted(far, near, "right")
            shares.append(1 - ranks / (2 * len(far)))
            weights.append(held.weights[held.similar])
        return Scores.of(np.concatenate(shares), np.concatenate(weights))


def _lengths(points: Array, ends: Array) -> Array:
    parts = (ends[piece].T for piece in pieces(len(ends), points.shape[1]))
    return np.concatenate([paired(points[a], points[b], "sqeuclidean") for a, b in parts])
