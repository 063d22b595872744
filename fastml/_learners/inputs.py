"""Turning what users pass as X, y and sample_weight into what the engine trusts."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.multiclass import type_of_target

from fastml._checks import MAX_ROWS, as_floats, check_values, magnitude
from fastml._engine.training import TrainingSet
from fastml._typing import Array, Rows, Table

# For scikit-learn's validate_data; `tidy` does the rest.
ARRAY_OPTIONS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "ensure_all_finite": False,
}


def check_structure(X: Table) -> None:
    """Refuse a sparse matrix whose indices point outside it, before anything follows them."""
    if sparse.issparse(X) and hasattr(X, "check_format"):
        try:
            X.copy().check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"X is a malformed sparse matrix: {error}.") from error


def column_names(X: Table) -> list[str]:
    """A data frame's names, if all are strings. scikit-learn 1.6 misses those of polars 2."""
    names = list(getattr(X, "columns", []))
    return names if all(isinstance(name, str) for name in names) else []


def tidy(X: Rows) -> Rows:
    """A validated X as a finite C-ordered array, or a CSR array without repeated entries."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
    else:
        X = as_floats("X", X)
    if max(X.shape) > MAX_ROWS:
        raise ValueError(f"X may have at most {MAX_ROWS} rows and columns.")
    check_values("X", X)
    return X


def encode_labels(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(
            "y mixes labels of different types, or has missing ones. Give every row a label, "
            "and make them all strings or all integers."
        ) from error
    if y.dtype.kind not in "iubUS":
        kind = type_of_target(classes, input_name="y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. Class labels are needed: y must hold integers or "
                "strings, not measurements."
            )
    return classes, codes


def training_set(
    X: Rows, classes: Array, codes: Array, sample_weight: ArrayLike | None, n_neighbors: int
) -> TrainingSet:
    """The rows to learn from, if they can teach anything."""
    weights = None if sample_weight is None else _weights(sample_weight, len(codes))
    train = TrainingSet.of(X, codes, weights)
    sizes = np.bincount(train.codes, minlength=len(classes))
    if np.count_nonzero(sizes) < 2:
        raise ValueError(
            f"y has only one class ({classes[sizes.argmax()]}), and learning a metric needs "
            "at least two classes."
        )
    if sizes.max() < 2:
        raise ValueError(
            "Every class in y has only one row, so no row has a neighbour of its own class. "
            "Is y an identifier or a measurement?"
        )
    if len(small := np.flatnonzero((sizes > 0) & (sizes <= n_neighbors))):
        listed = ", ".join(f"{classes[c]} ({sizes[c]})" for c in small[:20])
        warnings.warn(
            f"Some classes have too few distinct rows for {n_neighbors} neighbours each: {listed}"
            f"{' and more' * (len(small) > 20)}. Their rows get the neighbours that exist.",
            stacklevel=4,
        )
    return train


def _weights(sample_weight: ArrayLike, n_rows: int) -> Array:
    weights = as_floats("sample_weight", sample_weight).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    check_values("sample_weight", weights, non_negative=True)
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be non-zero.")
    if not 1e-12 <= weights.max() <= 1e12:
        raise ValueError("The largest sample_weight must be from 1e-12 to 1e12. Rescale them all.")
    return weights


def finite_result(values: Array) -> Array:
    """A model's output for some rows, unless one of them is too large for it."""
    if np.isnan(magnitude(values)):
        raise ValueError(
            f"Row {np.argwhere(~np.isfinite(values))[0, 0]} of X is too far from the training "
            f"rows: its result overflows {values.dtype}."
        )
    return values
