"""Similarities in 16 bits, whose products with a map take half the time."""

import numpy as np
from scipy import sparse

from fastml._core.packing import has_shorts
from fastml._core.products import Multiplier
from fastml._core.rounded import Rounded, RoundedMatrix
from fastml._core.threads import active_threads
from fastml._methods.anchors.placement import AnchoredRows
from fastml._model.maps.similarity import Angular, Gaussian, Laplacian, Similarity
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.scaling import squared_norms
from fastml._typing import Array

_LEAST_SIZE = 2**17  # similarities; with fewer, the products are the lesser part of a step
_FINEST_TOL = 1e-3  # 16 bits cannot resolve a smaller gain
# The share of the anchors that a usual row must reach, or its small similarities would round to 0.
_LEAST_SPREAD = 0.15
# A probability that rounds to 0 would have a boundless slope. This is twice the rounding's noise.
_LEAST_COSINE = 3e-5


class RoundedFeatures:
    """The distributions F of some rows, and their transpose, in the memory of one float32 copy."""

    dtype = np.dtype(np.float32)

    def __init__(self, rows: AnchoredRows, similarity: Similarity) -> None:
        self.shape = n, m = len(rows.train), len(similarity)
        self._rows, self._columns = RoundedMatrix(n, m), RoundedMatrix(m, n)
        for top in range(0, n, self._columns.chunk):
            block = _distributions(rows, similarity, slice(top, top + self._columns.chunk))
            self._rows.set_rows(top, block, active_threads())
            self._columns.set_columns(top, block, active_threads())

    @staticmethod
    def suit(rows: AnchoredRows, similarity: Similarity, stopping: Stopping) -> bool:
        """Whether they are worth trying. Only the fit's result shows that they were fine enough."""
        n, m = len(rows.train), len(similarity)
        if not (
            has_shorts()
            and isinstance(similarity, Angular | Gaussian | Laplacian)
            and not sparse.issparse(rows.scaled)
            and stopping.tol >= _FINEST_TOL
            and n * m >= _LEAST_SIZE
        ):
            return False
        # Under a narrow Gaussian, similarities too small for 16 bits decide some probabilities.
        sample = _distributions(rows, similarity, slice(None, None, 1 + n // 48))
        return bool(np.median(squared_norms(sample)) * m < 1 / _LEAST_SPREAD)

    def multipliers(self) -> tuple[Multiplier, Multiplier]:
        """F, for maps with no negative entry, and F'."""
        return Rounded(self._rows, _LEAST_COSINE), Rounded(self._columns, -2)

    def embed(self, A: Array) -> Array:
        """F @ A, for an A with no negative entry."""
        return self.multipliers()[0].times(A, active_threads())


def _distributions(rows: AnchoredRows, similarity: Similarity, piece: slice) -> Array:
    scaled = np.ascontiguousarray(rows.scaled[piece], np.float32)
    return similarity.distributions(scaled, rows.train.origin[piece])
