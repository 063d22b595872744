"""Which rows should pick which, from classes or from pairs: in batches, and held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from fastml._numerics.optimize.softmax import Batch
from fastml._tasks.classes import Classes
from fastml._tasks.pairs import PairTask
from fastml._tasks.splits import Split
from fastml._tasks.task import Task
from fastml._tasks.tuples import Pairs, on_named_rows
from fastml._typing import Array, Rows

_RUN = 4  # classmates that stay together, where a random batch would seldom hold two


@dataclass
class Classmates:
    """Each row should pick the others of its class."""

    codes: Array
    weights: Array
    copies: Array
    share: float = 1.0  # of all the rows, if these are a sample that stands for them

    def __len__(self) -> int:
        """The queries."""
        return len(self.codes)

    def batch(self, rows: Array | None = None) -> Batch:
        """These queries, or all, among one another."""
        rows = np.arange(len(self)) if rows is None else rows
        codes, everyone = self.codes[rows], np.arange(len(rows))
        return Batch(rows, codes, self.copies[rows], everyone, codes, self.weights[rows])

    def _order(self, size: int, rng: np.random.Generator) -> Array:
        """The rows at random, but such that any `size` in a row include classmates."""
        n, order = len(self), rng.permutation(len(self))
        if np.median(np.bincount(self.codes)[self.codes]) * size >= 2 * n:
            return order
        order = order[np.argsort(self.codes[order], kind="stable")]
        runs = rng.permutation(n // _RUN + 2)[(np.arange(n) + rng.integers(_RUN)) // _RUN]
        return order[np.argsort(runs, kind="stable")]

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """One pass over the queries, at most `size` at a time."""
        return map(self.batch, np.array_split(self._order(size, rng), -(-len(self) // size)))

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Self]:
        """The rows of `size` queries, and what is known of them."""
        rows = np.sort(self._order(size, rng)[:size])
        return rows, self.subset(rows)

    def subset(self, rows: Array) -> Self:
        """What is known of some of the rows."""
        return type(self)(self.codes[rows], self.weights[rows], self.copies[rows])

    def task(self, X: Rows, generalize: str) -> Task:
        """What holds out rows or classes, and judges by them."""
        return Classes.of(self.codes, self.weights).generalizing_to(generalize)

    def side(self, split: Split) -> tuple[Array, Self]:
        """The rows that a split's fit may see, and what is known of them."""
        return split.fitted, self.subset(split.fitted)


@dataclass
class Partners:
    """Each row of a similar pair should pick the other. A dissimilar pair gives a negative."""

    pairs: Pairs
    n_rows: int
    share = 1.0

    @classmethod
    def of(cls, pairs: Pairs, n_rows: int) -> tuple[Array, "Partners"]:
        """The rows that the pairs name, and what is known of them."""
        # A row cannot pick itself, nor be its own negative.
        counts = (pairs.weights > 0) & np.not_equal(*pairs.indices.T)
        if not pairs.similar[counts].any():
            raise ValueError("ContrastiveMetric needs a similar pair of two different rows.")
        rows, pairs = on_named_rows(np.arange(n_rows), pairs.subset(counts))
        return rows, cls(pairs, len(rows))

    @cached_property
    def ends(self) -> Array:
        """Each query and its partner: the similar pairs, in both directions."""
        similar = self.pairs.indices[self.pairs.similar]
        return np.vstack([similar, similar[:, ::-1]])

    @cached_property
    def weights(self) -> Array:
        """The queries' weights."""
        return np.tile(self.pairs.weights[self.pairs.similar], 2)

    @cached_property
    def _negatives(self) -> sparse.csr_array:
        apart = self.pairs.indices[~self.pairs.similar]
        cells = apart.ravel(), apart[:, ::-1].ravel()
        return sparse.csr_array((np.ones(apart.size, bool), cells), (self.n_rows, self.n_rows))

    def __len__(self) -> int:
        """The queries."""
        return len(self.ends)

    def _batch(self, queries: Array, rows: Array) -> Batch:
        asking, wanted = np.searchsorted(rows, self.ends[queries].T)
        places = np.arange(len(rows))
        return Batch(rows, places, np.ones(len(rows)), asking, wanted, self.weights[queries])

    def batch(self) -> Batch:
        """All the queries, among all the rows."""
        return self._batch(np.arange(len(self)), np.arange(self.n_rows))

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """One pass over the queries, each among the batch's rows and some of their negatives."""
        m = len(self) // 2
        for pairs in np.array_split(rng.permutation(m), -(-m // max(size // 2, 1))):
            rows = self.ends[pairs].ravel()
            negatives = rng.permutation(self._negatives[rows].indices)[: len(rows)]
            yield self._batch(np.append(pairs, pairs + m), np.union1d(rows, negatives))

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, "Partners"]:
        """The rows of `size` queries and of as many negatives, and what is known of them."""
        kinds = self.pairs.similar, ~self.pairs.similar
        drawn = np.concatenate([rng.permutation(np.flatnonzero(k))[: size // 2] for k in kinds])
        return Partners.of(self.pairs.subset(drawn), self.n_rows)

    def task(self, X: Rows, generalize: str) -> Task:
        """What holds out queries, or whole chains of matches. X may end in unnamed rows."""
        return PairTask(self.pairs, X.shape[0], generalize).judged_on(X)

    def side(self, split: Split) -> tuple[Array, "Partners"]:
        """The rows that a split's fit may see, and what is known of them."""
        return Partners.of(self.pairs.subset(split.fitted), self.n_rows)


Matches: TypeAlias = Classmates | Partners
