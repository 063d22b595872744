"""The plain metric of rows too wide for a square map, whose axes would lose every other word."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fastml._methods.linear.principal import Principal, is_narrow
from fastml._model.maps.cosine import CosineMap, to_unit_length
from fastml._model.maps.linear import LinearMap
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense, scale_columns
from fastml._typing import Array, Rows

# Its dense matrix takes about 256 MiB at most.
_MOST_VALUES, _FEWEST_OUTPUTS, _MOST_OUTPUTS = 2**25, 64, 4096


@dataclass
class Sketch:
    """Each column, times a random sign, is added to one output. No two common ones share it."""

    signs: sparse.csr_array  # (outputs, columns)

    @classmethod
    def of(cls, X: Rows, n_components: int | None) -> Self | None:
        """None if a map is square, or its width is the user's choice."""
        if n_components is not None or is_narrow(X):
            return None
        d, rng = X.shape[1], np.random.default_rng(0)
        width = min(d, int(np.clip(_MOST_VALUES // d, _FEWEST_OUTPUTS, _MOST_OUTPUTS)))
        commonest = np.lexsort((rng.random(d), -np.asarray((X != 0).sum(axis=0)).ravel()))
        cells = np.arange(d) % width, commonest
        return cls(sparse.csr_array((rng.choice([-1.0, 1.0], d), cells), (width, d)))

    def _components(self, frame: Principal) -> Rows:
        """In the frame's units. A column that it saw no spread in gets the least factor."""
        known = frame.factors[frame.factors > 0]
        least = known.min() if len(known) else 1.0
        return scale_columns(self.signs, np.where(frame.factors > 0, frame.factors, least))

    def to_map(self, frame: Principal, A: Array | None, normalize: bool) -> LinearMap:
        """The outputs of any learned A, and then the plain metric's."""
        L = self._components(frame).toarray()
        centre = np.zeros(len(L))
        if A is not None:
            learned = frame.to_map(A, normalize=False).components
            L, centre = np.vstack([learned, L]), np.append(learned @ frame.mean, centre)
        return CosineMap(L, centre) if normalize else LinearMap(L)

    def points(self, X: Rows, frame: Principal, A: Array | None, normalize: bool) -> Array:
        """That map's points, without its large matrix."""
        points = np.ascontiguousarray(dense(X @ self._components(frame).T), np.float32)
        if A is not None:
            values, offset = frame.coordinates(X)
            learned = embed(values, A) - (0 if offset is None else offset @ A)
            points = np.hstack([learned, points])
        if normalize:
            to_unit_length(points)
        return points
