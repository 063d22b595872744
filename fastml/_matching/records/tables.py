"""One or two encoded tables, ready to be searched and compared."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._matching.records.encoding import Vectors
from fastml._numerics.search.inverted import GroupedRows
from fastml._typing import Array

# The signs that a view's terms may have in the evidence for a match. See `Tables.terms`.
TERM_SIGNS = (1, 1, 1, 1, -1)


class Tables:
    """The rows of a left table and a right one. A single table is both.

    A pair is a row of the left and a row of the right. Within one table, the lower comes first.
    """

    def __init__(self, views: Iterable[Vectors], sizes: Sequence[int]) -> None:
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
        """The reverse."""
        return np.column_stack(np.divmod(numbers, self.sizes[1]))

    def terms(self, ends: Array) -> Array:
        """(m, terms, views): what is known of each pair, in terms that are all 0 at a gap.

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
