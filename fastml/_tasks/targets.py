"""A target for each row: its class, real values or labels. The neighbours' vote is judged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fastml._core.memory import pieces
from fastml._numerics.groups import group_means
from fastml._numerics.search.index import index_of, without
from fastml._tasks.selection import Scores, is_clear_gain
from fastml._tasks.splits import MOST_HELD, Split, deal, held_rows, renumbered
from fastml._tasks.task import Placement, Task
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows

# A metric is judged at its best of a sharp, a small and a wide vote: the vote is tuned later.
VOTE_SIZES = (1, 5, 20)
_LARGEST_SKIPPED_GROUP = 200  # a search reaches past a query's own group
_HEAVIEST = 100  # times the median weight
_FEWEST_OF_A_CLASS = 12  # in any sample, if it has them
_MOST_GROUPS_ALL_HELD = 200  # of so few, one fold's groups are too few to judge by
# A value is in doubt if it is 8 times as far out as the one before it, and among the farthest 2%.
_LEAP, _OUTLIER_SHARE, _FEWEST_VALUES = 8, 0.02, 10
# To be a kind of row, doubtful ones must be four, and surely near one another.
_FEWEST_OF_A_KIND, _OUTLIER_NEIGHBORS, _SURE = 4, 20, 0.995


class TargetUnits(NamedTuple):
    """A target is shift + scale * what is learned."""

    shift: Array
    scale: Array
    bounds: Array  # (2, t), that no value can pass: 0 if none changes sign, or a common extreme


@dataclass(eq=False)
class Targets(Task):
    """Weighted rows with targets. Rows of one group are held out together."""

    link: ClassVar[str]  # from a model's sums to its estimates
    output: ClassVar[str]  # what a summary calls one column of a prediction
    trivial_guess: ClassVar[str] = "the mean"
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

    @property
    def known_targets(self) -> Self:
        return self

    def describe(self) -> str:
        n_groups = 0 if self.groups is None else len(np.unique(self.groups))
        return self._describe_outputs() + f", in {n_groups:,} groups" * (n_groups > 0)

    def _describe_outputs(self) -> str:
        return f"{self.n_outputs:,} {self.output}{'s' * (self.n_outputs != 1)} for each row"

    def standardized(self) -> tuple[Self, TargetUnits | None]:
        """The task in the form that is learned, and any units that lead back from it."""
        return self, None

    def outliers(self, points: Callable[[], Rows]) -> Array:
        """The rows whose target is taken for an error."""
        return np.empty(0, np.int64)

    def without_rows(self, rows: Array) -> Self:
        """A copy in which these rows have no weight."""
        weights = self.weights.copy()
        weights[rows] = 0
        return replace(self, weights=weights)

    def compact_matrix(self) -> Rows:
        """The whole `matrix`, which is sparse for classes."""
        return self.values

    def matrix(self, rows: Array | slice) -> Array:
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

    def shared_splits(self, seed: int, n_folds: int, most_all_held: int) -> list[Split]:
        if len(self) <= most_all_held:
            return self.splits(seed, n_folds, enough=len(self))
        if len(np.unique(self.group_codes)) > _MOST_GROUPS_ALL_HELD:
            return self.splits(seed, enough=0)
        splits = self.splits(seed, enough=len(self))
        return [split._replace(held=split.held[: MOST_HELD // len(splits)]) for split in splits]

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

    def lone_queries(
        self, placements: Sequence[Placement], k: int
    ) -> list[tuple[Neighbors, Array]]:
        """The neighbours and classes of simulated queries, for classes that cannot be held out.

        Each draw has one for each held row. The more such classes count, the more draws there are.
        """
        return []

    def _neighbors(self, placement: Placement, k: int) -> Neighbors:
        (fitted, held, is_open), points, queries, index, _ = placement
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

    def score(self, placements: Sequence[Placement]) -> Scores:
        """By the neighbours at the best size of vote, or by the fit's predictions if better."""
        listed = held_rows([placement.split for placement in placements])
        held = np.sort(listed)
        near = self.neighbors(placements, VOTE_SIZES[-1] + 1)
        near = near._replace(weights=self.capped_weights[near.rows] * (near.weights > 0))
        tried = [self.judge_vote(near, size, "linear", held) for size in VOTE_SIZES]
        if made := [each.predictions for each in placements if each.predictions is not None]:
            tried.append(self.judge(np.vstack(made)[np.argsort(listed)], held))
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

    def baseline(self, rows: Array) -> Scores:
        """Score the prediction that reads no column."""
        mean = self.mean(self.capped_weights)
        parts = [  # the classes may be many
            self.judge(np.tile(mean, (len(rows[piece]), 1)), rows[piece])
            for piece in (pieces(len(rows), len(mean)) if self.n_classes else [slice(None)])
        ]
        return Scores.joined(parts)

    def centred(self, rows: Array) -> Array:
        """Some rows' targets (n, t), less the mean of all."""
        return self.matrix(rows) - self.mean(self.capped_weights)

    def judge_vote(self, near: Neighbors, k: int, weighting: str, rows: Array) -> Scores:
        """Score a vote of these rows' neighbours."""
        return self.judge(near.vote(k, weighting, self.n_classes), rows)

    def judge(self, guesses: Array, rows: Array) -> Scores:
        """Score predictions (n, t) for some rows. The merit is minus their squared error."""
        truth, weights = self.matrix(rows), self.capped_weights[rows]
        errors = ((guesses - truth) ** 2).sum(axis=1)
        measured = self._measured(guesses, truth, weights)
        return Scores(-errors, measured, weights, self.group_codes[rows])

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        raise NotImplementedError


class RealValues(Targets):
    """One or more real values for each row."""

    target, measure, link = "values", "R²", "identity"
    output, needs_lengths = "value", True

    def standardized(self) -> tuple[Self, TargetUnits]:
        """With mean 0 and variance 1."""
        values, shares = self.values[self.weights > 0], self.weights[self.weights > 0]
        size = np.abs(values).max(axis=0).clip(1e-300)
        mean = np.average(values / size, 0, shares)
        spread = np.sqrt(np.average((values / size - mean) ** 2, 0, shares))
        spread[spread < 1e-15] = 1
        ends, endless = np.array([values.min(axis=0), values.max(axis=0)]), np.finfo(float).max
        bounds = np.where(ends * [[1], [-1]] >= 0, 0, [[-endless], [endless]])
        is_common = (values == ends[:, None]).sum(axis=1) > max(2, _OUTLIER_SHARE * len(values))
        units = TargetUnits(mean * size, spread * size, np.where(is_common, ends, bounds))
        return replace(self, values=(self.values.clip(*ends) / size - mean) / spread), units

    def outliers(self, points: Callable[[], Rows]) -> Array:
        """The rows whose value lies beyond a leap, unless others like it predict it.

        A long tail has no leap. Large claims recur, or come from one kind of row; a slip does not.
        """
        kept, found = np.flatnonzero(self.weights), np.zeros(len(self), bool)
        rows = cache(lambda: points()[kept])
        for column in self.values[kept].T:
            for far in _beyond_each_leap(column):
                found[kept[far]] |= not (_recur(column[far]) or _gather(rows(), far))
        return np.flatnonzero(found)

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        shares = weights / weights.sum()
        variances = shares @ (truth - shares @ truth) ** 2
        varies = variances > 1e-20
        errors = (guesses - truth) ** 2 / np.where(varies, variances, 1)
        return np.mean((1 - errors) * varies, axis=1)


def _beyond_each_leap(values: Array) -> Iterator[Array]:
    """The rows between each leap in the values' distance from their middle, and the next."""
    distinct = np.unique(values)
    centre = distinct[len(distinct) // 2] / 2
    n_suspects = max(2, int(_OUTLIER_SHARE * len(distinct)))
    farthest = np.sort(np.abs(distinct / 2 - centre))[-n_suspects - 1 :]
    leaps = farthest[:-1][farthest[1:] / _LEAP > farthest[:-1]]
    tiers = np.searchsorted(leaps, np.abs(values / 2 - centre))
    for tier in range(len(leaps) if len(distinct) >= _FEWEST_VALUES else 0):
        yield np.flatnonzero(tiers == tier + 1)


def _recur(values: Array) -> bool:
    """Whether counting some far values in the mean clearly helps to predict each, held out.

    Of m values v among n rows, each gains 2 (m - 1) v^2 / n, and all rows lose m^2 v^2 / n. That
    is a standard error above 0 once m (m - 2) > 2 (m - 1) sqrt(m). Equal values count as one,
    since they may be a code such as 999999.
    """
    m = len(np.unique(values))
    return bool(m * (m - 2) > 2 * (m - 1) * np.sqrt(m))


def _gather(points: Rows, far: Array) -> bool:
    """Whether some rows are among one another's neighbours more often than chance allows."""
    if len(far) < _FEWEST_OF_A_KIND:
        return False
    n = points.shape[0]
    found = index_of(points).query(points[far], min(_OUTLIER_NEIGHBORS, n // 4) + 1)
    hits = np.isin(without(far, *found)[1], far).mean(axis=1)
    return is_clear_gain(hits - len(far) / n, np.ones(len(far)), None, _SURE)


class Multilabel(Targets):
    """Several labels, each of which a row has or lacks."""

    target, measure, link = "flags", "micro-F1", "logistic"
    output, trivial_guess = "label", "the usual labels"

    def _measured(self, guesses: Array, truth: Array, weights: Array) -> Array:
        """F1 is a ratio of two means, so a row's term is its pull on that ratio."""
        said = guesses > 0.5
        hits, claims = 2 * (said * truth).sum(axis=1), (said + truth).sum(axis=1)
        mean_claims = np.average(claims, weights=weights) or 1.0
        f1 = np.average(hits, weights=weights) / mean_claims
        return f1 + (hits - f1 * claims) / mean_claims
