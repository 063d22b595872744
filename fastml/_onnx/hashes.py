"""The hashes of `_columns.hashes`, bit for bit, in a float64 graph."""

from typing import Any

import numpy as np

from fastml._columns.hashes import GOLDEN, LAST_SHIFT, MANTISSA_BITS, ROUNDS
from fastml._onnx.graph import Graph, Tensor


def mixed(first: Tensor, second: Any) -> Tensor:
    """Of two int64 tensors. Signed products wrap to the same bits as unsigned ones."""
    graph = first.graph
    second = second if isinstance(second, Tensor) else graph.constant(second, np.int64)
    bits = first * _signed(graph, GOLDEN) + second
    for shift, factor in ROUNDS:
        bits = _folded(bits, shift) * _signed(graph, factor)
    return _folded(bits, LAST_SHIFT)


def hashed_rows(values: Tensor, width: int) -> Tensor:
    """Of each row of floats."""
    fractions, exponents = _frexp(values.is_present().where(values, np.pi))
    mantissas = (fractions * 2**MANTISSA_BITS).op("Round").cast(np.int64)
    cells = mixed(mixed(mantissas, exponents.cast(np.int64)), np.arange(width))
    # onnxruntime's ReduceSum would not wrap.
    return cells.op("CumSum", values.graph.constant(1, np.int64)).columns(width - 1)


def _signed(graph: Graph, bits: int) -> Tensor:
    return graph.constant(np.uint64(bits).view(np.int64), np.int64)


def _folded(bits: Tensor, shift: int) -> Tensor:
    """Bits ^ (bits >> shift), with zeros shifted in."""
    count = bits.graph.constant(shift, np.uint64)
    shifted = bits.cast(np.uint64).op("BitShift", count, direction="RIGHT")
    return bits.op("BitwiseXor", shifted.cast(np.int64))


def _frexp(values: Tensor) -> tuple[Tensor, Tensor]:
    """Fractions of a size from 1/2 to below 1, and powers of two; or 0 and 0."""
    sizes = (values.op("Abs") > 0).where(values.op("Abs"), 0.5)
    exponents = (sizes.op("Log") / np.log(2)).op("Round")  # the right one, or one less
    exponents = exponents + 1 - (sizes < values.graph.op("Pow", 2, exponents)).as_flags()
    return values / values.graph.op("Pow", 2, exponents), exponents
