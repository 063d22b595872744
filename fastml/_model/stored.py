"""The parts of a fitted model, each stored under a tag and named fields."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from fastml._numerics.checks import check_values

_BY_TAG: dict[str, type["Stored"]] = {}


class Stored:
    """A dataclass that files and pickles hold by its `tag`, whatever the code calls it.

    Declare it as ``class Part(Stored, tag="part", fields=("first", "second"))``. `fields` gives
    the stored name of each of the dataclass's fields, in order. A released tag or field never
    changes; a field that is added later goes last, with a default.
    """

    tag: ClassVar[str]
    _stored_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, tag: str | None = None, fields: tuple[str, ...] = ()) -> None:
        if tag is not None:
            cls.tag, cls._stored_names = tag, fields
            _BY_TAG[tag] = cls

    def to_fields(self: Any) -> dict[str, Any]:
        """The values, by their stored names."""
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return dict(zip(self._stored_names, values, strict=True))

    @staticmethod
    def from_fields(tag: str, fields: Mapping[str, Any]) -> "Stored":
        """The part with this tag. Only the tagged classes are ever constructed."""
        if tag not in _BY_TAG:
            raise ValueError(f"it holds a {tag[:50]!r}, which this fastml does not have")
        kind: Any = _BY_TAG[tag]
        names = (field.name for field in dataclasses.fields(kind))
        attribute = dict(zip(kind._stored_names, names, strict=True))
        if unknown := fields.keys() - attribute.keys():
            raise ValueError(f"its {tag} has a field {min(unknown)[:50]!r} that is not known")
        return kind(**{attribute[name]: value for name, value in fields.items()})


def expect(
    name: str,
    array: Any,
    *shape: int | None,
    indices_below: int | None = None,
    may_be_sparse: bool = False,
) -> None:
    """Require a finite float array, or one of indices, of a shape in which None is any size."""
    is_array = isinstance(array, np.ndarray) or (may_be_sparse and sparse.issparse(array))
    if not (
        is_array
        and array.ndim == len(shape)
        and all(0 < size == (want or size) for size, want in zip(array.shape, shape, strict=True))
    ):
        raise ValueError(f"its {name} has the wrong shape")
    if indices_below is None:
        if array.dtype not in (np.float32, np.float64):
            raise ValueError(f"its {name} has the wrong type")
        check_values(name, array)
    elif array.dtype.kind != "i" or not 0 <= array.min() <= array.max() < indices_below:
        raise ValueError(f"its {name} has the wrong type, or is out of range")


def expect_part(name: str, part: Any, kind: type, n_inputs: int) -> None:
    """Require a sound part of some kind, for rows of `n_inputs` columns."""
    if not isinstance(part, kind):
        raise ValueError(f"its {name} is of the wrong kind")
    checked: Any = part
    checked.check(n_inputs)
