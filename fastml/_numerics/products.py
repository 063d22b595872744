"""Threaded products of dense or sparse rows with a map."""

from functools import cached_property

import numpy as np

from fastml._core import products
from fastml._core.threads import active_threads
from fastml._typing import Array, Rows

# Values. For one row, a matrix product would spend most of its time on packing so large an A.
_LARGE = 2**15
_FEW_ROWS = 32  # whose product takes about as long as a transpose


def multiplier(F: Rows) -> products.Multiplier:
    """Dense or sparse rows, as the compiled loops multiply by them."""
    return products.Dense(F) if isinstance(F, np.ndarray) else products.Sparse(F)


def embed(F: Rows, A: Array) -> Array:
    """F @ A, for dense or sparse F of A's type."""
    if type(F) is np.ndarray and len(F) == 1 and A.size >= _LARGE and F.dtype == A.dtype:
        return F @ A
    return multiplier(F).times(A, active_threads())


class Transposes:
    """A matrix L, with the transposes that `embed` needs of it."""

    def __init__(self, L: Array) -> None:
        self.L, self._by_type = L, dict[np.dtype, Array]()

    def __call__(self, F: Rows) -> Array:
        """F @ L'. The transpose is kept only for few rows, whose product it would outlast."""
        if (A := self._by_type.get(F.dtype)) is None:
            A = np.ascontiguousarray(self.L.T, F.dtype)
            if F.shape[0] <= _FEW_ROWS:
                self._by_type[F.dtype] = A
        return embed(F, A)


class Features:
    """Dense or sparse rows F, with the two products that every objective needs."""

    def __init__(self, values: Rows) -> None:
        self.values = values

    @cached_property
    def _sparse_transpose(self) -> Rows:
        return self.values.T.tocsr()

    def _transposed(self) -> products.Multiplier:
        if isinstance(self.values, np.ndarray):
            return products.Transposed(self.values)
        return products.Sparse(self._sparse_transpose)

    def multipliers(self) -> tuple[products.Multiplier, products.Multiplier]:
        """F and F', for one compiled objective."""
        return multiplier(self.values), self._transposed()

    def embed(self, A: Array) -> Array:
        """F @ A."""
        return embed(self.values, A)

    def gather(self, dZ: Array) -> Array:
        """F' @ dZ."""
        return self._transposed().times(dZ, active_threads())
