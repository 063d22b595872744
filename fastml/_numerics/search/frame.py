"""The coordinates in which a tree's boxes are tight: float32, along the rows' principal axes."""

import math

import numpy as np

from fastml._core import tree
from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.checks import magnitude
from fastml._numerics.products import embed
from fastml._numerics.scaling import column_range, power_of_two
from fastml._numerics.search.packing import absolute_error, centre_of, points_of
from fastml._typing import Array

MOST_AXES = 128  # wider rows are projected on so many, which can only shorten a distance
_ROUNDOFF = 2.0**-24
# In distances from a sampled row to the nearest other: a gap that leaves float32 too few digits
# for the rows on either side, and one that still keeps them well apart.
_WIDE_GAP, _CLOSED_GAP = 2.0**12, 2.0**6


class Frame:
    """Takes x to A'(x - centre) / scale, for orthonormal axes A, and says what rounding may cost.

    A point is off by at most e |x|, so two whose true distance is D are at most D + e (|x| + |y|)
    <= (1 + e) D + 2 e |x| apart, and (a + b)^2 <= (1 + t) a^2 + (1 + 1 / t) b^2. So rows at a
    squared distance s from x are, in the frame, under gain s + slack(x).
    """

    def __init__(self, rows: Array, chosen: Array, distance: str) -> None:
        d, self.to_unit = rows.shape[1], distance == "cosine"
        sample = rows[chosen[:: 1 + len(chosen) // max(256, min(4 * d, 1024))]]
        sample, size = points_of(sample, distance), 1.0 if self.to_unit else magnitude(rows)
        self.gaps = {} if self.to_unit else _wide_gaps(rows, sample, size)
        if self.gaps:
            sample = self._closed(sample)
            size = magnitude(self._closed(np.array(column_range(rows))))
        self.centre, scale = centre_of(sample), max(power_of_two(size), 2.0**-400)
        self.factor, self.axes = 1 / scale, None
        if d > 2:
            self.axes = _principal_axes((sample - self.centre) / scale)
        width = min(d, MOST_AXES)
        error = _ROUNDOFF * (2 if self.axes is None else (d + 4) * math.sqrt(width))
        t = max(2.0**-10, 8 * error)
        summing = 1 + 2 * (d + 8) * _ROUNDOFF
        self.gain = (1 + t) * (1 + error) ** 2 * summing * max(self.factor**2, 1e-308)
        self.slack_share = (1 + 1 / t) * 4 * error**2 * summing**2
        # The first term is for underflow and for closing gaps, and so that a tie is strictly under
        # its limit.
        self.least_slack = (1e-24 * d if self.gaps else 1e-30) + self.gain * absolute_error(
            distance, d
        )

    def _closed(self, rows: Array) -> Array:
        """Rows with their wide gaps narrowed, which can only shorten a distance."""
        if not self.gaps:
            return rows
        rows = rows.astype(np.float64)
        for column, (ends, closed_ends) in self.gaps.items():
            rows[:, column] = np.interp(rows[:, column], ends, closed_ends)
        return rows

    def points(self, rows: Array, chosen: Array) -> Array:
        """The points of the chosen rows, among those that it was made for."""
        return tree.project(self._closed(rows), chosen, self, active_threads())[0]

    def queries(self, rows: Array) -> tuple[Array, Array]:
        """Any rows' points and slack. One that float32 cannot hold gets no bound."""
        return tree.project(self._closed(rows), None, self, active_threads())


def _wide_gaps(rows: Array, sample: Array, size: float) -> dict[int, tuple[Array, Array]]:
    """For each column with a vast empty stretch: its stretches' ends, and where to move those.

    Such a gap lies between far clusters, or before a fill value such as 1e20.
    """
    others = sample[:: 1 + len(sample) // 256]
    apart = [np.abs(others - row).max(axis=1) for row in others[:: 1 + len(others) // 6]]
    spacing = np.sort(np.where(apart, apart, np.inf).min(axis=1))[-2:][0]  # one may be an outlier
    if not size / _WIDE_GAP > spacing / 2:
        return {}
    values = np.sort(np.vstack([sample, *column_range(rows)]), axis=0)
    is_wide, margin, gaps = np.diff(values, axis=0) > _WIDE_GAP * spacing, _CLOSED_GAP * spacing, {}
    for column in np.flatnonzero(is_wide.any(axis=0)):
        starts = values[np.append(True, is_wide[:, column]), column] - margin
        stops = values[np.append(is_wide[:, column], True), column] + margin
        ends = np.column_stack([starts, stops]).ravel()
        steps = np.diff(ends)
        steps[1::2] = np.minimum(steps[1::2], margin)
        gaps[int(column)] = ends, np.append(0, steps.cumsum())
    return gaps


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
