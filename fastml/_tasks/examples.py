"""The distinct rows that a metric or a vote is fitted to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fastml._numerics.checks import magnitude
from fastml._numerics.groups import merge
from fastml._numerics.training import TrainingSet
from fastml._tasks.targets import Targets
from fastml._typing import Array, Rows

# So many rows measure a chance of a tenth to about a hundredth.
_ROWS_FOR_CHANCE, _CHANCE_OF_A_COPY = 500, 0.1
_MOST_SETTINGS = 50  # of a fraction that is set, such as a dose
# Copies are dealt into more examples where the distinct rows are too few to judge by.
_FEWEST_EXAMPLES, _MOST_HANDS = 200, 8


def distinct_rows(X: Rows, weights: Array | None = None) -> Array:
    """For each row, a number that only its copies share; -1 for a weight of 0.

    The numbers follow the rows' content, and not their order or their columns' units.
    """
    if not sparse.issparse(X) and np.isnan(magnitude(X)):  # a missing value equals another
        gaps = np.isnan(X)
        X = np.hstack([np.where(gaps, 0, X), gaps[:, gaps.any(axis=0)]], dtype=X.dtype)
    codes = np.zeros(X.shape[0], np.int64)
    return TrainingSet.of(X, codes, weights, always_merge=True).position


@dataclass
class Examples:
    """Rows in a random order, with copies merged: a held-out row must not find itself."""

    X: Rows
    task: Targets
    origin: Array  # for each example, one of the user's rows
    position: Array  # for each of the user's rows, its example, or -1
    copies: Array  # and a number that it shares with its copies, or -1
    holds_out_copies: bool = False

    @classmethod
    def of(cls, X: Rows, task: Targets, seed: int, may_hold_out_copies: bool = False) -> Self:
        """Merge and shuffle some rows. Their order as given decides nothing.

        Where chance makes copies, as among a few levels, a new copy of a known row is the usual
        query. A row's copies are then dealt into a few examples, which are held out apart.
        """
        copies = distinct_rows(X, task.weights)
        kept, rng = np.flatnonzero(copies >= 0), np.random.default_rng(seed)
        groups, n_distinct = copies[kept], copies.max() + 1
        # Classes are numbered by their rows too, so that their names decide nothing.
        marks = np.bincount(task.strata[kept], np.sin(groups) * task.weights[kept]).round(9)
        strata = np.argsort(np.argsort(marks, kind="stable"))[task.strata[kept]]
        deals = may_hold_out_copies and task.groups is None and n_distinct < len(kept)
        if deals := deals and _chance_makes_copies(X, copies, seed):
            n_hands = int(np.clip(_FEWEST_EXAMPLES // n_distinct, 2, _MOST_HANDS))
            targets = [strata] if task.n_classes else task.values[kept].T
            order = np.lexsort((task.weights[kept], *targets, groups))
            order = order[np.lexsort((rng.random(len(order)), groups[order]))]
            groups = groups * n_hands + np.argsort(order) % n_hands
        if task.groups is None:
            first, example = merge(groups, strata)
        else:
            first, example = merge(groups, task.groups[kept], strata)
            groups = task.groups[kept]
        order = rng.permutation(len(first))
        position, first = np.full(len(copies), -1), first[order]
        position[kept] = np.argsort(order)[example]
        origin, merged = kept[first], task.merged(position, groups[first])
        return cls(X[origin], merged, origin, position, copies, deals)

    def __len__(self) -> int:
        return len(self.task)

    def merged_into(self, originals: Array) -> Self:
        """Each example merged into its original, of which it then counts as a copy."""
        kept, example = np.unique(originals, return_inverse=True)
        position = np.where(self.position < 0, -1, example[self.position])
        task = self.task.merged(example, self.task.group_codes[kept])
        copies = np.where(position < 0, -1, self.copies[self.origin[kept]][position])
        return type(self)(self.X[kept], task, self.origin[kept], position, copies)


def _chance_makes_copies(X: Rows, copies: Array, seed: int) -> bool:
    """Whether rows made of cells from different rows are often in the table too."""
    if sparse.issparse(X):
        return False
    numbers, first = np.unique(copies, return_index=True)
    distinct = X[first[numbers >= 0]]
    measured = np.sort(distinct[:, (distinct % 1 > 0).any(axis=0)], axis=0)
    n_values = np.count_nonzero(np.diff(measured, axis=0) > 0, axis=0)
    if n_values.max(initial=0) > max(_MOST_SETTINGS, len(distinct) / 2):
        return False  # a measurement that tells the rows apart does not recur by chance
    drawn = np.random.default_rng(seed).integers(len(distinct), size=(_ROWS_FOR_CHANCE, X.shape[1]))
    made = np.take_along_axis(distinct, drawn, axis=0)
    known = np.isin(_as_bytes(made), _as_bytes(distinct))
    return bool(known.mean() > _CHANCE_OF_A_COPY)


def _as_bytes(X: Array) -> Array:
    return np.add(X, 0, order="C").view(np.dtype((np.void, X[0].nbytes))).ravel()  # -0 + 0 is 0
