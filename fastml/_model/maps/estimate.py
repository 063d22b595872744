"""A row's estimated class probabilities or value, from its similarities to training rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import matmul
from typing import Annotated, Any, Self

import numpy as np
from scipy import special

from fastml._core.memory import pieces
from fastml._core.rows import gaussian_similarities, matern_similarities
from fastml._core.threads import active_threads
from fastml._model.maps.map import Map
from fastml._model.maps.ramps import Ramps
from fastml._model.maps.similarity import DistancesToRows
from fastml._model.maps.terms import Term
from fastml._model.stored import Reads, Shape, Stored, expect_part
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import ABOVE_ZERO, FINITE, number, one_of
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense
from fastml._typing import Array, Rows

SHAPES = ("gaussian", "matern")
# float32 errs in a sum by up to 2e-6 of its coefficients' length, and 1e-4 may be lost.
_LONGEST_IN_FLOAT32 = 60


def decay(values: Array) -> Array:
    """exp(-values), in place."""
    ones = np.ones(values.shape[1], values.dtype)
    return gaussian_similarities(values, ones, False, active_threads())


def similarities(shape: str, anchors: DistancesToRows, points: Rows) -> Array:
    """At a distance r, exp(-r^2) for "gaussian", and (1 + r) exp(-r) for "matern"."""
    if shape == "gaussian":
        return decay(anchors(points))
    return matern_similarities(anchors(points, "euclidean"), active_threads())


@dataclass(eq=False)
class KernelSum(
    Term,
    tag="kernel sum",
    fields=("ramps", "projection", "rate", "shape", "anchors", "coefficients"),
):
    """similarities(view(x), anchors) @ coefficients, with view(x) = rate * ramps(x) @ projection.

    The ramps and the projection are each optional.
    """

    ramps: Annotated[Ramps | None, Reads(makes="r")]
    projection: Annotated[Array | None, Shape("r", None)]
    rate: Annotated[float, ABOVE_ZERO]
    shape: Annotated[str, one_of(*SHAPES)]
    anchors: Annotated[Rows, Shape("m", None, sparse=True)]
    coefficients: Annotated[Array, Shape("m", None)]

    @cached_property
    def _to_anchors(self) -> DistancesToRows:
        return DistancesToRows(self.anchors)

    @property
    def n_outputs(self) -> int:
        return self.coefficients.shape[1]

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def scaled(self, factors: Array) -> Self:
        """In float64, if its terms then cancel too far for float32."""
        coefficients = self.coefficients * factors.astype(self.anchors.dtype)
        if np.linalg.norm(coefficients, axis=0).max() <= _LONGEST_IN_FLOAT32:
            return replace(self, coefficients=coefficients)
        anchors = self.anchors.astype(np.float64)
        return replace(self, anchors=anchors, coefficients=coefficients.astype(np.float64))

    def view(self, X: Rows) -> Rows:
        """The rows in the anchors' space and type."""
        points = X if self.ramps is None else self.ramps.transform(X)
        if self.projection is not None:
            points = embed(points, self.projection.astype(X.dtype, copy=False))
        return (points * self.rate).astype(self.anchors.dtype, copy=False)

    def __call__(self, X: Rows) -> Array:
        return embed(similarities(self.shape, self._to_anchors, self.view(X)), self.coefficients)

    def gradients(self, points: Rows, coefficients: Array) -> Array:
        """By points of the view, those (n, t, width) of sums with any t columns of coefficients."""
        if self.shape == "gaussian":
            pull = 2 * decay(self._to_anchors(points))
        else:
            pull = decay(self._to_anchors(points, "euclidean"))
        times = embed if isinstance(self.anchors, np.ndarray) else matmul
        towards = np.stack([times(pull * column, self.anchors) for column in coefficients.T], 1)
        return towards - embed(pull, coefficients)[:, :, None] * dense(points)[:, None]

    def unprojected(self, gradients: Array) -> Array:
        """Gradients by the view as gradients by the ramps or, with none, by the columns."""
        return self.rate * (gradients if self.projection is None else gradients @ self.projection.T)

    def jacobians(self, X: Rows) -> Array:
        slopes = self.unprojected(self.gradients(self.view(X), self.coefficients))
        return slopes if self.ramps is None else slopes @ self.ramps.jacobians(X)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.coefficients.dtype != self.anchors.dtype:
            raise ValueError("its kernel is not one that a fit leaves")
        viewed = n_inputs if self.ramps is None else self.ramps.n_outputs
        width = viewed if self.projection is None else self.projection.shape[1]
        if self.anchors.shape[1] != width:
            raise ValueError("its anchors have the wrong shape")


def linked(link: str, sums: Array) -> Array:
    """Probabilities of classes, or of flags, or the values themselves."""
    if link == "identity":
        return sums
    return special.softmax(sums, axis=1) if link == "softmax" else special.expit(sums)


@dataclass(eq=False)
class EstimateMap(
    Map, tag="estimate", fields=("terms", "intercepts", "link", "slopes", "sharpness", "later")
):
    """The link of the terms' sum plus x @ slopes plus the intercepts.

    A point holds that estimate. For classes it holds the square roots of the softmax of
    `sharpness` times the sum, between which the Euclidean distance orders pairs as Fisher's does.
    """

    terms: Annotated[list[Term], Reads()]
    intercepts: Annotated[Array, Shape("k")]
    link: Annotated[str, one_of("softmax", "logistic", "identity")]
    slopes: Annotated[Array | None, Shape("d", "k")] = None
    sharpness: Annotated[float, number(lambda value: 0 < value < 10, "between 0 and 10")] = 1.0
    later: "LaterEstimate | None" = None

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    def points(self, estimates: Array) -> Array:
        """The points of rows that have these estimates."""
        if self.link != "softmax":
            return estimates
        powers = estimates**self.sharpness
        return np.sqrt(powers / powers.sum(axis=1, keepdims=True))

    def estimates(self, X: Rows) -> Array:
        """In float64."""
        sums = np.tile(self.intercepts, (X.shape[0], 1))
        if self.slopes is not None:
            sums += embed(X, self.slopes.astype(X.dtype, copy=False))
        for term in self.terms:
            for piece in pieces(len(sums), 8 * term.width):  # to stay in the cache
                sums[piece] += term(X[piece])
        estimates = linked(self.link, sums)
        if self.later is not None:
            shares = self.later.shares(X[:, [self.later.column]])
            if len(rows := np.flatnonzero(shares)):
                later = self.later.estimate.estimates(X[rows] * self.later.kept.astype(X.dtype))
                estimates[rows] += shares[rows] * (later - estimates[rows])
        return estimates

    def transform(self, X: Rows) -> Array:
        return self.points(self.estimates(X)).astype(X.dtype, copy=False)

    def _jacobians(self, X: Rows, estimates: Array) -> Array:
        """Derivatives (n, t, d) of these rows' estimates; of classes, of their logits."""
        J = np.zeros((X.shape[0], self.n_outputs, X.shape[1]))
        J += sum(term.jacobians(X) for term in self.terms)
        J += 0 if self.slopes is None else self.slopes.T
        if self.link == "logistic":
            J *= (estimates * (1 - estimates))[:, :, None]
        return J

    def _blended_jacobians(self, X: Array, later: "LaterEstimate") -> Array:
        """`_jacobians` of rows in whose estimates the model of later rows has a share."""

        def with_slopes(part: EstimateMap, rows: Array) -> tuple[Array, Array]:
            found = part.estimates(rows)
            p, J = found[:, :, None], part._jacobians(rows, found)
            return p, p * (J - (p * J).sum(axis=1, keepdims=True)) if self.link == "softmax" else J

        own, own_slopes = with_slopes(replace(self, later=None), X)
        other, other_slopes = with_slopes(later.estimate, X * later.kept.astype(X.dtype))
        cells = X[:, later.column, None, None]
        shares = later.shares(cells).astype(np.float64)
        J = (1 - shares) * own_slopes + shares * other_slopes * later.kept
        fading = (shares < 1) * np.where(cells > later.ends.mean(), 1, -1) / later.fade
        J[:, :, [later.column]] += fading * (other - own)
        if self.link == "softmax":  # a logit is a log probability
            J /= np.maximum((1 - shares) * own + shares * other, 1e-300)
        return J

    def _point_jacobians(self, X: Rows) -> Array:
        estimates, later = self.estimates(X), self.later
        J = self._jacobians(X, estimates)
        if later is not None and len(rows := np.flatnonzero(later.shares(X[:, later.column]))):
            J[rows] = self._blended_jacobians(X[rows], later)
        if self.link == "softmax":  # d sqrt(p) = sqrt(p) (d logit - p . d logit) / 2
            z = self.points(estimates)[:, :, None]
            J = self.sharpness * z / 2 * (J - (z**2 * J).sum(axis=1, keepdims=True))
        return J

    def slopes_at(self, row: Array) -> Array:
        """Exactly, since a float32 kernel's rounding would drown a small difference."""
        return self._point_jacobians(row)[0].T

    def tensors(self, X: Rows) -> Array:
        J = self._point_jacobians(X)
        return (J.transpose(0, 2, 1) @ J).astype(X.dtype, copy=False)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if any(term.n_outputs != self.n_outputs for term in self.terms):
            raise ValueError("its coefficients have the wrong shape")
        if self.later is not None:
            expect_part("model of later rows", self.later, LaterEstimate, n_inputs)
            if self.later.estimate.n_outputs != self.n_outputs:
                raise ValueError("its model of later rows has the wrong shape")


@dataclass(eq=False)
class LaterEstimate(
    Stored, tag="later estimate", fields=("column", "ends", "fade", "kept", "estimate")
):
    """An estimate from the `kept` columns, which takes over beyond the `ends` of one column."""

    column: int
    ends: Annotated[Array, Shape(2)]
    fade: Annotated[float, ABOVE_ZERO]  # how far beyond an end it has taken over whole
    kept: Annotated[Array, Shape("d")]  # 1 or 0
    estimate: Annotated[EstimateMap, Reads()]

    def shares(self, cells: Any) -> Any:
        """Its share of the estimate of rows with these cells (n, 1): an array, or a tensor."""
        beyond = np.maximum(cells - self.ends[1], self.ends[0] - cells)
        return np.minimum(np.maximum(beyond / self.fade, 0), 1)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if not (is_count(self.column, 0) and self.column < n_inputs):
            raise ValueError("its model of later rows has a wrong column")


@dataclass(eq=False)
class GuidedMap(Map, tag="guided", fields=("view", "estimate", "weight")):
    """A view of the columns, beside the weighted estimate of the target.

    At a weight of 0 the points are the view's alone, and the estimate serves only predictions.
    """

    view: Annotated[Map, Reads()]
    estimate: Annotated[EstimateMap, Reads()]
    weight: Annotated[float, FINITE]

    @property
    def n_outputs(self) -> int:
        return self.view.n_outputs + bool(self.weight) * self.estimate.n_outputs

    def points(self, viewed: Array, estimates: Array) -> Array:
        """The points of rows that have these places in the view, and these estimates."""
        if not self.weight:
            return viewed
        return np.hstack(
            [viewed, self.weight * self.estimate.points(estimates)], dtype=viewed.dtype
        )

    def transform(self, X: Rows) -> Array:
        return self.locate(X)[0] if self.weight else self.view.transform(X)

    def locate(self, X: Rows) -> tuple[Array, Array]:
        estimates = self.estimate.estimates(X)
        return self.points(self.view.transform(X), estimates), estimates

    def slopes_at(self, row: Array) -> Array:
        viewed = self.view.slopes_at(row)
        if not self.weight:
            return viewed
        return np.hstack([viewed, self.weight * self.estimate.slopes_at(row)])

    def tensors(self, X: Rows) -> Array:
        tensors = self.view.tensors(X)
        return tensors + self.weight**2 * self.estimate.tensors(X) if self.weight else tensors

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.view.distance != self.distance:
            raise ValueError("its view and its estimate do not make a metric")
