"""Maps made of others: side by side, or behind an encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from fastml._core.memory import pieces
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Encoder, Map, empty_points, empty_tensors, in_pieces
from fastml._model.maps.ramps import Ramps
from fastml._model.stored import Reads, expect
from fastml._numerics.search.index import Index
from fastml._typing import Array, Rows

# A small step's squared distance, over its squared Euclidean length among the points.
_STRETCH = {"sqeuclidean": 1.0, "fisher": 4.0}


@dataclass(eq=False)
class StackedMap(Map, tag="stacked", fields=("members", "weights", "centre", "distance")):
    """The members' points side by side, each times its weight, less a centre if there is one.

    Under the Fisher distance, the weighted points' squares must sum to 1.
    """

    members: Annotated[list[Map], Reads()]
    weights: Array
    centre: Array | None = None
    distance: str = "sqeuclidean"

    @property
    def n_outputs(self) -> int:
        return sum(member.n_outputs for member in self.members)

    def transform(self, X: Rows) -> Array:
        points = empty_points(X, self.n_outputs)
        weights = np.repeat(self.weights, [member.n_outputs for member in self.members])
        for piece in pieces(*points.shape):
            block = np.hstack([member.transform(X[piece]) for member in self.members]) * weights
            points[piece] = block if self.centre is None else block - self.centre
        return points

    def tensors(self, X: Rows) -> Array:
        total = empty_tensors(X)
        total[:] = 0
        for member, weight in zip(self.members, self.weights, strict=True):
            stretch = _STRETCH[self.distance] / _STRETCH[member.distance]
            total += weight**2 * stretch * member.tensors(X)
        return total

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        expect("weights", self.weights, len(self.members) or -1)
        if not all(part.distance in _STRETCH for part in (self, *self.members)):
            raise ValueError("its stack has a distance that cannot be stacked")
        if self.centre is not None:
            expect("centre", self.centre, self.n_outputs)


@dataclass(eq=False)
class EncodedMap(Map, tag="encoded", fields=("encoder", "map")):
    """A map of encoded columns."""

    encoder: Annotated[Encoder, Reads(makes="e")]
    inner: Annotated[Map, Reads("e")]

    def __post_init__(self) -> None:
        self.distance = self.inner.distance

    @property
    def n_outputs(self) -> int:
        return self.inner.n_outputs

    @cached_property
    def _curves(self) -> Callable[[Array], Array] | None:
        """A linear map of ramps in one step."""
        if not (isinstance(self.encoder, Ramps) and type(self.inner) is LinearMap):
            return None
        return self.encoder.curves(self.inner.components.T) if self.inner.origin is None else None

    def transform(self, X: Rows) -> Array:
        if self._curves is not None:
            return self._curves(X)
        return in_pieces(self._place, X, self.encoder.n_outputs)[0]

    def _place(self, X: Rows) -> tuple[Array, None]:
        return self.inner.transform(self.encoder.transform(X)), None

    def locate(self, X: Rows) -> tuple[Array, Array | None]:
        return in_pieces(self._locate, X, self.encoder.n_outputs)

    def _locate(self, X: Rows) -> tuple[Array, Array | None]:
        return self.inner.locate(self.encoder.transform(X))

    def tensors(self, X: Rows) -> Array:
        return self.encoder.pull_back(X, self.inner.tensors(self.encoder.transform(X)))

    def pairwise(self, A: Array, B: Array) -> Array:
        return self.inner.pairwise(A, B)

    def paired(self, A: Array, B: Array) -> Array:
        return self.inner.paired(A, B)

    def index(self, points: Array) -> Index:
        return self.inner.index(points)
