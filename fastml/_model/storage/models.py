"""Estimators to and from files."""

import os
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, BinaryIO

from sklearn.frozen import FrozenEstimator

from fastml._core.notices import warn
from fastml._model.storage import archive, state
from fastml._model.storage.legacy import format_1, format_3
from fastml._model.storage.tree import TreeReader, TreeWriter

# These steer only a fit, so a model is whole without them.
_FIT_ONLY = ("callback", "cv", "random_state")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator."""
    writer = TreeWriter(_write_estimator)
    archive.write(path, writer.write(model, "model"), writer.arrays)


def read(stream: BinaryIO, find_class: Callable[[str], type], is_mapped: bool) -> Any:
    """What a file holds. No estimator is constructed but those that `find_class` gives."""
    version, tree, arrays = archive.read(stream, is_mapped)
    read_object = _read_format_1 if version == 1 else partial(_read_estimator, version)
    return TreeReader(partial(read_object, find_class), arrays).read(tree)


def _write_estimator(writer: TreeWriter, model: Any, name: str) -> dict[str, Any]:
    if isinstance(model, FrozenEstimator):
        return {"frozen": writer.write(model.estimator, name)}
    if isinstance(model, type) or not hasattr(type(model), "_saved_name"):
        what = "a callable" if callable(model) else f"a {type(model).__name__}"
        raise ValueError(
            f"Cannot save this model: its {name} is {what}, and a model file holds no code, only "
            "arrays, JSON and fastml's own classes. Use a built-in choice, or pickle the model."
        )
    captured = state.capture(model)
    for private in filter(state.is_fitted_name, captured["other"]):
        raise ValueError(
            f"Cannot save this model: a file holds a {type(model).__name__}'s map and public "
            f"attributes, and {private} is neither. Give it a public name, or pickle the model."
        )
    return {
        "estimator": model._saved_name,
        "parameters": _write_parameters(writer, type(model), captured["parameters"]),
        "attributes": writer.write_all(captured["attributes"]),
        "stored": writer.write_all(captured["stored"]),
        "output": captured["other"].get("_sklearn_output_config", {}).get("transform"),
    }


def _write_parameters(writer: TreeWriter, kind: type, parameters: dict[str, Any]) -> dict[str, Any]:
    trees = {}
    for name, value in parameters.items():
        try:
            trees[name] = writer.write(value, name)
        except ValueError:
            if name not in _FIT_ONLY:
                raise
            trees[name] = default = signature(kind).parameters[name].default
            warn(
                f"{name} is not plain data, so it is saved as {default!r}. The fitted model is "
                "not affected."
            )
    return trees


def _read_estimator(
    version: int, find_class: Callable[[str], type], reader: TreeReader, tree: Any
) -> Any:
    if "frozen" in tree:
        return FrozenEstimator(reader.read(tree["frozen"]))
    if "estimator" not in tree:
        raise ValueError("it holds a value of an unknown kind")
    kind = find_class(tree["estimator"])  # first, since its module brings the maps that it uses
    parts = {part: reader.read_all(tree[part]) for part in ("parameters", "attributes", "stored")}
    _check_names(kind, parts["parameters"], parts["attributes"])
    versioned = parts | {"format_version": version, "other": {}}
    return _estimator(kind, versioned, tree["output"])


def _read_format_1(find_class: Callable[[str], type], reader: TreeReader, tree: Any) -> Any:
    """Format 1 holds the same attributes as a pickle of its time, and migrates as one does."""
    name, parameters, fitted = format_1.unpack(tree)
    if name in format_1.PARTS:
        return format_1.Part(reader.read_all(parameters))
    kind = find_class(name)
    _check_names(kind, parameters, fitted)
    return _estimator(kind, reader.read_all(parameters | fitted), tree.get("output"))


def _check_names(kind: type, parameters: dict[str, Any], fitted: dict[str, Any]) -> None:
    if parameters.keys() - signature(kind).parameters.keys() - format_3.retired_parameters(kind):
        raise ValueError(f"it sets a parameter that this fastml's {kind.__name__} does not have")
    if not all(state.is_fitted_name(name) for name in fitted):
        raise ValueError("it sets an attribute that is not fitted state")


def _estimator(kind: type, saved: state.State, output: Any) -> Any:
    model: Any = object.__new__(kind)
    state.restore(model, saved)
    return model.set_output(transform=output) if output in ("pandas", "polars") else model
