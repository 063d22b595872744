"""Cells that each hold a list of numbers, such as an embedding."""

import re
from typing import Any

import numpy as np

from fastml._columns.cells import Column
from fastml._columns.doubts import Doubt, DoubtError, quoted
from fastml._typing import Array

_BRACKETED = re.compile(r"\[[-+.,\s\deEna]+\]").fullmatch  # as a CSV file has a list


def vector_width(column: Column) -> int | None:
    """The length of the column's cells, if all but the gaps are lists of so many numbers."""
    width = None
    for cell in column.data if column.kind == "O" else ():
        if not column.is_gap(cell):
            vector = _vector(cell)
            if vector is None or not len(vector) or len(vector) != (width or len(vector)):
                return None
            width = len(vector)
    return width


def read_vectors(column: Column, width: int) -> Array:
    """A row of numbers for each cell, or of NaN for a gap."""
    matrix = np.full((len(column), width), np.nan)
    for row, cell in enumerate(column.data):
        if not column.is_gap(cell):
            vector = _vector(cell)
            if vector is None or len(vector) != width or np.isinf(vector).any():
                problem = f"{quoted(cell)} is not a list of {width} finite numbers"
                raise DoubtError([Doubt(column.name, row, problem, "cell")])
            matrix[row] = vector
    return matrix


def _vector(cell: Any) -> Array | None:
    if isinstance(cell, str) and _BRACKETED(cell):
        cell = cell[1:-1].replace(",", " ").split()
    elif not isinstance(cell, list | tuple | np.ndarray) or any(
        isinstance(x, str) for x in cell[:1]
    ):
        return None
    try:
        vector = np.asarray(cell, float)
    except (TypeError, ValueError):
        return None
    return vector if vector.ndim == 1 else None
