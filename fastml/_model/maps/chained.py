"""One map after another, and the map that changes nothing."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastml._model.maps.map import Map, empty_tensors, in_pieces
from fastml._model.stored import Reads
from fastml._numerics.scaling import dense
from fastml._typing import Array, Rows


@dataclass(eq=False)
class IdentityMap(Map, tag="identity", fields=("width",)):
    """The rows as they are: the plain metric, where a map is called for."""

    width: int

    @property
    def n_outputs(self) -> int:
        return self.width

    def transform(self, X: Rows) -> Array:
        return np.array(dense(X))

    def tensors(self, X: Rows) -> Array:
        tensors = empty_tensors(X)
        tensors[:] = np.eye(self.width)
        return tensors

    def check(self, n_inputs: int) -> None:
        if type(self.width) is not int or self.width != n_inputs:
            raise ValueError("its width is wrong")


@dataclass(eq=False)
class ChainedMap(Map, tag="chained", fields=("first", "second")):
    """A Euclidean map of another's points."""

    first: Annotated[Map, Reads(makes="e")]
    second: Annotated[Map, Reads("e")]

    @property
    def n_outputs(self) -> int:
        return self.second.n_outputs

    def transform(self, X: Rows) -> Array:
        return in_pieces(self._place, X, self.first.n_outputs)[0]

    def _place(self, X: Rows) -> tuple[Array, None]:
        return self.second.transform(self.first.transform(X)), None

    def locate(self, X: Rows) -> tuple[Array, Array | None]:
        return in_pieces(self._locate, X, self.first.n_outputs)

    def _locate(self, X: Rows) -> tuple[Array, Array | None]:
        inner, estimates = self.first.locate(X)
        points, later = self.second.locate(inner)
        return points, estimates if later is None else later

    def slopes_at(self, row: Array) -> Array:
        return self.second.differences(self.first.transform(row), self.first.slopes_at(row))

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.second.distance != self.distance:
            raise ValueError("its chain does not end in a Euclidean map")
