"""`_columns.hashes.mixed`, bit for bit, in a graph."""

import numpy as np

from fastml._columns.hashes import GOLDEN, LAST_SHIFT, ROUNDS
from fastml._model.onnx.graph import Graph, Tensor


def mixed(first: Tensor, second: Tensor) -> Tensor:
    """Of two int64 tensors. Signed products wrap to the same bits as unsigned ones."""
    graph = first.graph
    bits = first * _signed(graph, GOLDEN) + second
    for shift, factor in ROUNDS:
        bits = _folded(bits, shift) * _signed(graph, factor)
    return _folded(bits, LAST_SHIFT)


def _signed(graph: Graph, bits: int) -> Tensor:
    return graph.constant(np.uint64(bits).view(np.int64), np.int64)


def _folded(bits: Tensor, shift: int) -> Tensor:
    """Bits ^ (bits >> shift), with zeros shifted in."""
    count = bits.graph.constant(shift, np.uint64)
    shifted = bits.cast(np.uint64).op("BitShift", count, direction="RIGHT")
    return bits.op("BitwiseXor", shifted.cast(np.int64))
