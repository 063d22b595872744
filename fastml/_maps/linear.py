"""x -> L x."""

from dataclasses import dataclass

import numpy as np

from fastml._data.products import embed
from fastml._maps.map import Map, empty_tensors
from fastml._maps.stored import expect
from fastml._runtime.memory import require_memory
from fastml._typing import Array, Rows


@dataclass(eq=False)
class LinearMap(Map, tag="linear", fields=("components",)):
    """The map ``x -> L x``, after which distances are Euclidean.

    Parameters
    ----------
    components : ndarray of shape (n_components, n_features)
        L.
    """

    components: Array

    @property
    def n_outputs(self) -> int:
        return len(self.components)

    def transform(self, X: Rows) -> Array:
        return embed(X, np.ascontiguousarray(self.components.T, X.dtype))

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

    def check(self, n_inputs: int) -> None:
        expect("components", self.components, None, n_inputs)
