"""Folds for cross-fitting, which keep a row with its copies and its group."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastml._columns.tokens import mixed
from fastml._typing import Array

_CHANCE_SHARE = 0.1


class Contents(NamedTuple):
    """A hash of each row's cell in one column, and whether equal cells may be a coincidence."""

    keys: Array
    may_coincide: bool = True


def row_ranks(
    columns: Iterable[Contents], target_keys: Array, groups: Array | None, seed: int
) -> tuple[Array, Array]:
    """Each row's unit, numbered at random, and the rows in an order that puts units together.

    A unit is the rows that a fold must keep together. Both follow from the rows' contents, so
    that the table's order changes nothing.
    """
    n = len(target_keys)
    keys, chance = np.full(n, seed), np.ones(n)
    for column in columns:
        keys = mixed(keys, column.keys)
        chance *= (_copies(column.keys) - 1) / max(n - 1, 1) if column.may_coincide else 0
    # Where rows are bound to coincide, as with a postcode alone, a new row will be a copy too.
    is_copy = (n - 1) * chance < _CHANCE_SHARE * (_copies(keys) - 1)
    own = mixed(keys, target_keys)
    order = np.argsort(own, kind="stable")
    own[order] = mixed(own[order], np.arange(n) - np.searchsorted(own[order], own[order]))
    units = np.unique(np.where(is_copy, keys, own), return_inverse=True)[1]
    if groups is not None:
        units = _joined(units, np.unique(groups, return_inverse=True)[1])
    return units, np.lexsort((own, units))


def _copies(keys: Array) -> Array:
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[codes]


def _joined(units: Array, groups: Array) -> Array:
    """Units that share a group as one, in the order of the first of them."""
    size = units.max() + groups.max() + 2
    links = sparse.csr_array((np.ones(len(units)), (units, units.max() + 1 + groups)), (size, size))
    return connected_components(links, directed=False)[1][units]
