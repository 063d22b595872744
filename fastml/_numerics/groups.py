"""Rows in numbered groups: linking them, and merging each group into one row.

A detector of duplicates returns a group number for each row, and `merge` does the rest.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastml._typing import Array


class Merged(NamedTuple):
    """One row for each set of rows that were merged."""

    first: Array  # for each merged row, the first of its rows
    position: Array  # for each of the rows, its merged row


def merge(*keys: Array) -> Merged:
    """Merge the rows that agree in every key: say, in a detector's group and in their class.

    A key is a number from 0 for each row. The merged rows are sorted by the keys, in their order.
    """
    joint, *others = keys
    for key in others:  # renumbered at each step, so that the products stay small
        joint = np.unique(joint, return_inverse=True)[1] * (int(key.max()) + 1) + key
    return Merged(*np.unique(joint, return_index=True, return_inverse=True)[1:])


def group_means(values: Array, weights: Array, groups: Array) -> Array:
    """Each group's weighted mean of some values (n, t). Groups are numbered from 0."""
    shares = weights / np.bincount(groups, weights)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ values


def linked_groups(ends: Array, n_rows: int) -> Array:
    """For each row, a number that it shares with the rows to which a chain of edges leads."""
    graph = sparse.coo_matrix((np.ones(len(ends), bool), tuple(ends.T)), (n_rows, n_rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)
