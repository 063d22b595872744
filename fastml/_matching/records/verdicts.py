"""The known pairs, kept as hashes of their rows, so that they stand when those rows come again."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from fastml._columns.hashes import mixed, occurrences
from fastml._model.stored import Stored
from fastml._tasks.tuples import Pairs
from fastml._typing import Array


class RowKeys:
    """A distinct hash for each row of a table, given those of its cells (rows, fields).

    Rows that are alike in every cell differ only by their place in this very table.
    """

    def __init__(self, cells: Array) -> None:
        keys = reduce(mixed, cells.T, np.zeros(len(cells), np.int64))
        places = mixed(keys, np.arange(len(keys)))
        self.keys = np.where(occurrences(keys) > 1, mixed(places, places.sum()), keys)
        self.order = np.argsort(self.keys)

    def rows(self, keys: Array) -> Array:
        """The row with each of some keys, or -1."""
        places = np.searchsorted(self.keys, keys, sorter=self.order).clip(max=len(self.keys) - 1)
        return np.where(self.keys[self.order[places]] == keys, self.order[places], -1)


@dataclass(eq=False)
class Verdicts(Stored, tag="record verdicts", fields=("matches", "non_matches")):
    """Pairs (m, 2) of rows' keys."""

    matches: Array
    non_matches: Array

    @classmethod
    def of(cls, pairs: Pairs, left: RowKeys, right: RowKeys) -> Self:
        """The verdicts on these tables' rows."""
        keys = np.column_stack([left.keys[pairs.indices[:, 0]], right.keys[pairs.indices[:, 1]]])
        return cls(keys[pairs.similar], keys[~pairs.similar])

    def among(self, left: RowKeys, right: RowKeys) -> list[Array]:
        """The matches and the non-matches whose rows are in these tables, either way round."""
        found = []
        for keys in (self.matches, self.non_matches):
            first, second = np.vstack([keys, keys[:, ::-1]]).T
            ends = np.column_stack([left.rows(first), right.rows(second)])
            found.append(ends[(ends >= 0).all(axis=1)])
        return found

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit could have left these fields."""
        for keys in (self.matches, self.non_matches):
            if not (isinstance(keys, np.ndarray) and (keys.dtype, keys.shape[1:]) == ("i8", (2,))):
                raise ValueError("its known pairs have the wrong type")
