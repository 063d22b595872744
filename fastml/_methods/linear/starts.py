"""Where a linear learner's map starts."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fastml._numerics.axes import leading_axes
from fastml._numerics.basis import Basis
from fastml._numerics.checks import as_matrix
from fastml._numerics.scaling import column_moments, divided, safe_unit
from fastml._numerics.scatter import leading
from fastml._typing import Array, Rows

_LDA_SPARSE_RANK = 256  # sparse rows are reduced to this many directions before LDA


def count_outputs(n_components: int | None, init: Any, n_rows: int, n_features: int) -> int:
    """The rows of L. By default no more than the training rows, whose span is all that counts."""
    count = n_components or min(n_rows, n_features)
    if not isinstance(init, str):
        count, width = as_matrix("init", init).shape
        if width != n_features or n_components not in (None, count) or not count:
            raise ValueError(
                f"init must have shape ({n_components or 'n_components'}, {n_features}), "
                f"not ({count}, {width})."
            )
    if count > n_features:
        raise ValueError(f"n_components={count} is more than the {n_features} features. Lower it.")
    return count


def resumed(L: Array, X: Rows, n_components: int | None) -> Array:
    """An earlier fit's map, as a start. What is zero in a map stays zero, so that is filled in.

    It is zero for a column that was constant, and short of rows if there were few.
    """
    spread = column_moments(X)[1]
    missing = max(0, min(X.shape) - len(L)) if n_components is None else 0
    if not (missing or np.any(spread[~L.any(axis=0)])):
        return L
    L = np.pad(L, ((0, missing), (0, 0)))
    noise = np.random.default_rng(0).standard_normal(L.shape) / np.where(spread > 0, spread, np.inf)
    return L + 0.3 * np.sqrt(np.mean((L * spread) ** 2)) * noise


def initial_map(
    init: Any, basis: Basis, codes: Array, shape: tuple[int, int], rng: np.random.RandomState
) -> Array:
    """A start in the given coordinates, for an L of the given shape. Its scale is arbitrary."""
    values, (k, d) = basis.values, shape
    rank = values.shape[1]
    if not isinstance(init, str):
        return basis.from_components(as_matrix("init", init).astype(np.float64))
    if init == "auto":
        if k >= rank:
            return np.eye(rank, k)
        init = "lda" if k < len(np.unique(codes)) else "pca"
    if init == "random":
        return rng.standard_normal((rank, k)) / np.sqrt(k)
    if init == "identity":
        if rank < d and k >= rank:
            return np.eye(rank, k)
        L = np.zeros(shape)
        L[np.arange(k), np.argsort(basis.factors == 0, kind="stable")[:k]] = 1  # constant ones last
        A = basis.from_components(L)
        return divided(A, safe_unit(A))
    A = _principal_axes(values, k)
    if init == "lda":
        found = _discriminant_axes(values, codes)[:, :k]
        # LDA has at most one axis fewer than the classes; principal ones make up the rest.
        A = np.hstack([found, A / (np.std(values @ A[:, 0]) or 1)])[:, :k]
    return np.ascontiguousarray(A)


def plain_map(basis: Basis, k: int) -> tuple[Array, Array]:
    """The A of the Euclidean distance along k principal axes, and each coordinate's stretch."""
    values, rank = basis.values, basis.values.shape[1]
    is_levelled = basis.axes is None and not sparse.issparse(values)
    stretch = basis.factors / (basis.factors.max() or 1) if is_levelled else np.ones(rank)
    inverse = np.divide(1, stretch, out=np.zeros(rank), where=stretch > 0)
    plain = values * inverse if is_levelled else values
    axes = np.eye(rank, k) if k >= rank else _principal_axes(plain, k)
    return np.ascontiguousarray(axes * inverse[:, None]), stretch


def _principal_axes(values: Rows, k: int) -> Array:
    return leading(leading_axes(values, k)[0], k)


def _discriminant_axes(values: Rows, codes: Array) -> Array:
    n, rank = values.shape
    reduction = None
    if sparse.issparse(values) or 2 * rank > n:  # with few rows for its width, LDA overfits
        reduction = leading_axes(values, max(1, min(_LDA_SPARSE_RANK, rank, n // 2)))[0]
        values = values @ reduction
    _, first, own = np.unique(codes, return_index=True, return_inverse=True)
    if not np.any(values != values[first[own]]):  # no spread within a class to measure by
        return np.empty((rank, 0))
    with np.errstate(all="ignore"):
        axes = LinearDiscriminantAnalysis().fit(values, codes).scalings_
    return axes if reduction is None else reduction @ axes
