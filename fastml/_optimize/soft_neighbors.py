"""NCA's objective: the expected number of rows that a soft nearest neighbour gets wrong."""

from dataclasses import dataclass

import numpy as np

from fastml._core import softmax
from fastml._data.products import Features
from fastml._runtime.threads import active_threads
from fastml._search.classes import ClassSearch
from fastml._search.packing import pack_columns, pack_rows
from fastml._typing import Array

# Under this squared norm, float32 gets every exponent right to about a thousandth.
_FLOAT32_REACH = 1e4


@dataclass
class SoftNeighborLoss:
    """The sum of 1 - p_i as a function of a float64 A, for rows sorted by class."""

    features: Features
    classes: ClassSearch
    allow_float32: bool

    def __call__(self, A: Array) -> tuple[float, Array]:
        value, dZ = self._sweep(A, self.allow_float32, with_gradient=True)
        return value, self.features.gather(dZ.astype(np.float64, copy=False))

    def exact_value(self, A: Array) -> float:
        """The loss alone, in float64."""
        return self._sweep(A, False, with_gradient=False)[0]

    def _sweep(self, A: Array, allow_float32: bool, with_gradient: bool) -> tuple[float, Array]:
        Z = self.features.embed(A)
        rows = pack_rows(Z - Z.mean(axis=0))
        if allow_float32 and rows.norms.max() < _FLOAT32_REACH:
            rows = pack_rows(rows.values.astype(np.float32))
        start, end = self.classes.start, self.classes.end
        return softmax.nca(rows, pack_columns(rows), start, end, with_gradient, active_threads())
