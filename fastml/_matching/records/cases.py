"""The pairs that a fit learns from: the known ones, and a weighted sample of all the others.

Nearly every pair is plainly of strangers, so the sample is taken along the rows' lists of nearest
rows. A list goes on for as long as its rows are as near as known matches are.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._matching.records.evidence import Evidence
from fastml._matching.records.tables import Tables, conflict_levels, conflicts, list_places
from fastml._matching.records.things import Things
from fastml._numerics.groups import linked_groups
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

MATCH, NON_MATCH, UNLISTED = range(3)
_NON_MATCHES_EACH = 10  # for each match that a fit may take, which bounds its time
_DEPTHS = (12, 48, 192, 768)  # of a list; half of the rows at one depth go on to the next
_WHOLE = 4  # places in a list that are all taken. Later ones are, in proportion to 1 / place.
_REACH = 0.25  # the share of the known matches that may be farther than a list goes
# Random pairs stand for those in no list. One may match after all, so it weighs at most as
# much as the near pairs among which this many matches are listed.
_RANDOM, _HEAVIEST = 4000, 3.0


class Cases(NamedTuple):
    """Pairs, each of which stands for `weights` such pairs."""

    ends: Array
    terms: Array  # (m, terms)
    differences: sparse.csr_array  # (m, words)
    conflicts: Array
    information: Array
    status: Array
    chances: Array  # of a match; NaN while nothing tells, and only the listing can be explained
    weights: Array
    things: Array  # of the first row, as far as the known matches tell

    def subset(self, which: Array) -> "Cases":
        """Some of them."""
        return Cases(*(part[which] for part in self))

    def with_only(self, terms: Array) -> "Cases":
        """With other terms, and no words."""
        return self._replace(terms=terms, differences=sparse.csr_array((len(terms), 1)))


class Known:
    """The pairs that the user gave, each once, and the rows whose lists are sampled."""

    def __init__(self, tables: Tables, pairs: Pairs, rng: np.random.RandomState, most: int) -> None:
        self.tables, self.pairs, self.rng = tables, pairs, rng
        self.things = linked_groups(pairs.indices[pairs.similar] + tables.offsets, tables.n_rows)
        self.matches = rng.permutation(np.flatnonzero(pairs.similar))[:most]
        others = rng.permutation(np.flatnonzero(~pairs.similar))[: _NON_MATCHES_EACH * most]
        self.taken = np.append(self.matches, others)
        # Each row's chance to be asked. Those of the known matches all are.
        self.chances = np.full(tables.n_rows, min(most / tables.n_rows, 1.0))
        self.is_judged = np.zeros(tables.n_rows, bool)  # whose pairs the evidence is fitted to
        self.is_judged[pairs.indices[self.matches] + tables.offsets] = True
        self.chances[self.is_judged] = 1
        self.asked = np.flatnonzero(rng.random_sample(tables.n_rows) < self.chances)
        self.numbers, self.shares = np.empty(0, np.int64), np.empty(0)
        self.levels = conflict_levels(tables.terms(pairs.indices[self.matches]))

    def near_share(self, weights: Array) -> float:
        """The share of the known matches that are more alike than four in five random pairs."""
        random = np.random.default_rng(0).integers(self.tables.sizes, size=(_RANDOM, 2))
        own, usual = (
            self.tables.cosines(ends) @ weights
            for ends in (self.pairs.indices[self.matches], random)
        )
        return float(np.mean(own >= np.quantile(usual, 0.8) - 1e-6))

    @property
    def n_pairs(self) -> float:
        """How many pairs have a judged row."""
        tables = self.tables
        first, second = np.split(~self.is_judged, [tables.sizes[0]])
        n_second = (first.sum() - 1) / 2 if tables.is_single else second.sum()
        return tables.n_pairs - first.sum() * n_second

    def has_row_of(self, cases: Cases) -> Array:
        """Whether each case has a judged row."""
        return self.is_judged[cases.ends + self.tables.offsets].any(axis=1)

    def grouped(self, evidence: Evidence, weights: Array, candidates: Array) -> Things:
        """The things that some evidence leads to, from the known pairs and these others."""
        verdicts = [self.pairs.indices[self.pairs.similar == same] for same in (True, False)]
        return Things(self.tables, evidence, weights, candidates, verdicts, _WHOLE)

    def judged(self, cases: Cases, things: Things) -> Cases:
        """The cases around the judged rows, with the chances that the things give them."""
        cases = cases.subset(self.has_row_of(cases) | (cases.status != UNLISTED))
        rows = cases.ends + self.tables.offsets
        chances = np.where(cases.status == UNLISTED, things.chances(rows), cases.status == MATCH)
        own = np.where(self.is_judged[rows[:, 0]], *rows.T)
        return cases._replace(chances=chances, things=self.things[own])

    def search(self, weights: Array) -> Cases:
        """Add the lists of a metric to the sample, and return all of it."""
        tables, rng = self.tables, self.rng
        reach = np.quantile(tables.cosines(self.pairs.indices[self.matches]) @ weights, _REACH)
        # An earlier sample would count the same pairs again, unless it was sure to hold them.
        self.numbers, self.shares = self.numbers[self.shares == 1], self.shares[self.shares == 1]
        for side in range(2 - tables.is_single):
            asked = self.asked - tables.offsets[side]
            asked, start = asked[(asked >= 0) & (asked < tables.sizes[side])], 0
            for level, depth in enumerate(_DEPTHS):
                found = tables.nearest(weights, depth, side, asked)
                places = list_places(found)
                ends = found[:, :: 1 - 2 * side]
                is_near = tables.cosines(ends) @ weights >= reach
                is_new = (places >= start) & (is_near | (not level))
                self._sample(ends[is_new], places[is_new], 0.5**level)
                asked = found[is_near & (places == depth - 1), 0]
                asked, start = asked[rng.random_sample(len(asked)) < 0.5], depth
        is_near = tables.cosines(tables.pairs(self.numbers)) @ weights >= reach
        heaviest = max(_HEAVIEST * (is_near / self.shares).sum() / len(self.matches), 1)
        ends = rng.randint(tables.sizes, size=(_RANDOM, 2))
        is_far = tables.cosines(ends) @ weights < reach
        ends = ends[is_far & ((ends[:, 0] != ends[:, 1]) | (not tables.is_single))]
        share = np.clip(_RANDOM / tables.n_pairs, 1 / heaviest, 1)
        self._add(tables.numbers(ends), np.full(len(ends), share))
        return self._cases()

    def _sample(self, ends: Array, places: Array, share: float) -> None:
        rows, thinning = ends + self.tables.offsets, np.minimum(_WHOLE / (places + 1), 1)
        is_taken = self.rng.random_sample(len(ends)) < thinning
        # Either row might have brought the pair in, as near rows are in each other's lists.
        misses = 1 - self.chances[rows[is_taken]] * (share * thinning[is_taken, None])
        self._add(self.tables.numbers(ends[is_taken]), 1 - misses.prod(axis=1))

    def _add(self, numbers: Array, shares: Array) -> None:
        """Take in some pairs, each with its chance of being taken. The first one counts."""
        self.numbers, first = np.unique(np.append(self.numbers, numbers), return_index=True)
        self.shares = np.append(self.shares, shares)[first]

    def _cases(self) -> Cases:
        pairs, tables = self.pairs, self.tables
        ends = tables.pairs(self.numbers)
        things = self.things[ends + tables.offsets]
        # Rows that a chain of matches joins are known as well.
        is_open = things[:, 0] != things[:, 1]
        is_open &= ~np.isin(self.numbers, tables.numbers(pairs.indices))
        is_match, weights = pairs.similar[self.taken], pairs.weights[self.taken]
        weights = weights / weights[is_match].mean()
        ends = np.vstack([pairs.indices[self.taken], ends[is_open]])
        return Cases(
            ends,
            (terms := tables.terms(ends)).reshape(len(ends), -1),
            tables.differences(ends),
            conflicts(terms, self.levels),
            tables.information(ends),
            np.append(np.where(is_match, MATCH, NON_MATCH), np.full(is_open.sum(), UNLISTED)),
            np.append(np.where(is_match, np.nan, 0), np.full(is_open.sum(), np.nan)),
            np.append(weights, 1 / self.shares[is_open]),
            self.things[ends[:, 0]],
        )
