"""Choosing the distance up to which a pair is called a match."""

import numpy as np

from fastml._numerics.parameters import FRACTION, Rule, one_of
from fastml._typing import Array

RATES = ("precision", "recall", "specificity")


def rate_rule(*rates: str) -> Rule:
    """The rule for a threshold that keeps one of some rates."""
    return Rule(
        lambda value: (
            isinstance(value, tuple | list)
            and len(value) == 2
            and one_of(*rates).accepts(value[0])
            and FRACTION.accepts(value[1])
        ),
        f"a rate to keep, such as ('precision', 0.99), among {', '.join(rates)}",
    )


class Thresholds:
    """Every distinct way to cut some weighted pairs by distance, from accepting none to all."""

    def __init__(self, distances: Array, similar: Array, weights: Array | float = 1.0) -> None:
        levels, level = np.unique(distances, return_inverse=True)
        middles = levels[:-1] / 2 + levels[1:] / 2
        middles = np.where(middles < levels[1:], middles, levels[:-1])
        self.cuts = np.concatenate([[np.nextafter(levels[0], -np.inf)], middles, levels[-1:]])
        self.right, self.wrong = (
            np.append(0, np.cumsum(np.bincount(level, kind * weights)))
            for kind in (similar, ~similar)
        )

    @classmethod
    def expected(cls, chances: Array, beliefs: Array | None = None) -> "Thresholds":
        """Of pairs that match with these probabilities. A cut is minus the least it accepts.

        With `beliefs`, those are the pairs' probabilities, and the `chances` only order them.
        """
        beliefs = chances if beliefs is None else beliefs
        similar = np.repeat([True, False], len(chances))
        return cls(np.tile(-chances, 2), similar, np.append(beliefs, 1 - beliefs))

    def _best(self, merit: Array) -> float:
        return float(self.cuts[np.argmax(merit)])

    def most_accurate(self) -> float:
        """The cut that gets the most pairs right."""
        return self._best(self.right - self.wrong)

    def best_f(self, beta: float = 1.0) -> float:
        """The cut of the highest F-score."""
        return self._best(_share(self.right, beta**2 * self.right[-1] + self.right + self.wrong))

    def keeping(self, rate: str, least: float) -> float:
        """The cut that holds one of RATES at `least`, and errs least in the other way."""
        if rate == "recall":
            kept = _share(self.right, self.right[-1], 1.0) >= least
            return self._best(np.where(kept, -self.wrong, -np.inf))
        if rate == "precision":
            kept = _share(self.right, self.right + self.wrong, 1.0) >= least
        else:
            kept = _share(self.wrong[-1] - self.wrong, self.wrong[-1], 1.0) >= least
        return self._best(np.where(kept, self.right, -np.inf))


def _share(part: Array, whole: Array, of_nothing: float = 0.0) -> Array:
    return np.divide(part, whole, out=np.full(len(part), of_nothing), where=whole > 0)
