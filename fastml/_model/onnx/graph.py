"""An ONNX graph, written as arithmetic on tensors."""

import hashlib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml._model.storage.files import replacing
from fastml._numerics.scaling import dense
from fastml._typing import Array
from fastml._version import __version__

try:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
    from onnx.reference import ReferenceEvaluator
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: run `pip install onnx`.") from error

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that old runtimes serve too
MAX_BYTES = 2 * 10**9  # a protocol buffer holds under 2 GiB
ROUNDING = 2.0**-24  # float32's relative error
TOLERANCE = 3e-5  # of a result's size: what float32 may lose in one part of a graph
_LATER_OPSETS = {"BitwiseXor": 18}
_OPERATORS: dict[np.ufunc, str] = {
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.less: "Less",
    np.greater: "Greater",
    np.minimum: "Min",
    np.maximum: "Max",
    np.exp: "Exp",
}
_ML_DOMAIN = "ai.onnx.ml"
_DOMAIN_OPSETS = {_ML_DOMAIN: 2, "com.microsoft": 1}
_FLOAT32_RANGE = 1e12  # up to which a number's square is safe


class _NeedsFloat64Error(Exception):
    """Some part of a graph would lose too much in float32."""


class Output(NamedTuple):
    """A result, which has a `width` unless it is one value for each row."""

    value: "Tensor"
    width: int | None
    dtype: DTypeLike = np.float32


class Graph:
    """Computes in `dtype`. A constant or an operation that is asked for twice is held once."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.tiny = 1e-30 if self.dtype == np.float32 else 1e-300  # stands in for a divisor of 0
        self.matrix_width = 0  # columns of the matrix that the first map takes
        self._inputs: list[ValueInfoProto] = []
        self._nodes: dict[bytes, NodeProto] = {}
        self._constants: dict[tuple[Any, ...], TensorProto] = {}
        self._bytes = 0

    def input(self, name: str, dtype: DTypeLike, width: int | None = None) -> "Tensor":
        """A new input of any number of rows: of strings, or of numbers, in the graph's type."""
        self._inputs.append(_described(name, dtype, width))
        self.needs_float64_if(lambda: np.dtype(dtype) == np.float64)
        return Tensor(self, name) if dtype is object else Tensor(self, name).cast(self.dtype)

    def needs_float64_if(self, is_too_coarse: Callable[[], Any]) -> None:
        """Give up a float32 graph, so that `write` starts again in float64."""
        if self.dtype == np.float32 and is_too_coarse():
            raise _NeedsFloat64Error

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> "Tensor":
        """A number, or a dense or sparse array, which is stored densely."""
        stored = np.dtype(dtype or self.dtype)
        _check_size(math.prod(np.shape(value)) * stored.itemsize)
        value = np.asarray(dense(value))
        if dtype is None:
            size = np.abs(value, dtype=float).max(initial=0, where=np.isfinite(value))
            self.needs_float64_if(lambda: size > _FLOAT32_RANGE or 0 < size < 1e-31)
        array = np.asarray(value, stored, order="C")
        content = repr(array.tolist()).encode() if array.dtype == object else array.data
        key = stored, array.shape, hashlib.sha256(content).digest()
        if key not in self._constants:
            self._bytes += array.nbytes
            _check_size(self._bytes)
            name = f"fastml/constant_{len(self._constants)}"
            self._constants[key] = numpy_helper.from_array(array, name)
        return Tensor(self, self._constants[key].name)

    def ops(self, operator: str, n_results: int, *inputs: Any, **attributes: Any) -> list["Tensor"]:
        """The results of an ONNX operator. An input that is no tensor becomes a constant."""
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        node = helper.make_node(operator, names, [], **attributes)
        if (key := node.SerializeToString()) not in self._nodes:
            stem = f"fastml/{operator.lower()}_{len(self._nodes)}"
            node.output.extend(f"{stem}_{at}" for at in range(n_results))
            self._nodes[key] = node
        return [Tensor(self, name) for name in self._nodes[key].output]

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """The result of an ONNX operator that has only one."""
        return self.ops(operator, 1, *inputs, **attributes)[0]

    def model(self, outputs: Mapping[str, Output]) -> ModelProto:
        """The finished graph. An output that has an input's name gets an underscore after it."""
        nodes, results, taken = [*self._nodes.values()], [], {each.name for each in self._inputs}
        for name, (value, width, dtype) in outputs.items():
            while name in taken:
                name += "_"
            nodes.append(helper.make_node("Cast", [value.name], [name], to=_element_type(dtype)))
            results.append(_described(name, dtype, width))
        needed = {result.name for result in results}
        for node in reversed(nodes):
            needed.update(node.input if needed.intersection(node.output) else ())
        nodes = [node for node in nodes if needed.intersection(node.output)]
        constants = [constant for constant in self._constants.values() if constant.name in needed]
        opsets = {"": max(_LATER_OPSETS.get(node.op_type, OPSET) for node in nodes)}
        opsets |= {node.domain: _DOMAIN_OPSETS[node.domain] for node in nodes if node.domain}
        return helper.make_model(
            helper.make_graph(nodes, "fastml", self._inputs, results, constants),
            opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
            ir_version=IR_VERSION,
            producer_name="fastml",
            producer_version=__version__,
        )


@dataclass(frozen=True)
class Tensor:
    """A value in a graph, with a row for each row of the input.

    It has enough of an array's arithmetic for the votes and the calendar to run on either.
    """

    graph: Graph
    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that the graph computes in."""
        return self.graph.dtype

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any) -> "Tensor":
        if function is np.add:
            return self + inputs[inputs[0] is self]  # the other one
        return self.graph.op(_OPERATORS[function], *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Tensor":
        return self.graph.op("Where", *args) if function is np.where else NotImplemented

    def __getitem__(self, index: tuple[slice, Any]) -> "Tensor":
        """Some columns, as [:, :k] or as [:, indices]."""
        if isinstance(columns := index[1], slice):
            return self.first_columns(self._integers([columns.stop]))
        return self.columns(columns)

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """An ONNX operator whose first input is this tensor."""
        return self.graph.op(operator, self, *others, **attributes)

    def _reflected(self, operator: str, other: Any) -> "Tensor":
        return self.graph.op(operator, other, self)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Sum" if _is_minute(other) else "Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self + -other if _is_minute(other) else self.op("Sub", other)

    __radd__ = __add__
    __mul__ = __rmul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __matmul__ = partialmethod(op, "MatMul")
    __pow__ = partialmethod(op, "Pow")
    __lt__ = partialmethod(op, "Less")
    __gt__ = partialmethod(op, "Greater")
    __rsub__ = partialmethod(_reflected, "Sub")
    __rtruediv__ = partialmethod(_reflected, "Div")

    def __floordiv__(self, divisor: float) -> "Tensor":
        return (self / divisor).op("Floor")

    def __mod__(self, divisor: float) -> "Tensor":
        remainder = self.op("Mod", divisor, fmod=1)  # which has the dividend's sign
        return (remainder < 0).where(remainder + divisor, remainder)

    def _integers(self, values: Any) -> "Tensor":
        return self.graph.constant(values, np.int64)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        """These values in another type."""
        return self.op("Cast", to=_element_type(dtype))

    def as_flags(self) -> "Tensor":
        """1 where this is true, and else 0."""
        return self.cast(self.graph.dtype)

    def is_present(self) -> "Tensor":
        """Whether each value is not NaN. At this opset, onnxruntime's IsNaN takes no float64."""
        return self.op("Equal", self)

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        """One or the other, by these conditions."""
        return self.op("Where", if_true, if_false)

    def minus(self, centre: Array) -> "Tensor":
        """The difference, in two steps if the graph's type would round the centre."""
        self.graph.needs_float64_if(lambda: np.abs(centre).max(initial=0) > _FLOAT32_RANGE)
        rounded = centre.astype(self.graph.dtype)
        return self - rounded - (centre - rounded) if (centre != rounded).any() else self - rounded

    def with_axis(self, axis: int) -> "Tensor":
        """These values, with a new axis of length 1."""
        return self.op("Unsqueeze", self._integers([axis]))

    def columns(self, indices: Any) -> "Tensor":
        """These columns, in this order. One number gives one column, as a vector."""
        return self.op("Gather", self._integers(indices), axis=1)

    def width(self) -> "Tensor":
        """The number of columns, as a vector of one integer."""
        return self.op("Shape").op("Gather", self._integers([1]))

    def first_columns(self, count: "Tensor") -> "Tensor":
        """So many columns, or all if there are fewer."""
        return self.op("Slice", self._integers([0]), count, self._integers([1]))

    def rows_of(self, table: Any, dtype: DTypeLike | None = None) -> "Tensor":
        """For each of these integers, that row of a table."""
        return self.graph.constant(table, dtype).op("Gather", self)

    def looked_up(self, keys: Array, places: Array, default: int) -> "Tensor":
        """For each of these strings or integers, the place of the key that equals it."""
        listed: dict[str, Any] = {"keys_int64s": keys.tolist()}
        if keys.dtype == object:
            listed = {"keys_strings": [key.encode(errors="surrogatepass") for key in keys]}
        listed |= {"values_int64s": places.tolist(), "default_int64": default}
        return self.op("LabelEncoder", domain=_ML_DOMAIN, **listed)

    def least(self, k: int) -> list["Tensor"]:
        """Each row's k least values, rising, and their columns. Equal ones keep their order."""
        return self.graph.ops("TopK", 2, self, self._integers([k]), axis=1, largest=0)

    def added_into(self, outputs: Any, n_outputs: int) -> "Tensor":
        """Columns of zeros, to one of which each value is added: by its column, or by a tensor."""
        zeros = self.columns(np.zeros(n_outputs)) * 0
        if not isinstance(outputs, Tensor):
            outputs = self._integers(outputs).op("Expand", self.op("Shape"))
        return zeros.op("ScatterElements", outputs, self, axis=1, reduction="add")

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The sums along an axis."""
        return self.op("ReduceSum", self._integers([axis]), keepdims=int(keepdims))

    def max(self, axis: int, keepdims: Literal[True]) -> "Tensor":
        """The greatest along an axis. ReduceMax would not do: opset 18 changes its form."""
        return self.graph.ops("TopK", 2, self, self._integers([1]), axis=axis)[0]

    def row_sums(self) -> "Tensor":
        """A column of each row's sum."""
        return self.sum(axis=1, keepdims=True)

    def squared_norms(self) -> "Tensor":
        """A column of each row's squared length."""
        return (self * self).row_sums()


def side_by_side(parts: list[Tensor]) -> Tensor:
    """The parts' columns, in turn."""
    return parts[0].op("Concat", *parts[1:], axis=1)


def write(
    build: Callable[[Graph], Mapping[str, Output]],
    path: str | os.PathLike[str],
    float64: bool = False,
) -> None:
    """Save the graph with these outputs: in float32, which every runtime has, if that will do."""
    try:
        outputs = build(graph := Graph(np.float64 if float64 else np.float32))
    except _NeedsFloat64Error:
        outputs = build(graph := Graph(np.float64))
    content = graph.model(outputs).SerializeToString()
    with replacing(path) as stream:
        stream.write(content)


def in_both_types(part: Callable[[Tensor], Tensor], rows: Array) -> list[Array]:
    """What part of a graph makes of some rows in float32, and what in float64."""
    results = []
    for dtype in (np.float32, np.float64):
        graph = Graph(dtype)
        result = part(graph.input("rows", dtype, rows.shape[1]))
        evaluator: Any = ReferenceEvaluator(graph.model({"result": Output(result, 1, dtype)}))
        with np.errstate(all="ignore"):
            results += evaluator.run(None, {"rows": rows.astype(dtype)})
    return results


def _is_minute(term: Any) -> bool:
    """Whether it is one number that is 0 in float32: onnxruntime would drop an Add or Sub of it."""
    return not isinstance(term, Tensor) and np.size(term) == 1 and 0 < np.abs(term).max() < 1e-37


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _described(name: str, dtype: DTypeLike, width: int | None) -> ValueInfoProto:
    shape: list[Any] = ["n_rows"] if width is None else ["n_rows", width]
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"The graph would pass the {MAX_BYTES / 1e9:g} GB that an ONNX file holds. Fit with "
            "fewer components, anchors or rows."
        )
