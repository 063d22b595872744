"""Bringing rows to a scale at which their squares neither overflow nor vanish."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastml._core import rows
from fastml._core.threads import active_threads
from fastml._numerics.checks import as_floats, magnitude
from fastml._typing import Array, Rows


def power_of_two(size: float) -> float:
    """A power of two within a factor of two of `size`; dividing by it rounds nothing."""
    return math.ldexp(1, math.frexp(size)[1] - 1) if size > 0 else 1.0


def safe_unit(X: Rows) -> float:
    """What to divide X by before taking fourth powers of it: 1, unless X is extreme."""
    size, bound = magnitude(X), 1e4 if X.dtype == np.float32 else 1e30
    return 1.0 if 1 / bound < size < bound else power_of_two(size)


def divided(X: Rows, unit: float) -> Rows:
    """X / unit, which is X itself for a unit of 1."""
    return X if unit == 1 else X / X.dtype.type(unit)


def dense(X: Rows) -> Array:
    """A small piece of a matrix, as an array."""
    return X.toarray() if sparse.issparse(X) else X


def irregular_direction(d: int) -> Array:
    """A fixed vector with no simple ratios among its entries, so that unequal rows seldom tie."""
    return np.sin(np.arange(1.0, d + 1) ** 2)


def with_canonical_signs(axes: Array) -> Array:
    """Axes (d, k) whose signs are not rounding's choice, which would differ between machines."""
    return axes * np.where(irregular_direction(len(axes)) @ axes < 0, -1, 1)


def column_range(X: Rows) -> tuple[Array, Array]:
    """Each column's least and greatest value, in float64."""
    low = high = X
    if isinstance(X, np.ndarray) and X.flags.c_contiguous and 0 < X.shape[1] < 128 < len(X):
        # NumPy pays for each row, so first reduce long rows that each hold 32.
        long, rest = X[: len(X) // 32 * 32].reshape(len(X) // 32, -1), X[-32:]
        low = np.minimum(long.min(axis=0).reshape(rest.shape), rest)
        high = np.maximum(long.max(axis=0).reshape(rest.shape), rest)
    least, greatest = dense(low.min(axis=0)), dense(high.max(axis=0))
    return least.ravel().astype(np.float64), greatest.ravel().astype(np.float64)


def scale_columns(X: Rows, factors: Array) -> Rows:
    """X with each column multiplied by its factor, in X's type and format."""
    if not sparse.issparse(X):
        return (X * factors).astype(X.dtype, copy=False)
    values = (X.data * factors[X.indices]).astype(X.dtype, copy=False)
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def scale_rows(X: Rows, factors: Array) -> Rows:
    """X with each row multiplied by its factor, in X's type and format."""
    if not sparse.issparse(X):
        return (X * factors[:, None]).astype(X.dtype, copy=False)
    values = (X.data * np.repeat(factors, np.diff(X.indptr))).astype(X.dtype, copy=False)
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)


def stacked(parts: Sequence[Rows]) -> Rows:
    """Rows of one kind, one part below another."""
    if sparse.issparse(parts[0]):  # an older SciPy stacks arrays into a matrix
        return sparse.csr_array(sparse.vstack(parts, "csr"))
    return np.concatenate(parts)


def squared_norms(X: Rows) -> Array:
    """Each row's squared length."""
    return X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)


def rounding(dtype: DTypeLike) -> float:
    """The relative range of a constant that was computed, as (1.2 x - x) / x is."""
    return max(4 * float(np.finfo(dtype).eps), 2.0**-42)  # float32 has no digits to spare


def column_moments(X: Rows) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, which is 0 if only rounding varies it."""
    least, greatest = column_range(X)
    size = np.maximum(np.maximum(-least, greatest), 1e-300)
    n, d = X.shape
    if sparse.issparse(X):
        values = X.data / size[X.indices]
        mean = np.bincount(X.indices, values, d) / n
        n_zeros = n - np.bincount(X.indices, minlength=d)
        squares = np.bincount(X.indices, (values - mean[X.indices]) ** 2, d) + n_zeros * mean**2
    else:
        values = as_floats("X", X)
        mean = rows.column_sums(values, 1 / size, np.zeros(d), active_threads())[0] / n
        squares = rows.column_sums(values, 1 / size, mean, active_threads())[1]
    varies = greatest / size - least / size > rounding(X.dtype)
    return np.where(varies, mean * size, least), np.sqrt(squares / n) * size * varies


def column_medians(X: Rows) -> Array:
    """Each column's middle value, in float64. A sparse column that is mostly zeros has 0."""
    n, d = X.shape
    is_filled = (
        2 * np.bincount(X.indices, minlength=d) >= n if sparse.issparse(X) else np.ones(d, bool)
    )
    medians = np.zeros(d)
    medians[is_filled] = np.sort(dense(X[:, np.flatnonzero(is_filled)]), axis=0)[n // 2]
    return medians
