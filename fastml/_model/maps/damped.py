"""A map that shrinks a few directions, and leaves the rest as they are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastml._model.maps.cosine import to_unit_length
from fastml._model.maps.map import Map
from fastml._model.stored import Shape
from fastml._numerics.parameters import BOOLEAN
from fastml._numerics.products import Transposes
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

    @cached_property
    def _applied(self) -> tuple[Transposes, Transposes]:
        return Transposes(self.axes.T), Transposes(self.axes)

    def damp(self, Z: Array) -> Array:
        """The linear part, which is symmetric."""
        onto_axes, back = self._applied
        along = onto_axes(Z)
        along *= self.factors - 1
        return Z + back(along)

    def transform(self, X: Rows) -> Array:
        Z = self.damp(X - self.centre.astype(X.dtype))
        if self.normalize:
            to_unit_length(Z)
        return Z
