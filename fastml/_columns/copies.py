"""Telling rows by their content, so that cross-fitting keeps a row with its copies."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastml._columns.blocks import Part, Text
from fastml._columns.families import families
from fastml._columns.hashes import mixed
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
