"""Pairs of rows that match or do not. A search from one row of a match should find the other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._numerics.groups import linked_groups
from fastml._numerics.search.distances import pairwise
from fastml._numerics.search.index import ExactIndex, index_of
from fastml._tasks.chains import implied_classes, votes_of_unseen
from fastml._tasks.comparisons import squared_lengths
from fastml._tasks.selection import Scores
from fastml._tasks.splits import Split, deal, first_splits
from fastml._tasks.task import Placement, Task
from fastml._tasks.tuples import Pairs, draw_partners, on_named_rows
from fastml._typing import Array, Rows

_MOST_HELD = 1000  # matches of one split
_MOST_NEGATIVES = 10_000  # rows that they search
# A budget of time: every trial maps and searches them.
_MOST_DISTRACTORS = 4000
# The deepest search that pairs are taken to come from, and the pairs of each kind that show it.
_MINED_DEPTH, _FEWEST_TO_TELL, _ENOUGH_TO_TELL = 50, 10, 200
_MINED_LEAD = 0.3  # how much more often a match ranks ahead of a non-match than behind
_TIE = 1e-5  # distances that differ by a smaller share are equal


def distractors(named: Array, n_rows: int, seed: int) -> Array:
    """Some rows that no pair names. No fit learns from them, but a search must pass over them."""
    others = np.setdiff1d(np.arange(n_rows), named)
    return np.sort(np.random.default_rng(seed).permutation(others)[:_MOST_DISTRACTORS])


def _places(index: ExactIndex, X: Rows, ends: Array, depth: int) -> Array:
    """Each answer's rank in its query's search, or one more than `depth`."""
    is_answer = index.query(X[ends[:, 0]], depth + 1)[1] == ends[:, 1:]
    return np.where(is_answer.any(axis=1), is_answer.argmax(axis=1), depth + 1)


@dataclass(eq=False)
class PairTask(Task):
    """Pairs of `n_rows` rows. The first row of a match is a query, and the second its answer.

    A split holds out queries, with every pair that names them. To `generalize` to "classes" it
    holds out their answers too. Either way they search all the rows that could be answers.
    """

    target, measure, item = "pairs", "nDCG", "pair"
    is_search = equally_safe = True
    # Among a few matches, a metric that does harm can lead by a standard error.
    confidence: ClassVar[float | None] = 0.975
    pairs: Pairs
    n_rows: int
    generalize: str = "classes"
    answers: Array | None = None  # the rows to search, if not all

    @classmethod
    def of(cls, pairs: Pairs, n_rows: int, generalize: str, seed: int) -> tuple[Array, Self]:
        """The rising rows of a table that are worth reading, and what is known of those."""
        named, pairs = on_named_rows(np.arange(n_rows), pairs)
        pairs = cls(pairs, len(named)).with_non_matches(seed).pairs
        rows = np.union1d(named, distractors(named, n_rows, seed))
        indices = np.searchsorted(rows, named[pairs.indices])
        return rows, cls(Pairs(indices, pairs.similar, pairs.weights), len(rows), generalize)

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def known_pairs(self) -> Pairs:
        return self.pairs

    def describe(self) -> str:
        pairs = f"{len(self):,} pair{'s' * (len(self) != 1)}"
        return f"{pairs}, of which {self.pairs.similar.sum():,} match"

    @cached_property
    def things(self) -> Array:
        """For each row, a number that it shares with those to which matches lead."""
        return linked_groups(self.pairs.indices[self.pairs.similar], self.n_rows)

    @cached_property
    def _classes(self) -> Array | None:
        ends, similar = self.pairs.indices, self.pairs.similar
        return (
            implied_classes(ends[similar], ends[~similar], self.n_rows) if similar.any() else None
        )

    @cached_property
    def _matches(self) -> Array:
        """The pairs that can judge a metric."""
        return np.flatnonzero(self.pairs.similar & np.not_equal(*self.pairs.indices.T))

    @cached_property
    def _partners(self) -> sparse.csr_array:
        """Each row's matches, and itself."""
        ends, own = self.pairs.indices[self._matches], np.arange(self.n_rows)
        cells = np.vstack([ends, ends[:, ::-1], np.column_stack([own, own])])
        return sparse.csr_array((np.ones(len(cells), bool), tuple(cells.T)), (len(own), len(own)))

    @cached_property
    def _kinds(self) -> Array:
        """The things, unless chains join most of the matches, as shared documents may."""
        sizes = np.bincount(self.things[self.pairs.indices[self._matches, 0]])
        return (
            self.things if 3 * sizes.max(initial=0) <= 2 * sizes.sum() else np.arange(self.n_rows)
        )

    def with_non_matches(self, seed: int) -> Self:
        """The task, with random non-matches if it has only matches."""
        pairs = self.pairs
        if not pairs.similar.all():
            return self
        rng = np.random.RandomState(seed)
        drawn = draw_partners(self.things, 2 * len(pairs), same=False, rng=rng)
        similar = np.arange(len(pairs) + len(drawn)) < len(pairs)
        weights = np.append(pairs.weights, np.full(len(drawn), pairs.weights.mean()))
        return replace(self, pairs=Pairs(np.vstack([pairs.indices, drawn]), similar, weights))

    def among(self, X: Rows) -> Self:
        """The task in which only the answers are searched, and the rows that look more like them.

        Queries are often nearer to one another than to any document. A map that only closed that
        gap would seem to gain, were other queries among a query's negatives.
        """
        if not len(self._matches):
            return self
        queries, answers = map(np.unique, self.pairs.indices[self._matches].T)
        means = [
            np.asarray(X[rows].mean(axis=0), np.float64).ravel() for rows in (queries, answers)
        ]
        towards = (means[1] - means[0]) / (np.abs(means[1] - means[0]).max() or 1)
        is_answer = X @ towards.astype(X.dtype) >= (means[0] + means[1]) @ towards / 2
        # Where the two kinds overlap, every row is both.
        if is_answer[answers].mean() - is_answer[queries].mean() < 0.5:
            return self
        is_answer[queries], is_answer[answers] = False, True
        return replace(self, answers=np.flatnonzero(is_answer))

    def is_mined_in(self, X: Rows) -> bool:
        """Whether the pairs are neighbours among these rows, which were labelled afterwards.

        Then both kinds have about the same few ranks. A real search misses some answers by far.
        """
        kinds = self._matches, np.flatnonzero(~self.pairs.similar)
        if min(map(len, kinds)) < _FEWEST_TO_TELL:
            return False
        depth, index, ranks = min(_MINED_DEPTH, self.n_rows // 10), index_of(X), []
        for kind in kinds:
            ends = self.pairs.indices[kind[:: 1 + len(kind) // _ENOUGH_TO_TELL]]
            ranks.append([_places(index, X, each, depth) for each in (ends, ends[:, ::-1])])
        # Either end may have been the query.
        match, other = (np.quantile(np.minimum(*each), 0.95, method="lower") for each in ranks)
        leads = np.sign(np.add(*ranks[1]) - np.add(*ranks[0])[:, None])
        return bool(match <= other <= depth and leads.mean() < _MINED_LEAD)

    def judged_on(self, X: Rows, other_scalings: Iterable[Rows] = ()) -> "PairTask":
        if self.generalize == "rows" and self._classes is not None:
            return ChainedPairs(self.pairs, self.n_rows, self.generalize)
        if any(map(self.is_mined_in, chain([X], other_scalings))):
            return MinedPairs(self.pairs, self.n_rows, self.generalize)
        return self.among(X)

    def splits(self, seed: int, n_folds: int = 4, enough: int = 500) -> list[Split]:
        return first_splits(self._folds(seed, n_folds), enough)

    def _folds(self, seed: int, n_folds: int) -> Iterator[Split]:
        if not len(self._matches):
            return
        pairs, rng = self.pairs, np.random.default_rng(seed)
        units = self._kinds if self.generalize == "classes" else np.arange(self.n_rows)
        asking = units[pairs.indices[self._matches, 0]]
        for fold in deal(np.zeros(len(asking), np.int64), asking, n_folds, len(asking), seed):
            held = np.sort(rng.permutation(fold.held)[:_MOST_HELD])
            is_fitted: Any = ~np.isin(units[pairs.indices], asking[held]).any(axis=1)
            if is_fitted[self._matches].any():
                yield Split(np.flatnonzero(is_fitted), self._matches[held])

    def subset(self, items: Array) -> tuple[Array, Self]:
        rows, pairs = on_named_rows(np.arange(self.n_rows), self.pairs.subset(items))
        answers = None if self.answers is None else np.flatnonzero(np.isin(rows, self.answers))
        return rows, type(self)(pairs, len(rows), self.generalize, answers)

    def score(self, placements: Sequence[Placement]) -> Scores:
        """For each match, 1 / log2(1 + its rank). The merit also sees a poor rank improve."""
        held = self.pairs.subset(np.concatenate([each.split.held for each in placements]))
        ranks = np.concatenate([self._ranks(each.split.held, each.points) for each in placements])
        gains = 1 / np.log2(1 + ranks)
        merits = gains - np.log(ranks) / np.log(self.n_rows)
        return Scores(merits, gains, held.weights, held.indices[:, 0])

    def _ranks(self, matches: Array, points: Array) -> Array:
        """Each answer's place among the rows that are not known to match its query."""
        negatives = np.arange(self.n_rows) if self.answers is None else self.answers
        negatives = negatives[:: -(-len(negatives) // _MOST_NEGATIVES)]
        ranks = np.empty(len(matches))
        for piece in pieces(len(matches), len(negatives)):
            queries, answers = self.pairs.indices[matches[piece]].T
            found = pairwise(points[queries], points[np.append(negatives, answers)], "euclidean")
            distances = found[:, : len(negatives)]
            own = found[:, len(negatives) :].diagonal()[:, None]
            is_negative = self._kinds[queries, None] != self._kinds[negatives]
            is_negative[self._partners[queries][:, negatives].nonzero()] = False
            nearer = np.count_nonzero(is_negative & (distances < own * (1 - _TIE)), axis=1)
            as_near = np.count_nonzero(is_negative & (distances <= own * (1 + _TIE)), axis=1)
            ranks[piece] = 1 + (nearer + as_near) / 2
        return ranks


class ChainedPairs(PairTask):
    """Pairs whose matches chain into large classes. A metric is judged by the vote on those."""

    measure, item = "accuracy", "row"
    confidence = None  # as for any vote on classes

    def score(self, placements: Sequence[Placement]) -> Scores:
        if self._classes is None:  # a part of the pairs may chain no longer
            return super().score(placements)
        votes = votes_of_unseen(self._classes, self.pairs.indices, placements)
        return votes or super().score(placements)


class MinedPairs(PairTask):
    """Pairs that the plain metric's own search proposed.

    It would win any search for them, so a metric is judged by how it orders the pairs themselves.
    """

    measure = "AUC"

    def _folds(self, seed: int, n_folds: int) -> Iterator[Split]:
        ends, apart = self.pairs.indices, np.flatnonzero(~self.pairs.similar)
        for split in super()._folds(seed, n_folds):
            unseen = apart[~np.isin(ends[apart, 0], ends[split.fitted])]
            if len(unseen):
                yield split._replace(held=np.union1d(split.held, unseen[: 4 * _MOST_HELD]))

    def score(self, placements: Sequence[Placement]) -> Scores:
        """For each match, the share of the non-matches that are farther. Their mean is the AUC."""
        parts = []
        for split, points, *_ in placements:
            held = self.pairs.subset(split.held)
            lengths, matches = squared_lengths(points, held.indices), held.subset(held.similar)
            near, far = lengths[held.similar], np.sort(lengths[~held.similar])
            ranks = np.searchsorted(far, near, "left") + np.searchsorted(far, near, "right")
            parts.append((1 - ranks / (2 * len(far)), matches.weights, matches.indices[:, 0]))
        return Scores.of(*map(np.concatenate, zip(*parts, strict=True)))
