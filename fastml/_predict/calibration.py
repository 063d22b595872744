"""Fitting a vote to rows that take no part in their own."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from fastml._predict.auto.order import Later
from fastml._predict.rows import Indexer
from fastml._predict.votes import FixedVote, SoftVote, Vote, towards_copies
from fastml._tasks.selection import Scores, select
from fastml._tasks.splits import held_rows
from fastml._tasks.targets import Targets, TargetUnits
from fastml._tasks.task import Placement
from fastml._tasks.voting import Neighbors
from fastml._typing import Array

# The safest first, and odd, so that two classes cannot tie.
_FIXED_SIZES = (15, 9, 5, 3, 1)
# A deep search is slow, so it goes past the usual size only if that size is the best.
_SIZES, _USUAL_SIZE = np.array([4, 8, 16, 32, 64, 128, 256]), 64
_SHARPNESSES = 2.0 ** np.arange(-3, 5.1, 0.5)  # over the usual gap to the tenth neighbour
_PRIOR_WEIGHTS = np.array([0.002, 0.03, 0.2, 1.0, 5.0])  # in typical rows
# The model alone comes first, since it needs no search.
_SHARES = np.linspace(1, 0, 11)
_NEGLIGIBLE = 0.002  # of the loss
# No chance counts as surer than the rows can show: by the rule of three, no error among n rows
# leaves a rate of up to 3 / n.
_SUREST_WHEN_SEEN, _FEWEST_ERRORS = 0.98, 3
# A few outputs are enough to tune a vote that all share.
_MOST_OUTPUTS, _MOST_SMOOTHING = 8, 0.5
# Of the rows, those that have a near duplicate within each radius that is tried.
_DUPLICATE_SHARES = (0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
_DUPLICATE_FALLOFFS, _DUPLICATE_WEIGHT = (1.0, 2.0, 4.0, 8.0, 16.0), 0.1
_KNOWN_AND_NEW = np.array([0.25, 0.75])  # the share of each among queries, as a guess


class HeldOut(NamedTuple):
    """Examples, and their places under metrics like the fitted one."""

    task: Targets
    placements: list[Placement]  # none if nothing could be held out
    units: TargetUnits | None
    estimates: Array | None = None  # of the held rows, had each been left out
    were_seen: bool = False  # by the metric, which flatters a small or a sharp vote
    has_duplicates: bool = False
    later: Later | None = None  # the forward split, if a column orders the rows

    @property
    def rows(self) -> Array:
        """The held rows."""
        return np.sort(held_rows([placement.split for placement in self.placements]))

    def searched_by(self, indexer: Indexer) -> "HeldOut":
        """These examples, with their neighbours found under another distance."""
        return self._replace(placements=[p._replace(indexer=indexer) for p in self.placements])


def fit_vote(held: HeldOut, weighting: str, size: int | None) -> tuple[Vote, int]:
    """The vote, and the number of distinct rows in it unless that `size` is given."""
    if size == 1:
        return FixedVote("uniform"), 1
    if weighting != "auto":
        return FixedVote(weighting), size or _fixed_size(held, weighting)
    task, units = held.task, held.units
    typical, prior = float(np.median(task.weights)), task.mean(task.weights)
    vote = SoftVote(1.0, prior, 1e-9 * typical, distinct=size is None)
    vote.smoothing = max(0.1 / len(task), 1e-6)  # n rows cannot prove an error much rarer
    vote.classes = np.arange(task.n_classes) if task.n_classes else None
    if units is not None:
        vote.prior, vote.units = units.shift + units.scale * prior, np.array(units[:2])
        vote.bounds = units.bounds
    if not held.placements:
        return vote, size or 1
    for depth in [size] if size else [_USUAL_SIZE, _SIZES[-1]]:
        tuner = _VoteTuner(held, int(min(depth, len(task) - 1)))
        sizes = np.array([size]) if size else _SIZES
        prior_weights = np.array([1e-9]) if size else _PRIOR_WEIGHTS[held.were_seen :]
        vote.sharpness, vote.prior_weight, by_size = tuner.best(sizes, typical * prior_weights)
        found, guesses = max(by_size.items())
        if held.estimates is not None and not size:
            vote.estimate_share, found, guesses = tuner.blended(by_size, held.estimates)
        if found < depth or vote.estimate_share > 0.5:
            break
    if task.n_classes and not size:
        is_lone = np.bincount(task.values, minlength=task.n_classes) == 1
        vote.rare = 1.0 * is_lone * (vote.estimate_share > 0)
    if size and task.n_classes:  # a few neighbours that all agree can still be wrong
        vote.smoothing = tuner.smoothing(guesses, vote.smoothing)
    if held.has_duplicates and not size:
        vote.copy_weight = _DUPLICATE_WEIGHT * typical
        vote.copy_radius, vote.copy_falloff = tuner.duplicate_trust(guesses, vote.copy_weight)
    return vote, size or found


def _fixed_size(held: HeldOut, weighting: str) -> int:
    """The largest that is not clearly worse than the best."""
    task = held.task
    if not held.placements:
        return 1
    near, rows = task.neighbors(held.placements, _FIXED_SIZES[0] + 1), held.rows
    class_size = np.median(np.bincount(task.strata)[task.strata])

    def score(size: int) -> Scores:
        scores = task.judge_vote(near, size, weighting, rows)
        return scores._replace(merits=scores.measured)

    return select([k for k in _FIXED_SIZES if k == 1 or k < class_size - 1], score).winner


def _first_level(losses: Array) -> int:
    """The first loss that is negligibly above the least, since a smaller vote is quicker."""
    return int(np.argmax(losses <= losses.min() * (1 + _NEGLIGIBLE) + 1e-12))


def _as_chances(near: Neighbors, classes: Array) -> Neighbors:
    """With one target for each neighbour: whether it is of its query's class (n, 1)."""
    return near._replace(targets=(near.targets == classes)[:, :, None].astype("f4"))


@dataclass
class _VoteTuner:
    """The held rows' neighbours. A guess is the chance of a row's own class, or a few values."""

    held: HeldOut
    depth: int

    def __post_init__(self) -> None:
        task, self.rows = self.held.task, self.held.rows
        self.weights, prior = task.capped_weights[self.rows], task.mean(task.weights)
        if task.n_classes:
            self.outputs = task.values[self.rows, None]
        else:
            varied = np.argsort(-task.values.var(axis=0).round(6), kind="stable")[:_MOST_OUTPUTS]
            self.outputs = np.tile(varied, (len(self.rows), 1))
            self.truth = task.values[self.rows][:, varied]
        self.prior, self.near = prior[self.outputs], self._neighbors(task, self.held.placements)

    def _neighbors(self, task: Targets, placements: list[Placement]) -> Neighbors:
        near = task.neighbors(placements, self.depth)
        if task.n_classes:
            return _as_chances(near, self.outputs)
        return near._replace(targets=near.targets[:, :, self.outputs[0]].astype("f4"))

    def _with_lone_classes(self) -> tuple[Neighbors, Array, Array]:
        """The neighbours, priors and weights of the held rows, then of any simulated queries.

        Without those, a wide vote would seem best even where it outvotes every class of one row.
        """
        task = self.held.task
        if not (drawn := task.lone_queries(self.held.placements, self.depth)):
            return self.near, self.prior, self.weights
        parts, classes = zip(*drawn, strict=True)
        lone = [_as_chances(near, own[:, None]) for near, own in zip(parts, classes, strict=True)]
        near = Neighbors(*map(np.concatenate, zip(self.near, *lone, strict=True)))
        prior = np.vstack([self.prior, task.mean(task.weights)[np.concatenate(classes), None]])
        share = task.unjudged_share
        simulated = np.tile(share / len(drawn) * self.weights, len(drawn))
        return near, prior, np.append((1 - share) * self.weights, simulated)

    def _losses(self, guesses: Array, surest: float = 1.0) -> Array:
        """Each row's log loss or squared error, for guesses (..., n, t)."""
        link = self.held.task.link
        if link == "identity":
            return ((guesses - self.truth) ** 2).mean(axis=-1)
        chances = guesses if link == "softmax" else np.where(self.truth > 0.5, guesses, 1 - guesses)
        surest = _SUREST_WHEN_SEEN if self.held.were_seen else surest
        return -np.log(chances.clip(1e-6, surest)).mean(axis=-1)

    def _scores(self, guesses: Array, surest: float = 1.0) -> Scores:
        groups = self.held.task.group_codes[self.rows]
        return Scores.of(-self._losses(guesses, surest), self.weights, groups)

    def best(self, sizes: Array, prior_weights: Array) -> tuple[float, float, dict[int, Array]]:
        """The sharpness and the prior weight; and the guesses by size, up to one that is enough."""
        near, prior, row_weights = self._with_lone_classes()
        sizes, held = np.unique(sizes.clip(max=self.depth)), slice(len(self.rows))
        gaps = near.distances - near.distances[:, :1]
        tenth = gaps[:, min(9, self.depth - 1)]
        unit = float(np.median(tenth[tenth > 0])) if tenth.any() else 1.0
        gaps, weights = (gaps / unit).clip(0, 1e6).astype("f4"), near.weights / prior_weights[-1]
        relative = (prior_weights / prior_weights[-1])[:, None, None, None]

        @cache
        def guesses(at: int) -> Array:
            """At one of the sharpnesses, by prior weight, size, row and output."""
            votes = weights * np.exp(np.float32(-_SHARPNESSES[at]) * gaps)
            parts = [slice(*ends) for ends in zip([0, *sizes], sizes, strict=False)]
            totals = np.cumsum([votes[:, None, p] @ near.targets[:, p] for p in parts], 0)[:, :, 0]
            masses = np.cumsum([votes[:, p].sum(axis=1, keepdims=True) for p in parts], axis=0)
            return (totals + relative * prior) / (masses + relative)

        @cache
        def losses(at: int) -> Array:
            return self._losses(guesses(at)) @ row_weights

        sharp = min(range(0, len(_SHARPNESSES), 4), key=lambda at: losses(at).min())
        for step in (2, 1):
            nearby = (
                at for at in (sharp - step, sharp, sharp + step) if 0 <= at < len(_SHARPNESSES)
            )
            sharp = min(nearby, key=lambda at: losses(at).min())
        weight = int(losses(sharp).min(axis=1).argmin())
        if self.held.were_seen:  # so the widest vote comes first
            sharp = select(
                range(sharp + 1), lambda at: self._scores(guesses(at)[weight, -1, held])
            ).winner
        enough = range(_first_level(losses(sharp)[weight]) + 1)
        by_size = {int(sizes[at]): guesses(sharp)[weight, at, held] for at in enough}
        return float(_SHARPNESSES[sharp] / unit), float(prior_weights[weight]), by_size

    def blended(self, by_size: dict[int, Array], estimates: Array) -> tuple[float, int, Array]:
        """The estimate's share, the voters that are then enough, and the blend.

        The vote must earn its own share, since a search takes longer than the estimate.
        """
        estimates = np.take_along_axis(estimates, self.outputs, 1)
        size, voted = max(by_size.items())

        def score(share: float, voted: Array = voted) -> Scores:
            surest = 1 - _FEWEST_ERRORS / (len(voted) + _FEWEST_ERRORS)
            return self._scores(voted + share * (estimates - voted), surest)

        if self.held.later and not self.held.later.may_vote:
            return 1.0, size, estimates
        if (share := float(select(_SHARES, score).winner)) < 1:  # else only added rows will vote
            losses = np.array([-score(share, each).merit for each in by_size.values()])
            size, voted = list(by_size.items())[_first_level(losses)]
        return share, size, voted + share * (estimates - voted)

    def smoothing(self, guesses: Array, least: float) -> float:
        """The share of probability to spread evenly, which changes no row's likeliest class."""
        even = 1 / self.held.task.n_outputs

        def loss(share: float) -> float:
            return float(self._losses(guesses + share * (even - guesses)) @ self.weights)

        return min(np.geomspace(least, _MOST_SMOOTHING, 16).tolist(), key=loss)

    def duplicate_trust(self, guesses: Array, weight: float) -> tuple[float, float]:
        """A near duplicate's radius and falloff: the best for known subjects and new ones."""
        task = self.held.task
        has_duplicates = np.bincount(task.group_codes)[task.group_codes[self.rows]] > 1
        if not has_duplicates.any():
            return 0.0, 0.0
        # A known subject lands where the fit put its other rows, not where a left-out row would.
        as_fitted = [each._replace(queries=None) for each in self.held.placements]
        known = self._neighbors(replace(task, groups=None), as_fitted)
        radii = np.quantile(known.distances[has_duplicates, 0], _DUPLICATE_SHARES).clip(1e-12)
        kinds = (known, self.weights * has_duplicates), (self.near, self.weights)

        def loss(trust: tuple[float, float]) -> float:
            settings = trust[0], weight, trust[1], None
            losses = [
                self._losses(towards_copies(guesses, near, *settings)) @ weights
                for near, weights in kinds
            ]
            return float(_KNOWN_AND_NEW @ losses)

        return min(product(radii.tolist(), _DUPLICATE_FALLOFFS), key=loss)
