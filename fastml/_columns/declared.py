"""The types that a user gives to columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastml._columns.inference import TYPES
from fastml._data.checks import is_count


def declared_types(
    names: Sequence[Any], column_types: Any, categorical_features: Any
) -> dict[int, str]:
    """Each declared column's type, by position. `column_types` has the last word."""
    listed = [] if isinstance(categorical_features, str) else _listed(categorical_features, names)
    types = dict.fromkeys(listed, "level")
    if isinstance(column_types, Mapping):
        place = {name: position for position, name in enumerate(names)}
        for column, kind in column_types.items():
            if not (isinstance(kind, str) and kind in (*TYPES, "vector")):
                raise ValueError(f"column_types gives {column!r} the type {kind!r}; use one of {TYPES}.")
            if column not in place and not (is_count(column, 0) and column < len(names)):
                raise ValueError(f"column_types lists {column!r}, but X has no such column.")
            types[int(place.get(column, column))] = "number" if kind == "vector" else kind
    return types


def _listed(declared: Any, names: Sequence[Any]) -> list[int]:
    """The columns that a mask, some positions or some names pick."""
    picks = np.asarray([] if declared is None else declared)
    if picks.dtype.kind == "b" and picks.shape == (len(names),):
        return np.flatnonzero(picks).tolist()
    known = range(len(names)) if picks.dtype.kind in "iu" else names
    if picks.ndim != 1 or picks.dtype.kind == "b":
        raise ValueError(f"As a mask, categorical_features needs the shape ({len(names)},).")
    if unknown := [pick for pick in picks.tolist() if pick not in known]:
        raise ValueError(f"categorical_features lists {unknown}, but X has no such columns.")
    return [known.index(pick) for pick in picks.tolist()]
