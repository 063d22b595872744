"""Correcting the evidence for the tables at hand, by the negatives that their own search met.

The fit knows what a match's evidence is like. It cannot know how many look-alikes other tables
hold: a larger catalogue has more sizes of each product. But once a row has a likely partner, its
other candidates are strangers, or else further partners. So those stand against the fit's held-out
matches, in the fit's own likelihood, to give the evidence a new slope and intercept.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from fastml._matching.records.evidence import Evidence
from fastml._matching.records.legacy.links import Links, link
from fastml._matching.records.tables import Tables
from fastml._typing import Array

# The scale and the links each depend on the other, so they are fitted in turn.
_ROUNDS = 3
_STEP = 0.05  # of evidence, to which negatives are rounded
_SPREADS = np.array([0.25, 1.0, 1.0])  # of the prior: the slope, the shift and the log-rate
_PIVOT = 3.0  # the log-odds at which the slope changes nothing


class Scale(NamedTuple):
    """A linear correction."""

    slope: float
    shift: float
    pivot: float

    def of(self, evidence: Array) -> Array:
        """The corrected evidence."""
        return (evidence - self.pivot) * self.slope + self.pivot + self.shift


class SearchCalibration(NamedTuple):
    """A search's probabilities, and the way to those of any other pair."""

    scale: Scale
    links: Links

    def of_others(self, ends: Array, evidence: Array) -> Array:
        """The probabilities of pairs that the search did not meet."""
        left, right = self.links.offers
        return special.expit(self.scale.of(evidence) + left[ends[:, 0]] + right[ends[:, 1]])


def calibrate(tables: Tables, ends: Array, evidence: Array, fitted: Evidence) -> SearchCalibration:
    """The calibration of the distinct pairs that a full search met, given their evidence."""
    # Smaller tables hold fewer strangers who look alike, but may hold as many relatives. Until
    # their negatives say more, they earn half of the trust that chance would give them.
    caution = max(np.log(fitted.n_rows / max(tables.sizes)), 0) / 2
    scale = prior = Scale(1.0, -caution, np.log(max(tables.sizes)) + _PIVOT)
    links = link(ends, scale.of(evidence), tables.sizes, tables.is_single, fitted.rates)
    for _ in range(_ROUNDS):
        scale = _refitted(tables, ends, evidence, links.probabilities, fitted, prior)
        links = link(ends, scale.of(evidence), tables.sizes, tables.is_single, fitted.rates)
    return SearchCalibration(scale, links)


def _refitted(
    tables: Tables, ends: Array, evidence: Array, chances: Array, fitted: Evidence, prior: Scale
) -> Scale:
    counts = np.isfinite(evidence)  # the weakest too, which a flatter slope would promote
    rows = ends[counts] + np.array([0, 0 if tables.is_single else tables.sizes[0]])
    chances, best = chances[counts], np.zeros(sum(tables.sizes))
    np.maximum.at(best, rows.ravel(), chances.repeat(2))
    if (matches := fitted.matches) is None or not (n_partners := best.sum()) > 0:
        return prior
    # A pair is a negative to each of its rows as surely as that row has a better partner.
    weights = best[rows] * (chances[:, None] < best[rows])
    steps, places = np.unique(np.round(evidence[counts] / _STEP), return_inverse=True)
    negatives = np.column_stack([np.bincount(places, each) for each in weights.T])
    log_sizes = np.log(tables.sizes)[::-1]
    # However many rows there are, the fit's matches are few. And each pair is seen from both ends.
    trust = min(1, 2 * len(matches) / n_partners) / 2
    usual = np.array([prior.slope, prior.shift, np.log(fitted.rates.mean())])

    def loss(x: Array) -> float:
        scale, with_known = Scale(x[0], x[1], prior.pivot), np.logaddexp(0, x[2])
        odds = scale.of(steps * _STEP)[:, None] - log_sizes
        of_negatives = np.logaddexp(0, x[2] + odds) - np.logaddexp(0, with_known + odds)
        odds = scale.of(matches)[:, None] - log_sizes
        of_matches = odds - np.logaddexp(0, with_known + odds)
        likelihood = (negatives * of_negatives).sum() + n_partners * of_matches.mean()
        return np.square((x - usual) / _SPREADS).sum() / 2 - trust * likelihood

    bounds = [(0.1, 3), (None, None), (None, None)]
    slope, shift, _ = optimize.minimize(loss, usual, method="L-BFGS-B", bounds=bounds).x
    return Scale(slope, shift, prior.pivot)
