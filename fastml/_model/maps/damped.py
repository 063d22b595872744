"""A map that shrinks a few directions, and leaves the rest as they are."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastml._model.maps.cosine import to_unit_length
from fastml._model.maps.map import Map
from fastml._model.stored import Shape
from fastml._numerics.parameters import BOOLEAN
from fastml._numerics.products import embed
from fastml._typing import Array, Rows


@dataclass(eq=False)
class DampedMap(Map, tag="damped", fields=("centre", "axes", "factors", "normalize")):
    """x - centre, with its part along each orthonormal axis times a factor; perhaps at length 1."""

    centre: Annotated[Array, Shape("d")]
    axes: Annotated[Array, Shape("d", "k")]
    factors: Annotated[Array, Shape("k")]
    normalize: Annotated[bool, BOOLEAN]

    @property
    def n_outputs(self) -> int:
        return len(self.centre)

    def damp(self, Z: Array) -> Array:
        """The linear part, which is symmetric."""
        along = embed(Z, np.ascontiguousarray(self.axes, Z.dtype))
        return Z + embed(along, np.ascontiguousarray((self.axes * (self.factors - 1)).T, Z.dtype))

    def transform(self, X: Rows) -> Array:
        Z = self.damp(X - self.centre.astype(X.dtype))
        if self.normalize:
            to_unit_length(Z)
        return Z
