"""x -> the direction of L x - c."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastml._core.memory import pieces
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map, empty_tensors
from fastml._model.stored import Shape
from fastml._numerics.scaling import dense
from fastml._typing import Array, Rows


def to_unit_length(Z: Array) -> Array:
    """Scale the rows to length 1, in place, and return their lengths. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("ij,ij->i", Z, Z))
    if len(Z) == 1 and 1e-15 < lengths[0] < np.inf:  # a query should not wait for the arrays below
        Z /= lengths[0]
        return lengths
    # Measure again, without squaring, the rows whose squares overflow or vanish.
    if (extreme := ~((lengths > 1e-15) & (lengths < np.inf))).any():
        lengths[extreme] = np.hypot.reduce(Z[extreme], axis=1, initial=0)
    lengths[lengths == 0] = 1
    Z /= lengths[:, None]
    return lengths


@dataclass(eq=False)
class CosineMap(LinearMap, tag="cosine", fields=("components", "origin", "centre")):
    """Between unit rows, the Euclidean distance ranks as the cosine does."""

    centre: Annotated[Array, Shape("k")]

    def transform(self, X: Rows) -> Array:
        Z = super().transform(X)
        Z -= self.centre
        to_unit_length(Z)
        return Z

    def centred_on(self, X: Rows) -> Map:
        return self  # unit rows serve an inner-product index too

    def tensors(self, X: Rows) -> Array:
        """L' (I - u u') L / |z|^2, for z = L x - c and its direction u."""
        tensors, M = empty_tensors(X), self.mahalanobis_matrix()
        for piece in pieces(len(tensors), M.size):
            Z = dense(X[piece]).astype(np.float64) @ self.components.T - self.centre
            lengths = to_unit_length(Z)[:, None, None]
            along = Z @ self.components
            tensors[piece] = (M - along[:, :, None] * along[:, None]) / lengths / lengths
        return tensors
