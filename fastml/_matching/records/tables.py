"""A matcher's one or two tables: checking them and their pairs, and searching their vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._matching.records.encoding import ViewVectors
from fastml._matching.records.fields import SIDES
from fastml._matching.records.vectors import Vectors
from fastml._model.summary import counted
from fastml._numerics import tables as columns
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Table

# The signs that a view's terms may have in the evidence for a match. See `Tables.terms`.
TERM_SIGNS = (1, 1, 1, 1, -1)
_CONFLICTING = (0.01, 0.1)  # shares of the known matches: hardly any, and few
_ROUNDING = 0.999  # so that equal cells never conflict
_UNSEEN = 1e-3  # rows, that are taken to hold a value which no third row has


class Tables:
    """The rows of a left table and a right one. A single table is both.

    A pair is a row of the left and a row of the right. Within one table, the lower comes first.
    """

    def __init__(self, left: Vectors, right: Vectors | None = None) -> None:
        self.is_single, self.vectors = right is None, (left, right or left)
        self.sizes = len(left.cells), len(self.vectors[1].cells)
        # Where each side starts, if the rows are numbered through both.
        self.offsets = np.array([0, 0 if self.is_single else self.sizes[0]])
        self.n_rows = int(self.offsets[1]) + self.sizes[1]
        self.n_pairs = self.sizes[0] * (self.sizes[1] - self.is_single) / (1 + self.is_single)
        self._information = np.full(self.n_rows, np.nan)

    @classmethod
    def of(cls, views: list[ViewVectors], cells: Sequence[Array], words: Array) -> "Tables":
        """From the views of all the rows, and each table's hashed cells."""
        if len(cells) == 1:
            return cls(Vectors(views, cells[0], words, is_alone=True))
        n_left = len(cells[0])
        right = Vectors((view.take(slice(n_left, None)) for view in views), cells[1], words)
        left = Vectors((view.take(slice(n_left)) for view in views), cells[0], words, right)
        return cls(left, right)

    def nearest(self, weights: Array, k: int, side: int, rows: Array | None = None) -> Array:
        """Pairs of one side's rows, which come first, and the k nearest on the other side."""
        asked = np.arange(self.sizes[side]) if rows is None else rows
        return self.vectors[side].rows.greatest(self.vectors[1 - side].rows, asked, weights, k)

    def cosines(self, ends: Array) -> Array:
        """(m, views): how alike each pair's rows are."""
        return self.vectors[0].rows.products(self.vectors[1].rows, ends)

    def information(self, ends: Array) -> Array:
        """-log of the chance that a stranger in these tables has the commoner row's very cells."""
        rows = ends + self.offsets
        for side, own in enumerate(self.vectors):
            new = np.unique(rows[np.isnan(self._information[rows[:, side]]), side])
            totals = np.zeros(len(new))
            for at, keys in enumerate(own.cells[new - self.offsets[side]].T):
                tables = self.vectors[self.is_single :]
                others = sum(each.values[at].counts_of(keys) for each in tables) - 2
                totals += (keys != 0) * np.log(self.n_rows / np.maximum(others, _UNSEEN))
            self._information[new] = totals
        return self._information[rows].min(axis=1)

    def numbers(self, ends: Array) -> Array:
        """One number for each pair, by which they sort."""
        ends = np.sort(ends, axis=1) if self.is_single else ends
        return ends[:, 0] * self.sizes[1] + ends[:, 1]

    def pairs(self, numbers: Array) -> Array:
        """The pairs that have these `numbers`."""
        return np.column_stack(np.divmod(numbers, self.sizes[1]))

    def terms(self, ends: Array) -> Array:
        """(m, terms, views): what is known of each pair. The terms are 0 if a cell is missing.

        They are the cosine; its cube, for agreeing closely; the cosine by the vectors' length, for
        agreeing on what is rare; the share of the shorter that the longer holds; and 1, for the
        chance to disagree.
        """
        cosines, (left, right) = self.cosines(ends), self.vectors
        first, second = left.lengths[ends[:, 0]], right.lengths[ends[:, 1]]
        shorter, longer = np.minimum(first, second), np.maximum(first, second)
        rarity = cosines * np.sqrt(first * second).clip(max=2)
        held = (cosines * longer / np.maximum(shorter, 1e-30)).clip(max=1)
        return np.stack([cosines, cosines * cosines * cosines, rarity, held, shorter > 0], axis=1)

    def differences(self, ends: Array) -> sparse.csr_array:
        """(m, words): by how much each pair's rows differ in each of the words."""
        left, right = self.vectors
        return abs(left.word_rows[ends[:, 0]] - right.word_rows[ends[:, 1]])


def list_places(found: Array) -> Array:
    """Each pair's place in its first row's list, from 0, given the pairs of `Tables.nearest`."""
    return np.arange(len(found)) - np.searchsorted(found[:, 0], found[:, 0])


def conflict_levels(matches: Array) -> Array:
    """(quantiles, views): the overlap that nearly all known matches have, given their terms."""
    overlaps = np.where(matches[:, 4] > 0, matches[:, 3], 1)
    return np.quantile(overlaps, _CONFLICTING, axis=0, method="lower") * _ROUNDING


def conflicts(terms: Array, levels: Array) -> Array:
    """(m, quantiles x views): where both rows have a cell, and the overlap is under a level."""
    return ((terms[:, 3, None] < levels) * terms[:, 4, None]).reshape(len(terms), -1)


def checked_table(name: str, X: Table) -> Any:
    """A frame or a dense matrix, which is not empty."""
    if sparse.issparse(X) or X is None:
        raise TypeError(f"{name} must be a data frame or an array, not {type(X).__name__}.")
    if 0 in getattr(X, "shape", ()):
        raise ValueError(f"{name} is empty: its shape is {X.shape}.")
    return columns.as_table(X)


def check_ends(ends: Array, sizes: Sequence[int]) -> None:
    """Refuse a pair that names a row beyond its table, given the one or two tables' sizes."""
    for at, side in np.argwhere(ends >= [sizes[0], sizes[-1]])[:1]:
        raise ValueError(
            f"Pair {at} names row {ends[at, side]} of {SIDES[min(side, len(sizes) - 1)]}, which "
            f"has {counted(sizes[-side], 'row')}. Rows go by position, from 0."
        )


def distinct_pairs(pairs: Pairs, sizes: Sequence[int]) -> Pairs:
    """Each pair of some weight once, in order. Within one table, the lower row comes first."""
    if not isinstance(pairs, Pairs):
        raise TypeError(
            f"pairs must be fastml.Pairs(indices, similar), not {type(pairs).__name__}."
        )
    check_ends(pairs.indices, sizes)
    ends, counts = pairs.indices, pairs.weights > 0
    if len(sizes) == 1:
        ends, counts = np.sort(ends, axis=1), counts & (ends[:, 0] != ends[:, 1])
    if not pairs.similar[counts].any():
        raise ValueError("The known pairs must include a match of two different rows.")
    ends, places = np.unique(ends[counts], axis=0, return_inverse=True)
    weights = pairs.weights[counts]
    # A pair that is listed both ways goes by the greater weight, and is no match at a tie.
    votes = np.bincount(places.ravel(), np.where(pairs.similar[counts], weights, -weights))
    if not (votes > 0).any():
        raise ValueError("Every known match is also listed as a pair that does not match.")
    return Pairs(ends, votes > 0, abs(votes)).subset(votes != 0)
