"""Learning the metric and the evidence, with the things as the unknown.

A first model only explains which pairs are listed. It leads to things around the known matches.
Those say which of their rows' neighbours are further partners, and the evidence is fitted to that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml._columns.tfidf import Vocabulary
from fastml._matching.records.cases import MATCH, UNLISTED, Cases, Known
from fastml._matching.records.evidence import Evidence
from fastml._matching.records.odds import PLAIN_SLOPE, Model, likelihoods, relatives
from fastml._matching.records.tables import TERM_SIGNS, Tables
from fastml._matching.records.things import Things
from fastml._tasks.selection import Scores, select
from fastml._tasks.thresholds import Thresholds
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

_MOST_MATCHES = 1000  # which bounds a fit's time, however many pairs are known
_FOLDS = 4
# Strongest first, which `select` keeps unless a weaker is clearly better.
_PENALTIES = (20.0, 3.0, 0.5, 0.08)
# The metric only finds candidates, so its penalty is not tuned.
_METRIC_PENALTY = 0.5
_PLAIN_SHARE = 0.1  # of the metric
_MOST_INFERRED = 5  # matches that count for each known one, since they all rest on those
# Over the root of the number of known matches: how far too low the log-odds of hard ones may be.
# On three real lists, 50 to 100 known matches left them about 2 too low.
_ODDS_ERROR = 20.0
# The share of the known matches whose evidence is not called strong. On two catalogues, 0.5 let
# more variants in; with no evidence strong, exact copies were missed.
_STRONG = 0.75
_LEAST_RATE = 1e-3  # above 0, since nothing is impossible


class MatcherFit(NamedTuple):
    """The metric's weights, the evidence, and what the summary says of them."""

    weights: Array
    evidence: Evidence
    shares: Array  # of each view, in the margin between the matches' evidence and the strangers'
    within: Evidence | None  # for the duplicates in one table, if the fit had two
    held_out: tuple[float, float] | None  # precision and recall
    near_share: float  # of the known matches, that are more alike than most pairs


def learn(
    tables: Tables, joined: Tables | None, pairs: Pairs, plain: Array, rng: np.random.RandomState
) -> MatcherFit:
    """Fit to distinct pairs, in the order of their numbers, from the plain metric's weights.

    `joined` is two tables as one.
    """
    known = Known(tables, pairs, rng, _MOST_MATCHES)
    weights = _metric(known.search(plain), plain, max(tables.sizes))
    cases = known.search(weights)
    first, prior = _from_listing(known, cases, weights)
    things = known.grouped(first, weights, cases.ends)
    evidence, cases, held_out = _learned(known, cases, things, prior, plain)
    within = None if joined is None else _within(known, joined, evidence, plain, weights)
    strangers = 1 - cases.chances
    negatives = strangers @ cases.terms / max(strangers.sum(), 1)
    margins = cases.terms[cases.status == MATCH].mean(axis=0) - negatives
    shares = (evidence.slopes.ravel() * margins).reshape(-1, len(plain)).sum(axis=0).clip(0)
    shares /= shares.sum() or 1
    rates = None if held_out is None else _held_out_rates(cases, held_out)
    return MatcherFit(weights, evidence, shares, within, rates, known.near_share(plain))


def _within(
    across: Known, joined: Tables, evidence: Evidence, plain: Array, weights: Array
) -> Evidence:
    """The evidence for duplicates, from the things that the evidence across two tables leads to.

    One source writes all its rows alike, so two of its things may be nearer than any match between
    sources. Two of its rows therefore count as one thing only if they share a partner. That judges
    every row, so the look-alikes of rows in no known match teach as well.
    """
    offsets, pairs = across.tables.offsets, across.pairs
    shifted = Pairs(pairs.indices + offsets, pairs.similar, pairs.weights)
    known = Known(joined, shifted, across.rng, _MOST_MATCHES // 4)
    cases = known.search(weights)
    known.is_judged[:] = True
    is_across = ((cases.ends < offsets[1]) == [True, False]).all(axis=1)
    things = across.grouped(evidence, weights, cases.ends[is_across] - offsets)
    prior = _prior(cases.weights * things.chances(cases.ends), joined.n_pairs)
    return _learned(known, cases, things, prior, plain)[0]


def _from_listing(known: Known, cases: Cases, weights: Array) -> tuple[Evidence, float]:
    """The evidence that only explains which pairs are listed, and a random pair's log-odds."""
    wordless = cases.with_only(cases.terms)
    model = Model.of(wordless, *_slopes(weights), _PENALTIES[0], max(known.tables.sizes))
    unlisted = special.expit(model.odds(wordless) + special.log_expit(-model.listed))
    chances = np.where(cases.status == UNLISTED, unlisted, cases.status == MATCH)
    return _evidence(known, cases._replace(chances=chances), model, known.tables.n_pairs)


def _slopes(weights: Array) -> tuple[Array, Array]:
    """The signs that the terms' slopes may have, and the slopes that a metric gives them."""
    signs = np.repeat(TERM_SIGNS, len(weights))
    return signs, np.pad(weights, (0, len(signs) - len(weights)))


def _prior(matches: Array, n_pairs: float) -> float:
    """The log-odds that a random pair matches."""
    return special.logit(min(matches.sum() / n_pairs, 0.5))


def _learned(
    known: Known, cases: Cases, things: Things, prior: float, plain: Array
) -> tuple[Evidence, Cases, Array | None]:
    """The evidence, the judged cases that it comes from, and any held-out log-odds of those."""
    judged = known.judged(cases, things)
    trust = min(1, _MOST_INFERRED * len(known.matches) / (judged.weights @ judged.chances))
    trusted = judged._replace(weights=trust * judged.weights)
    model, held_out = _cross_fitted(trusted, known, *_slopes(plain))
    evidence, known_prior = _evidence(known, judged, model, known.n_pairs)

    # Relatives are looked for among all the rows, as those of the known matches may have none.
    against = relatives(cases, model.odds(cases) - known_prior + prior) * np.exp(prior)
    odds = model.odds(judged) if held_out is None else held_out
    evidence = replace(
        evidence,
        relatives=against.reshape(known.levels.shape),
        strong=float(np.quantile(odds[judged.status == MATCH], _STRONG) - known_prior),
        reached=_reached(judged, odds),
        error=_ODDS_ERROR / len(known.matches) ** 0.5,
    )
    return evidence, judged, held_out


def _evidence(known: Known, cases: Cases, model: Model, n_pairs: float) -> tuple[Evidence, float]:
    """The evidence, and the prior: the log-odds that a random one of `n_pairs` pairs matches.

    The evidence is the model's log-odds less that prior.
    """
    tables, n_rows, is_match = known.tables, max(known.tables.sizes), cases.status == MATCH
    matches = cases.weights * cases.chances
    prior = _prior(matches, n_pairs)
    rows = cases.ends + tables.offsets
    partners = np.bincount(rows.ravel(), matches.repeat(2))
    others = (partners[rows[is_match]] - matches[is_match, None]).mean(axis=0)
    used, words = np.flatnonzero(model.word_slopes), tables.vectors[0].words
    evidence = Evidence(
        model.slopes.reshape(len(TERM_SIGNS), -1),
        Vocabulary(words[used], np.append(model.word_slopes[used], 0)),
        np.array([model.intercept - prior]),
        (np.full(2, others.mean()) if tables.is_single else others).clip(0) + _LEAST_RATE,
        n_rows,
        slack=float(max(model.bound - prior, min(model.bound + np.log(n_rows), 0))),
        relatives=np.zeros(known.levels.shape),
        levels=known.levels,
    )
    return evidence, prior


def _reached(cases: Cases, odds: Array) -> float:
    """The share of all matches that the probabilities account for, within a standard error.

    Were it 1, the known matches would be as likely, on average, as the matches that are expected.
    """
    chances = special.expit(odds)
    known = chances[cases.status == MATCH]
    expected = np.average(chances, weights=cases.weights * chances)
    return float(min((known.mean() + known.std() / len(known) ** 0.5) / expected, 1))


def _metric(cases: Cases, plain: Array, n_rows: int) -> Array:
    """The views' weights: the slopes of a `Model` that sees only their cosines."""
    cosines = cases.with_only(cases.terms[:, : len(plain)])
    weights = Model.of(cosines, np.ones(len(plain)), plain, _METRIC_PENALTY, n_rows).slopes
    weights = weights + plain * max(_PLAIN_SHARE * weights.sum(), 1e-6)
    return weights / weights.sum()


def _cross_fitted(
    cases: Cases, known: Known, signs: Array, plain: Array
) -> tuple[Model, Array | None]:
    """The model whose penalty and scale suit held-out things, and the held-out log-odds."""
    n_rows, rng = max(known.tables.sizes), known.rng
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
            merits[is_held] = likelihoods(held, model.odds(held), model.listed)[0]
        held_out[penalty] = linear
        return Scores.of(merits, cases.weights, cases.things)

    penalty = select(_PENALTIES, score).winner
    model = Model.of(cases, signs, plain, penalty, n_rows)
    # It may be too sure of itself, or shrunk too far. Refit one slope to the held-out log-odds.
    summed = cases.with_only((held_out[penalty] / PLAIN_SLOPE)[:, None].astype(np.float32))
    # Non-matches listed for other rows are extra strangers, and would lower everyone's odds.
    scale = Model.of(summed.subset(known.has_row_of(cases)), np.ones(1), np.ones(1), 1e6, n_rows)
    factor = scale.slopes[0] / PLAIN_SLOPE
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
