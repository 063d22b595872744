"""No learning, in the form of a learned map."""

from dataclasses import replace

import numpy as np
from scipy import fft, sparse

from fastml._core.memory import require_memory
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import DotProduct, Gaussian
from fastml._numerics.axes import leading_axes
from fastml._numerics.scaling import column_moments, scale_columns
from fastml._numerics.scatter import leading
from fastml._typing import Rows

_SWAY = 0.03  # the usual share by which a probability differs from its mean


def plain_scaler(X: Rows, standardize: bool, n_axes: int) -> Scaler:
    """To the plain metric's coordinates: the columns, or else so many principal axes."""
    d, scaler = X.shape[1], Scaler.for_setting(X, standardize)
    require_memory(3 * 8 * n_axes * d, "The plain metric's components", "Lower n_components.")
    if n_axes == d:
        return scaler
    scaled = scale_columns(X.astype(np.float64), scaler.factors)
    centred = scaled if sparse.issparse(scaled) else scaled - scaled.mean(axis=0)
    return replace(scaler, mixing=leading(leading_axes(centred, n_axes)[0], n_axes))


def plain_anchor_map(
    X: Rows, standardize: bool, distance: str, most_axes: int, n_outputs: int | None
) -> AnchorMap:
    """An anchor map whose neighbours are the plain ones, along at most so many axes.

    Distributions come from anchors at the corners of a regular simplex. A wide Gaussian gives
    them log p_j = 2 rate x . z_j + c, and while p stays near uniform, the Fisher and chi-squared
    distances are multiples of the Euclidean one between those logarithms, and so between the rows.
    """
    on_simplex = distance != "sqeuclidean"
    k = max(1, min(*X.shape, most_axes if n_outputs is None else n_outputs - on_simplex))
    scaler = plain_scaler(X, standardize, k)
    if not sparse.issparse(X):
        scaler.shift = column_moments(X)[0]
    m = k + on_simplex
    # Splitting a bin evenly among several outputs changes no distance between distributions.
    L = (np.arange(n_outputs or m)[:, None] % m == np.arange(m)).astype(np.float64)
    L /= L.sum(axis=0) ** (1 if on_simplex else 0.5)
    if not on_simplex:
        return AnchorMap(scaler, DotProduct(np.eye(k), np.ones(k), 1), L, distance)
    centre, spread = column_moments(scaler.transform(X.astype(np.float64)))
    radius = np.linalg.norm(spread) or 1.0
    corners = fft.dct(np.eye(m), norm="ortho")[:, 1:]  # each axis moves every bin a little
    rates = np.full(m, _SWAY * np.sqrt(m) / (2 * radius**2))
    return AnchorMap(scaler, Gaussian(centre + radius * corners, rates), L, distance)
