"""x -> L x."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from fastml._core.memory import require_memory
from fastml._model.maps.map import Map, empty_tensors
from fastml._model.stored import Shape
from fastml._numerics.products import Transposes
from fastml._numerics.scaling import column_medians
from fastml._typing import Array, Rows


@dataclass(eq=False)
class LinearMap(Map, tag="linear", fields=("components", "origin")):
    """The map ``x -> L x``, after which distances are Euclidean.

    Parameters
    ----------
    components : ndarray of shape (n_components, n_features)
        L.
    origin : ndarray of shape (n_features,), optional
        A row to map to 0, by subtracting its image from every point. It changes no distance.
    """

    components: Annotated[Array, Shape("k", "d")]
    origin: Annotated[Array | None, Shape("d")] = field(default=None, kw_only=True)

    @property
    def n_outputs(self) -> int:
        return len(self.components)

    @cached_property
    def _applied(self) -> tuple[Transposes, Array]:
        return Transposes(self.components), self.shift

    def transform(self, X: Rows) -> Array:
        times_components, shift = self._applied
        Z = times_components(X)
        if self.origin is not None:
            Z -= shift
        return Z

    @property
    def shift(self) -> Array:
        return (
            super().shift
            if self.origin is None
            else np.einsum("ij,j", self.components, self.origin)
        )

    def centred_on(self, X: Rows) -> Map:
        return replace(self, origin=column_medians(X))

    def mahalanobis_matrix(self) -> Array:
        """L' L."""
        d = self.components.shape[1]
        require_memory(8 * d * d, f"A {d:,} x {d:,} matrix", "Use components_ instead.")
        return self.components.T @ self.components

    def importances(self, spread: Array) -> Array:
        """Each column's share of the squared distance, given the columns' standard deviations."""
        reach = self.components * spread
        energy = np.sum((reach / (np.abs(reach).max() or 1)) ** 2, axis=0)
        return energy / energy.sum() if energy.any() else np.full(len(energy), 1 / len(energy))

    def tensors(self, X: Rows) -> Array:
        tensors = empty_tensors(X)
        tensors[:] = self.mahalanobis_matrix()
        return tensors
