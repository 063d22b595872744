"""Learning the metric, and what a pair's terms say for a match, from the known matches' rivals.

A row with a known partner is searched for among the n rows of the other table. If a match's terms
have the density m, and a random pair's u, then among that row's candidates the known partners, the
partners that nobody listed, and the strangers come in the proportions d m : rate x m : n u. Fitting
those gives log(m / u), which holds for tables of any size, and needs no known non-match.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize

from fastml._data.tuples import Pairs
from fastml._maps.stored import Stored, expect
from fastml._records.tables import TERM_SIGNS, Tables
from fastml._select.choice import select
from fastml._select.pair_folds import linked_groups
from fastml._select.scores import Scores
from fastml._typing import Array

MOST_MATCHES, _MOST_NON_MATCHES = 2000, 10_000
_RIVALS, _FOLDS = 8, 4
_PENALTIES = (3.0, 0.5, 0.08)
_METRIC_PENALTY = 0.5
_PLAIN_SHARE = 0.1  # of the metric
_PLAIN_SLOPE, _PLAIN_PENALTY = 20.0, 0.01  # the evidence in a plain cosine of 1, before any pair
_USUAL_RATE = 0.05
_MATCH, _NON_MATCH, _UNKNOWN = range(3)


@dataclass(eq=False)
class Evidence(Stored, tag="record evidence", fields=("slopes", "intercept", "rates")):
    """log(m / u) as a linear function of a pair's terms, and each table's rate of more partners."""

    slopes: Array  # (terms, views)
    intercept: Array  # (1,)
    rates: Array  # (2,)

    def check(self, n_views: int) -> None:
        """Raise ValueError unless a fit to so many views could have left these fields."""
        expect("evidence", self.slopes, len(TERM_SIGNS), n_views)
        expect("intercept", self.intercept, 1)
        expect("rates", self.rates, 2)
        if not 0 < self.rates.min() <= self.rates.max() < 100:
            raise ValueError("its rates are out of range")


class Cases(NamedTuple):
    """Pairs to learn from. One is listed for each of its rows that has a known partner."""

    terms: Array  # (m, terms)
    status: Array
    sides: Array  # of the row that was searched for; 2 for a non-match that no search met
    log_sizes: Array  # of the table that was searched
    partners: Array  # the known ones of that row
    weights: Array
    things: Array

    def subset(self, which: Array) -> "Cases":
        """Some of them."""
        return Cases(*(part[which] for part in self))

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
    intercept: float
    log_rates: Array

    @classmethod
    def of(cls, cases: Cases, signs: Array, plain: Array, penalty: float) -> Self:
        """Slopes of given signs, drawn towards a multiple of the `plain` ones."""
        centre = cases.terms[cases.status == _MATCH].mean(axis=0)
        terms = cases.terms - centre
        terms = np.column_stack([terms, terms @ plain.astype(np.float32)])
        is_aside, d = cases.sides == 2, len(signs)
        # The slopes, the plain multiple, the intercept, that of cases aside, and two log-rates.
        usual = np.zeros(d + 5)
        usual[d:] = _PLAIN_SLOPE, cases.log_sizes.mean(), 0, *np.log([_USUAL_RATE] * 2)
        penalties = np.append(np.full(d, penalty), [_PLAIN_PENALTY, 0.01, 0.01, 0.5, 0.5])
        # In units of about equal curvature, the solver needs far fewer steps.
        spreads = np.append(terms.var(axis=0), [1, 1, 0.1, 0.1])
        units = 1 / np.sqrt(penalties + 0.1 * np.count_nonzero(cases.status == _MATCH) * spreads)

        def loss(scaled: Array) -> tuple[float, Array]:
            x = scaled * units
            evidence = terms @ x[: d + 1].astype(np.float32) + x[d + 1] + x[d + 2] * is_aside
            values, by_evidence, by_rate = (
                cases.weights * part for part in cases.likelihoods(evidence, x[-2:])
            )
            gains = np.concatenate(
                [
                    by_evidence.astype(np.float32) @ terms,
                    [by_evidence.sum(), by_evidence @ is_aside],
                    np.bincount(cases.sides, by_rate, 3)[:2],
                ]
            )
            pull = penalties * (x - usual)
            return pull @ (x - usual) / 2 - values.sum(), (pull - gains) * units

        low = np.append(np.where(signs > 0, 0, -np.inf), [0, -np.inf, -np.inf, -7, -7])
        high = np.append(np.where(signs < 0, 0, np.inf), [np.inf, np.inf, np.inf, 3, 3])
        bounds, options = optimize.Bounds(low / units, high / units), {"ftol": 1e-6, "maxiter": 200}
        found = optimize.minimize(
            loss, usual / units, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        x = found.x * units
        slopes = x[:d] + x[d] * plain
        return cls(slopes, x[d + 1] - centre @ slopes, x[-2:])

    def evidence(self, cases: Cases) -> Array:
        """log(m / u) of each."""
        return cases.terms @ self.slopes + self.intercept


class Known:
    """The pairs that the user gave, each once, and a sample of the matches to search for."""

    def __init__(self, tables: Tables, pairs: Pairs, rng: np.random.RandomState) -> None:
        self.tables, self.pairs, self.numbers = tables, pairs, tables.numbers(pairs.indices)
        self.first = np.array([0, 0 if tables.is_single else tables.sizes[0]])
        matches = pairs.indices[pairs.similar] + self.first
        n_rows = self.first[1] + tables.sizes[1]
        self.things = linked_groups(matches, n_rows)
        self.partners = np.bincount(matches.ravel(), minlength=n_rows)
        weights = pairs.weights[pairs.similar] / pairs.weights[pairs.similar].mean()
        self.row_weights = np.bincount(matches.ravel(), weights.repeat(2), n_rows)
        self.row_weights /= np.maximum(self.partners, 1)
        self.asked = np.unique(rng.permutation(matches)[:MOST_MATCHES])
        self.aside = rng.permutation(np.flatnonzero(~pairs.similar))[:_MOST_NON_MATCHES]

    def lists(self, weights: Array, k: int) -> list[Array]:
        """For each side, pairs of its asked rows and their k nearest."""
        lists = []
        for side in range(2 - self.tables.is_single):
            rows = self.asked - self.first[side]
            rows = rows[(rows >= 0) & (rows < self.tables.sizes[side])]
            lists.append(self.tables.nearest(weights, k, side, rows))
        return lists

    def cases(self, lists: list[Array]) -> Cases:
        """Those pairs, their rows' known ones, and the other known non-matches."""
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
        parts.append((pairs.indices[aside], np.full(len(aside), 2)))
        ends, sides = map(np.concatenate, zip(*parts, strict=True))
        numbers, rows = tables.numbers(ends), ends + self.first
        places = np.searchsorted(self.numbers, numbers).clip(max=len(pairs) - 1)
        is_given = self.numbers[places] == numbers
        status = np.where(is_given, np.where(pairs.similar[places], _MATCH, _NON_MATCH), _UNKNOWN)
        own = rows[np.arange(len(rows)), sides % 2]
        # A match is listed from both of its ends.
        given_weights = pairs.weights[places] / pairs.weights[pairs.similar].mean()
        weights = np.where(sides == 2, given_weights, self.row_weights[own]) / 2
        cases = Cases(
            tables.terms(ends).reshape(len(ends), -1),
            status,
            sides,
            np.log(tables.sizes)[1 - sides % 2],
            np.where(sides == 2, 1, self.partners[own]),
            weights,
            self.things[own],
        )
        # Rows that a chain of matches joins are no strangers.
        return cases.subset(is_given | (self.things[rows[:, 0]] != self.things[rows[:, 1]]))


class Learned(NamedTuple):
    """The metric's weights, the evidence, and what the summary says of them."""

    weights: Array
    evidence: Evidence
    shares: Array  # of each view, in the gap between the matches' evidence and their rivals'
    first_share: float  # of the held-out matches, whose evidence beats all of their rivals'


def learn(tables: Tables, pairs: Pairs, plain: Array, rng: np.random.RandomState) -> Learned:
    """From distinct pairs, in the order of their numbers, and the plain metric's weights."""
    known, n_views = Known(tables, pairs, rng), len(plain)
    lists = known.lists(plain, _RIVALS)
    cases = known.cases(lists)
    cosines = cases._replace(terms=cases.terms[:, :n_views])
    weights = Model.of(cosines, np.ones(n_views), plain, _METRIC_PENALTY).slopes
    weights = weights + plain * max(_PLAIN_SHARE * weights.sum(), 1e-6)
    weights /= weights.sum()
    cases = known.cases(list(map(np.vstack, zip(lists, known.lists(weights, _RIVALS), strict=True))))

    signs = np.repeat(TERM_SIGNS, n_views)
    plain_slopes = np.append(plain, np.zeros(len(signs) - n_views))
    is_searched = cases.sides < 2
    searched = cases.subset(is_searched)
    things = np.unique(searched.things)
    folds = rng.randint(_FOLDS, size=known.things.max() + 1)
    folds[rng.permutation(things)] = np.arange(len(things)) % _FOLDS
    held_out: dict[float, Array] = {}

    def score(penalty: float) -> Scores:
        evidence, merits = np.empty((2, len(cases.terms)))
        for fold in range(_FOLDS):
            is_held = folds[cases.things] == fold
            model = Model.of(cases.subset(~is_held), signs, plain_slopes, penalty)
            held = cases.subset(is_held)
            evidence[is_held] = model.evidence(held)
            merits[is_held] = held.likelihoods(evidence[is_held], model.log_rates)[0]
        held_out[penalty] = evidence[is_searched]
        return Scores.of(merits[is_searched], searched.weights, searched.things)

    penalty = select(_PENALTIES, score).winner if len(things) >= _FOLDS else _PENALTIES[0]
    model = Model.of(cases, signs, plain_slopes, penalty)
    first_share = np.nan
    if held_out:  # what was fitted is too sure of itself, or was shrunk too far
        first_share = _first_share(searched, held_out[penalty])
        terms = (held_out[penalty] / _PLAIN_SLOPE)[:, None].astype(np.float32)
        scale = Model.of(searched._replace(terms=terms), np.ones(1), np.ones(1), 1e6)
        factor = scale.slopes[0] / _PLAIN_SLOPE
        intercept = factor * model.intercept + scale.intercept
        model = Model(factor * model.slopes, intercept, scale.log_rates)
    slopes, is_match = model.slopes.reshape(-1, n_views), searched.status == _MATCH
    rivals = searched.terms[~is_match]
    gaps = searched.terms[is_match].mean(axis=0) - rivals.sum(axis=0) / max(len(rivals), 1)
    shares = (slopes * gaps.reshape(slopes.shape)).sum(axis=0).clip(0)
    rates = np.exp(model.log_rates) + _rates_of_known(known)
    evidence = Evidence(slopes, np.array([model.intercept]), rates.clip(max=50))
    return Learned(weights, evidence, shares / (shares.sum() or 1), first_share)


def _rates_of_known(known: Known) -> Array:
    """For each table, how many other known partners the row of a known match has."""
    partners = known.partners[known.pairs.indices[known.pairs.similar] + known.first] - 1
    return np.full(2, partners.mean()) if known.tables.is_single else partners.mean(axis=0)


def _first_share(cases: Cases, evidence: Array) -> float:
    best, is_match = np.full(cases.things.max() + 1, -np.inf), cases.status == _MATCH
    np.maximum.at(best, cases.things[~is_match], evidence[~is_match])
    return float(np.mean(evidence[is_match] > best[cases.things[is_match]]))
