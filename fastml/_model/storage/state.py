"""An estimator's versioned state, which files and pickles share.

It names nothing private: parameters and fitted attributes go by their public names, and the rest
by the stable names in the class's `_stored` and in each part's tag and fields.
"""

from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse

from fastml._model.storage.archive import FORMAT_VERSION
from fastml._model.storage.legacy import format_1, format_2, format_3
from fastml._model.stored import Stored

State = dict[str, Any]


def is_fitted_name(name: str) -> bool:
    """Whether an estimator's attribute is fitted state, public or private."""
    return name.endswith("_") and not name.startswith("__")


def capture(model: Any) -> State:
    """The state, as plain containers. "other" has what scikit-learn or the user attached."""
    rest = dict(vars(model))
    parameters = {
        name: rest.pop(name) for name in signature(type(model)).parameters if name in rest
    }
    stored = {name: rest.pop(home) for name, home in model._stored.items() if home in rest}
    public = [name for name in rest if is_fitted_name(name) and not name.startswith("_")]
    attributes = {name: rest.pop(name) for name in public}
    return {
        "format_version": FORMAT_VERSION,
        "parameters": parameters,
        "attributes": attributes,
        "stored": {name: _flattened(part) for name, part in stored.items()},
        "other": rest,
    }


def restore(model: Any, state: State) -> None:
    """Fill a blank estimator from the state of this or any earlier format."""
    if "format_version" not in state:
        state = format_1.migrate(state, type(model))
    if state["format_version"] == 2:
        state = format_2.migrate(state, type(model))
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {state['format_version']}, which is newer than this "
            f"fastml's {FORMAT_VERSION}. Upgrade fastml to open it."
        )
    state = format_3.migrate(state, type(model))
    declared = signature(type(model)).parameters.values()
    later_parameters = {
        each.name: each.default for each in declared if each.default is not each.empty
    }
    stored = {model._stored[name]: _rebuilt(part) for name, part in state["stored"].items()}
    vars(model).update(
        later_parameters | state["parameters"] | state["attributes"] | stored | state["other"]
    )


def _flattened(value: Any) -> Any:
    if isinstance(value, Stored):
        fields = {name: _flattened(item) for name, item in value.to_fields().items()}
        return {"tag": value.tag, "fields": fields}
    return [_flattened(item) for item in value] if isinstance(value, list) else value


def _rebuilt(value: Any) -> Any:
    match value:
        case {"tag": str(tag), "fields": dict(fields)}:
            names = (name for name in fields if name != format_3.UNREAD_FIELDS.get(tag))
            return Stored.from_fields(tag, {name: _rebuilt(fields[name]) for name in names})
        case list():
            return [_rebuilt(item) for item in value]
    # Dask unpickles an array wherever it falls in a message, but kernels need it aligned.
    arrays = [value.data, value.indices, value.indptr] if sparse.issparse(value) else [value]
    is_aligned = all(each.flags.aligned for each in arrays if isinstance(each, np.ndarray))
    return value if is_aligned else value.copy()
