"""The log-odds that a pair matches, fitted to pairs of which few have been judged.

The known matches are taken for a random share c of all matches. So a pair with the probability p
is listed as a match with the probability c p. Where pairs are listed at the full rate c, they all
match, however many rows their things have. Where many pairs look alike and few are listed, as with
spouses, they are strangers. A pair that has been judged is explained by p alone.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from fastml._matching.records.cases import MATCH, Cases
from fastml._matching.records.evidence import bounded
from fastml._typing import Array

PLAIN_SLOPE, _PLAIN_PENALTY = 20.0, 0.01  # the evidence in a plain cosine of 1, before any pair
# A few matches cannot tell unlisted partners from look-alikes. So, unless the pairs say otherwise,
# a pair that is as near as the usual match is taken for a match: these are its log-odds.
_USUAL_ODDS, _ODDS_PENALTY = 4.0, 0.2
_SURER = 0.05  # of that penalty, for higher odds
_WORD_PENALTY, _FEWEST_DIFFERENCES = 0.15, 12  # the first is a share of the terms' penalty
_BOUND_PENALTY = 0.25  # on leaving the bound that holds if a row has one partner
_LISTED_PENALTY = 0.01  # on the log-odds of c, which only keeps them finite
# Listed matches that must be missing among a conflict's pairs, before relatives are believed in.
_MISSING_MATCHES = 2.5


class Model(NamedTuple):
    """The log-odds that a pair of the fit's tables matches, and that a match is listed."""

    slopes: Array
    word_slopes: Array
    intercept: float
    bound: float  # is added to a pair's information, for the most that its log-odds can be
    listed: float

    @classmethod
    def of(cls, cases: Cases, signs: Array, plain: Array, penalty: float, n_rows: int) -> Self:
        """Slopes of given signs, drawn towards a multiple of the `plain` ones."""
        is_match = cases.status == MATCH
        centre = cases.terms[is_match].mean(axis=0)
        terms = cases.terms - centre
        terms = np.column_stack([terms, terms @ plain.astype(np.float32)])
        words = np.flatnonzero(np.bincount(cases.differences.indices) >= _FEWEST_DIFFERENCES)
        differences = cases.differences[:, words].astype(np.float64)
        # The nearest pairs show c, as far as their values are too rare for a coincidence.
        is_near = terms[:, -1] >= np.median(terms[is_match, -1])
        listed = special.logit(0.99 * np.average(is_match[is_near], weights=cases.weights[is_near]))
        n_telling = (cases.information[is_match & is_near] > np.log(n_rows) + _USUAL_ODDS).sum()
        # The slopes, the plain multiple, the intercept, the bound and c. The words' slopes follow.
        d = len(signs)
        usual = np.append(np.zeros(d), [PLAIN_SLOPE, _USUAL_ODDS, -np.log(n_rows), listed])
        others = _PLAIN_PENALTY, _ODDS_PENALTY, _BOUND_PENALTY, _LISTED_PENALTY + n_telling
        penalties = np.append(np.full(d, penalty), others)
        # In units of about equal curvature, the solver needs far fewer steps.
        spreads = np.append(terms.var(axis=0), [1, 0.1, 1])
        units = 1 / np.sqrt(penalties + 0.1 * np.count_nonzero(is_match) * spreads)

        def loss(scaled: Array) -> tuple[float, Array]:
            x, by_word = scaled[: d + 4] * units, scaled[d + 4 :]
            linear = terms @ x[: d + 1].astype(np.float32) + x[d + 1] + differences @ by_word
            odds = bounded(linear, cases.information + x[d + 2])
            values, by_odds, by_listed = cases.weights * likelihoods(cases, odds, x[d + 3])
            by_linear = by_odds * np.exp(np.minimum(odds - linear, 0))
            by_term = by_linear.astype(np.float32) @ terms
            gains = np.r_[by_term, by_linear.sum(), (by_odds - by_linear).sum(), by_listed.sum()]
            pull, word_pull = penalties * (x - usual), _WORD_PENALTY * penalty * by_word
            pull[d + 1] *= 1 if pull[d + 1] < 0 else _SURER
            slopes = (pull - gains) * units, word_pull - by_linear @ differences
            return (pull @ (x - usual) + word_pull @ by_word) / 2 - values.sum(), np.append(*slopes)

        low = np.append(np.where(signs > 0, 0, -np.inf), [0, -np.inf, usual[-2] - _USUAL_ODDS, -20])
        high = np.append(np.where(signs < 0, 0, np.inf), [np.inf, np.inf, np.inf, 20])
        free = np.full(len(words), np.inf)
        found = optimize.minimize(
            loss,
            np.append(usual / units, np.zeros(len(words))),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(np.append(low / units, -free), np.append(high / units, free)),
            options={"ftol": 1e-5, "maxiter": 200},
        ).x
        x, word_slopes = found[: d + 4] * units, np.zeros(cases.differences.shape[1])
        slopes, word_slopes[words] = x[:d] + x[d] * plain, found[d + 4 :]
        return cls(slopes, word_slopes, x[d + 1] - centre @ slopes, *x[-2:])

    def linear(self, cases: Cases) -> Array:
        """The log-odds of each, before their bound."""
        return cases.terms @ self.slopes + cases.differences @ self.word_slopes + self.intercept

    def odds(self, cases: Cases) -> Array:
        """The log-odds of each."""
        return bounded(self.linear(cases), cases.information + self.bound)


def likelihoods(cases: Cases, odds: Array, listed: float) -> Array:
    """(3, m): the log-likelihood of each case, and its slopes in the log-odds of p and of c."""
    p, c = special.expit(odds.clip(-100, 30)), special.expit(listed)
    is_open = np.isnan(cases.chances)
    seen = np.where(is_open, cases.status == MATCH, cases.chances)
    share = np.where(is_open, c * p, p)
    by_log_share = (seen - share) / (1 - share)
    values = seen * np.log(share) + (1 - seen) * np.log1p(-share)
    return np.array([values, by_log_share * (1 - p), by_log_share * (1 - c) * is_open])


def relatives(cases: Cases, odds: Array) -> Array:
    """The odds against a match that each conflict adds, where too few of its pairs are listed.

    Relatives agree in all but a column or two, so no weighted sum of agreements exposes them.
    """
    is_alike = (odds > -_USUAL_ODDS) | (cases.status == MATCH)
    cases, against = cases.subset(is_alike), np.exp(-odds[is_alike].clip(-100, 100))
    listed = cases.weights @ (cases.status == MATCH) / (cases.weights @ (1 / (1 + against)))

    def loss(x: Array) -> tuple[float, Array]:
        added, total = np.expm1(x[1:]), against + cases.conflicts @ np.expm1(x[1:])
        values, by_odds, by_listed = cases.weights * likelihoods(cases, -np.log(total), x[0])
        # The prior is flat in the share of matches that is left, but for a step away from 1.
        prior = (x[1:] + _MISSING_MATCHES * added / (1 + added)).sum()
        slopes = (
            1 + _MISSING_MATCHES / (1 + added) + by_odds / total @ cases.conflicts * (1 + added)
        )
        return prior - values.sum(), np.append(-by_listed.sum(), slopes)

    start = np.append(special.logit(min(listed, 0.9)), np.zeros(cases.conflicts.shape[1]))
    bounds = [(-20, 20), *[(0, 20)] * (len(start) - 1)]
    return np.expm1(
        optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x[1:]
    )
