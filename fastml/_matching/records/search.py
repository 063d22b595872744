"""A search of one table or two, and which of its pairs a threshold accepts."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from fastml._core.memory import require_memory
from fastml._core.notices import warn
from fastml._matching.records.evidence import Evidence
from fastml._matching.records.tables import Tables, list_places
from fastml._matching.records.things import Things
from fastml._tasks.thresholds import Thresholds
from fastml._typing import Array

_CANDIDATES = 10  # nearest rows, from which the things grow
_BYTES_A_PAIR = 200  # a rough count of the arrays that a search keeps for each pair
# The best F1 accepts a pair from half its own value up. Where nothing matches, that is nearly 0.
_LEAST_FOR_F1 = 0.25
_NEARLY_ALL = 0.995  # of the expected matches. The rest lie among a great many strangers.
_MOST_ERROR = 3.0  # of log-odds; with more, the many faint pairs would outweigh the matches
_MOST_SPARE = 0.05  # of expected recall, beyond what was asked
_FAINT = 1e-3  # the probability under which pairs add nothing to the expected matches


class Search:
    """The things in some tables. With a `k`, only pairs among a row's k nearest are listed."""

    # A table with this many times the other's rows need not search it: it would find nothing new.
    lopsided: float = 20

    def __init__(self, tables: Tables, evidence: Evidence, weights: Array, k: int | None) -> None:
        self.tables, self.evidence, self.weights, self.k = tables, evidence, weights, k
        self.depth = min(max(k or 0, _CANDIDATES), max(tables.sizes))
        n_bytes = _BYTES_A_PAIR * self.depth * tables.n_rows
        require_memory(n_bytes, f"A search for {self.depth:,} rows", "Lower k.")
        numbers, ranks = [], []
        for side in range(2 - tables.is_single):
            if tables.sizes[side] < self.lopsided * tables.sizes[1 - side]:
                ends = tables.nearest(weights, self.depth, side)
                ranks.append(list_places(ends))
                numbers.append(tables.numbers(ends[:, :: 1 - 2 * side]))
        order = np.argsort(rank := np.concatenate(ranks), kind="stable")
        # The distinct pairs, and the better of each one's places in its two rows' lists.
        self.numbers, first = np.unique(np.concatenate(numbers)[order], return_index=True)
        self.ranks = rank[order[first]]

    def chances(self, ends: Array) -> Array:
        """The probability of each of some pairs."""
        return self._things.chances(ends + self.tables.offsets)

    def matches(self, threshold: Any) -> tuple[Array, Array]:
        """The pairs that a threshold accepts, and their probabilities."""
        least = self.least(threshold)
        ends, chances = self._likely
        if self.k or least < _FAINT:
            met = self.numbers[self.ranks < (self.k or self.depth)]
            others = self.tables.numbers(self._verdicts[0] if self.k else ends)
            ends = self.tables.pairs(np.union1d(met, others))
            chances = self.chances(ends)
        return ends[chances >= least], chances[chances >= least]

    def least(self, threshold: Any) -> float:
        """The probability from which a pair matches."""
        if not isinstance(threshold, str | tuple | list):
            return float(threshold)
        if not len(chances := self._likely[1]):
            return 1.0
        cuts = Thresholds.expected(chances)
        if threshold == "f1":
            return max(-cuts.best_f(), _LEAST_FOR_F1)
        rate, wanted = threshold[0], float(threshold[1])
        reach = self._expected_recall() if rate == "recall" else chances.max()
        if reach < wanted and chances.sum() >= 1:
            warn(f"A {rate} of {wanted:.1%} cannot be reached: about {reach:.1%} is the most.")
        if rate == "precision":
            return -cuts.keeping(rate, wanted)
        # A few known matches miss the hardest kinds, so the doubtful pairs count for more.
        wanted = min(wanted / max(self.evidence.reached, _FAINT), max(wanted, _NEARLY_ALL))
        raised = special.expit(special.logit(chances) + min(self.evidence.error, _MOST_ERROR))
        deepest = cuts.keeping(rate, min(wanted + _MOST_SPARE, 1))
        return -min(Thresholds.expected(chances, raised).keeping(rate, wanted), deepest)

    def entities(self, threshold: Any) -> Array:
        """For each row, the number of its thing, from 0 in the order of their first rows."""
        self._things.grow(0.5 if threshold == "f1" else max(self.least(threshold), _FAINT))
        return np.unique(self._things.labels, return_inverse=True)[1]

    def _expected_recall(self) -> float:
        """The share of all the matches that are among the pairs which may be listed."""
        ends, chances = self._likely
        if not self.k:
            return self.evidence.reached
        is_listed = np.isin(self.tables.numbers(ends), self.numbers[self.ranks < self.k])
        return self.evidence.reached * chances[is_listed].sum() / max(chances.sum(), _FAINT)

    @cached_property
    def _likely(self) -> tuple[Array, Array]:
        rows, chances = self._things.likely_pairs(_FAINT)
        return rows - self.tables.offsets, chances

    @cached_property
    def _verdicts(self) -> list[Array]:
        if self.evidence.verdicts is None:
            return [np.empty((0, 2), np.int64)] * 2
        return self.evidence.verdicts.among(*(each.keys for each in self.tables.vectors))

    @cached_property
    def _things(self) -> Things:
        tables, candidates = self.tables, self.tables.pairs(self.numbers)
        return Things(tables, self.evidence, self.weights, candidates, self._verdicts, self.depth)
