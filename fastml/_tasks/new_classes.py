"""A search among classes that the fit never saw, as for faces or products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastml._numerics.search.index import without
from fastml._tasks.scores import Scores
from fastml._tasks.splits import MOST_HELD, Split
from fastml._tasks.targets import Classes
from fastml._tasks.task import Placement, Task
from fastml._tasks.voting import average_precisions
from fastml._typing import Array

_DEPTH = 50  # the most neighbours that a row's average precision reads
_ROWS_WORTH_A_CLASS = 20  # as evidence, however many it has


@dataclass(eq=False)
class NewClasses(Task):
    """Whole classes are held out, and their rows search one another."""

    target, measure = "classes", "precision at 1"
    classes: Classes

    def __len__(self) -> int:
        return len(self.classes)

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        if self.classes.given_splits is not None:
            return [split for split in self.classes.splits(seed) if len(split.held) > 1]
        codes, splits, evidence = self.classes.values, [], 0.0
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(np.bincount(codes) > 1))
        n_folds = min(n_folds, len(shuffled) // 2)  # a search needs two classes, and so does a fit
        for fold in range(n_folds if n_folds > 1 else 0):
            is_held = np.isin(codes, shuffled[fold::n_folds])
            splits.append(Split(np.flatnonzero(~is_held), np.flatnonzero(is_held)))
            if (evidence := evidence + _ROWS_WORTH_A_CLASS * len(shuffled) / n_folds) >= enough:
                break
        return splits

    def subset(self, items: Array) -> tuple[Array, Self]:
        return items, type(self)(self.classes.subset(items)[1])

    def score(self, placements: Sequence[Placement]) -> Scores:
        parts = (self._score(placement) for placement in placements)
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def _score(self, placement: Placement) -> Scores:
        held = placement.split.held
        codes, points = self.classes.values[held], placement.points[held]
        asking = np.arange(0, len(held), -(-len(held) // MOST_HELD))
        n_relevant = (np.bincount(codes)[codes[asking]] - 1).clip(1, _DEPTH)
        found = placement.indexer(points).query(points[asking], int(n_relevant.max()) + 1)
        hits = codes[without(asking, *found)[1]] == codes[asking, None]
        first = hits[:, 0].astype(float)
        merits = first + average_precisions(hits, n_relevant)
        return Scores(merits, first, self.classes.capped_weights[held[asking]], codes[asking])


def class_task(classes: Classes, generalize: str) -> Classes | NewClasses:
    """The task that `generalize` names. With too few classes to hold any out, rows are."""
    new = NewClasses(classes)
    return new if generalize == "classes" and new.splits(0) else classes
