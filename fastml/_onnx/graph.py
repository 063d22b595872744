"""An ONNX graph, written as arithmetic on tensors."""

import math
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastml._data.scaling import dense
from fastml._version import __version__

try:
    from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: run `pip install onnx`.") from error

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that old runtimes serve too
MAX_BYTES = 2 * 10**9  # a protocol buffer holds under 2 GiB


class Graph:
    """Takes float32 rows "X" to float32 rows "Z", and computes in `dtype` between them."""

    def __init__(self, dtype: DTypeLike, n_inputs: int) -> None:
        self.dtype, self.n_inputs = np.dtype(dtype), n_inputs
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._bytes = 0
        self.input = Tensor(self, "X").cast(self.dtype)

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> "Tensor":
        """A number, or a dense or sparse array, which is stored densely."""
        dtype = np.dtype(dtype or self.dtype)
        self._bytes += math.prod(np.shape(value)) * dtype.itemsize
        if self._bytes > MAX_BYTES:
            raise ValueError(
                f"The graph would pass the {MAX_BYTES / 1e9:g} GB that an ONNX file holds. Fit "
                "with fewer components or anchors."
            )
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(dense(value), dtype), name))
        return Tensor(self, name)

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """The result of an ONNX operator. An input that is no tensor becomes a constant."""
        names = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        name = f"{operator.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Tensor(self, name)

    def model(self, result: "Tensor", n_outputs: int) -> ModelProto:
        """The finished graph, for any number of rows."""
        last = helper.make_node("Cast", [result.name], ["Z"], to=TensorProto.FLOAT)
        X, Z = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n_rows", width])
            for name, width in (("X", self.n_inputs), ("Z", n_outputs))
        )
        return helper.make_model(
            helper.make_graph([*self._nodes, last], "transform", [X], [Z], self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="fastml",
            producer_version=__version__,
        )


@dataclass(frozen=True)
class Tensor:
    """A value in a graph, with a row for each row of the input."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # so that array * tensor comes here

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """An ONNX operator whose first input is this tensor."""
        return self.graph.op(operator, self, *others, **attributes)

    def _reflected(self, operator: str, other: Any) -> "Tensor":
        return self.graph.op(operator, other, self)

    __add__ = __radd__ = partialmethod(op, "Add")
    __mul__ = __rmul__ = partialmethod(op, "Mul")
    __sub__ = partialmethod(op, "Sub")
    __truediv__ = partialmethod(op, "Div")
    __matmul__ = partialmethod(op, "MatMul")
    __pow__ = partialmethod(op, "Pow")
    __rsub__ = partialmethod(_reflected, "Sub")

    def cast(self, dtype: DTypeLike) -> "Tensor":
        """The same values in another type."""
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, indices: Any) -> "Tensor":
        """These columns, in this order."""
        return self.op("Gather", self.graph.constant(indices, np.int64), axis=1)

    def added_into(self, outputs: Any, n_outputs: int) -> "Tensor":
        """Columns of zeros, to one of which each of these columns is added."""
        zeros = self.columns(np.zeros(n_outputs)) * 0
        places = self.graph.constant(outputs, np.int64).op("Expand", self.op("Shape"))
        return zeros.op("ScatterElements", places, self, axis=1, reduction="add")

    def row_sums(self) -> "Tensor":
        """A column of each row's sum."""
        return self.op("ReduceSum", self.graph.constant([1], np.int64))

    def squared_norms(self) -> "Tensor":
        """A column of each row's squared length."""
        return self.op("ReduceSumSquare", axes=[1])


def side_by_side(parts: list[Tensor]) -> Tensor:
    """The parts' columns, in turn."""
    return parts[0].op("Concat", *parts[1:], axis=1)
