"""Folds for cross-fitting, which keep a row with its copies and its group, and obey `cv`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._columns.blocks import ColumnPart
from fastml._columns.hashes import mixed, occurrences
from fastml._typing import Array

# Equal rows are copies if chance would give under this share of them.
_CHANCE_SHARE = 0.1
# Characters, from which two texts are not equal by chance.
_SHORTEST_SENTENCE = 30


class Folds(NamedTuple):
    """Each row is predicted by the model of its fold. One more model, the last, fits every row."""

    of_rows: Array
    fitted: Array  # (n, folds + 1): whether each model may learn from each row
    units: Array  # rows with one number are in one fold
    order: Array  # of the rows: at random, but unit by unit


def cross_fitting_folds(
    keys: Array,
    are_copies: Array,
    target_keys: Array,
    groups: Array | None,
    splits: Sequence[tuple[Array, Array]],
    n_folds: int,
    seed: int,
) -> Folds:
    """Folds that follow from the rows' hashes, so that the table's order changes nothing.

    A row that one of a user's `splits` holds out is predicted from that split's fitted rows alone.
    """
    own = mixed(keys, target_keys)
    order = np.argsort(own, kind="stable")
    own[order] = mixed(own[order], np.arange(len(own)) - np.searchsorted(own[order], own[order]))
    shared = np.where(are_copies, keys, own) if groups is None else groups
    units = np.unique(mixed(shared, seed), return_inverse=True)[1]
    of_rows, fitted = np.full(len(units), -1), list[Array]()
    for train, held in splits:
        is_held = np.isin(units, units[held])
        of_rows[is_held & (of_rows < 0)] = len(fitted)
        fitted.append(np.isin(np.arange(len(units)), train) & ~is_held)
    is_free = of_rows < 0
    dealt = np.unique(units[is_free], return_inverse=True)[1] % n_folds
    of_rows[is_free] = len(fitted) + dealt
    fitted += [is_free & (of_rows != fold) for fold in np.unique(of_rows[is_free])]
    fitted.append(np.ones(len(units), bool))
    return Folds(of_rows, np.column_stack(fitted), units, np.lexsort((own, units)))


def row_keys(parts: Iterable[ColumnPart], n_rows: int) -> tuple[Array, Array]:
    """A hash of each row, and whether a row that equals it would be a copy and no coincidence.

    Where rows are bound to coincide, as with a postcode alone, an equal row is a new one.
    """
    keys, chance = np.zeros(n_rows, np.int64), np.ones(n_rows)
    for part in parts:
        keys = mixed(keys, cells := part.keys())
        counts = occurrences(cells)
        chance *= np.mean(counts > 1) * counts / n_rows  # Good and Turing's estimate
        if part.contents is not None and part.contents.dtype == object:
            chance *= np.mean([len(text) for text in part.contents]) < _SHORTEST_SENTENCE
    return keys, n_rows * chance < _CHANCE_SHARE * occurrences(keys)
