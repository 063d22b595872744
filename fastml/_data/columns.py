"""Reading any table as a matrix: numbers, dates as seconds, categories as codes, gaps as NaN."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastml._data import inputs
from fastml._data.blocks import Blocks, is_dask_array, is_out_of_core
from fastml._data.checks import as_floats, magnitude
from fastml._data.scaling import dense
from fastml._data.turns import check_array
from fastml._typing import Array, Rows, Table

# For each column, the texts of its levels, or None if it holds numbers.
Categories: TypeAlias = list[Array | None]

OTHER_LEVEL = -1  # the code of a level that is unseen, or was too rare to keep
_LEVELS_IN_ALL, _FEWEST_LEVELS, _MOST_LEVELS = 1024, 16, 256
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_GAP_TEXTS = frozenset({"None", "nan", "NaN", "<NA>", "NaT"})


def as_table(X: Table) -> Any:
    """A frame, a sparse matrix or a Dask array as it is; anything else as a NumPy matrix."""
    if is_dask_array(X) and is_out_of_core(X):
        return Blocks(X).source
    if nw.dependencies.is_dask_dataframe(X) or nw.dependencies.is_polars_lazyframe(X):
        X = X.compute() if hasattr(X, "compute") else X.collect()
    X = inputs.unmasked(X)
    if sparse.issparse(X) or (as_frame(X) is not None and 0 not in X.shape):
        inputs.check_structure(X)
        is_swapped = sparse.issparse(X) and not X.dtype.isnative  # SciPy cannot index such rows
        return X.astype(X.dtype.newbyteorder()) if is_swapped else X
    # From a list, NumPy would turn the numbers and gaps beside a text into texts.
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


def find_categories(table: Any, declared: Any) -> Categories:
    """The commonest levels of each column that holds text, or else that `declared` lists."""
    names = column_names(table)
    chosen = None if isinstance(declared, str) else _positions(declared, names)
    if not chosen and is_numeric(table):
        return [None] * len(names)
    columns = _columns(table)
    if chosen is None:
        chosen = {j for j, column in enumerate(columns) if _is_text(column)}
    most = int(np.clip(_LEVELS_IN_ALL // max(len(chosen), 1), _FEWEST_LEVELS, _MOST_LEVELS))
    categories: Categories = [None] * len(names)
    for j in chosen:
        with _naming(names[j]):
            categories[j] = _commonest(_texts(columns[j]), most)
    return categories


def read_table(table: Any, categories: Categories) -> Rows:
    """A table of the right width as floats, among which only a dense matrix may have NaN."""
    if all(levels is None for levels in categories) and is_numeric(table):
        if sparse.issparse(table):
            return inputs.tidy(check_array(table, **inputs.ARRAY_OPTIONS))
        matrix = as_floats("X", np.asarray(table))
    else:
        matrix = np.empty(table.shape)
        for j, (name, column) in enumerate(zip(column_names(table), _columns(table), strict=True)):
            with _naming(name):
                levels = categories[j]
                matrix[:, j] = _numbers(column) if levels is None else _codes(column, levels)
    if np.isnan(magnitude(matrix)) and np.isinf(matrix).any():
        row, j = np.argwhere(np.isinf(matrix))[0]
        raise ValueError(
            f"X contains infinity (see row {row}, column {column_names(table)[j]!r}). Write a gap as NaN."
        )
    return matrix


def as_frame(table: Any) -> Any:
    """A data frame of any library as one of narwhals'; None for anything else."""
    if isinstance(table, np.ndarray) or not nw.dependencies.is_into_dataframe(table):
        return None
    return nw.from_native(table, eager_only=True)


def column_names(table: Any) -> list[Any]:
    """A frame's names, or a matrix's positions."""
    frame = as_frame(table)
    return list(range(table.shape[1])) if frame is None else frame.columns


def is_numeric(table: Any) -> bool:
    """Whether NumPy reads the whole table as numbers."""
    if (frame := as_frame(table)) is None:
        return table.dtype.kind in "fiub"
    kinds = frame.schema.dtypes()
    return all(kind.is_numeric() for kind in kinds) and np.asarray(table).dtype.kind in "fiu"


def _columns(table: Any) -> list[Any]:
    frame = as_frame(table)
    return list(dense(table).T if frame is None else frame.iter_columns())


def _positions(declared: Any, names: Sequence[Any]) -> set[int]:
    """The columns that a mask, some positions or some names pick."""
    picks = np.asarray([] if declared is None else declared)
    if picks.dtype.kind == "b" and picks.shape == (len(names),):
        return set(np.flatnonzero(picks).tolist())
    known = range(len(names)) if picks.dtype.kind in "iu" else names
    if picks.ndim != 1 or picks.dtype.kind == "b":
        raise ValueError(f"As a mask, categorical_features needs the shape ({len(names)},).")
    if unknown := [pick for pick in picks.tolist() if pick not in known]:
        raise ValueError(f"categorical_features lists {unknown}, but X has no such columns.")
    return {known.index(pick) for pick in picks.tolist()}


@contextmanager
def _naming(column: Any) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Column {column!r} of X cannot be read: {error}") from error


def _cells(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column.to_list()


def _is_text(column: Any) -> bool:
    if isinstance(column, nw.Series) and column.dtype != nw.Object and column.dtype != nw.String:
        return column.dtype in (nw.Categorical, nw.Enum)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub":
        return False
    texts = {cell for cell in _cells(column) if isinstance(cell, str | bytes)}
    try:  # measurements that were left as text are no levels
        return bool(texts) and all([float(text).is_integer() for text in texts])  # noqa: C419
    except ValueError:
        return True


def _is_gap(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in _GAP_TEXTS


def _text(cell: Any) -> str | None:
    """A level's name. 3.0 is "3", since one gap makes a column of integers one of floats."""
    if _is_gap(cell):
        return None
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell) if is_whole else cell)


def _texts(column: Any) -> list[str | None]:
    cells = _cells(column)
    text_of = {cell: _text(cell) for cell in set(cells)}
    return [text_of[cell] for cell in cells]


def _commonest(texts: list[str | None], most: int) -> Array:
    counts = Counter(text for text in texts if text is not None)
    # Among many levels, one that occurs once is more like an id than a kind of row.
    least = 1 if len(counts) <= _FEWEST_LEVELS else 2
    ranked = sorted(counts, key=lambda text: (-counts[text], text))[:most]
    return np.array(sorted(text for text in ranked if counts[text] >= least), dtype=object)


def _codes(column: Any, levels: Array) -> list[float]:
    code_of = {None: np.nan} | {text: code for code, text in enumerate(levels.tolist())}
    return [code_of.get(text, OTHER_LEVEL) for text in _texts(column)]


def _numbers(column: Any) -> Array:
    if isinstance(column, nw.Series) and getattr(column.dtype, "time_zone", None):
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    values = column if isinstance(column, np.ndarray) else column.to_numpy()
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind in "mM":
        elapsed = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return elapsed / np.timedelta64(1, "s")
    return np.array([_number(cell) for cell in values.tolist()])


def _number(cell: Any) -> float:
    if isinstance(cell, Real):
        return float(cell)
    if _is_gap(cell):
        return np.nan
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    if isinstance(cell, time):
        cell = datetime.combine(_EPOCH, cell)
    if isinstance(cell, datetime):
        cell = cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH
    elif isinstance(cell, date):
        cell = cell - _EPOCH.date()
    return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
