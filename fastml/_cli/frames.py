"""Columns that have been read, as the data frames that the estimators take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._columns.blocks import Block, Categorical, Dates, Numbers
from fastml._columns.cells import MISSING_TEXTS, Column, spellings
from fastml._typing import Array, Table

_FARTHEST = 9e12  # seconds, that microseconds can count


def frame(columns: Mapping[str, Any], rows: Array) -> Table:
    """A frame that is indexed by the spreadsheet's row numbers."""
    import pandas as pd

    index = pd.Index(rows)
    kept = {
        name: pd.Series(cells, index, object if cells.dtype == object else None, copy=False)
        for name, cells in columns.items()
    }
    return pd.DataFrame(kept, index=index, copy=False)


def as_stored(column: Column) -> Any:
    """The cells as the file has them."""
    import pandas as pd

    if column.is_categorical:
        return _categorical(column.texts, column)
    is_arrow = not isinstance(column.source, np.ndarray)
    return pd.arrays.ArrowExtensionArray(column.source) if is_arrow else column.data


def as_typed(block: Block, column: Column, values: Array | None) -> Any:
    """The cells in a form that is unambiguous in any subset of them, given their `values`."""
    if isinstance(block, Categorical) or values is None:
        return _categorical(spellings(column), column)
    if isinstance(block, Dates):
        return (values.clip(-_FARTHEST, _FARTHEST) * 1e6).round().astype("M8[us]")
    return values if isinstance(block, Numbers) else np.fromiter(values, object, len(values))


def as_free_text(column: Column) -> Any:
    """Text with its missing values marked, whose many distinct cells need not become objects."""
    import pandas as pd

    cells = pd.Series(as_stored(column), copy=False)
    return (cells if column.is_categorical else cells.mask(cells.isin(MISSING_TEXTS))).array


def _categorical(texts: list[Any], column: Column) -> Any:
    import pandas as pd

    return pd.Categorical(np.array([text or None for text in texts], object))[column.codes]


def faults(X: Table) -> list[str]:
    """What keeps each column from being all numbers."""
    found = []
    for name, column in [] if isinstance(X, np.ndarray) else X.items():
        if column.dtype.kind != "f":
            kind = "text" if column.dtype == "category" else "dates or lists"
            found.append(f"{name!r} is {kind}")
        elif column.hasnans:
            found.append(f"{name!r} has a missing value in row {column.isna().idxmax()}")
    return found


def require_numbers(X: Table, subject: str, way_out: str) -> None:
    """Refuse text and missing values, naming every column that has them."""
    if found := faults(X):
        listed = "; ".join(found)
        raise ValueError(f"{subject} needs numbers with no missing values: {listed}. {way_out}")
