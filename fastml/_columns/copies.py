"""Telling rows by their content, so that a copy of a training row reads as that row did."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastml._columns.blocks import Part, Text
from fastml._columns.families import families
from fastml._columns.hashes import mixed
from fastml._maps.stored import Stored, expect
from fastml._typing import Array

_CHANCE_SHARE = 0.1
_SHORTEST_SENTENCE = 30  # characters
_FEWEST_SPACES, _AGREEING_SHARE = 5, 0.9
_MOST_CHANCE_REPEATS = 3


def row_keys(parts: Iterable[Part], n_rows: int) -> tuple[Array, Array]:
    """A hash of each row, and whether a row that equals it would be a copy and no coincidence.

    Where rows are bound to coincide, as with a postcode alone, an equal row is a new one.
    """
    keys, chance = np.zeros(n_rows, np.int64), np.ones(n_rows)
    for part in parts:
        keys = mixed(keys, cells := part.keys())
        counts = _counts(cells)
        chance *= np.mean(counts > 1) * counts / n_rows  # Good and Turing's estimate
        if part.contents is not None and part.contents.dtype == object:
            chance *= np.mean([len(text) for text in part.contents]) < _SHORTEST_SENTENCE
    return keys, n_rows * chance < _CHANCE_SHARE * _counts(keys)


class Subjects(NamedTuple):
    """The rows that a text column shows to be of recurring subjects."""

    position: int
    rows: Array  # whether each is one of those
    keys: Array  # a hash of each row's subject


def subjects(parts: Iterable[Part], target_keys: Array, are_classes: bool) -> Subjects | None:
    """Those of the column that has most: near copies, and recurring sentences with one target.

    Such a text describes a subject with several rows. One of them would give the others away.
    """
    texts = (part for part in parts if isinstance(part.block, Text) and part.contents is not None)
    most = max(
        (_subjects(part, target_keys, are_classes) for part in texts),
        key=lambda s: s.rows.sum(),
        default=None,
    )
    return most if most is not None and most.rows.any() else None


def _subjects(part: Part, target_keys: Array, are_classes: bool) -> Subjects:
    texts, codes = part.contents, part.codes
    assert texts is not None
    is_sentence = np.array([text.count(" ") >= _FEWEST_SPACES for text in texts])
    counts = _counts(codes)
    rows = is_sentence[codes] & (counts > 1)
    agree = _counts(mixed(codes, target_keys)) == counts
    if rows.any() and agree[rows].mean() <= _AGREEING_SHARE:
        rows[:] = False
    # A text that keeps recurring with other targets is a level, which new rows will have too.
    some, sizes = np.unique(codes[agree | (counts <= _MOST_CHANCE_REPEATS)], return_counts=True)
    firsts = np.arange(len(texts))
    firsts[some] = some[families(texts[some], sizes, len(codes))]
    if are_classes:  # a family that is most of its class is what new rows of that class look like
        in_class = _counts(mixed(firsts[codes], target_keys))
        is_class = 2 * in_class > np.maximum(_counts(target_keys), _counts(firsts[codes]))
        firsts = np.where(np.isin(firsts, firsts[codes[is_class]]), np.arange(len(texts)), firsts)
    rows |= (_counts(firsts) > 1)[codes]
    return Subjects(part.block.position, rows, part._replace(codes=firsts[codes]).keys())


def _counts(keys: Array) -> Array:
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]


@dataclass(eq=False)
class KnownRows(Stored, tag="known rows", fields=("keys", "columns", "values")):
    """The training rows' cross-fitted `values`, for some `columns` of the matrix, by rising key.

    The final maps have seen those rows' targets, and would place them unlike any new row.
    """

    keys: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, keys: Array, columns: Array, values: Array) -> Self | None:
        """Those of some rows whose copies all have the same values."""
        distinct, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        agree = np.bincount(codes, (values != values[first][codes]).any(axis=1)) == 0
        return cls(distinct[agree], columns, values[first[agree]]) if agree.any() else None

    def restore(self, matrix: Array, keys: Array) -> None:
        """Put the values into those rows of a matrix that are known."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        rows = np.flatnonzero(self.keys[places] == keys)
        matrix[rows[:, None], self.columns] = self.values[places[rows]]

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless these fit a matrix of `n_inputs` columns."""
        if getattr(self.keys, "dtype", None) != np.int64 or self.keys.ndim != 1:
            raise ValueError("its known rows have the wrong type")
        expect("known columns", self.columns, None, indices_below=n_inputs)
        expect("known rows", self.values, len(self.keys) or -1, len(self.columns))
