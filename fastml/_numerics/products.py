"""Threaded products of dense or sparse rows with a map."""

from functools import cached_property

import numpy as np

from fastml._core import products
from fastml._core.threads import active_threads
from fastml._typing import Array, Rows


def embed(F: Rows, A: Array) -> Array:
    """F @ A, for dense or sparse F of A's type."""
    multiply = products.product if isinstance(F, np.ndarray) else products.sparse_product
    return multiply(F, A, active_threads())


class Features:
    """Dense or sparse rows F, with the two products that every objective needs."""

    def __init__(self, values: Rows) -> None:
        self.values = values

    @cached_property
    def _transposed(self) -> Rows:
        return self.values.T.tocsr()

    def embed(self, A: Array) -> Array:
        """F @ A."""
        return embed(self.values, A)

    def gather(self, dZ: Array) -> Array:
        """F' @ dZ."""
        if isinstance(self.values, np.ndarray):
            return products.cross_product(self.values, dZ, active_threads())
        return embed(self._transposed, dZ)
