"""How the models of earlier releases read a table, which they still do."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml._columns.blocks import Block, Categorical, Dates, Numbers
from fastml._columns.cells import NULLS, Column, Columns
from fastml._columns.dates import EPOCH, elapsed, parse_moments
from fastml._columns.notation import Notation
from fastml._columns.numbers import parse_numbers
from fastml._columns.reader import TableReader, checked_matrix, plain_matrix
from fastml._numerics.scaling import dense
from fastml._numerics.tables import OTHER_LEVEL, as_frame, column_names, is_numeric
from fastml._typing import Array, Rows

_is_currency = re.compile("usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|rs|kr").fullmatch


@dataclass(eq=False)
class OpenReader(TableReader, tag="reader", fields=("width", "blocks")):
    """Its fit left some notation open, so the cells of each query complete its plans."""

    def read_columns(self, columns: Any, n_rows: int, notation: Notation) -> Array:
        own = {block.position: columns[block.position] for block in self.used}
        shown = replace(notation, columns=list(own.values()))
        plans = {b.position: completed(b, own[b.position], shown) for b in self.used}
        reader = TableReader(self.width, list((self._by_position | plans).values()))
        reader.sources = self.sources
        return reader.read_columns(own, n_rows, notation)

    def _read_row(self, table: Any, notation: Notation) -> Array:
        return self.read_columns(Columns(table), 1, notation)


def completed(block: Block, column: Column, notation: Notation) -> Any:
    """An earlier release's plan, with what the column and its table show of their notation."""
    if isinstance(block, Dates) and column.kind == "O" and column.filled:
        moments = parse_moments(column.filled_cells)
        order = block.order if moments.is_ambiguous.any() else None
        takes_words = bool(block.gap_words or moments.is_read.any())
        return replace(block, order=order or notation.order_of(moments), takes_words=takes_words)
    if not isinstance(block, Numbers) or column.kind == "m":
        return block
    if column.kind == "M":
        return Dates(block.position, None)
    if column.kind == "O" and column.filled:
        parsed = parse_numbers(column.filled_cells)
        unit = block.unit or min(filter(_is_currency, parsed.units), default=None)
        parsed = parsed.in_unit(unit)
        mark = replace(notation, decimal=notation.decimal or block.decimal).mark_of(parsed)
        block = replace(block, decimal=mark, unit=unit, has_thousands=mark is not None)
        block.takes_words = bool(block.gap_words or parsed.is_read.any())
        bare = parsed.under(mark)[0][parsed.units == ""]
    else:
        bare = np.empty(0) if column.kind == "O" else column.data
    if block.largest_share is None:
        return block
    if (abs(bare) > max(1, 2 * block.largest_share)).any():  # 12 has lost its sign
        return replace(block, bare_factor=0.01)
    return replace(block, largest_share=None)


@dataclass(eq=False)
class LiteralReader(OpenReader, tag="literal reader", fields=("width", "blocks")):
    """In formats 1 and 2, a category matches only its exact text. Other cells must be typed."""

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

    @cached_property
    def sources(self) -> Array:
        """A column with no common category has its place too."""
        return np.arange(self.width)

    @property
    def n_outputs(self) -> int:
        return self.width


def _is_null(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in NULLS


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
        return elapsed(values)
    return np.array([_number(cell) for cell in values.tolist()])


def _number(cell: Any) -> float:
    if isinstance(cell, Real):
        return float(cell)
    if _is_null(cell):
        return np.nan
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    if isinstance(cell, time):
        cell = datetime.combine(EPOCH, cell)
    if isinstance(cell, datetime):
        cell = cell.replace(tzinfo=cell.tzinfo or UTC) - EPOCH
    elif isinstance(cell, date):
        cell = cell - EPOCH.date()
    return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
