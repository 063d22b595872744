"""The coordinates in which a tree's boxes are tight: float32, along the rows' principal axes."""

import math

import numpy as np

from fastml._core import tree
from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.products import embed
from fastml._numerics.scaling import power_of_two
from fastml._numerics.search.packing import centre_of
from fastml._typing import Array

MOST_AXES = 128  # wider rows are projected on so many, which can only shorten a distance
_ROUNDOFF = 2.0**-24


class Frame:
    """Takes x to A'(x - centre) / scale, for orthonormal axes A, and says what rounding may cost.

    A point is off by at most e |x|, so two whose true distance is D are at most D + e (|x| + |y|)
    <= (1 + e) D + 2 e |x| apart, and (a + b)^2 <= (1 + t) a^2 + (1 + 1 / t) b^2. So rows at a
    squared distance s from x are, in the frame, under gain s + slack(x).
    """

    def __init__(self, rows: Array, chosen: Array) -> None:
        d = rows.shape[1]
        sample = rows[chosen[:: 1 + len(chosen) // max(256, min(4 * d, 1024))]]
        self.centre = centre_of(sample).astype(np.float64)
        scale = max(power_of_two(magnitude(rows)), 2.0**-400)
        self.factor, self.axes = 1 / scale, None
        if d > 2:
            self.axes = _principal_axes((sample - self.centre) / scale)
        width = min(d, MOST_AXES)
        error = _ROUNDOFF * (2 if self.axes is None else (d + 4) * math.sqrt(width))
        t = max(2.0**-10, 8 * error)
        summing = 1 + 2 * (d + 8) * _ROUNDOFF
        self.gain = (1 + t) * (1 + error) ** 2 * summing * max(self.factor**2, 1e-308)
        self._slack = (1 + 1 / t) * 4 * error**2 * summing**2

    def _project(self, rows: Array, chosen: Array, with_norms: bool) -> tuple[Array, Array]:
        return tree.project(
            rows, chosen, self.centre, self.factor, self.axes, with_norms, active_threads()
        )

    def points(self, rows: Array, chosen: Array) -> Array:
        """Some of the rows that it was made for."""
        return self._project(rows, chosen, False)[0]

    def queries(self, rows: Array) -> tuple[Array, Array]:
        """Any rows' points and slack. One that float32 cannot hold gets no bound."""
        points, norms = self._project(rows, np.arange(len(rows), dtype=np.int32), True)
        if not norms.max() < 1e30:
            far = ~(norms < 1e30)
            points[far], norms[far] = 0, np.inf
        norms *= self._slack
        norms += 1e-30  # for underflow, and so that a tie is strictly under its limit
        return points, norms


def _principal_axes(sample: Array) -> Array:
    """The leading axes of a sample, as columns, widest first."""
    sample = sample - sample.mean(axis=0)
    sample /= power_of_two(magnitude(sample))
    if sample.shape[1] <= MOST_AXES:
        return _eigenvectors(sample).astype(np.float32)
    # A step of subspace iteration from some of the rows, and then the best axes in that span.
    sample = sample.astype(np.float32)
    start = np.resize(sample[:: 1 + len(sample) // 256], (MOST_AXES, sample.shape[1]))
    step = cross_product(sample, embed(sample, start.T.copy()), active_threads())
    span = np.ascontiguousarray(np.linalg.qr(step.astype(np.float64))[0])
    return embed(span, _eigenvectors(embed(sample, span.astype(np.float32)))).astype(np.float32)


def _eigenvectors(rows: Array) -> Array:
    scatter = cross_product(rows, rows, active_threads()).astype(np.float64, copy=False)
    return np.ascontiguousarray(np.linalg.eigh(scatter)[1][:, ::-1])
