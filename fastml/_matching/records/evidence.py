"""Learning the metric, and what a pair's terms say for a match, from known matches and negatives.

A row with a known partner is searched for among the n rows of the other table. If a match's terms
have the density m, and a random pair's u, then among that row's candidates the known partners, the
partners that nobody listed, and the strangers come in the proportions d m : rate x m : n u. Fitting
those gives log(m / u), which holds for tables of any size, and needs no known non-match.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import optimize, sparse

from fastml._columns.tfidf import Vocabulary
from fastml._matching.records.tables import TERM_SIGNS, Tables
from fastml._model.stored import Reads, Shape, Stored
from fastml._numerics.groups import linked_groups
from fastml._numerics.parameters import COUNT
from fastml._tasks.selection import Scores, select
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

# These bound a fit's time, however many pairs are known.
_MOST_MATCHES, _NON_MATCHES_EACH = 1000, 10
# Nearest rows for each known match; folds; and the matches' evidence that a model stores.
_NEGATIVES, _FOLDS, _MOST_QUANTILES = 8, 4, 200
# Strongest first, which `select` keeps unless a weaker is clearly better.
_PENALTIES = (3.0, 0.5, 0.08)
# The middle one of those. The metric only finds candidates, so it is not tuned.
_METRIC_PENALTY = 0.5
_PLAIN_SHARE = 0.1  # of the metric
_PLAIN_SLOPE, _PLAIN_PENALTY = 20.0, 0.01  # the evidence in a plain cosine of 1, before any pair
# A few matches cannot tell unlisted partners from look-alikes. So, unless the pairs say otherwise,
# a negative that is as near as the usual match is taken for a match: these are its log-odds.
_USUAL_ODDS, _ODDS_PENALTY, _USUAL_RATE = 4.0, 0.2, 0.1
_WORD_PENALTY, _FEWEST_DIFFERENCES = 0.15, 12  # the first is a share of the terms' penalty
_SURER = 0.05  # of that penalty, for higher odds
_MATCH, _NON_MATCH, _UNKNOWN = range(3)
_ASIDE = 2  # the side of a known non-match that no search met. It shapes slopes, but no odds.


@dataclass(eq=False)
class Evidence(
    Stored,
    tag="record evidence",
    fields=("slopes", "words", "intercept", "rates", "n_rows", "matches"),
):
    """log(m / u) as a linear function of a pair's terms, and each table's rate of more partners."""

    slopes: Annotated[Array, Shape(len(TERM_SIGNS), "d")]
    words: Annotated[
        Vocabulary, Reads()
    ]  # whose weights are the slopes for differing in a word, such as "upgrade"
    intercept: Annotated[Array, Shape(1)]
    rates: Annotated[Array, Shape(2)]
    n_rows: Annotated[int, COUNT]  # of the fit's larger table
    matches: Annotated[Array, Shape(None)]  # quantiles of the held-out matches' evidence

    def of(self, tables: Tables, ends: Array) -> Array:
        """The evidence of each pair."""
        return tables.weighed(ends, self.slopes, self.words.weights(tables.words)) + self.intercept

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if not 0 < self.rates.min() <= self.rates.max() < 100:
            raise ValueError("its rates are out of range")


class Cases(NamedTuple):
    """Pairs to learn from. One is listed for each of its rows that has a known partner."""

    terms: Array  # (m, terms)
    differences: sparse.csr_array  # (m, words)
    status: Array
    sides: Array  # of the row that was searched for, or _ASIDE
    log_sizes: Array  # of the table that was searched
    partners: Array  # the known ones of that row
    weights: Array
    things: Array

    def subset(self, which: Array) -> "Cases":
        """Some of them."""
        return Cases(*(part[which] for part in self))

    def with_only(self, terms: Array) -> "Cases":
        """With other terms, and no words."""
        return self._replace(terms=terms, differences=sparse.csr_array((len(terms), 1)))

    def likelihoods(self, evidence: Array, log_rates: Array) -> tuple[Array, Array, Array]:
        """The log-likelihood of each status, and its slopes in the evidence and the log-rate."""
        odds = np.exp((evidence - self.log_sizes).clip(-100, 100))
        known, unlisted = self.partners * odds, np.append(np.exp(log_rates), 0)[self.sides] * odds
        is_match, is_unknown = self.status == _MATCH, self.status == _UNKNOWN
        total, own = 1 + known + unlisted, np.where(is_match, known, 1 + is_unknown * unlisted)
        share = is_unknown * unlisted / own
        by_rate = share - unlisted / total
        return np.log(own / total), is_match - known / total + by_rate, by_rate


class Model(NamedTuple):
    """A fit to some cases."""

    slopes: Array
    word_slopes: Array
    intercept: float
    log_rates: Array

    @classmethod
    def of(cls, cases: Cases, signs: Array, plain: Array, penalty: float) -> Self:
        """Slopes of given signs, drawn towards a multiple of the `plain` ones."""
        centre = cases.terms[cases.status == _MATCH].mean(axis=0)
        terms = cases.terms - centre
        terms = np.column_stack([terms, terms @ plain.astype(np.float32)])
        words = np.flatnonzero(np.bincount(cases.differences.indices) >= _FEWEST_DIFFERENCES)
        differences = cases.differences[:, words].astype(np.float64)
        # The slopes, the plain multiple, the intercept and two log-rates. The words' slopes follow.
        d, log_rate = len(signs), np.log(_USUAL_RATE)
        usual = np.zeros(d + 4)
        usual[d:] = _PLAIN_SLOPE, cases.log_sizes.mean() + _USUAL_ODDS, log_rate, log_rate
        penalties = np.append(np.full(d, penalty), [_PLAIN_PENALTY, _ODDS_PENALTY, 0.5, 0.5])
        # In units of about equal curvature, the solver needs far fewer steps.
        spreads = np.append(terms.var(axis=0), [1, 0.1, 0.1])
        units = 1 / np.sqrt(penalties + 0.1 * np.count_nonzero(cases.status == _MATCH) * spreads)

        def loss(scaled: Array) -> tuple[float, Array]:
            x, by_word = scaled[: d + 4] * units, scaled[d + 4 :]
            evidence = terms @ x[: d + 1].astype(np.float32) + x[d + 1] + differences @ by_word
            values, by_evidence, by_rate = (
                cases.weights * part for part in cases.likelihoods(evidence, x[-2:])
            )
            by_term = by_evidence.astype(np.float32) @ terms
            gains = np.r_[by_term, by_evidence.sum(), np.bincount(cases.sides, by_rate, 3)[:2]]
            pull, word_pull = penalties * (x - usual), _WORD_PENALTY * penalty * by_word
            pull[d + 1] *= 1 if pull[d + 1] < 0 else _SURER
            slopes = (pull - gains) * units, word_pull - by_evidence @ differences
            return (pull @ (x - usual) + word_pull @ by_word) / 2 - values.sum(), np.append(*slopes)

        low = np.append(np.where(signs > 0, 0, -np.inf), [0, -np.inf, -7, -7])
        high = np.append(np.where(signs < 0, 0, np.inf), [np.inf, np.inf, 3, 3])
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
        return cls(slopes, word_slopes, x[d + 1] - centre @ slopes, x[-2:])

    def evidence(self, cases: Cases) -> Array:
        """log(m / u) of each."""
        return cases.terms @ self.slopes + cases.differences @ self.word_slopes + self.intercept


class Known:
    """The pairs that the user gave, each once, and a sample of the matches to search for."""

    def __init__(self, tables: Tables, pairs: Pairs, rng: np.random.RandomState, most: int) -> None:
        self.tables, self.pairs, self.numbers = tables, pairs, tables.numbers(pairs.indices)
        self.first = np.array([0, 0 if tables.is_single else tables.sizes[0]])
        matches = pairs.indices[pairs.similar] + self.first
        n_rows = self.first[1] + tables.sizes[1]
        self.things = linked_groups(matches, n_rows)
        self.partners = np.bincount(matches.ravel(), minlength=n_rows)
        weights = pairs.weights[pairs.similar] / pairs.weights[pairs.similar].mean()
        totals = np.bincount(matches.ravel(), weights.repeat(2), n_rows)
        self.row_weights = totals / np.maximum(self.partners, 1)
        self.asked = np.unique(rng.permutation(matches)[:most])
        self.aside = rng.permutation(np.flatnonzero(~pairs.similar))[: _NON_MATCHES_EACH * most]

    def rates(self) -> Array:
        """For each table, how many other known partners the row of a known match has."""
        others = self.partners[self.pairs.indices[self.pairs.similar] + self.first] - 1
        return np.full(2, others.mean()) if self.tables.is_single else others.mean(axis=0)

    def share_among(self, lists: list[Array]) -> float:
        """The share of the asked rows whose lists hold a partner."""
        found = [
            np.unique(rows[self.things[rows[:, 0]] == self.things[rows[:, 1]], 0])
            for rows in (each + np.roll(self.first, side) for side, each in enumerate(lists))
        ]
        return sum(map(len, found)) / len(self.asked)

    def lists(self, weights: Array) -> list[Array]:
        """For each side, pairs of its asked rows and their nearest."""
        lists = []
        for side in range(2 - self.tables.is_single):
            rows = self.asked - self.first[side]
            rows = rows[(rows >= 0) & (rows < self.tables.sizes[side])]
            lists.append(self.tables.nearest(weights, _NEGATIVES, side, rows))
        return lists

    def cases(self, lists: list[Array]) -> Cases:
        """The listed pairs, their rows' known ones, and the other known non-matches."""
        pairs, tables, parts = self.pairs, self.tables, []
        for side, found in enumerate(lists):
            turn = slice(None, None, 1 - 2 * side)
            given = pairs.indices[pairs.similar, turn]
            given = np.vstack([given, given[:, ::-1]]) if tables.is_single else given
            given = given[np.isin(given[:, 0] + self.first[side], self.asked)]
            ends = np.unique(np.vstack([found, given]), axis=0)[:, turn]
            parts.append((ends, np.full(len(ends), side)))
        met = tables.numbers(np.vstack([ends for ends, _ in parts]))
        aside = self.aside[~np.isin(self.numbers[self.aside], met)]
        parts.append((pairs.indices[aside], np.full(len(aside), _ASIDE)))
        ends, sides = map(np.concatenate, zip(*parts, strict=True))
        numbers, rows = tables.numbers(ends), ends + self.first
        places = np.searchsorted(self.numbers, numbers).clip(max=len(pairs) - 1)
        is_given = self.numbers[places] == numbers
        status = np.where(is_given, np.where(pairs.similar[places], _MATCH, _NON_MATCH), _UNKNOWN)
        own = rows[np.arange(len(rows)), sides % 2]
        # A match is listed from both of its ends.
        given_weights = pairs.weights[places] / pairs.weights[pairs.similar].mean()
        weights = np.where(sides == _ASIDE, given_weights, self.row_weights[own]) / 2
        cases = Cases(
            tables.terms(ends).reshape(len(ends), -1),
            tables.differences(ends),
            status,
            sides,
            np.log(tables.sizes)[1 - sides % 2],
            np.where(sides == _ASIDE, 1, self.partners[own]),
            weights,
            self.things[own],
        )
        # Rows that a chain of matches joins are no strangers.
        return cases.subset(is_given | (self.things[rows[:, 0]] != self.things[rows[:, 1]]))


class MatcherFit(NamedTuple):
    """The metric's weights, the evidence, and what the summary says of them."""

    weights: Array
    evidence: Evidence
    shares: Array  # of each view, in the margin between the matches' evidence and the negatives'
    first_share: float  # of the held-out matches, which no negative's evidence beats
    near_share: float  # of the rows with a known partner, whose search found one


def learn(tables: Tables, pairs: Pairs, plain: Array, rng: np.random.RandomState) -> MatcherFit:
    """From distinct pairs, in the order of their numbers, and the plain metric's weights."""
    known = Known(tables, pairs, rng, _MOST_MATCHES)
    first_lists = known.lists(plain)
    weights = _metric(known.cases(first_lists), plain)
    lists = [np.vstack(both) for both in zip(first_lists, known.lists(weights), strict=True)]
    cases = known.cases(lists)
    evidence, held_out = _evidence(known, cases, plain, rng)
    is_match = cases.status == _MATCH
    negatives = cases.terms[~is_match].sum(axis=0) / max(np.count_nonzero(~is_match), 1)
    margins = (cases.terms[is_match].mean(axis=0) - negatives).reshape(-1, len(plain))
    shares = (evidence.slopes * margins).sum(axis=0).clip(0)
    shares /= shares.sum() or 1
    first_share = np.nan if held_out is None else _first_share(cases, held_out)
    return MatcherFit(weights, evidence, shares, first_share, known.share_among(lists))


def learn_within(
    joined: Tables, pairs: Pairs, plain: Array, weights: Array, rng: np.random.RandomState
) -> Evidence:
    """The evidence for duplicates, from two tables as one, and the metric that they gave.

    One source writes all its rows alike, so two of its things may be nearer than any match between
    sources. Only negatives from a row's own table show that.
    """
    known = Known(joined, pairs, rng, _MOST_MATCHES // 4)
    return _evidence(known, known.cases(known.lists(weights)), plain, rng)[0]


def _evidence(
    known: Known, cases: Cases, plain: Array, rng: np.random.RandomState
) -> tuple[Evidence, Array | None]:
    """What is stored, and any held-out evidence of the cases."""
    model, held_out = _cross_fitted(cases, plain, rng)
    matches = (model.evidence(cases) if held_out is None else held_out)[cases.status == _MATCH]
    n_quantiles, used = min(len(matches), _MOST_QUANTILES), np.flatnonzero(model.word_slopes)
    evidence = Evidence(
        model.slopes.reshape(-1, len(plain)),
        Vocabulary(known.tables.words[used], np.append(model.word_slopes[used], 0)),
        np.array([model.intercept]),
        (np.exp(model.log_rates) + known.rates()).clip(max=50),
        max(known.tables.sizes),
        np.quantile(matches, (np.arange(n_quantiles) + 0.5) / n_quantiles),
    )
    return evidence, held_out


def _metric(cases: Cases, plain: Array) -> Array:
    """The views' weights: the same fit, to their cosines alone."""
    cosines = cases.with_only(cases.terms[:, : len(plain)])
    weights = Model.of(cosines, np.ones(len(plain)), plain, _METRIC_PENALTY).slopes
    weights = weights + plain * max(_PLAIN_SHARE * weights.sum(), 1e-6)
    return weights / weights.sum()


def _cross_fitted(
    cases: Cases, plain: Array, rng: np.random.RandomState
) -> tuple[Model, Array | None]:
    """The model whose penalty and scale suit held-out things, and the held-out evidence."""
    signs = np.repeat(TERM_SIGNS, len(plain))
    plain = np.append(plain, np.zeros(len(signs) - len(plain)))
    searched = cases.subset(is_searched := cases.sides != _ASIDE)
    if len(things := np.unique(searched.things)) < _FOLDS:
        return Model.of(cases, signs, plain, _PENALTIES[0]), None
    folds = rng.randint(_FOLDS, size=cases.things.max() + 1)
    folds[rng.permutation(things)] = np.arange(len(things)) % _FOLDS
    held_out: dict[float, Array] = {}

    def score(penalty: float) -> Scores:
        evidence, merits = np.empty((2, len(cases.terms)))
        for fold in range(_FOLDS):
            held = cases.subset(is_held := folds[cases.things] == fold)
            model = Model.of(cases.subset(~is_held), signs, plain, penalty)
            evidence[is_held] = model.evidence(held)
            merits[is_held] = held.likelihoods(evidence[is_held], model.log_rates)[0]
        held_out[penalty] = evidence
        return Scores.of(merits[is_searched], searched.weights, searched.things)

    penalty = select(_PENALTIES, score).winner
    model = Model.of(cases, signs, plain, penalty)
    # It may be too sure of itself, or shrunk too far. Refit one slope to the held-out evidence.
    terms = (held_out[penalty] / _PLAIN_SLOPE)[is_searched, None].astype(np.float32)
    scale = Model.of(searched.with_only(terms), np.ones(1), np.ones(1), 1e6)
    factor = scale.slopes[0] / _PLAIN_SLOPE
    intercept = factor * model.intercept + scale.intercept
    scaled = Model(factor * model.slopes, factor * model.word_slopes, intercept, scale.log_rates)
    return scaled, factor * held_out[penalty] + scale.intercept


def _first_share(cases: Cases, evidence: Array) -> float:
    best, is_match = np.full(cases.things.max() + 1, -np.inf), cases.status == _MATCH
    np.maximum.at(best, cases.things[~is_match], evidence[~is_match])
    return float(np.mean(evidence[is_match] >= best[cases.things[is_match]]))
