"""Candidates' scores on held-out items, the paired test between two, and the choice among many."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from fastml._typing import Array

_CONFIDENCE = 0.84  # one standard error, given many groups
_FEWEST_GROUPS = 3  # to measure their spread by
Candidate = TypeVar("Candidate")

# So that each nested choice sees most of the rows that the real one did.
_OUTER_FOLDS = 5
_CERTAIN = 0.995  # the leader of several is partly lucky


class Scores(NamedTuple):
    """For each held-out row or pair, how well a candidate served it. Higher is better."""

    merits: Array  # a smooth form of the measure, which tells close candidates apart
    measured: Array  # the user's own measure, as terms whose mean it is
    weights: Array
    groups: Array  # rows of one group succeed or fail together

    @classmethod
    def of(cls, merits: Array, weights: Array, groups: Array) -> "Scores":
        """The scores of a measure that is smooth already."""
        return cls(merits, merits, weights, groups)

    @classmethod
    def joined(cls, parts: Iterable["Scores"]) -> "Scores":
        """The scores of several sets of items, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def merit(self) -> float:
        """The mean merit."""
        return float(self.weights @ self.merits / self.weights.sum())

    @property
    def value(self) -> float:
        """The user's measure."""
        return float(self.weights @ self.measured / self.weights.sum())

    def subset(self, rows: Array) -> "Scores":
        """The scores of some rows."""
        return Scores(*(part[rows] for part in self))

    def beats(self, other: "Scores", confidence: float = _CONFIDENCE, by: float = 0.0) -> bool:
        """Whether its merit is clearly the higher, by so much."""
        return is_clear_gain(self.merits - other.merits - by, self.weights, self.groups, confidence)

    def leads(self, other: "Scores", confidence: float = _CONFIDENCE) -> bool:
        """Whether the user's measure is clearly the higher."""
        return is_clear_gain(self.measured - other.measured, self.weights, self.groups, confidence)


def is_clear_gain(
    gains: Array, weights: Array, groups: Array | None = None, confidence: float = _CONFIDENCE
) -> bool:
    """The paired test: whether the mean gain is above 0 by more than chance allows."""
    shares = weights / weights.sum()
    if not (mean := shares @ gains) > 1e-12:
        return False
    deviations = shares * (gains - mean)
    if groups is not None and len(present := np.flatnonzero(np.bincount(groups))) >= _FEWEST_GROUPS:
        deviations = np.bincount(groups, deviations)[present]
    if (n := len(deviations)) < 2:
        return False
    error = np.sqrt(deviations @ deviations * n / (n - 1))
    return bool(mean > stdtrit(n - 1, confidence) * error)


def mean_and_error(values: Array, weights: Array) -> tuple[float, float]:
    """A weighted mean, and its standard error."""
    shares = weights / weights.sum()
    mean = (shares * values).sum()
    return float(mean), float(np.sqrt(((shares * (values - mean)) ** 2).sum()))


@dataclass
class Choice(Generic[Candidate]):
    """The candidates that were tried, their scores, and the position of the winner."""

    tried: list[Candidate]
    scores: list[Scores]
    position: int

    @property
    def winner(self) -> Candidate:
        """The chosen candidate."""
        return self.tried[self.position]

    def nested_value(self) -> float:
        """The measure to expect: each held-out row counts under the others' choice.

        The winner's own value would flatter it, since those same rows picked it.
        """
        first = self.scores[0]
        folds = np.unique(first.groups, return_inverse=True)[1] % _OUTER_FOLDS
        measured = self.scores[self.position].measured.copy()
        for fold in range(folds.max() + 1) if folds.any() else []:
            others = _first_unbeaten([scores.subset(folds != fold) for scores in self.scores])
            measured[folds == fold] = self.scores[others].measured[folds == fold]
        return first._replace(measured=measured).value


def select(
    candidates: Iterable[Candidate],
    score: Callable[[Candidate], Scores],
    patience: int | None = None,
    least_gain: float = 0.0,
    *,
    equally_safe: bool = False,
    confidence: float | None = None,
) -> Choice[Candidate]:
    """Take the first candidate that the best does not clearly beat: the one-standard-error rule.

    So list the safest first. None can win that, by the user's measure, is clearly worse than the
    first or certainly worse than another. With `patience`, the rest are a path, which ends once so
    many in a row bring no more than `least_gain`. If the rest are `equally_safe`, the best of them
    wins once the first is beaten. With a `confidence`, a winner must lead the first by that too.
    """
    tried, scores = [], []
    for candidate in candidates:
        tried.append(candidate)
        scores.append(score(candidate))
        # A path may start below the first candidate, so progress is against its own steps.
        path = [each.merit - least_gain * step for step, each in enumerate(scores[1:])]
        if patience and path and len(path) - np.argmax(path) > patience:
            break
    first, position = scores[0], _first_unbeaten(scores)
    best = int(np.argmax([each.merit for each in scores]))
    if equally_safe and position and scores[best].value >= first.value:
        position = best
    if confidence and not scores[position].beats(first, confidence):
        position = 0
    return Choice(tried, scores, position)


def _first_unbeaten(scores: Sequence[Scores]) -> int:
    first, leader = scores[0], max(scores, key=lambda each: each.value)
    paired = first.weights, first.groups
    eligible = [
        position
        for position, each in enumerate(scores)
        if not is_clear_gain(first.measured - each.measured, *paired)
        and not is_clear_gain(leader.measured - each.measured, *paired, _CERTAIN)
    ]
    best = scores[max(eligible, key=lambda position: scores[position].merit)]
    return next(position for position in eligible if not best.beats(scores[position]))


def penalty_path(
    penalties: Iterable[float],
    solvers: Sequence[Callable[[float, Array], Array]],
    starts: list[Array],
) -> Iterator[tuple[float, list[Array]]]:
    """Each penalty, with each split's solution from its last. Each is solved on demand."""
    for penalty in penalties:
        starts = [solve(penalty, at) for solve, at in zip(solvers, starts, strict=True)]
        yield penalty, starts
