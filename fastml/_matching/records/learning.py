"""Learning the metric and the evidence, from known matches among pairs that nobody has judged.

The known matches are taken for a random share c of all matches. So a pair with the probability p
is listed as a match with the probability c p. Where pairs are listed at the full rate c, they all
match, however many rows their things have. Where many pairs look alike and few are listed, as with
spouses, they are strangers. No non-match need be known, and one that is counts by 1 - p.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from fastml._columns.tfidf import Vocabulary
from fastml._matching.records.cases import MATCH, NON_MATCH, UNLISTED, Cases, Known
from fastml._matching.records.evidence import Evidence, bounded
from fastml._matching.records.tables import CONFLICT_LEVELS, TERM_SIGNS, Tables
from fastml._matching.records.things import NEGLIGIBLE
from fastml._tasks.selection import Scores, select
from fastml._tasks.thresholds import Thresholds
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

_MOST_MATCHES = 1000  # which bounds a fit's time, however many pairs are known
_FOLDS = 4
# Strongest first, which `select` keeps unless a weaker is clearly better.
_PENALTIES = (3.0, 0.5, 0.08)
# The middle one of those. The metric only finds candidates, so it is not tuned.
_METRIC_PENALTY = 0.5
_PLAIN_SHARE = 0.1  # of the metric
_PLAIN_SLOPE, _PLAIN_PENALTY = 20.0, 0.01  # the evidence in a plain cosine of 1, before any pair
# A few matches cannot tell unlisted partners from look-alikes. So, unless the pairs say otherwise,
# a pair that is as near as the usual match is taken for a match: these are its log-odds.
_USUAL_ODDS, _ODDS_PENALTY = 4.0, 0.2
_SURER = 0.05  # of that penalty, for higher odds
_WORD_PENALTY, _FEWEST_DIFFERENCES = 0.15, 12  # the first is a share of the terms' penalty
_BOUND_PENALTY = 0.25  # on leaving the bound that holds if a row has one partner
_LISTED_PENALTY = 0.01  # on the log-odds of c, which only keeps them finite
_RELATIVES_PENALTY, _RELATIVES_UNIT, _WORD_HIGH = 2.5, 0.3, 0.0
_LEAST_RATE = 1e-3  # above 0, since nothing is impossible


class Model(NamedTuple):
    """The log-odds that a pair of the fit's tables matches, and that a match is listed."""

    slopes: Array
    word_slopes: Array
    intercept: float
    bound: float  # is added to a pair's information, for the most that its log-odds can be
    listed: float
    relatives: Array  # the odds against a match that each conflict adds

    @classmethod
    def of(cls, cases: Cases, signs: Array, plain: Array, penalty: float, n_rows: int) -> Self:
        """Slopes of given signs, drawn towards a multiple of the `plain` ones."""
        is_match = cases.status == MATCH
        centre = cases.terms[is_match].mean(axis=0)
        terms = cases.terms - centre
        terms = np.column_stack([terms, terms @ plain.astype(np.float32)])
        words = np.flatnonzero(np.bincount(cases.differences.indices) >= _FEWEST_DIFFERENCES)
        differences = cases.differences[:, words].astype(np.float64)
        # The slopes, the plain multiple, the intercept, the bound and c. The words' slopes follow.
        d, is_near = len(signs), terms[:, -1] >= np.median(terms[is_match, -1])
        listed = np.average(is_match[is_near], weights=cases.weights[is_near])
        usual = np.zeros(d + 4)
        usual[d:] = _PLAIN_SLOPE, _USUAL_ODDS, -np.log(n_rows), special.logit(0.99 * listed)
        others = _PLAIN_PENALTY, _ODDS_PENALTY, _BOUND_PENALTY, _LISTED_PENALTY + _ANCHOR * np.count_nonzero(is_match & is_near & (cases.information > np.log(n_rows) + _USUAL_ODDS))
        penalties = np.append(np.full(d, penalty), others)
        # In units of about equal curvature, the solver needs far fewer steps.
        spreads = np.append(terms.var(axis=0), [1, 0.1, 1])
        units = 1 / np.sqrt(penalties + 0.1 * np.count_nonzero(is_match) * spreads)

        rare = np.flatnonzero(cases.conflicts[is_match].mean(axis=0) <= _RARE_CONFLICT)
        conflicts, n_words, n_conflicts = cases.conflicts[:, rare], len(words), len(rare)

        def loss(scaled: Array) -> tuple[float, Array]:
            x, by_word, relatives = np.split(scaled, [d + 4, d + 4 + n_words])
            x, relatives = x * units, relatives * _RELATIVES_UNIT
            linear = terms @ x[: d + 1].astype(np.float32) + x[d + 1] + differences @ by_word
            bound = cases.information + x[d + 2]
            odds = bounded(linear, bound, conflicts @ relatives.astype(np.float32))
            values, by_odds, by_listed = (
                cases.weights * part for part in _likelihoods(cases, odds, x[d + 3])
            )
            by_sum = by_odds * np.exp(odds)  # of u / m, negated
            by_linear = by_sum * np.exp(-linear.clip(-200))
            by_term = by_linear.astype(np.float32) @ terms
            gains = np.r_[by_term, by_linear.sum(), by_sum @ np.exp(-bound), by_listed.sum()]
            pull, word_pull = penalties * (x - usual), _WORD_PENALTY * penalty * by_word
            pull[d + 1] *= 1 if pull[d + 1] < 0 else _SURER
            by_relatives = by_sum.clip(-1e6, 1e6).astype(np.float32) @ conflicts
            slopes = np.r_[
                (pull - gains) * units,
                word_pull - by_linear @ differences,
                (_RELATIVES_PENALTY / (1 + relatives) ** 2 + 1 / (1 + relatives) + by_relatives) * _RELATIVES_UNIT,
            ]
            prior = (pull @ (x - usual) + word_pull @ by_word) / 2
            return prior + (_RELATIVES_PENALTY * relatives / (1 + relatives) + np.log1p(relatives)).sum() - values.sum(), slopes

        low = np.append(np.where(signs > 0, 0, -np.inf), [0, -np.inf, -50, -20]) / units
        high = np.append(np.where(signs < 0, 0, np.inf), [np.inf, np.inf, np.inf, 20]) / units
        found = optimize.minimize(
            loss,
            np.append(usual / units, np.zeros(n_words + n_conflicts)),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(
                np.r_[low, np.full(n_words, -np.inf), np.zeros(n_conflicts)],
                np.r_[high, np.full(n_words, _WORD_HIGH), np.full(n_conflicts, np.inf)],
            ),
            options={"ftol": 1e-5, "maxiter": 200},
        ).x
        x, by_word, relatives = np.split(found, [d + 4, d + 4 + n_words])
        x, word_slopes = x * units, np.zeros(cases.differences.shape[1])
        slopes, word_slopes[words] = x[:d] + x[d] * plain, by_word
        intercept = x[d + 1] - centre @ slopes
        against = np.zeros(cases.conflicts.shape[1])
        against[rare] = relatives * _RELATIVES_UNIT
        return cls(slopes, word_slopes, intercept, x[-2], x[-1], against)

    def linear(self, cases: Cases) -> Array:
        """The log-odds of each, before their bound."""
        return cases.terms @ self.slopes + cases.differences @ self.word_slopes + self.intercept

    def odds(self, cases: Cases) -> Array:
        """The log-odds of each."""
        return bounded(self.linear(cases), cases.information + self.bound, cases.conflicts @ self.relatives)


def _likelihoods(cases: Cases, odds: Array, listed: float) -> tuple[Array, Array, Array]:
    """The log-likelihood of each case, and its slopes in the log-odds of p and of c."""
    p, c, is_open = special.expit(odds.clip(-100, 30)), special.expit(listed), np.isnan(cases.chances)
    seen = np.where(is_open, cases.status == MATCH, cases.chances)
    share = np.where(is_open, c * p, p)
    by_log_share = (seen - share) / (1 - share)
    values = seen * np.log(share) + (1 - seen) * np.log1p(-share)
    return values, by_log_share * (1 - p), by_log_share * (1 - c) * is_open


class MatcherFit(NamedTuple):
    """The metric's weights, the evidence, and what the summary says of them."""

    weights: Array
    evidence: Evidence
    shares: Array  # of each view, in the margin between the matches' evidence and the strangers'
    held_out: tuple[float, float] | None  # precision and recall
    near_share: float  # of the known matches, that a search found


def learn(tables: Tables, pairs: Pairs, plain: Array, rng: np.random.RandomState) -> MatcherFit:
    """From distinct pairs, in the order of their numbers, and the plain metric's weights."""
    known = Known(tables, pairs, rng, _MOST_MATCHES)
    weights = _metric(known.search(plain), plain, max(tables.sizes))
    cases = known.search(weights)
    evidence, cases, model, held_out = _learned(known, cases, plain, weights)
    strangers = 1 - cases.chances
    negatives = strangers @ cases.terms / max(strangers.sum(), 1)
    margins = cases.terms[cases.status == MATCH].mean(axis=0) - negatives
    shares = (model.slopes * margins).reshape(-1, len(plain)).sum(axis=0).clip(0)
    shares /= shares.sum() or 1
    rates = None if held_out is None else _held_out_rates(cases, held_out)
    return MatcherFit(weights, evidence, shares, rates, known.near_share)


def learn_within(
    joined: Tables, pairs: Pairs, plain: Array, weights: Array, rng: np.random.RandomState
) -> Evidence:
    """The evidence for duplicates, from two tables as one, and the metric that they gave.

    One source writes all its rows alike, so two of its things may be nearer than any match between
    sources. Only pairs within one table show that.
    """
    known = Known(joined, pairs, rng, _MOST_MATCHES // 4)
    return _learned(known, known.search(weights), plain, weights)[0]


_ROUNDS,_MOST=1,5
def _learned(
    known: Known, cases: Cases, plain: Array, weights: Array
) -> tuple[Evidence, Cases, Model, Array | None]:
    """The evidence, and the judged cases, model and held-out log-odds that it comes from."""
    signs, n_rows = np.repeat(TERM_SIGNS, len(plain)), max(known.tables.sizes)
    plain = np.append(plain, np.zeros(len(signs) - len(plain)))
    learned = np.append(weights, plain[len(weights):])
    model = Model.of(cases.with_only(cases.terms), signs, learned, _P1, n_rows)
    plain = learned if _LP else plain
    odds = model.odds(cases.with_only(cases.terms))
    first = evidence = _evidence(known, cases, model, odds, known.tables.n_pairs)
    for at in range(_ROUNDS):
        judged = known.judged(cases, evidence, weights)
        scale = min(1, _MOST * len(known.matches) / (judged.weights @ judged.chances))
        judged = judged._replace(weights=judged.weights * scale)
        if at == _ROUNDS - 1:
            model, held_out = _cross_fitted(judged, signs, plain, n_rows, known.rng)
        else:
            model, held_out = Model.of(judged, signs, plain, _PENALTIES[0], n_rows), None
        odds = model.odds(judged) if held_out is None else held_out
        judged = judged._replace(weights=judged.weights / scale)
        evidence = _evidence(known, judged, model, odds, known.n_pairs)
        evidence.relatives = np.maximum(evidence.relatives, first.relatives * _KEEP)
    return evidence, judged, model, held_out

_RARE_CONFLICT=.1;_ANCHOR=1;_KEEP=1;_P1=3.;_LP=0
def _evidence(known: Known, cases: Cases, model: Model, odds: Array, n_pairs: float) -> Evidence:
    """What is stored: the log-odds, less those of a random one of the pairs that the cases stand for."""
    tables, n_rows, is_match = known.tables, max(known.tables.sizes), cases.status == MATCH
    matches = cases.weights * _chances(cases, odds, model.listed)
    prior = special.logit(min(matches.sum() / n_pairs, 0.5))
    rows = cases.ends + tables.offsets
    partners = np.bincount(rows.ravel(), matches.repeat(2))
    others = (partners[rows[is_match]] - matches[is_match, None]).mean(axis=0)
    used, words = np.flatnonzero(model.word_slopes), tables.vectors[0].words
    return Evidence(
        model.slopes.reshape(len(TERM_SIGNS), -1),
        Vocabulary(words[used], np.append(model.word_slopes[used], 0)),
        np.array([model.intercept - prior]),
        (np.full(2, others.mean()) if tables.is_single else others).clip(0) + _LEAST_RATE,
        n_rows,
        slack=float(max(model.bound - prior, min(model.bound + np.log(n_rows), 0))),
        relatives=model.relatives.reshape(len(CONFLICT_LEVELS), -1) * np.exp(prior),
        reached=float(np.mean(odds[is_match] - prior > NEGLIGIBLE + np.log(n_rows))),
    )


def _chances(cases: Cases, odds: Array, listed: float) -> Array:
    """The probability that each pair matches, given whether it is listed."""
    unlisted = special.expit(odds + special.log_expit(-listed))
    return np.where(np.isnan(cases.chances), np.maximum(unlisted, cases.status == MATCH), cases.chances)


def _metric(cases: Cases, plain: Array, n_rows: int) -> Array:
    """The views' weights: the same fit, to their cosines alone."""
    cosines = cases.with_only(cases.terms[:, : len(plain)])
    weights = Model.of(cosines, np.ones(len(plain)), plain, _METRIC_PENALTY, n_rows).slopes
    weights = weights + plain * max(_PLAIN_SHARE * weights.sum(), 1e-6)
    return weights / weights.sum()


def _cross_fitted(
    cases: Cases, signs: Array, plain: Array, n_rows: int, rng: np.random.RandomState
) -> tuple[Model, Array | None]:
    """The model whose penalty and scale suit held-out things, and the held-out log-odds."""
    if len(things := np.unique(cases.things[cases.status == MATCH])) < _FOLDS:
        return Model.of(cases, signs, plain, _PENALTIES[0], n_rows), None
    folds = rng.randint(_FOLDS, size=cases.things.max() + 1)
    folds[rng.permutation(things)] = np.arange(len(things)) % _FOLDS
    held_out: dict[float, Array] = {}

    def score(penalty: float) -> Scores:
        linear, merits = np.empty((2, len(cases.terms)))
        for fold in range(_FOLDS):
            held = cases.subset(is_held := folds[cases.things] == fold)
            model = Model.of(cases.subset(~is_held), signs, plain, penalty, n_rows)
            linear[is_held] = model.linear(held)
            merits[is_held] = _likelihoods(held, model.odds(held), model.listed)[0]
        held_out[penalty] = linear
        return Scores.of(merits, cases.weights, cases.things)

    penalty = select(_PENALTIES, score).winner
    model = Model.of(cases, signs, plain, penalty, n_rows)
    # It may be too sure of itself, or shrunk too far. Refit one slope to the held-out log-odds.
    summed = cases.with_only((held_out[penalty] / _PLAIN_SLOPE)[:, None].astype(np.float32))
    scale = Model.of(summed, np.ones(1), np.ones(1), 1e6, n_rows)
    factor = scale.slopes[0] / _PLAIN_SLOPE
    scaled = scale._replace(
        slopes=factor * model.slopes,
        word_slopes=factor * model.word_slopes,
        intercept=factor * model.intercept + scale.intercept,
    )
    return scaled, scale.odds(summed)


def _held_out_rates(cases: Cases, odds: Array) -> tuple[float, float]:
    """Precision and recall at the best F1. The second is counted, and the first is expected."""
    chances = special.expit(odds)
    is_match = np.repeat([True, False], len(odds))
    weights = np.tile(cases.weights, 2) * np.append(chances, 1 - chances)
    is_found = -chances <= Thresholds(np.tile(-chances, 2), is_match, weights).best_f()
    found = cases.weights * is_found
    precision = found @ chances / max(found.sum(), 1e-9)
    return float(precision), float(is_found[cases.status == MATCH].mean())
