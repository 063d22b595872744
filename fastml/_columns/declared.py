"""What a user says of the columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._columns import TYPES
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import AUTO, Rule


def _are_types(value: Any) -> bool:
    # With "vector", a model's `column_types_` can be passed back.
    return isinstance(value, Mapping) and all(
        isinstance(kind, str) and kind in (*TYPES, "vector") for kind in value.values()
    )


COLUMN_TYPES = AUTO | Rule(_are_types, f"a dict from columns to any of {TYPES}")


class Declared(NamedTuple):
    """Some columns' types by position, and how the table writes numbers and dates."""

    types: Mapping[int, str] = {}
    finds_levels: bool = True  # among the other columns
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def of(
        cls,
        names: Sequence[Any],
        column_types: Any = "auto",
        categorical_features: Any = "auto",
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> Self:
        """An estimator's parameters, of which `column_types` has the last word."""
        finds_levels = isinstance(categorical_features, str)
        types = {} if finds_levels else dict.fromkeys(_listed(categorical_features, names), "level")
        if isinstance(column_types, Mapping):
            place = {name: position for position, name in enumerate(names)}
            for column, kind in column_types.items():
                if column not in place and not (is_count(column, 0) and column < len(names)):
                    raise ValueError(f"column_types lists {column!r}, but X has no such column.")
                position = place[column] if column in place else int(column)
                types[position] = "number" if kind == "vector" else kind
        return cls(types, finds_levels, decimal, date_order)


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
