"""Which of a query's nearest rows are of its class, where those are a large share of all the rows.

Sorting all the rows by their products is then quicker than a search, which measures each neighbour.
"""

import numpy as np

from fastml._core import pairwise
from fastml._core.threads import active_threads
from fastml._numerics.search.packing import centre_of, pack_columns, pack_rows
from fastml._typing import Array


class ClassRanks:
    """Dense rows of moderate size, with their classes."""

    def __init__(self, rows: Array, codes: Array) -> None:
        self.codes, self.centre = codes, centre_of(rows).astype(np.float64)
        self.rows = rows - self.centre
        self.columns = pack_columns(pack_rows(self.rows))

    def hits(
        self, queries: Array, wanted: Array, depth: int, own: Array | None
    ) -> tuple[Array, Array]:
        """Whether each query's `depth` nearest rows, less its `own`, are of the wanted class.

        Also returns whether each query is in doubt, since a hit and a miss are too near to order.
        """
        asked = pack_rows(queries - self.centre)
        squared = pairwise.from_products(
            asked, self.columns, asked.values, self.rows, "sqeuclidean", active_threads()
        )
        if own is not None:
            squared[np.arange(len(own)), own] = np.inf
        # Floats of one sign are in the order of their bits. The last bit is given over to a miss.
        keys = squared.view(np.int64)
        keys &= -2
        keys |= self.codes != wanted[:, None]
        last = min(depth, keys.shape[1] - 1)
        keys.partition(last, axis=1)
        keys[:, :last].sort(axis=1)
        is_hit = keys[:, : last + 1].astype(np.uint8) & 1 == 0
        # Each of two distances is off by under (4 d + 24) u (|x|^2 + |y|^2), with u the unit
        # roundoff, and |y|^2 <= 2 |x|^2 + 2 D.
        share = 2 * (4 * queries.shape[1] + 24) * 2.0**-53
        error = share * (3 * asked.norms + 2 * squared[:, depth - 1]) + 1e-300
        are_near = np.diff(squared[:, : last + 1]) <= error[:, None]
        are_near[:, :-1] &= is_hit[:, 1:-1] != is_hit[:, :-2]  # past the last, either may follow
        return is_hit[:, :depth], are_near.any(axis=1)
