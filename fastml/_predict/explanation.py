"""Explaining a predictor's distances, whatever was given as its `learner`."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml._columns.cells import Columns
from fastml._columns.reader import plain_matrix
from fastml._model.maps.shares import distance_shares
from fastml._numerics.tables import as_frame, as_table, is_numeric
from fastml._predict.learners import unfrozen
from fastml._typing import Array, Rows, Table
from fastml.base import Learner


def explained(model: Any, X: Table, Y: Table) -> Array:
    """Each input column's share of the distance from row i of X to row i of Y."""
    learner = unfrozen(model.learner_)
    if isinstance(learner, Learner):
        return learner._explain(learner._check_rows(X), learner._check_rows(Y))
    tables = as_table(X), as_table(Y)
    for table in tables:
        model._check_columns(table)
    A, B, to_table = (_as_numbers if all(map(is_numeric, tables)) else _as_sources)(*tables)
    width = model.n_features_in_
    return distance_shares(
        A, B, np.arange(width), width, lambda rows: model._points(to_table(rows)), model._metric
    )


def _as_numbers(X: Table, Y: Table) -> tuple[Rows, Rows, Callable[[Rows], Table]]:
    """Two tables as matrices, and the way back for rows that mix their cells."""
    frame = as_frame(X)

    def to_table(rows: Rows) -> Table:
        if frame is None:
            return rows
        cells = dict(zip(frame.columns, rows.T, strict=True))  # a step may select them by name
        return nw.from_dict(cells, backend=frame.implementation).to_native()

    return plain_matrix(X), plain_matrix(Y), to_table


def _as_sources(X: Table, Y: Table) -> tuple[Rows, Rows, Callable[[Rows], Table]]:
    """Two tables of any cells as matrices: a cell becomes the first row's number that has it."""
    both: Any = _stacked(X, Y)
    columns = Columns(nw.to_native(both, pass_through=True))
    firsts = [np.unique(each.codes, return_index=True)[1][each.codes] for each in columns]
    A, B = np.split(np.column_stack(firsts), [X.shape[0]])

    def to_table(rows: Array) -> Table:
        sources = rows.astype(np.int64)
        if isinstance(both, np.ndarray):
            return np.take_along_axis(both, sources, axis=0)
        cells = {
            name: nw.maybe_reset_index(both.get_column(name)[own])
            for name, own in zip(both.columns, sources.T, strict=True)
        }
        return nw.from_dict(cells).to_native()

    return A, B, to_table


def _stacked(X: Table, Y: Table) -> Any:
    """One table of both, with types that hold the cells of either."""
    first, second = as_frame(X), as_frame(Y)
    if first is None or second is None:
        return np.vstack([X, Y], dtype=object)
    if any(frame.implementation.is_pandas() for frame in (first, second)):  # which finds the types
        return nw.concat([nw.from_native(frame.to_pandas()) for frame in (first, second)])
    wider = [
        nw.col(name).cast(_widest(kind, second.schema[name]))
        for name, kind in first.schema.items()
        if kind != second.schema[name]
    ]
    return nw.concat([frame.with_columns(wider) for frame in (first, second)])


def _widest(*kinds: Any) -> Any:
    if nw.String not in kinds and any(kind.is_numeric() for kind in kinds):
        return nw.Float64
    return nw.Datetime if all(kind.is_temporal() for kind in kinds) else nw.String
