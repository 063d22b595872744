"""How models of formats 1 and 2 read a table, which they still do."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml._columns.blocks import Categorical, ColumnPart
from fastml._columns.reader import Lookup, TableReader, checked_matrix, plain_matrix
from fastml._numerics.scaling import dense
from fastml._numerics.tables import OTHER_LEVEL, as_frame, column_names, is_numeric
from fastml._typing import Array, Rows

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NULLS = frozenset({"None", "nan", "NaN", "<NA>", "NaT"})


@dataclass(eq=False)
class LiteralReader(TableReader, tag="literal reader", fields=("width", "blocks")):
    """A category matches only its exact text, and any other cell must be a number or a moment."""

    def read(self, table: Any, decimal: str | None = None, date_order: str | None = None) -> Rows:
        if not self.blocks and is_numeric(table):
            return plain_matrix(table)
        frame, names, matrix = as_frame(table), column_names(table), np.empty(table.shape)
        for at, column in enumerate(dense(table).T if frame is None else frame.iter_columns()):
            try:
                if isinstance(block := self.block(at), Categorical):
                    matrix[:, at] = _codes(column, block.levels)
                else:
                    matrix[:, at] = _numbers(column)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Column {names[at]!r} of X cannot be read: {error}") from error
        return checked_matrix(matrix, table)

    def lookup(self, block: Categorical) -> Lookup:
        """Only the exact texts. The empty one stands for a null, which a graph's input lacks."""
        codes = {"": np.nan} | {text: code for code, text in enumerate(block.levels.tolist())}
        part = ColumnPart(block, np.array([*codes.values(), OTHER_LEVEL])[:, None])
        return Lookup(np.array([*codes], object), np.arange(len(codes)), part)

    @property
    def sources(self) -> Array:
        """A column with no common category has its place too."""
        return np.arange(self.width)

    @property
    def n_outputs(self) -> int:
        return self.width


def _is_null(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in _NULLS


def _text(cell: Any) -> str | None:
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return None if _is_null(cell) else str(int(cell) if is_whole else cell)


def _codes(column: Any, levels: Array) -> list[float]:
    cells = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    code_of = {None: np.nan} | {text: code for code, text in enumerate(levels.tolist())}
    codes = {cell: code_of.get(_text(cell), OTHER_LEVEL) for cell in set(cells)}
    return [codes[cell] for cell in cells]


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
    if _is_null(cell):
        return np.nan
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    if isinstance(cell, time):
        cell = datetime.combine(_EPOCH, cell)
    if isinstance(cell, datetime):
        cell = cell.replace(tzinfo=cell.tzinfo or UTC) - _EPOCH
    elif isinstance(cell, date):
        cell = cell - _EPOCH.date()
    return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
