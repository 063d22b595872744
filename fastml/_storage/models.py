"""Models as JSON trees with arrays beside them. docs/saving.md describes the format.

Class names, parameter names, fitted attributes and the fields of their dataclasses are all
part of that format: renaming one needs a new format version and a migration here.
"""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse

from fastml._storage import archive
from fastml._typing import Array

# These steer only a fit, so a model is whole without them.
_FIT_ONLY = ("callback", "cv", "random_state")


def is_fitted_name(name: str) -> bool:
    """Whether an estimator's attribute is fitted state, public or private."""
    return name.endswith("_") and not name.startswith("__")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator."""
    arrays: list[Array] = []
    archive.write(path, _encode(model, arrays, "model"), arrays)


def _encode(value: Any, arrays: list[Array], name: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": _encode_all(value, arrays)}
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape]
        return {"csr": _encode(parts, arrays, name)}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "OT":
            return {"objects": _encode(array.tolist(), arrays, name)}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    if type(value).__module__.startswith("fastml._"):
        return _encode_object(value, arrays)
    what = "a callable" if callable(value) else f"a {type(value).__name__}"
    raise ValueError(
        f"Cannot save this model: its {name} is {what}, and a model file holds no code, only "
        "arrays, JSON and fastml's own classes. Use a built-in choice, or pickle the model."
    )


def _encode_all(values: Mapping[str, Any], arrays: list[Array]) -> dict[str, Any]:
    return {name: _encode(value, arrays, name) for name, value in values.items()}


def _encode_object(value: Any, arrays: list[Array]) -> dict[str, Any]:
    parameters, fitted = {}, {}
    for name, declared in signature(type(value)).parameters.items():
        try:
            parameters[name] = _encode(getattr(value, name), arrays, name)
        except ValueError:
            if name not in _FIT_ONLY:
                raise
            parameters[name] = declared.default
            warnings.warn(
                f"{name} is not plain data, so it is saved as {declared.default!r}. The fitted "
                "model is not affected.",
                stacklevel=2,
            )
    if not dataclasses.is_dataclass(value):
        fitted = {name: item for name, item in vars(value).items() if is_fitted_name(name)}
    name = type(value).__name__
    tree = {"class": name, "parameters": parameters, "fitted": _encode_all(fitted, arrays)}
    output = getattr(value, "_sklearn_output_config", {}).get("transform")  # from set_output
    return tree | {"output": output} if output else tree


def decode(tree: Any, arrays: dict[int, Array], classes: Mapping[str, type]) -> Any:
    """Rebuild a value. Nothing but the given classes is ever constructed."""

    def again(branch: Any) -> Any:
        return decode(branch, arrays, classes)

    match tree:
        case list():
            return [again(item) for item in tree]
        case {"tuple": list(items)}:
            return tuple(again(items))
        case {"dict": dict(items)}:
            return {name: again(item) for name, item in items.items()}
        case {"array": int(number)}:
            return arrays.pop(number)  # once, so that a small file cannot name a large model
        case {"objects": list(items)}:
            cells = [
                cell for item in items for cell in (item if isinstance(item, list) else [item])
            ]
            if any(isinstance(cell, list | dict) for cell in cells):
                raise ValueError("an array of labels holds something else")
            return np.array(items, dtype=object)
        case {"csr": list(parts)}:
            return _csr(*again(parts))
        case {"class": str(name), "parameters": dict(parameters), "fitted": dict(fitted)}:
            if name not in classes:
                raise ValueError(f"it holds a {name[:50]!r}, which this fastml does not have")
            if not all(map(is_fitted_name, fitted)):
                raise ValueError("it sets an attribute that is not fitted state")
            value = classes[name](**again({"dict": parameters}))
            vars(value).update(again({"dict": fitted}))
            if tree.get("output") in ("pandas", "polars"):
                value.set_output(transform=tree["output"])
            return value
        case dict():
            raise ValueError("it holds a value of an unknown kind")
    return tree


def _csr(values: Any, columns: Any, starts: Any, shape: Any) -> Any:
    flat = all(
        isinstance(part, np.ndarray) and part.ndim == 1 for part in (values, columns, starts)
    )
    if not flat or len(shape) != 2 or len(starts) != shape[0] + 1:
        raise ValueError("a sparse matrix's parts do not match")
    matrix = sparse.csr_array((values, columns, starts), shape=shape)
    matrix.check_format(full_check=True)
    return matrix
