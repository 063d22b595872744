"""A candidate's scores on held-out rows, and the paired test between two candidates."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fastml._typing import Array

_CONFIDENCE = 0.84  # one standard error, given many groups
_FEWEST_GROUPS = 3  # to measure their spread by


class Scores(NamedTuple):
    """For each held-out row or pair, how well a candidate served it. Higher is better."""

    merits: Array  # a smooth form of the measure, which tells close candidates apart
    measured: Array  # the user's own measure, as terms whose mean it is
    weights: Array
    groups: Array  # rows of one group succeed or fail together

    @classmethod
    def of(cls, merits: Array, weights: Array, groups: Array | None = None) -> "Scores":
        """The scores of a measure that is smooth already."""
        return cls(merits, merits, weights, np.arange(len(merits)) if groups is None else groups)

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

    def beats(self, other: "Scores", confidence: float = _CONFIDENCE) -> bool:
        """Whether its merit is clearly the higher."""
        return is_clear_gain(self.merits - other.merits, self.weights, self.groups, confidence)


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
