"""The prior on things: how many there are of each size, in the tables at hand.

Let c(n) things have at least n rows, and c(1) just one. Then a row joins a group of n with the odds
(n + 1) c(n + 1) / c(n) / c(1). For two groups, n + 1 becomes their total over the smaller one's
size. From two rows on, c falls off geometrically. With two tables a size is a count for each, so
"one partner at most" and "hundreds" are the same model with another ratio.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fastml._typing import Array

_PRIOR_THINGS = 5  # for which the fit's sizes count
_LEAST_EXCESS = 1e-4  # above 0, for its logarithm


class SizePrior:
    """Counts of things. `rates` are the fit's: for each table, a matched row's other partners."""

    def __init__(self, n_rows: Sequence[int], rates: Array) -> None:
        self.n_rows, self.fewest = np.array(n_rows), 2 // len(n_rows)
        # A thing's mean rows beyond the fewest. The row of a random match sees twice as many.
        self.usual_excess = self.excess = rates[::-1][: len(n_rows)] / 2 + _LEAST_EXCESS
        self.n_alone = self.n_rows / 2
        self.n_things = (self.n_alone / (self.fewest + self.excess)).min()

    def joining(self, first: Array, second: Array, floor: Array) -> Callable[[], Array]:
        """The log-odds that groups of these sizes (m, tables) are one, as the counts stand."""
        smaller = np.minimum(first, second)
        ways = np.log(np.where(smaller > 0, (first + second) / smaller.clip(1), 1)).sum(axis=1)
        # 0 for a group of several rows; else 1 or 2, for its table
        kinds = [np.where(n.sum(axis=1) > 1, 0, 1 + n.argmax(axis=1)) for n in (first, second)]
        # A mean of evidence does not grow with the rows, so the odds must not outgrow their share.
        n_rows = (first + second).sum(axis=1)
        most = np.where(n_rows > 2, np.log(n_rows / self.n_rows.sum()), np.inf)

        def log_odds() -> Array:
            # log c(n) = level + n . log_ratios, so the sizes cancel but for the lone rows.
            log_ratios = np.log(self.excess / (1 + self.excess))
            level = np.log(self.n_things) - self.fewest * log_ratios.sum()
            lone = np.append(0, level + log_ratios - np.log(self.n_alone))
            return (ways - level + lone[kinds[0]] + lone[kinds[1]]).clip(max=most).clip(floor)

        return log_odds

    def refit(self, sizes: Array, linked: Array, gains: Array) -> None:
        """Count anew, given each group's chance of any link and the rows that it may gain."""
        totals = sizes.sum(axis=1)
        has_company = np.where(totals > 1, 1, linked.clip(1e-12))
        expected = sizes + gains / has_company[:, None]
        excess = (expected - self.fewest).clip(0)
        things = has_company * totals / (excess + self.fewest).sum(axis=1)
        self.n_things = things.sum() + 0.5
        self.n_alone = (self.n_rows - has_company @ sizes).clip(0) + 0.5
        total = things @ excess + _PRIOR_THINGS * self.usual_excess
        self.excess = total / (things.sum() + _PRIOR_THINGS)
