"""Turning what users pass as X into what the engine trusts."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._numerics.checks import (
    MAX_ROWS,
    as_floats,
    check_compressed,
    check_values,
    without_tensors,
)
from fastml._numerics.turns import check_array
from fastml._typing import Rows, Table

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
            check_compressed(X)
        except ValueError as error:
            raise ValueError(f"X is a malformed sparse matrix: {error}.") from error


def feature_names(X: Table) -> list[str]:
    """A data frame's names, if all are strings. scikit-learn 1.6 misses polars 2 and pyarrow."""
    names = X.column_names if nw.dependencies.is_pyarrow_table(X) else getattr(X, "columns", [])
    names = names.tolist() if hasattr(names, "tolist") else list(names)
    return names if all(isinstance(name, str) for name in names) else []


def in_memory(X: Table) -> Table:
    """A lazy frame as an eager one, a tensor as an array, and a masked array with NaN in it."""
    if nw.dependencies.is_dask_dataframe(X):
        return X.compute()
    if nw.dependencies.is_polars_lazyframe(X):
        return X.collect()
    if not isinstance(X, np.ma.MaskedArray):
        return without_tensors(X)
    kind = X.dtype if X.dtype.kind == "f" else float if X.dtype.kind in "iub" else object
    return np.ma.filled(X.astype(kind), np.nan)


def numeric_rows(X: Table, estimator: Any) -> Rows:
    """What a user passed as checked rows, or an error that says what else takes it."""
    try:
        return tidy(check_array(in_memory(X), input_name="X", estimator=estimator, **ARRAY_OPTIONS))
    except (ValueError, TypeError) as error:
        if not re.search("NaN|NAType|could not convert|could not be promoted", str(error)):
            raise
        raise ValueError(
            f"{str(error).rstrip('.')}. {type(estimator).__name__} takes only finite numbers here; "
            "AutoMetric, and the classifier and regressor by default, take text and missing values."
        ) from error


def tidy(X: Rows, first_row: int = 0) -> Rows:
    """A validated X as a finite C-ordered array, or a CSR array without repeated entries."""
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=True)
        X.data = as_floats("X", X.data)
        X.sum_duplicates()
    else:
        X = as_floats("X", X)
    if max(X.shape) > MAX_ROWS:
        raise ValueError(f"X may have at most {MAX_ROWS} rows and columns.")
    check_values("X", X, first_row=first_row)
    return X
