"""A target for each row: its class, some amounts or some flags. The neighbours' vote is judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._tasks.scores import Scores
from fastml._tasks.splits import MOST_HELD, Split, deal, held_rows, renumbered
from fastml._tasks.task import Placement, Task
from fastml._tasks.voting import Neighbors, vote
from fastml._typing import Array

_VOTE_SIZES = (1, 5, 20)
_LARGEST_SKIPPED_GROUP = 200  # a search reaches past a query's own group
_HEAVIEST = 100  # times the median weight
_FEWEST_OF_A_CLASS = 12  # in any sample, if it has them
_PRECISION_WEIGHT, _FEWEST_SEARCHED = 0.5, 8  # classes


def group_means(values: Array, weights: Array, groups: Array) -> Array:
    """Each group's weighted mean of some values (n, t). Groups are numbered from 0."""
    shares = weights / np.bincount(groups, weights)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ values


@dataclass(eq=False)
class Targets(Task):
    """Weighted rows with targets. Rows of one group are held out together."""

    link: ClassVar[str]  # from a model's sums to its estimates
    values: Array  # class codes (n,), or numbers (n, t)
    weights: Array
    groups: Array | None = None
    given_splits: list[Split] | None = None
    n_classes: int | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_outputs(self) -> int:
        """The width of a prediction."""
        return self.n_classes or self.values.shape[1]

    @property
    def strata(self) -> Array:
        """The kinds of row that every fold and sample should have."""
        return np.zeros(len(self), np.int64)

    @cached_property
    def group_codes(self) -> Array:
        """Each row's group. With none given, a row is its own."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @cached_property
    def capped_weights(self) -> Array:
        """Weights of mean 1 to learn and judge by: a few heavy rows must not be all that counts."""
        fifth_heaviest = np.sort(self.weights)[-min(5, len(self))]
        capped = self.weights.clip(max=min(fifth_heaviest, _HEAVIEST * np.median(self.weights)))
        return capped / capped.mean()

    def matrix(self, rows: Array | slice = slice(None)) -> Array:
        """What a prediction for these rows should be (n, t)."""
        return self.values[rows]

    def mean(self, weights: Array) -> Array:
        """The prediction that reads no column (t,)."""
        return weights / weights.sum() @ self.values

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        if self.given_splits is None:
            return deal(self.strata, self.group_codes, n_folds, enough, seed)
        sizes = np.cumsum([len(split.held) for split in self.given_splits])
        return [
            split._replace(held=split.held[:MOST_HELD])
            for split in self.given_splits[: 1 + np.searchsorted(sizes, MOST_HELD)]
        ]

    def pooled(self, splits: list[Split]) -> list[Split]:
        groups = self.group_codes
        if (
            len(splits) < 2
            or not splits[0].open
            or np.bincount(groups).max() > _LARGEST_SKIPPED_GROUP
        ):
            return splits
        held = np.sort(held_rows(splits))
        return [Split(np.flatnonzero(~np.isin(groups, groups[held])), held)]

    def subset(self, items: Array) -> tuple[Array, Self]:
        position = np.full(len(self), -1)
        position[items] = np.arange(len(items))
        return items, replace(
            self,
            values=self.values[items],
            weights=self.weights[items],
            groups=None if self.groups is None else self.groups[items],
            given_splits=self.given_splits and renumbered(self.given_splits, position),
        )

    def merged(self, position: Array, groups: Array) -> Self:
        """One row for each number in `position`, with its rows' weight and their mean target."""
        kept = np.flatnonzero(position >= 0)
        weights = np.bincount(position[kept], self.weights[kept])
        if self.n_classes:
            values = np.zeros(len(weights), np.int64)
            values[position[kept]] = self.values[kept]
        else:
            values = group_means(self.values[kept], self.weights[kept], position[kept])
        splits = self.given_splits and renumbered(self.given_splits, position)
        return replace(self, values=values, weights=weights, groups=groups, given_splits=splits)

    def sample(self, shuffled: Array, most: int) -> Array:
        """The first of some shuffled rows, in rising order, with a few of every rare class."""
        if len(shuffled) > most:
            strata = self.strata[shuffled]
            order = np.argsort(strata, kind="stable")
            ranks = np.empty_like(order)
            ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
            first = np.argsort(ranks.clip(max=_FEWEST_OF_A_CLASS), kind="stable")
            shuffled = shuffled[first[: max(most, 0)]]
        return np.sort(shuffled)

    def neighbors(self, placements: Sequence[Placement], k: int) -> Neighbors:
        """Each held row's nearest rows outside its group. Missing ones have no weight."""
        parts = [self._neighbors(placement, k) for placement in placements]
        order = np.argsort(held_rows([placement.split for placement in placements]))
        return Neighbors(*(np.concatenate(part)[order] for part in zip(*parts, strict=True)))

    def _neighbors(self, placement: Placement, k: int) -> Neighbors:
        (fitted, held, is_open), points, queries, index = placement
        queries = points[held] if queries is None else queries
        n_own = int(np.bincount(self.group_codes)[self.group_codes[held]].max())
        if is_open and n_own <= _LARGEST_SKIPPED_GROUP:
            distances, rows = index(points).query(queries, min(k + n_own, len(self)))
            is_own = self.group_codes[rows] == self.group_codes[held, None]
        else:
            distances, found = index(points[fitted]).query(queries, min(k, len(fitted)))
            rows, is_own = fitted[found], np.zeros(found.shape, bool)
        ranks = np.arange(k)
        places = np.argsort(is_own, axis=1, kind="stable")
        n_others = np.count_nonzero(~is_own, axis=1)[:, None]
        places = np.take_along_axis(places, np.minimum(ranks, n_others - 1), 1)
        distances, rows = (np.take_along_axis(part, places, 1) for part in (distances, rows))
        weights = self.weights[rows] * (ranks < n_others)
        return Neighbors(distances, rows, self.values[rows], weights)

    def score(self, placements: Sequence[Placement], estimates: Array | None = None) -> Scores:
        """By the held rows' neighbours at the best size of vote, or by `estimates` if better."""
        held = np.sort(held_rows([placement.split for placement in placements]))
        near = self.neighbors(placements, _VOTE_SIZES[-1] + 1)
        near = near._replace(weights=self.capped_weights[near.rows] * (near.weights > 0))
        tried = [self.judge_vote(near, size, "linear", held) for size in _VOTE_SIZES]
        tried += [] if estimates is None else [self.judge(estimates, held)]
        scores = max(tried, key=lambda each: each.merit)
        return scores._replace(merits=scores.merits + self._search_merits(placements, near, held))

    @property
    def search_weight(self) -> float:
        """How much it counts that a search finds all of a row's class before any other."""
        return 0.0

    def _search_merits(
        self, placements: Sequence[Placement], near: Neighbors, held: Array
    ) -> Array | float:
        return 0.0

    def judge_vote(self, near: Neighbors, k: int, weighting: str, rows: Array) -> Scores:
        """Score a vote of these rows' neighbours."""
        return self.judge(vote(near, k, weighting, self.n_classes), rows)

    def judge(self, guesses: Array, rows: Array) -> Scores:
        """Score predictions (n, t) for some rows. The merit is less their squared error."""
        truth, weights = self.matrix(rows), self.capped_weights[rows]
        errors = ((guesses - truth) ** 2).sum(axis=1)
        measured = self._measured(guesses, truth, weights)
        return Scores(-errors, measured, weights, self.group_codes[rows])

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        raise NotImplementedError


class Classes(Targets):
    """One class for each row."""

    target, measure, link = "classes", "accuracy", "softmax"

    @classmethod
    def of(cls, codes: Array, weights: Array) -> Self:
        """Rows that are each their own group."""
        return cls(codes, weights, n_classes=int(codes.max()) + 1)

    @property
    def strata(self) -> Array:
        return self.values

    def matrix(self, rows: Array | slice = slice(None)) -> Array:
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
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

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
        most = _VOTE_SIZES[-1] * self.n_outputs
        if self.search_weight and len(placements) == 1 and len(placements[0].split.fitted) > most:
            rows = self.sample(placements[0].split.fitted, most)
            thinned = placements[0]._replace(split=Split(rows, held, open=False))
            sizes = np.bincount(self.values[rows], minlength=self.n_outputs)
            whole = self._precisions(self.neighbors([thinned], 2 * _VOTE_SIZES[-1]), held, sizes)
        return _PRECISION_WEIGHT * (nearby + self.search_weight * (whole - nearby))

    def _precisions(self, near: Neighbors, held: Array, class_sizes: Array) -> Array:
        n_relevant = class_sizes[self.values[held]].clip(1, near.rows.shape[1])
        hits = (near.targets == self.values[held, None]) & (near.weights > 0)
        return hits.cumsum(axis=1)[np.arange(len(held)), n_relevant - 1] / n_relevant


class Amounts(Targets):
    """One or more real values for each row."""

    target, measure, link = "values", "R²", "identity"

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        shares = weights / weights.sum()
        variances = shares @ (truth - shares @ truth) ** 2
        varies = variances > 1e-20
        errors = (guesses - truth) ** 2 / np.where(varies, variances, 1)
        return np.mean((1 - errors) * varies, axis=1)


class Flags(Targets):
    """Several labels, each of which a row has or lacks."""

    target, measure, link = "flags", "micro-F1", "logistic"

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        """F1 is a ratio of two means, so a row's term is its pull on that ratio."""
        said = guesses > 0.5
        hits, claims = 2 * (said * truth).sum(axis=1), (said + truth).sum(axis=1)
        mean_claims = np.average(claims, weights=weights) or 1.0
        f1 = np.average(hits, weights=weights) / mean_claims
        return f1 + (hits - f1 * claims) / mean_claims
