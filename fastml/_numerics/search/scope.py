"""Which of the rows each query searches."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array


class Scope(NamedTuple):
    """Among rows sorted by class, query i's class is rows start[i] .. end[i]. Neither bound falls.

    It searches those rows if `inside`, and else all the others.
    """

    start: Array
    end: Array
    inside: bool

    @classmethod
    def of(cls, codes: Array, query_codes: Array, inside: bool) -> "Scope":
        """From the classes of the rows and of the queries, both rising from 0 or more."""
        classes = np.arange(query_codes[-1] + 2 if len(query_codes) else 0)
        starts = np.searchsorted(codes, classes).astype(np.int64, copy=False)
        start, end = starts[query_codes], starts[1:][query_codes]
        return cls(start, end, inside)

    def ranges(self, n_rows: int) -> list[tuple[Array, Array]]:
        """The rows to search, as one or two (first, last) for each query."""
        if self.inside:
            return [(self.start, self.end)]
        return [(np.zeros_like(self.start), self.start), (self.end, np.full_like(self.end, n_rows))]

    def count_pairs(self, n_rows: int) -> float:
        """How many (query, row) pairs it holds."""
        own = float(np.sum(self.end - self.start))
        return own if self.inside else len(self.start) * float(n_rows) - own
