"""The rows that a fit works on, in an order that depends only on their content."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._numerics.scaling import (
    column_range,
    irregular_direction,
    squared_norms,
)
from fastml._typing import Array, Rows

_JITTER = 1e-3  # of the usual gap between rows that are sorted next to each other
_MARK_DIGITS = 4  # few enough that the rounding of a mean seldom reorders the columns


@dataclass
class TrainingSet:
    """Rows sorted by class and, within a class, by a fixed projection.

    The order in which a user lists the rows then decides nothing but ties. Rows of weight 0
    are left out. If half of the rows, or two thirds of a class, are copies of others, most
    targets would be copies too and teach nothing, so all copies are merged into weights.
    Dense rows that differ only by a slight jitter count as copies.
    """

    X: Rows
    codes: Array  # each row's class, numbered from 0
    weights: Array
    origin: Array  # each row's index in the user's X
    position: Array  # for each of the user's rows, its index here, or -1

    @classmethod
    def of(
        cls, X: Rows, codes: Array, weights: Array | None = None, always_merge: bool = False
    ) -> "TrainingSet":
        """Arrange checked rows, their class codes and their weights."""
        weights = np.ones(len(codes)) if weights is None else weights
        kept = np.flatnonzero(weights)
        rows = X if len(kept) == len(codes) else X[kept]
        keys = _projection(rows, None if always_merge else weights[kept])
        order = np.lexsort((keys, codes[kept]))
        origin, rows, keys = kept[order], rows[order], keys[order]
        first = _first_copies(rows, keys, codes[origin])
        if not always_merge:
            first &= ~_near_copies(rows, keys, codes[origin])
            first |= not mostly_copies(first, codes[origin])
        position = np.full(len(codes), -1)
        position[origin] = group = np.cumsum(first) - 1
        merged = np.bincount(group, weights[origin])
        if not first.all():
            origin, rows = origin[first], rows[first]
        return cls(rows, codes[origin], merged, origin, position)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def copies(self) -> Array:
        """How many of the user's rows each row stands for."""
        return np.bincount(self.position[self.position >= 0])

    def subset(self, rows: Array) -> "TrainingSet":
        """Some of the rows, given by rising indices."""
        position = np.full(len(self) + 1, -1)
        position[rows] = np.arange(len(rows))
        return TrainingSet(
            self.X[rows],
            self.codes[rows],
            self.weights[rows],
            self.origin[rows],
            position[self.position],
        )

    def for_each_input_row(self, values: Array, fill: float) -> Array:
        """One row of `values` for each of the user's rows; `fill` for those left out."""
        return np.where(self.position[:, None] < 0, fill, values[self.position])


def _projection(X: Rows, weights: Array | None) -> Array:
    """A number for each row, whose order survives shifting and scaling the columns.

    Given the rows' weights, it survives reordering the columns too: each one's factor then follows
    from where its mean lies in its range.
    """
    least, greatest = column_range(X)
    half_range = greatest / 2 - least / 2
    half_range = np.where(half_range > 1e-300, half_range, np.inf)
    direction = irregular_direction(X.shape[1])
    if weights is not None:
        half_means = (weights / (2 * weights.sum())).astype(X.dtype) @ X
        marks = ((half_means - least / 2) / half_range).round(_MARK_DIGITS)
        direction = direction[np.argsort(np.argsort(-marks, kind="stable"))]
    direction /= half_range
    # Not BLAS, whose rounding depends on a row's place: copies must get equal numbers.
    return X @ direction if sparse.issparse(X) else np.einsum("ij,j->i", X, direction)


def _first_copies(X: Rows, keys: Array, codes: Array) -> Array:
    """Whether each sorted row differs from the one before it."""
    first = np.ones(len(codes), bool)
    repeats = 1 + np.flatnonzero((keys[1:] == keys[:-1]) & (codes[1:] == codes[:-1]))
    for piece in pieces(len(repeats), 1 if sparse.issparse(X) else X.shape[1]):
        rows = repeats[piece]
        first[rows] = squared_norms(X[rows] != X[rows - 1]) > 0
    return first


def _near_copies(X: Rows, keys: Array, codes: Array) -> Array:
    """Whether each sorted row is far nearer than usual to the one before, in every column."""
    near, rows = np.zeros(len(codes), bool), 1 + np.flatnonzero(codes[1:] == codes[:-1])
    if sparse.issparse(X) or not len(rows):
        return near
    steps = keys[rows] - keys[rows - 1]
    suspects = rows[(steps > 0) & (steps <= _JITTER * np.quantile(steps, 0.9))]
    if 3 * np.bincount(codes[suspects], minlength=codes[-1] + 1).max() < np.bincount(codes).min():
        return near  # too few to be merged
    some = rows[:: 1 + len(rows) // 2000]
    usual = np.quantile(np.abs(X[some] / 2 - X[some - 1] / 2), 0.9, axis=0)
    for piece in pieces(len(suspects), X.shape[1]):
        at = suspects[piece]
        near[at] = np.all(np.abs(X[at] / 2 - X[at - 1] / 2) <= _JITTER * usual, axis=1)
    return near


def mostly_copies(first: Array, codes: Array) -> bool:
    """Whether to merge, given which rows are the first of their copies."""
    sizes, distinct = np.bincount(codes), np.bincount(codes, first)
    if distinct.max() < 2:  # the copies are the only targets there are
        return False
    return 2 * distinct.sum() <= len(codes) or bool(
        np.any((distinct > 1) & (3 * distinct <= sizes))
    )
