"""Each kind of fitted map as a graph: what its `transform` does, in ONNX's operators."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._data.scaling import scale_rows, squared_norms
from fastml._maps.anchor import AnchorMap
from fastml._maps.chained import ChainedMap, IdentityMap
from fastml._maps.columns import GAP, ColumnEncoder
from fastml._maps.composite import EncodedMap, StackedMap
from fastml._maps.cosine import CosineMap
from fastml._maps.damped import DampedMap
from fastml._maps.estimate import EstimateMap, GuidedMap, KernelSum
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._maps.ramps import Ramps
from fastml._maps.scaler import Scaler
from fastml._maps.similarity import Angular, DotProduct, Gaussian, GivenColumns
from fastml._maps.sparse import FoldedMap, SparseEncoder
from fastml._onnx.graph import Graph, Tensor, side_by_side
from fastml._storage.files import replacing
from fastml._typing import Array, Rows

_TINY = 1e-300  # stands in for a divisor of 0


def export(
    fitted: Map, n_inputs: int, path: str | os.PathLike[str], columns: Array | None = None
) -> None:
    """Write the map's `transform`, of all the inputs or of some `columns`, as an ONNX file."""
    # Distances from inner products cancel, and need float64. A product alone does not.
    graph = Graph(np.float32 if type(fitted) is LinearMap else np.float64, n_inputs)
    X = graph.input if columns is None else graph.input.columns(columns)
    model = graph.model(apply(fitted, X), fitted.n_outputs)
    with replacing(path) as stream:
        stream.write(model.SerializeToString())


def apply(part: Any, X: Tensor) -> Tensor:
    """A map's points, an encoder's columns or a similarity's values, for the rows X."""
    if type(part) not in GRAPHS:
        raise ValueError(f"This model holds a {part.tag}, which has no ONNX graph. Use transform.")
    return GRAPHS[type(part)](part, X)


def _linear(part: LinearMap, X: Tensor) -> Tensor:
    if part.origin is None:
        return X @ part.components.T
    # Subtracted first, so that little cancels, and in two steps, since float32 rounds it.
    rounded = part.origin.astype(np.float32)
    return (X - rounded) @ part.components.T - part.components @ (part.origin - rounded)


def _identity(part: IdentityMap, X: Tensor) -> Tensor:
    return X


def _cosine(part: CosineMap, X: Tensor) -> Tensor:
    return _at_unit_length(_linear(part, X) - part.centre)


def _damped(part: DampedMap, X: Tensor) -> Tensor:
    Z = X - part.centre
    Z = Z + (Z @ part.axes) @ (part.axes * (part.factors - 1)).T
    return _at_unit_length(Z) if part.normalize else Z


def _folded(part: FoldedMap, X: Tensor) -> Tensor:
    return (X * part.signs).added_into(part.outputs, part.n_outputs)


def _guided(part: GuidedMap, X: Tensor) -> Tensor:
    viewed = apply(part.view, X)
    return side_by_side([viewed, apply(part.estimate, X) * part.weight]) if part.weight else viewed


def _estimate(part: EstimateMap, X: Tensor) -> Tensor:
    line = X.columns([0]) * 0 if part.slopes is None else X @ part.slopes
    sums = (line + part.intercepts).op("Sum", *(apply(term, X) for term in part.terms))
    if part.link == "identity":
        return sums
    if part.link == "logistic":
        return 1 - (sums.op("Exp") + 1).op("Reciprocal")
    return (sums * part.sharpness).op("Softmax", axis=1).op("Sqrt")


def _kernel_sum(part: KernelSum, X: Tensor) -> Tensor:
    X = X if part.ramps is None else apply(part.ramps, X)
    X = X if part.projection is None else X @ part.projection
    squared = _squared_distances(X * part.rate, part.anchors)
    if part.shape == "gaussian":
        return (squared * -1).op("Exp") @ part.coefficients
    distances = squared.op("Sqrt")
    return ((1 + distances) * (distances * -1).op("Exp")) @ part.coefficients


def _anchor(part: AnchorMap, X: Tensor) -> Tensor:
    if part.scaler is not None:
        X = apply(part.scaler, X)
    if not part.normalized:
        features = apply(part.similarity, X)
    elif isinstance(part.similarity, Gaussian):  # far from every anchor, each value underflows
        features = _exponents(part.similarity, X).op("Softmax", axis=1)
    else:
        features = apply(part.similarity, X) + _TINY  # where all are 0, none is nearer
        features = features / features.row_sums()
    Z = features @ part.components.T
    Z = Z if part.offset is None else Z - part.offset
    return Z.op("Max", 0).op("Sqrt") if part.distance == "fisher" else Z


def _stacked(part: StackedMap, X: Tensor) -> Tensor:
    Z = side_by_side([apply(m, X) * w for m, w in zip(part.members, part.weights, strict=True)])
    return Z if part.centre is None else Z - part.centre


def _chained(part: ChainedMap, X: Tensor) -> Tensor:
    return apply(part.second, apply(part.first, X))


def _encoded(part: EncodedMap, X: Tensor) -> Tensor:
    return apply(part.inner, apply(part.encoder, X))


def _scaler(part: Scaler, X: Tensor) -> Tensor:
    X = (X if part.shift is None else X - part.shift) * part.factors
    return X if part.mixing is None else X @ part.mixing


def _columns(part: ColumnEncoder, X: Tensor) -> Tensor:
    if (part.flag_codes != GAP).any():
        raise ValueError(
            "This model has categorical columns, and a graph takes only numbers. Use transform, "
            "or encode those columns as numbers before the fit."
        )
    # A gap alone is unequal to itself. At this opset, onnxruntime's IsNaN takes no float64.
    present = X.op("Equal", X)
    scaled = (X.columns(part.numbers) - part.shift) * part.factors
    scaled = present.columns(part.numbers).op("Where", scaled, part.fill)
    if part.knee is not None:
        inner = scaled.op("Clip", -part.knee, part.knee)
        excess = scaled - inner
        scaled = inner + excess / (1 + excess.op("Abs") / part.knee)
    if not len(part.flag_columns):
        return scaled
    return side_by_side([scaled, 1 - present.columns(part.flag_columns).cast(X.graph.dtype)])


def _sparse_columns(part: SparseEncoder, X: Tensor) -> Tensor:
    outputs, factors = part.places(np.arange(X.graph.n_inputs))
    return (X * factors).op("Clip", -part.limit, part.limit).added_into(outputs, part.n_outputs)


def _ramps(part: Ramps, X: Tensor) -> Tensor:
    clipped = X.columns(part.columns).op("Max", part.lows).op("Min", part.highs)
    return (clipped - part.lows) * part.slopes


def _gaussian(part: Gaussian, X: Tensor) -> Tensor:
    return _exponents(part, X).op("Exp")


def _angular(part: Angular, X: Tensor) -> Tensor:
    lengths = np.sqrt(squared_norms(part.anchors.astype(np.float64)))
    directions = scale_rows(part.anchors.astype(np.float64), 1 / np.maximum(lengths, _TINY))
    length = X.squared_norms().op("Sqrt")
    # The origin is at right angles to everything but itself.
    both_at_origin = (1 - length.op("Sign")) * (lengths == 0)
    cosines = ((X / length.op("Max", _TINY)) @ directions.T + both_at_origin).op("Clip", -1, 1)
    # onnxruntime's inverse functions are float32 only. Unlike acos, atan loses nothing by that.
    half_tangents = ((1 - cosines) / (1 + cosines)).op("Sqrt").cast(np.float32)
    half_angles = half_tangents.op("Atan").cast(X.graph.dtype)
    return (1 - half_angles * (2 / np.pi)).op("Max", 0)


def _dot_product(part: DotProduct, X: Tensor) -> Tensor:
    products = (X @ part.anchors.T) * part.rates
    return products if part.degree == 1 else (1 + products) ** part.degree


def _given(part: GivenColumns, X: Tensor) -> Tensor:
    return X.columns(part.anchors)


def _at_unit_length(Z: Tensor) -> Tensor:
    return Z / Z.squared_norms().op("Sqrt").op("Max", _TINY)


def _exponents(part: Gaussian, X: Tensor) -> Tensor:
    return _squared_distances(X, part.anchors) * -part.rates


def _squared_distances(X: Tensor, points: Rows) -> Tensor:
    """|x|^2 - 2 x . z + |z|^2, about the points' mean so that little cancels."""
    points = points.astype(np.float64)
    if isinstance(points, np.ndarray):
        centre = points.mean(axis=0)
        X, points = X - centre, points - centre
    return (X.squared_norms() + X @ (-2 * points.T) + squared_norms(points)).op("Max", 0)


# By exact type, since a subclass may transform in a way of its own.
GRAPHS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    LinearMap: _linear,
    IdentityMap: _identity,
    CosineMap: _cosine,
    DampedMap: _damped,
    FoldedMap: _folded,
    GuidedMap: _guided,
    EstimateMap: _estimate,
    KernelSum: _kernel_sum,
    AnchorMap: _anchor,
    StackedMap: _stacked,
    ChainedMap: _chained,
    EncodedMap: _encoded,
    Scaler: _scaler,
    ColumnEncoder: _columns,
    SparseEncoder: _sparse_columns,
    Ramps: _ramps,
    Gaussian: _gaussian,
    Angular: _angular,
    DotProduct: _dot_product,
    GivenColumns: _given,
}
