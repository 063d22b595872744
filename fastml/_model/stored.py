"""The parts of a fitted model, each stored under a tag and named fields."""

import dataclasses
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, ClassVar, NamedTuple, Union, get_args, get_origin

import numpy as np
from scipy import sparse

from fastml._numerics.checks import check_values
from fastml._numerics.parameters import Rule

_BY_TAG: dict[str, type["Stored"]] = {}


class Shape:
    """Declares a field as a finite float array or, if `below` names a size, as indices under it.

    An axis is a number, None for any length, or the name of a size. "d" is the width of the rows
    that the part reads. Any other name stands for the first length that it is found with.
    """

    def __init__(self, *axes: str | int | None, below: str = "", sparse: bool = False) -> None:
        self.axes, self.below, self.sparse = axes, below, sparse

    def check(self, name: str, array: Any, sizes: dict[str, int]) -> None:
        """Raise ValueError unless the array agrees with the `sizes`, which gain any new ones."""
        wanted = [sizes.get(axis) if isinstance(axis, str) else axis for axis in self.axes]
        below = sizes[self.below] if self.below else None
        expect(name, array, *wanted, indices_below=below, may_be_sparse=self.sparse)
        for axis, length in zip(self.axes, array.shape, strict=True):
            if isinstance(axis, str) and sizes.setdefault(axis, length) != length:
                raise ValueError(f"its {name} has the wrong shape")


class Reads(NamedTuple):
    """Declares a field as a part, or a list of parts, for rows of a width that `Shape` can name.

    `makes` names the width of its outputs, which is that of its inputs if the part is None.
    """

    width: str = "d"
    makes: str = ""


class Stored:
    """A dataclass that files and pickles hold by its `tag`, whatever the code calls it.

    Declare it as ``class Part(Stored, tag="part", fields=("first", "second"))``. `fields` gives
    the stored name of each of the dataclass's fields, in order. A released tag or field never
    changes; a field that is added later goes last, with a default.

    Annotate a field with a `Shape`, a `Reads` or a `Rule`, and `check` holds a file to that.
    """

    tag: ClassVar[str]
    _stored_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, tag: str | None = None, fields: tuple[str, ...] = ()) -> None:
        if tag is not None:
            cls.tag, cls._stored_names = tag, fields
            _BY_TAG[tag] = cls

    def check(self: Any, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        sizes = {"d": n_inputs}
        for field in dataclasses.fields(self):
            if hasattr(field.type, "__metadata__"):
                kind, declared = get_args(field.type)
                name = f"{self.tag}'s {field.name}"
                _check_field(name, getattr(self, field.name), kind, declared, sizes)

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


def _check_field(
    name: str, value: Any, kind: Any, declared: Shape | Reads | Rule, sizes: dict[str, int]
) -> None:
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    is_absent = value is None and NoneType in options
    if isinstance(declared, Reads):
        width, is_list = sizes[declared.width], get_origin(kind) is list
        if is_list and not isinstance(value, list):
            raise ValueError(f"its {name} is of the wrong kind")
        for part in value if is_list else [] if is_absent else [value]:
            expect_part(name, part, get_args(kind)[0] if is_list else options[0], width)
        if declared.makes:
            sizes[declared.makes] = width if is_absent else value.n_outputs
    elif isinstance(declared, Shape) and not is_absent:
        declared.check(name, value, sizes)
    elif isinstance(declared, Rule) and not (is_absent or declared.accepts(value)):
        raise ValueError(f"its {name} is unknown or out of range")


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
