"""More rows than one step of a fit can use, and samples of them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from fastml._numerics.blocks import Blocks
from fastml._numerics.training import TrainingSet, mostly_copies
from fastml._typing import Array, Rows

EXACT_UP_TO = 20_000  # rows; the cost of an exact objective grows with their square
_EVALUATED_ROWS = 1000  # of a larger population; each is measured against all the others
MOST_SUMMED = 200_000  # rows, for a softmax loss, whose sum over all pairs is one quick sweep
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Population:
    """Labelled rows in a random order that depends on the seed and their content alone.

    Rows of weight 0, and copies where there are many, are left out as in a `TrainingSet`.
    """

    rows: Blocks
    codes: Array  # each row's class, or -1 if it is left out
    weights: Array
    order: Array  # the rows that are not left out
    stand_in: Array  # for each row, itself or the copy that it is merged into; -1 for weight 0

    @classmethod
    def of(cls, rows: Blocks, codes: Array, weights: Array, seed: int) -> "Population":
        """Read the rows once, which also checks them."""
        keys = rows.map(partial(row_hashes, seed))
        kept = np.flatnonzero(weights)
        order = kept[np.lexsort((codes[kept], keys[kept]))]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(keys[order]) != 0) | (np.diff(codes[order]) != 0)
        if not mostly_copies(is_first, codes[order]):
            is_first[:] = True
        stand_in, distinct = np.full(len(codes), -1), order[is_first]
        stand_in[order] = distinct[np.cumsum(is_first) - 1]
        merged = np.bincount(stand_in[kept], weights[kept], len(codes))
        return cls(
            rows, np.where(merged > 0, codes, -1).astype(np.int32), merged, distinct, stand_in
        )

    def __len__(self) -> int:
        return len(self.order)

    def by_class(self, rows: Array) -> Array:
        """Some row numbers, sorted by class."""
        return rows[np.argsort(self.codes[rows], kind="stable")]

    def sample(self, count: int) -> TrainingSet:
        """The first rows of the order, in memory. A larger sample holds every smaller one."""
        return self.subset(self.order[:count])

    def subset(self, rows: Array) -> TrainingSet:
        """Some rows of the order, in memory."""
        origin = self.by_class(rows)
        rising, back = np.unique(origin, return_inverse=True)
        place = np.full(len(self.codes) + 1, -1)  # the last is for -1
        place[origin] = np.arange(len(origin))
        codes = self.codes[origin].astype(np.int64)
        X = self.rows[rising][back]
        return TrainingSet(X, codes, self.weights[origin], origin, place[self.stand_in])

    def evaluated_rows(self) -> Array:
        """The rows whose terms give an objective: all, or some that no sample is likely to hold."""
        is_exact = len(self) <= EXACT_UP_TO
        return self.by_class(self.order if is_exact else self.order[-_EVALUATED_ROWS:])

    @property
    def copies(self) -> Array:
        """How many of the user's rows each row stands for."""
        return np.bincount(self.stand_in[self.stand_in >= 0], minlength=len(self.codes))

    def for_each_input_row(self, rows: Array, values: Array, fill: float) -> Array:
        """These rows' `values`, for each of the user's rows that they stand for; else `fill`."""
        filled = np.full((len(self.codes) + 1, values.shape[1]), fill, values.dtype)
        filled[rows] = values
        return filled[self.stand_in]

    def total(self, terms: Array) -> tuple[float, float]:
        """The sum over all rows of weighted terms like these, and its standard error."""
        n, m = len(self), len(terms)
        return float(terms.sum() * n / m), float(n * terms.std() * np.sqrt(1 / m - 1 / n))


def _scrambled(words: Array) -> Array:
    for shift in (32, 29):
        words ^= words >> np.uint64(shift)
        words *= _ODD
    return words


def row_hashes(seed: int, block: Rows) -> Array:
    """64 bits for each row: the sum of a hash of each value with its column."""
    salts = np.random.default_rng(seed).integers(2**64, size=block.shape[1], dtype=np.uint64)
    if not sparse.issparse(block):
        words = np.add(block, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 makes -0 into 0
        words ^= salts
        return _scrambled(words).sum(axis=1)
    words = _scrambled(block.data.astype(np.float64).view(np.uint64) ^ salts[block.indices])
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(words * (block.data != 0))])
    return np.diff(sums[block.indptr])
