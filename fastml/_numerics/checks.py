"""Checks on arrays and numbers, for code that must not import scikit-learn."""

import copy
import math
import sys
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._core import rows
from fastml._core.threads import active_threads
from fastml._typing import Array, Rows

MAX_ROWS = 2**31 - 1  # row indices are 32-bit inside a triplet graph
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def stored(X: Rows) -> Array:
    """The values that a dense or sparse matrix holds."""
    return np.ascontiguousarray(X if isinstance(X, np.ndarray) else X.data)


def magnitude(X: Rows) -> float:
    """The largest absolute value."""
    least, greatest = rows.extent(stored(X), active_threads())
    return max(-least, greatest)


def without_tensors(value: Any) -> Any:
    """A PyTorch tensor's values as an array, and bfloat16 as float32. Anything else as it is.

    An Arrow dictionary is spelled out, since NumPy would take its nulls for a real value.
    """
    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(value, arrow.Array | arrow.ChunkedArray):
        return value.cast(value.type.value_type) if arrow.types.is_dictionary(value.type) else value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            raise TypeError(
                "A sparse tensor cannot be read. Pass a SciPy CSR array, or to_dense()."
            )
        is_narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if is_narrow else value).numpy(force=True)
    scalar = getattr(getattr(value, "dtype", None), "type", object)
    is_bfloat16 = getattr(scalar, "__name__", "") == "bfloat16"  # as in JAX
    return np.asarray(value, np.float32) if is_bfloat16 else value


def as_floats(name: str, value: ArrayLike) -> Array:
    """An aligned, C-ordered float64 array, or float32 for float32 input."""
    if (
        type(value) is np.ndarray
        and (value.dtype is _FLOAT32 or value.dtype is _FLOAT64)
        and value.flags.carray
    ):
        return value.view()
    if sparse.issparse(value):
        raise TypeError(f"{name} must be a dense array, not a sparse matrix.")
    array = np.asarray(without_tensors(value))
    if array.dtype.kind not in "fiubO":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    dtype = np.float32 if array.dtype.kind == "f" and array.dtype.itemsize <= 4 else np.float64
    # A type that spells out the native byte order, as loadmat's do, counts as equal and is kept.
    return np.require(array, dtype, ["C", "A"]).view(dtype)


def check_values(name: str, X: Rows, *, non_negative: bool = False, first_row: int = 0) -> None:
    """Refuse NaN, infinity and, if asked, negative values, naming the first such row."""
    values = stored(X)
    least, _ = rows.extent(values, active_threads())
    if math.isnan(least):
        faults, problem = ~np.isfinite(values), f"{name} contains NaN or infinity"
    elif non_negative and least < 0:
        faults, problem = values < 0, f"Negative values in data: {name} must be non-negative"
    else:
        return
    row = np.argwhere(faults)[0, 0]
    if sparse.issparse(X):
        row = np.searchsorted(X.indptr, row, side="right") - 1
    raise ValueError(f"{problem} (see row {first_row + row}).")


def check_compressed(X: Any) -> None:
    """Raise ValueError if the indices of a CSR, CSC or BSR matrix point outside it."""
    copy.copy(X).check_format(full_check=True)  # which replaces some of its arrays
    if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy looks only if the last is above 0
        raise ValueError("indptr must not decrease")


def as_matrix(name: str, value: ArrayLike, *, non_negative: bool = False) -> Array:
    """A finite two-dimensional float array with at least one column."""
    array = as_floats(name, value)
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(
            f"{name} must be two-dimensional, with at least one column; its shape is {array.shape}."
        )
    if max(array.shape) > MAX_ROWS:
        raise ValueError(f"{name} may have at most {MAX_ROWS} rows and columns.")
    check_values(name, array, non_negative=non_negative)
    return array


def as_matrix_pair(
    names: tuple[str, str], first: ArrayLike, second: ArrayLike, *, non_negative: bool = False
) -> tuple[Array, Array]:
    """Two matrices of the same width and type."""
    A = as_matrix(names[0], first, non_negative=non_negative)
    B = A if second is first else as_matrix(names[1], second, non_negative=non_negative)
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"{names[0]} has {A.shape[1]} columns, but {names[1]} has {B.shape[1]}.")
    dtype = np.result_type(A, B)
    return A.astype(dtype, copy=False), B.astype(dtype, copy=False)


def as_row_indices(name: str, value: ArrayLike, n_rows: int) -> Array:
    """For each of `n_rows` rows, indices of rows or -1."""
    array = np.asarray(value)
    if array.ndim != 2 or len(array) != n_rows:
        raise ValueError(f"{name} must have shape ({n_rows}, any), not {array.shape}.")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}.")
    if array.size and (array.min() < -1 or array.max() >= n_rows):
        row = np.argwhere((array < -1) | (array >= n_rows))[0, 0]
        raise ValueError(
            f"{name} has an index out of range in row {row}: each must be from 0 to "
            f"{n_rows - 1}, or -1 for none."
        )
    return np.require(array, np.int64, ["C", "A"])


def is_count(value: Any, least: int = 1) -> bool:
    """Whether `value` is an integer, not a bool, from `least` up."""
    return (
        isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) < 2**62
    )


def is_number(value: Any) -> bool:
    """Whether `value` is a finite real number, not a bool."""
    if not isinstance(value, Real) or isinstance(value, bool):
        return False
    return abs(value if isinstance(value, int) else float(value)) < 1e308  # an int may overflow


def finite_result(values: Array) -> Array:
    """A model's output for some rows, unless one of them is too large for it."""
    if math.isnan(magnitude(values)):
        raise ValueError(
            f"Row {np.argwhere(~np.isfinite(values))[0, 0]} of X is too far from the training "
            f"rows: its result overflows {values.dtype}."
        )
    return values
