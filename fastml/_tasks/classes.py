"""A class for each row. Queries belong to the training classes, or search among new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._numerics.groups import merge
from fastml._numerics.search.index import index_of, without
from fastml._tasks.selection import Scores
from fastml._tasks.splits import MOST_HELD, Split, held_rows
from fastml._tasks.targets import VOTE_SIZES, Targets
from fastml._tasks.task import Placement, Task
from fastml._tasks.voting import Neighbors, average_precisions
from fastml._typing import Array, Rows

# A search counts half as much as the vote; one for a whole class, only among over 8 classes.
_PRECISION_WEIGHT, _FEWEST_SEARCHED = 0.5, 8
_PRECISION_DEPTH = 50  # the most neighbours that a row's average precision reads
_ROWS_WORTH_A_CLASS = 20  # as evidence, however many it has
_MOST_DRAWS = 8  # of simulated queries; from so few rows, more would only repeat them
_USUAL_VOTES = (1, 7, 15)


class Classes(Targets):
    """One class for each row."""

    target, measure, link = "classes", "accuracy", "softmax"
    trivial_guess = "the commonest class"

    @classmethod
    def of(cls, codes: Array, weights: Array) -> Self:
        """Rows that are each their own group."""
        return cls(codes, weights, n_classes=int(codes.max()) + 1)

    @property
    def strata(self) -> Array:
        return self.values

    @property
    def known_classes(self) -> Self:
        return self

    @cached_property
    def _lone_rows(self) -> Array:
        """Those of a class that lies in one row or group, and cannot be both fitted and held."""
        n_groups = np.bincount(self.values[merge(self.values, self.group_codes).first])
        return np.flatnonzero(n_groups[self.values] == 1)

    @property
    def unjudged_share(self) -> float:
        return len(self._lone_rows) / len(self)

    @property
    def lone_share_of_classes(self) -> float:
        return len(np.unique(self.values[self._lone_rows])) / len(np.unique(self.values))

    def score(self, placements: Sequence[Placement]) -> Scores:
        """Classes that cannot be held out count in the merit, by their share of the rows.

        A metric that serves only the large classes would otherwise seem to lose nothing.
        """
        scores, share = super().score(placements), self.unjudged_share
        if not (drawn := self.lone_queries(placements, 1)):
            return scores
        missed = np.mean([near.targets[:, 0] != classes for near, classes in drawn], axis=0)
        errors = (2 + _PRECISION_WEIGHT) * missed  # a squared error of 2, and no precision
        return scores._replace(merits=(1 - share) * scores.merits - share * errors)

    def lone_queries(
        self, placements: Sequence[Placement], k: int
    ) -> list[tuple[Neighbors, Array]]:
        """Each query differs from a lone row as a held row does from a classmate in another group.

        That takes a Euclidean space, and splits that hold out no lone row.
        """
        is_euclidean = all(each.indexer is index_of for each in placements)
        if not (self.unjudged_share and is_euclidean and self.given_splits is None):
            return []
        held = np.sort(held_rows([each.split for each in placements]))
        drawn, rng = [], np.random.default_rng(0)
        for _ in range(int(np.clip(self.unjudged_share * MOST_HELD / len(held), 1, _MOST_DRAWS))):
            mates, lone = self._classmates(rng), rng.choice(self._lone_rows, len(self))
            moved = []
            for each in placements:
                points, own = each.points, each.split.held
                queries = points[lone[own]] + points[own] - points[mates[own]]
                moved.append(each._replace(queries=queries))
            drawn.append((self.neighbors(moved, k), self.values[lone[held]]))
        return drawn

    def _classmates(self, rng: np.random.Generator) -> Array:
        """For each row that is not lone, a random one of its class in another group."""
        rows, codes, groups = rng.permutation(len(self)), self.values, self.group_codes
        one, another = np.zeros((2, self.n_outputs), np.int64)
        one[codes[rows]] = rows
        is_apart = groups != groups[one[codes]]
        others = rows[is_apart[rows]]
        another[codes[others]] = others
        return np.where(is_apart, one[codes], another[codes])

    def generalizing_to(self, generalize: str) -> Task:
        """Rows are held out after all if the classes are too few to spare any."""
        new = NewClasses(self)
        return new if generalize == "classes" and new.splits(0) else self

    def _describe_outputs(self) -> str:
        return f"{self.n_outputs:,} classes"

    def compact_matrix(self) -> Rows:
        return sparse.csr_array((np.ones(len(self)), (np.arange(len(self)), self.values)))

    def matrix(self, rows: Array | slice) -> Array:
        return (self.values[rows, None] == np.arange(self.n_outputs)).astype(np.float64)

    def mean(self, weights: Array) -> Array:
        return np.bincount(self.values, weights / weights.sum(), self.n_outputs)

    def judge_vote(self, near: Neighbors, k: int, weighting: str, rows: Array) -> Scores:
        parts = [  # the classes may be many
            super(Classes, self).judge_vote(
                Neighbors(*(part[piece] for part in near)), k, weighting, rows[piece]
            )
            for piece in pieces(len(rows), self.n_outputs)
        ]
        return Scores.joined(parts)

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        return truth[np.arange(len(truth)), guesses.argmax(axis=1)]

    @cached_property
    def search_weight(self) -> float:
        """Among a few classes, a search for the whole of one means little."""
        share = float(np.median(np.bincount(self.values)[self.values])) / len(self)
        return max(0.0, 1 - _FEWEST_SEARCHED * share)

    def _search_merits(
        self, placements: Sequence[Placement], near: Neighbors, held: Array
    ) -> Array:
        """R-precision, as deep as the vote. For large classes, also among a sample of the rows."""
        nearby = whole = self._precisions(near, held, np.bincount(self.values) - 1)
        most = VOTE_SIZES[-1] * self.n_outputs
        if self.search_weight and len(placements) == 1 and len(placements[0].split.fitted) > most:
            rows = self.sample(placements[0].split.fitted, most)
            thinned = placements[0]._replace(split=Split(rows, held, open=False))
            sizes = np.bincount(self.values[rows], minlength=self.n_outputs)
            whole = self._precisions(self.neighbors([thinned], 2 * VOTE_SIZES[-1]), held, sizes)
        return _PRECISION_WEIGHT * (nearby + self.search_weight * (whole - nearby))

    def _precisions(self, near: Neighbors, held: Array, class_sizes: Array) -> Array:
        n_relevant = class_sizes[self.values[held]].clip(1, near.rows.shape[1])
        hits = (near.targets == self.values[held, None]) & (near.weights > 0)
        return hits.cumsum(axis=1)[np.arange(len(held)), n_relevant - 1] / n_relevant


class AnyVote(Classes):
    """Classes that a vote of unknown size will predict, as one after a transformer does."""

    def score(self, placements: Sequence[Placement]) -> Scores:
        """By the mean accuracy of a small, a middling and a large vote.

        The merit is the middling one's accuracy and Brier score, which show most surely where a
        metric has gathered rows by their wrong labels.
        """
        held = np.sort(held_rows([each.split for each in placements]))
        searched = np.bincount(self.values[placements[0].split.fitted], minlength=self.n_outputs)
        n_mates = max(int(np.median(searched[self.values[held]])), 1)
        sizes = np.minimum(_USUAL_VOTES, (n_mates + 1) // 2)  # more would handicap small classes
        near = self.neighbors(placements, sizes[-1])
        is_right = near.targets == self.values[held, None]
        agree = near.targets[:, :, None] == near.targets[:, None]
        votes = near.weights[:, :, None] * (np.arange(sizes[-1])[:, None] < sizes)
        votes /= votes.sum(axis=1, keepdims=True)
        shares = agree @ votes  # of each voter's class, in each vote
        wins = np.take_along_axis(is_right, shares.argmax(axis=1), 1)
        brier = 1 + np.sum(votes[..., 1] * (shares[..., 1] - 2 * is_right), axis=1)
        merits = (wins[:, 1] + 1 - brier / 2) / 2
        return Scores(merits, wins.mean(axis=1), self.capped_weights[held], self.group_codes[held])

    def wrong_share(self, placement: Placement) -> float:
        """Of the held rows whose voters all but agree, the share with another label."""
        near = self.neighbors([placement], _USUAL_VOTES[1])
        agreeing = np.sum(near.targets[:, :, None] == near.targets[:, None], axis=2)
        is_clear = agreeing.max(axis=1) >= _USUAL_VOTES[1] - 1
        voted = np.take_along_axis(near.targets, agreeing.argmax(axis=1)[:, None], 1)[:, 0]
        is_wrong = voted != self.values[np.sort(placement.split.held)]
        return float(np.sum(is_wrong & is_clear) / max(is_clear.sum(), 1))


@dataclass(eq=False)
class NewClasses(Task):
    """Whole classes are held out, and their rows search one another."""

    target, measure = "classes", "precision at 1"
    held_out_as, is_search = ", in whole classes", True
    classes: Classes

    @property
    def known_classes(self) -> Classes:
        return self.classes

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
        return Scores.joined(map(self._score, placements))

    def _score(self, placement: Placement) -> Scores:
        held = placement.split.held
        codes, points = self.classes.values[held], placement.points[held]
        asking = np.arange(0, len(held), -(-len(held) // MOST_HELD))
        n_relevant = (np.bincount(codes)[codes[asking]] - 1).clip(1, _PRECISION_DEPTH)
        found = placement.indexer(points).query(points[asking], int(n_relevant.max()) + 1)
        hits = codes[without(asking, *found)[1]] == codes[asking, None]
        first = hits[:, 0].astype(float)
        merits = first + average_precisions(hits, n_relevant)
        return Scores(merits, first, self.classes.capped_weights[held[asking]], codes[asking])
