"""Checks on the tables and the pairs that a matcher is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._model.summary import counted
from fastml._numerics import tables as columns
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Table

SIDES = "left", "right"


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
