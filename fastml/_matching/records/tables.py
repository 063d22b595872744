"""A matcher's one or two tables: checking them and their pairs, and searching their vectors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._matching.records.encoding import ViewVectors
from fastml._model.summary import counted
from fastml._numerics import tables as columns
from fastml._numerics.search.inverted import GroupedRows
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Table

# The signs that a view's terms may have in the evidence for a match. See `Tables.terms`.
TERM_SIGNS = (1, 1, 1, 1, -1)
SIDES = "left", "right"


class Tables:
    """The rows of a left table and a right one. A single table is both.

    A pair is a row of the left and a row of the right. Within one table, the lower comes first.
    """

    def __init__(self, views: Iterable[ViewVectors], sizes: Sequence[int]) -> None:
        self.is_single, self.sizes = len(sizes) == 1, (sizes[0], sizes[-1])
        spans = [slice(0, sizes[0]), slice(sizes[0], None)][: len(sizes)]
        parts: list[list[sparse.csr_array]] = [[] for _ in spans]
        lengths = []
        self.words = np.zeros(1, np.int64)
        self.word_rows = [sparse.csr_array((n, 1)) for n in sizes]
        for kind, rows, tokens, length in views:
            own = [rows[span] for span in spans]
            if kind == "words" and len(tokens):  # the last is of all the text
                self.words, self.word_rows = tokens.astype(np.int64), own
            uses = [np.bincount(each.indices, minlength=rows.shape[1]) for each in own]
            # Other tokens add nothing to any product.
            shared = np.flatnonzero(np.minimum(uses[0], uses[-1]) > self.is_single)
            for part, each in zip(parts, own, strict=True):
                part.append(each[:, shared])
            lengths.append(length)
        widths = [each.shape[1] for each in parts[0]]
        groups = np.arange(len(widths), dtype=np.int32).repeat(widths)
        sides = [GroupedRows.of(parts.pop(0), groups) for _ in spans]
        self.sides, by_view = (sides[0], sides[-1]), np.column_stack(lengths)
        self.lengths = by_view[spans[0]], by_view[spans[-1]]

    def nearest(self, weights: Array, k: int, side: int, rows: Array | None = None) -> Array:
        """Pairs of one side's rows, which come first, and the k nearest on the other side."""
        asked = np.arange(self.sizes[side]) if rows is None else rows
        return self.sides[side].greatest(self.sides[1 - side], asked, weights, k)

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
        cosines = self.sides[0].products(self.sides[1], ends)
        first, second = self.lengths[0][ends[:, 0]], self.lengths[1][ends[:, 1]]
        shorter, longer = np.minimum(first, second), np.maximum(first, second)
        rarity = cosines * np.sqrt(first * second).clip(max=2)
        held = (cosines * longer / np.maximum(shorter, 1e-30)).clip(max=1)
        return np.stack([cosines, cosines * cosines * cosines, rarity, held, shorter > 0], axis=1)

    def differences(self, ends: Array) -> sparse.csr_array:
        """(m, words): by how much each pair's rows differ in each of `words`."""
        return abs(self.word_rows[0][ends[:, 0]] - self.word_rows[-1][ends[:, 1]])

    def weighed(self, ends: Array, slopes: Array, word_slopes: Array) -> Array:
        """A weighted sum of both, for each pair; minus infinity if its rows share nothing."""
        totals = np.empty(len(ends))
        for piece in pieces(len(ends), slopes.size):
            terms = self.terms(ends[piece])
            sums = np.einsum("ptv,tv->p", terms, slopes)
            if word_slopes.any():
                sums += self.differences(ends[piece]) @ word_slopes
            totals[piece] = np.where(terms[:, 0].any(axis=1), sums, -np.inf)
        return totals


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
