"""Each kind of fitted map as a graph: what its `transform` does, in ONNX's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.chained import ChainedMap, IdentityMap
from fastml._model.maps.columns import FAR, GAP, ColumnEncoder
from fastml._model.maps.composite import EncodedMap, StackedMap
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.damped import DampedMap
from fastml._model.maps.estimate import EstimateMap, GuidedMap, KernelSum
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.ramps import Ramps
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import (
    Angular,
    DotProduct,
    Exponential,
    Gaussian,
    GivenColumns,
    Laplacian,
    Measured,
)
from fastml._model.maps.sparse import FoldedMap, SparseEncoder
from fastml._model.maps.terms import Forest, Line, stretches
from fastml._model.onnx.graph import ROUNDING, TOLERANCE, Tensor, in_both_types, side_by_side
from fastml._numerics.scaling import dense, scale_rows, squared_norms
from fastml._typing import Rows

_PROBES = 32  # anchors, near which float32 is tried


def apply(part: Any, X: Tensor) -> Tensor:
    """A map's points, an encoder's columns or a similarity's values, for the rows X."""
    if type(part) not in GRAPHS:
        raise ValueError(f"This model holds a {part.tag}, which has no ONNX graph. Use transform.")
    return GRAPHS[type(part)](part, X)


def estimates(part: Map, X: Tensor) -> Tensor | None:
    """The estimate of the rows' targets that the map's `locate` gives, if it has one."""
    match part:
        case EncodedMap(encoder=encoder, inner=inner):
            return estimates(inner, apply(encoder, X))
        case ChainedMap(first=first, second=second):
            return estimates(first, X) or estimates(second, apply(first, X))
        case GuidedMap(estimate=estimate):
            return _estimates(estimate, X)
    return None


def _linear(part: LinearMap, X: Tensor) -> Tensor:
    # The origin is subtracted first, so that little cancels.
    return (X if part.origin is None else X.minus(part.origin)) @ part.components.T


def _identity(part: IdentityMap, X: Tensor) -> Tensor:
    return X


def _cosine(part: CosineMap, X: Tensor) -> Tensor:
    return _at_unit_length(_linear(part, X) - part.centre)


def _damped(part: DampedMap, X: Tensor) -> Tensor:
    Z = X.minus(part.centre)
    Z = Z + (Z @ part.axes) @ (part.axes * (part.factors - 1)).T
    return _at_unit_length(Z) if part.normalize else Z


def _folded(part: FoldedMap, X: Tensor) -> Tensor:
    return (X * part.signs).added_into(part.outputs, part.n_outputs)


def _guided(part: GuidedMap, X: Tensor) -> Tensor:
    viewed = apply(part.view, X)
    return side_by_side([viewed, apply(part.estimate, X) * part.weight]) if part.weight else viewed


def _estimate(part: EstimateMap, X: Tensor) -> Tensor:
    if part.link != "softmax":
        return _estimates(part, X)
    powers = _estimates(part, X) ** part.sharpness
    return (powers / powers.row_sums()).op("Sqrt")


def _estimates(part: EstimateMap, X: Tensor) -> Tensor:
    sums = (X.columns([0]) * 0 if part.slopes is None else X @ part.slopes) + part.intercepts
    # Standardized amounts span about 3. A probability moves by at most half as much as a logit.
    unit = 3.0 if part.link == "identity" else 6.0
    for term in part.terms:
        sums += _kernel_sum(term, X, unit) if isinstance(term, KernelSum) else apply(term, X)
    found = _linked(part.link, sums)
    if (later := part.later) is None:
        return found
    shares = later.shares(X.columns([later.column]))
    return found + shares * (_estimates(later.estimate, X * later.kept) - found)


def _line(part: Line, X: Tensor) -> Tensor:
    ends = np.array([part.lows, part.highs])
    sizes = np.abs(ends * stretches(ends, part.knee) ** 2).max(axis=0) @ np.abs(part.slopes)
    X.graph.needs_float64_if(lambda: ROUNDING * sizes.max() > 3 * TOLERANCE)
    X = X.op("Max", part.lows).op("Min", part.highs)
    if part.knee is not None:
        excess = (X.op("Abs") / part.knee - 1).op("Max", 0)
        X = X / (1 - excess * excess)
    return X @ part.slopes + part.intercepts


def _forest(part: Forest, X: Tensor) -> Tensor:
    """Each row takes one step down every tree at a time, and a leaf is its own child."""
    graph, n_splits, n_leaves = X.graph, len(part.columns), len(part.values)
    columns, thresholds = (np.pad(each, (0, n_leaves)) for each in (part.columns, part.thresholds))
    children = np.append(part.children, np.arange(n_splits, n_splits + n_leaves).repeat(2))
    X, reached = X.cast(np.float32), part.roots
    nodes = X.columns([0]).is_present().cast(np.int32)  # for its shape
    nodes = nodes * graph.constant(0, np.int32) + graph.constant(part.roots, np.int32)
    while len(reached := reached[reached < n_splits]):
        cells = X.op("GatherElements", nodes.rows_of(columns, np.int32), axis=1)
        is_above = (cells > nodes.rows_of(thresholds, np.float32)).cast(np.int32)
        nodes = (nodes + nodes + is_above).rows_of(children, np.int32)
        reached = np.unique(part.children[reached])
    return (nodes - graph.constant(n_splits, np.int32)).rows_of(part.values).sum(axis=1)


def _linked(link: str, sums: Tensor) -> Tensor:
    if link == "logistic":
        return ((sums * -1).op("Exp") + 1).op("Reciprocal")
    return sums.op("Softmax", axis=1) if link == "softmax" else sums


def _kernel_sum(part: KernelSum, X: Tensor, unit: float = 1.0) -> Tensor:
    def of_view(points: Tensor) -> Tensor:
        squared = _squared_distances(points, part.anchors)
        if part.shape == "gaussian":
            return (squared * -1).op("Exp") @ part.coefficients
        distances = squared.op("Sqrt")
        return ((1 + distances) * (distances * -1).op("Exp")) @ part.coefficients

    X.graph.needs_float64_if(lambda: _loses_digits(of_view, part.anchors, unit))
    X = X if part.ramps is None else apply(part.ramps, X)
    X = X if part.projection is None else X @ part.projection
    return of_view(X * part.rate)


def _anchor(part: AnchorMap, X: Tensor) -> Tensor:
    def of_scaled(rows: Tensor) -> Tensor:
        if not part.normalized:
            features = apply(part.similarity, rows)
        elif isinstance(part.similarity, Exponential):  # far from all anchors, each underflows
            features = _exponents(part.similarity, rows).op("Softmax", axis=1)
        else:
            # Where all are 0, none is nearer.
            features = apply(part.similarity, rows) + rows.graph.tiny
            features = features / features.row_sums()
        Z = features @ part.components.T
        Z = Z if part.offset is None else Z - part.offset
        return Z.op("Max", 0).op("Sqrt") if part.distance == "fisher" else Z

    if not isinstance(part.similarity, GivenColumns | Measured):
        X.graph.needs_float64_if(lambda: _loses_digits(of_scaled, part.similarity.anchors))
    return of_scaled(X if part.scaler is None else apply(part.scaler, X))


def _loses_digits(part: Callable[[Tensor], Tensor], anchors: Rows, unit: float = 0.0) -> bool:
    """Whether float32 errs, at and between some anchors, by much of a unit or the results' span."""
    some = dense(anchors[:: 1 + anchors.shape[0] // _PROBES]).astype(np.float64)
    rough, exact = in_both_types(part, np.vstack([some, (some + np.roll(some, 1, axis=0)) / 2]))
    return not np.abs(rough - exact).max() <= TOLERANCE * (unit or np.ptp(exact, axis=0).max())


def _stacked(part: StackedMap, X: Tensor) -> Tensor:
    Z = side_by_side([apply(m, X) * w for m, w in zip(part.members, part.weights, strict=True)])
    return Z if part.centre is None else Z - part.centre


def _chained(part: ChainedMap, X: Tensor) -> Tensor:
    return apply(part.second, apply(part.first, X))


def _encoded(part: EncodedMap, X: Tensor) -> Tensor:
    return apply(part.inner, apply(part.encoder, X))


def _scaler(part: Scaler, X: Tensor) -> Tensor:
    X = (X if part.shift is None else X.minus(part.shift)) * part.factors
    return X if part.mixing is None else X @ part.mixing


def _columns(part: ColumnEncoder, X: Tensor) -> Tensor:
    outputs = [_scaled_numbers(part, X.columns(part.numbers))] if len(part.numbers) else []
    if len(part.flag_columns):
        codes = X.columns(part.flag_columns)
        outputs += [codes.is_present().where(codes, GAP).op("Equal", part.flag_codes).as_flags()]
    return side_by_side(outputs)


def _scaled_numbers(part: ColumnEncoder, X: Tensor) -> Tensor:
    scaled = X.is_present().where(X.minus(part.shift) * part.factors, part.fill)
    scaled = scaled.op("Clip", *(X.graph.constant(end, X.graph.dtype) for end in (-FAR, FAR)))
    if part.knee is not None:
        inner = scaled.op("Clip", -part.knee, part.knee)
        excess = scaled - inner
        scaled = inner + excess / (1 + excess.op("Abs") / part.knee)
    return scaled


def _sparse_columns(part: SparseEncoder, X: Tensor) -> Tensor:
    outputs, factors = part.places(np.arange(X.graph.matrix_width))
    limits = (X.graph.constant(end, X.graph.dtype) for end in (-part.limit, part.limit))
    return (X * factors).op("Clip", *limits).added_into(outputs, part.n_outputs)


def _ramps(part: Ramps, X: Tensor) -> Tensor:
    X.graph.needs_float64_if(lambda: ROUNDING * np.abs(part.lows * part.slopes).max() > TOLERANCE)
    clipped = X.columns(part.columns).op("Max", part.lows).op("Min", part.highs)
    return (clipped - part.lows) * part.slopes


def _exponential(part: Exponential, X: Tensor) -> Tensor:
    return _exponents(part, X).op("Exp")


def _angular(part: Angular, X: Tensor) -> Tensor:
    X.graph.needs_float64_if(lambda: True)  # a small angle keeps only half of its cosine's digits
    lengths = np.sqrt(squared_norms(part.anchors.astype(np.float64)))
    directions = scale_rows(part.anchors.astype(np.float64), 1 / np.maximum(lengths, 1e-300))
    length = X.squared_norms().op("Sqrt")
    # The origin is at right angles to everything but itself.
    both_at_origin = (1 - length.op("Sign")) * (lengths == 0)
    cosines = (_at_unit_length(X) @ directions.T + both_at_origin).op("Clip", -1, 1)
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
    return Z / Z.squared_norms().op("Sqrt").op("Max", Z.graph.tiny)


def _exponents(part: Exponential, X: Tensor) -> Tensor:
    if not isinstance(part, Measured):
        # The root of a small squared distance keeps only half of its digits.
        X.graph.needs_float64_if(lambda: isinstance(part, Laplacian))
        squared = _squared_distances(X, part.anchors)
        return (squared if isinstance(part, Gaussian) else squared.op("Sqrt")) * -part.rates
    if part.metric != "precomputed":
        raise ValueError(
            'Of the metrics, only "euclidean" and "precomputed" have an ONNX graph. Use transform.'
        )
    given = X.columns(part.anchors)
    if part.form == "similarity":
        return given.op("Max", X.graph.tiny).op("Log") * part.rates
    return (given * given if part.form == "square" else given) * -part.rates


def _squared_distances(X: Tensor, points: Rows) -> Tensor:
    """|x|^2 - 2 x . z + |z|^2, about the points' mean so that little cancels."""
    points = points.astype(np.float64)
    if isinstance(points, np.ndarray):
        centre = points.mean(axis=0)
        X, points = X.minus(centre), points - centre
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
    Line: _line,
    Forest: _forest,
    AnchorMap: _anchor,
    StackedMap: _stacked,
    ChainedMap: _chained,
    EncodedMap: _encoded,
    Scaler: _scaler,
    ColumnEncoder: _columns,
    SparseEncoder: _sparse_columns,
    Ramps: _ramps,
    Gaussian: _exponential,
    Laplacian: _exponential,
    Measured: _exponential,
    Angular: _angular,
    DotProduct: _dot_product,
    GivenColumns: _given,
}
