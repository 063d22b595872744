"""Values such as "unknown" or 0000000, which many rows hold and which say nothing of them.

No list names them. A value is suspect if it is far commoner than the values of known matches are.
It may still belong to one large thing, so the rest of its rows decides: those of a thing agree in
the other columns as known matches do, and those of a placeholder do not.
"""

from collections.abc import Sequence

import numpy as np

from fastml._columns.hashes import occurrences
from fastml._typing import Array

_FEWEST_ROWS = 8  # that show whether they agree
_FAR = 3.0  # a factor that chance seldom brings about, among so many rows
_COMMON = 0.95  # a quantile, since a few known matches may have a placeholder on both sides
_TELLING = 0.3  # the share of matches that must be equal in a column, for it to expose strangers


def usual_values(tables: Sequence[Array], matches: Array) -> tuple[Array, Array]:
    """What known matches show of each field, given the tables' hashed cells (rows, fields).

    That is the share of rows that hold a common value of theirs, and how often they are equal.
    """
    first, second = tables[0][matches[:, 0]], tables[-1][matches[:, 1]]
    shares = [np.column_stack([*map(occurrences, cells.T)]) / len(cells) for cells in tables]
    rarer = np.minimum(shares[0][matches[:, 0]], shares[-1][matches[:, 1]])
    is_filled = (first != 0) & (second != 0)
    commonest = [
        np.quantile(own[filled], _COMMON, method="higher") if filled.any() else 1.0
        for own, filled in zip(rarer.T, is_filled.T, strict=True)
    ]
    agreement = (is_filled & (first == second)).sum(axis=0) / is_filled.sum(axis=0).clip(1)
    return np.array(commonest), agreement


def find_placeholders(cells: Array, commonest: Array, agreement: Array) -> Array:
    """Which of a table's hashed cells (rows, fields) are placeholders."""
    found = np.zeros(cells.shape, bool)
    if len(cells) < _FEWEST_ROWS:
        return found
    counts = np.column_stack([*map(occurrences, cells.T)])
    # Beyond what the commonest would have by chance, which in a small table varies much.
    usual = commonest * len(cells)
    most = np.maximum(_FAR * usual + _FAR * np.sqrt(usual), _FEWEST_ROWS)
    is_suspect = (cells != 0) & (counts >= most)
    for at in np.flatnonzero(is_suspect.any(axis=0)):
        rows = np.flatnonzero(is_suspect[:, at])
        rows = rows[np.argsort(cells[rows, at], kind="stable")]
        _, starts, codes = np.unique(cells[rows, at], return_index=True, return_inverse=True)
        # Each row is compared with the next that holds its value.
        own, following = cells[rows], np.roll(cells[rows], -1, axis=0)
        is_compared = (own != 0) & (following != 0) & (own == following)[:, [at]]
        n_compared = np.add.reduceat(is_compared, starts, dtype=int)
        n_equal = np.add.reduceat(is_compared & (own == following), starts, dtype=int)
        expected = n_compared * np.where(agreement >= _TELLING, agreement, 0)
        are_strangers = (_FAR * (n_equal + 1) < expected).any(axis=1)
        found[rows, at] = are_strangers[codes]
    return found
