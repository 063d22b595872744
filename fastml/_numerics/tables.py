"""Any kind of table: an array, a sparse matrix, a data frame or a list of rows."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._numerics import inputs
from fastml._numerics.blocks import Blocks, is_dask_array, is_out_of_core
from fastml._numerics.turns import check_array
from fastml._typing import Array, Table

# For each column of a matrix, the texts of its categories, or None if it holds numbers.
Categories: TypeAlias = list[Array | None]

OTHER_LEVEL = -1  # the code of a category that is unseen, or was too rare to keep


def as_table(X: Table) -> Any:
    """A frame, a sparse matrix or a Dask array as it is; anything else as a NumPy matrix."""
    if nw.dependencies.is_pandas_dataframe(X) and 0 not in X.shape:  # the rest takes 0.1 ms
        return X
    if is_dask_array(X) and is_out_of_core(X):
        return Blocks(X).source
    X = inputs.in_memory(X)
    if sparse.issparse(X) or (as_frame(X) is not None and 0 not in X.shape):
        inputs.check_structure(X)
        is_swapped = sparse.issparse(X) and not X.dtype.isnative  # SciPy cannot index such rows
        return X.astype(X.dtype.newbyteorder()) if is_swapped else X
    # From a list, NumPy would turn the numbers and NaNs beside a text into texts.
    # It would also give each as much room as the longest.
    if isinstance(X, list | tuple) and any(map(_has_text, X)):
        X = np.array(X, dtype=object)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _has_text(row: Any) -> bool:
    cells = row if isinstance(row, list | tuple) else [row]
    return not {str, bytes, np.str_}.isdisjoint(map(type, cells))


def take_rows(table: Any, rows: Array) -> Any:
    """Some rows of a table. Only they are held, of a mapped file or a Dask array."""
    if is_dask_array(table):
        return table[rows].compute()
    if sparse.issparse(table):
        return sparse.csr_array(table)[rows]
    return table[rows] if (frame := as_frame(table)) is None else frame[rows, :].to_native()


def as_frame(table: Any) -> Any:
    """A data frame of any library as one of narwhals'; None for anything else."""
    if isinstance(table, np.ndarray) or not nw.dependencies.is_into_dataframe(table):
        return None
    return nw.from_native(table, eager_only=True)


def column_names(table: Any) -> Sequence[Any]:
    """A frame's names, or a matrix's positions."""
    frame = as_frame(table)
    return range(table.shape[1]) if frame is None else frame.columns


def is_numeric(table: Any) -> bool:
    """Whether NumPy reads the whole table as numbers."""
    if (frame := as_frame(table)) is None:
        return table.dtype.kind in "fiub"
    kinds = frame.schema.dtypes()
    return all(kind.is_numeric() for kind in kinds) and np.asarray(table).dtype.kind in "fiu"
