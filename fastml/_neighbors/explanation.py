"""Explaining a predictor's distances, whatever was given as its `learner`."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastml._columns.reader import plain_matrix
from fastml._data.columns import as_frame, as_table, is_numeric
from fastml._maps.shares import distance_shares
from fastml._neighbors.learners import unfrozen
from fastml._typing import Array, Rows, Table
from fastml.base import Learner


def explained(model: Any, X: Table, Y: Table) -> Array:
    """Each input column's share of the distance from row i of X to row i of Y."""
    learner = unfrozen(model.learner_)
    if isinstance(learner, Learner):
        return learner._explain(learner._rows_to_explain(X), learner._rows_to_explain(Y))
    tables = as_table(X), as_table(Y)
    for table in tables:
        model._check_columns(table)
        if not is_numeric(table):
            raise ValueError(
                f"Through a {type(learner).__name__}, explain takes only columns of numbers. The "
                "default learner explains levels, text and dates too."
            )
    frame, width = as_frame(tables[0]), model.n_features_in_

    def place(rows: Rows) -> Rows:
        if frame is not None:  # whose columns a step may select by name
            cells = dict(zip(frame.columns, rows.T, strict=True))
            rows = nw.from_dict(cells, backend=frame.implementation).to_native()
        return model._points(rows)

    A, B = map(plain_matrix, tables)
    return distance_shares(A, B, np.arange(width), width, place, model._metric)
