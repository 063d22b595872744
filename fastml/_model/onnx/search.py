"""The nearest of some stored points, in a graph."""

from collections.abc import Callable

import numpy as np

from fastml._model.onnx.graph import ROUNDING, Tensor
from fastml._numerics.scaling import squared_norms
from fastml._numerics.search.index import index_of
from fastml._typing import Array

_SPARE = 8  # candidates beyond the k that are wanted
_PROBES = 64
_ROUNDINGS, _NOISE_IN_FLOAT64 = 8, 1e-13  # by which equal distances may come out apart
_MOST_NOISE = 1e-4  # of a neighbour's squared distance


def nearest(queries: Tensor, points: Array, k: int, distance: str) -> tuple[Tensor, Tensor]:
    """The distances and numbers (n, k) of the nearest points. A tie goes to the earlier one."""
    graph = queries.graph
    noise = _ROUNDINGS * ROUNDING if graph.dtype == np.float32 else _NOISE_IN_FLOAT64
    if distance == "chi2":
        gaps, sums = queries.with_axis(1) - points, queries.with_axis(1) + points
        squared, found = (gaps * gaps / (2 * sums).op("Max", graph.tiny)).sum(axis=2).least(k)
        return squared.op("Sqrt"), found
    centre = np.median(points, axis=0).astype(np.float64)
    centred, n_candidates = points - centre, min(k + _SPARE, len(points))
    graph.needs_float64_if(lambda: _is_noisy(centred, k))
    queries, stored = queries.minus(centre), graph.constant(centred)
    # One product finds the candidates. It cancels between near points, so they are measured again.
    sizes = queries.squared_norms()
    rough = graph.op("Gemm", queries, stored, squared_norms(centred), alpha=-2.0, transB=1) + sizes
    rough = _with_ties(rough, k, lambda last: noise * (sizes + last))
    candidates = rough.least(n_candidates)[1].least(n_candidates)[0]  # in the points' order
    gaps = stored.op("Gather", candidates) - queries.with_axis(1)
    lengths = (gaps * gaps).sum(axis=2).op("Sqrt")
    lengths = _with_ties(lengths, k, lambda last: noise * (sizes.op("Sqrt") + last))
    lengths, places = lengths.least(k)
    if distance == "fisher":  # onnxruntime's inverse functions are float32 only
        lengths = 4 * (lengths / 2).op("Min", 1).cast(np.float32).op("Asin").cast(graph.dtype)
    return lengths, candidates.op("GatherElements", places, axis=1)


def _with_ties(values: Tensor, k: int, slack: Callable[[Tensor], Tensor]) -> Tensor:
    """Those within rounding of a row's k-th least made equal to it.

    Among levels and whole numbers many rows are equally far, and rounding must not pick the voters.
    """
    last = values.least(k)[0].columns([k - 1])
    return ((values - last).op("Abs") > slack(last)).where(values, last)


def _is_noisy(points: Array, k: int) -> bool:
    """Whether some points' k nearest are so near that float32 would lose them."""
    probes = np.ascontiguousarray(points[:: 1 + len(points) // _PROBES])
    reach = index_of(points).query(probes, min(k + _SPARE, len(points)))[0][:, -1]
    noise = ROUNDING * squared_norms(probes)
    return bool(((noise > _MOST_NOISE * reach**2) & (reach > 0)).any() or 0 < reach.max() < 1e-12)
