"""Rows that come as dicts, whose cells are matched to the columns by name."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._columns.cells import NamedCells
from fastml._typing import Table

_LIBRARIES = ("pandas", "polars", "pyarrow")


def is_record(X: Any) -> bool:
    """Whether X is one row as a dict. One of SciPy's sparse matrices is a dict too."""
    return isinstance(X, Mapping) and not sparse.issparse(X)


def are_records(X: Table) -> bool:
    """Whether X is a dict, or a list of them."""
    if type(X) is np.ndarray:
        return False
    first = X[0] if isinstance(X, list | tuple) and X else X
    return is_record(first)


def as_cells(X: Any, names: Sequence[str], unread: Sequence[str] = ()) -> NamedCells:
    """The cells under these names. Other keys are passed over, and the `unread` may be absent."""
    rows = [X] if isinstance(X, Mapping) else X
    cells = np.empty((len(rows), len(names)), object).view(NamedCells)
    cells.columns = names
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"Row {number} of X is a {type(row).__name__}, among dicts.")
        if lacking := [name for name in names if name not in row and name not in unread]:
            raise ValueError(
                f"Row {number} of X lacks the columns {lacking[:20]}. A missing value is None."
            )
        cells[number] = np.fromiter(map(row.get, names), object, len(names))
    return cells


def as_named_frame(X: Any, names: Sequence[str] | None = None) -> Table:
    """A data frame of the columns with these names or, by default, of all that any row has."""
    if names is None:
        rows = [X] if isinstance(X, Mapping) else X
        names = list({name: None for row in rows if isinstance(row, Mapping) for name in row})
    library: Any = next(filter(find_spec, _LIBRARIES), None)
    if library is None:
        raise ImportError("Rows as dicts need pandas, polars or pyarrow here. Install one of them.")
    columns = dict(zip(names, as_cells(X, names).T.tolist(), strict=True))
    return nw.from_dict(columns, backend=library).to_native()
