"""Values as JSON trees, with their arrays beside them. docs/saving.md describes the forms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from fastml._numerics.checks import check_compressed
from fastml._typing import Array


@dataclass
class TreeWriter:
    """Encodes plain data, and hands anything else, with its name, to `write_object`."""

    write_object: Callable[["TreeWriter", Any, str], Any]
    arrays: list[Array] = field(default_factory=list)

    def write(self, value: Any, name: str) -> Any:
        """The tree of one value."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.write(item, name) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            if value.keys() == {"tag", "fields"} and isinstance(value["fields"], dict):
                return {"tag": value["tag"], "fields": self.write_all(value["fields"])}
            return {"dict": self.write_all(value)}
        if isinstance(value, dict):
            return {"items": self.write([list(item) for item in value.items()], name)}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape]
            return {"csr": self.write(parts, name)}
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.kind in "OT":
                return {"objects": self.write(array.tolist(), name)}
            self.arrays.append(array)
            return {"array": len(self.arrays) - 1}
        return self.write_object(self, value, name)

    def write_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The tree of each named value."""
        return {name: self.write(value, name) for name, value in values.items()}


@dataclass
class TreeReader:
    """Decodes plain data, and hands any other form to `read_object`."""

    read_object: Callable[["TreeReader", dict[str, Any]], Any]
    arrays: dict[int, Array]

    def read(self, tree: Any) -> Any:
        """The value of one tree."""
        match tree:
            case list():
                return [self.read(item) for item in tree]
            case {"tuple": list(items)}:
                return tuple(self.read(items))
            case {"dict": dict(items)}:
                return self.read_all(items)
            case {"items": list(items)}:
                return dict(self.read(items))
            case {"tag": str(tag), "fields": dict(fields)}:
                return {"tag": tag, "fields": self.read_all(fields)}
            case {"array": int(number)}:
                return self.arrays.pop(number)  # once, or a small file could name a large model
            case {"objects": list(items)}:
                return _objects(items)
            case {"csr": list(parts)}:
                return _csr(*self.read(parts))
            case dict():
                return self.read_object(self, tree)
        return tree

    def read_all(self, trees: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each named tree."""
        return {name: self.read(tree) for name, tree in trees.items()}


def _objects(items: list[Any]) -> Array:
    cells = [cell for item in items for cell in (item if isinstance(item, list) else [item])]
    if any(isinstance(cell, list | dict) for cell in cells):
        raise ValueError("an array of labels holds something else")
    return np.array(items, dtype=object)


def _csr(values: Any, columns: Any, starts: Any, shape: Any) -> Any:
    flat = all(
        isinstance(part, np.ndarray) and part.ndim == 1 for part in (values, columns, starts)
    )
    if not flat or len(shape) != 2 or len(starts) != shape[0] + 1:
        raise ValueError("a sparse matrix's parts do not match")
    matrix = sparse.csr_array((values, columns, starts), shape=shape)
    check_compressed(matrix)
    return matrix
