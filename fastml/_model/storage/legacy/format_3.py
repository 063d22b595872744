"""What some models of format 3, or migrated to it, hold and this fastml no longer has."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np

from fastml._model.storage.legacy.format_1 import is_kind

# By tag. "known" held the training rows' cross-fitted values.
UNREAD_FIELDS = {"reader": "known", "literal reader": "known"}


def retired_parameters(kind: type) -> set[str]:
    """The parameters that a stored estimator of this class may set, though the class lacks them."""
    if not is_kind(kind, "AutoMetric"):
        return set()
    return {"categorical_features"} - signature(kind).parameters.keys()


def migrate(state: dict[str, Any], kind: type) -> dict[str, Any]:
    """The state, with the columns in `categorical_features` listed in `column_types` instead."""
    if not retired_parameters(kind):
        return state
    parameters = dict(state["parameters"])
    if levels := dict.fromkeys(_listed(parameters.pop("categorical_features", None)), "level"):
        types = parameters.get("column_types")  # which had the last word
        parameters["column_types"] = levels | dict(types) if isinstance(types, Mapping) else levels
    return state | {"parameters": parameters}


def _listed(columns: Any) -> list[Any]:
    """The names or positions in a list or a mask. "auto", "from_dtype" and None list none."""
    if columns is None or isinstance(columns, str):
        return []
    picks = np.asarray(columns)
    return (np.flatnonzero(picks) if picks.dtype.kind == "b" else picks.ravel()).tolist()
