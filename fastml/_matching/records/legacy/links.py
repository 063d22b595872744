"""From each pair's evidence to its probability, in the tables at hand.

The evidence is a log-likelihood ratio, which does not depend on the tables. The prior does: on
their sizes, on how many rows have a partner, and on how many have several. All are estimated anew.

The prior is a random graph in which a row has no link, or a Poisson number from 1 up. A pair's odds
are then its ratio times a b / links, where a and b are its rows' *appetites*: the odds of one link
against none if the row is otherwise free, and the Poisson rate if it is taken. Belief propagation
finds how likely each is to be taken, and expectation-maximization refits the prior.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from fastml._typing import Array

# Until no probability moves by a tenth of a per cent.
_MOST_ROUNDS, _TOLERANCE = 200, 1e-3
_SUREST = 60.0  # evidence
_NEGLIGIBLE = -9.0  # evidence, less the log of a table's rows, of a pair that takes no part
_PRIOR_ROWS = 5  # for which the fit's rate counts
# Above 0, since the odds divide by it.
_LEAST_RATE = 1e-3


class Links(NamedTuple):
    """What a search found out."""

    probabilities: Array  # of its pairs
    offers: tuple[Array, Array]  # each row's addition to the log-odds of any other pair


def _mean_links(rate: float) -> float:
    """The mean number of links of a row that has any."""
    return rate / -np.expm1(-rate)


class _Side:
    """One table's rows, and their ends of the pairs."""

    def __init__(self, rows: Array, n_rows: int, rate: float) -> None:
        self.rows, self.n_rows, self.rate = rows, n_rows, max(rate, _LEAST_RATE)
        self.known_rate = self.rate
        self.free = 1.0  # the odds of one link against none

    def _taken(self, pulls: Array) -> Array:
        """The odds that a row has a link, given the sum of log(1 + rate x odds) over its pairs."""
        return self.free / self.rate * np.expm1(pulls.clip(0, 300))

    def _appetite(self, pulls: Array) -> Array:
        return self.rate + (self.free - self.rate) / (1 + self._taken(pulls))

    def appetites(self, odds: Array) -> Array:
        """At each end, given all of its row's other pairs."""
        pulls = np.log1p(self.rate * odds)
        self.pulls = np.bincount(self.rows, pulls, self.n_rows)
        return self._appetite(self.pulls[self.rows] - pulls)

    def refit(self, odds: Array) -> None:
        """Fit the prior to the expected numbers of linked rows and of their links."""
        own, taken = self.appetites(odds) * odds, self._taken(self.pulls)
        n_links, n_linked = (own / (1 + own)).sum(), (taken / (1 + taken)).sum()
        mean = (n_links + _PRIOR_ROWS * _mean_links(self.known_rate)) / (n_linked + _PRIOR_ROWS)
        if mean > _mean_links(_LEAST_RATE):
            self.rate = optimize.brentq(lambda r: _mean_links(r) - mean, _LEAST_RATE, mean + 1)
        # If links drew more links, a group of look-alikes would pass for one thing. Only known
        # pairs can show that they do.
        self.rate = min(self.rate, max(self.free, self.known_rate))
        share_of_one = 1 / special.exprel(self.rate)
        self.free = share_of_one * (n_linked + 0.5) / (self.n_rows - n_linked + 0.5)

    def offers(self) -> Array:
        """The log of each row's appetite for one more link."""
        return np.log(self._appetite(self.pulls))


def link(
    ends: Array, evidence: Array, sizes: tuple[int, int], is_single: bool, rates: Array
) -> Links:
    """The probabilities of some distinct pairs, which must include all the likely ones."""
    counts = evidence > _NEGLIGIBLE + np.log(min(sizes))
    rows, ratios = ends[counts].T, np.exp(evidence[counts].clip(max=_SUREST))
    if is_single:  # each pair has both of its ends in the one table
        sides = [_Side(rows.ravel(), sizes[0], rates[0])]
        ratios = np.tile(ratios, 2)
    else:
        sides = [_Side(*each) for each in zip(rows, sizes, rates, strict=True)]
    appetites = [np.ones(len(ratios)) for _ in sides]
    n_links, chances = min(sizes) / 2, np.zeros(len(ratios))

    def across(at: int) -> Array:
        """The appetites at the other ends."""
        return np.roll(appetites[0], len(ratios) // 2) if is_single else appetites[1 - at]

    for _ in range(_MOST_ROUNDS):
        for at, side in enumerate(sides):
            odds = ratios * across(at) / n_links
            side.refit(odds)
            appetites[at] = np.sqrt(appetites[at] * side.appetites(odds))  # damped
        odds = ratios * appetites[0] * across(0) / n_links
        earlier, chances = chances, odds / (1 + odds)
        n_links = chances.sum() + 0.5
        if abs(chances - earlier).max(initial=0) < _TOLERANCE:
            break
    left, right = (sides[at].offers() - np.log(n_links) / 2 for at in (0, -1))
    probabilities = special.expit(evidence + left[ends[:, 0]] + right[ends[:, 1]])
    probabilities[counts] = chances[: np.count_nonzero(counts)]
    return Links(probabilities, (left, right))
