"""Fitted similarities: from scaled rows to one feature for each anchor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from fastml._core import rows
from fastml._core.threads import active_threads
from fastml._model.maps.objects import METRIC, Metric, compared
from fastml._model.stored import Shape, Stored
from fastml._numerics.checks import check_values
from fastml._numerics.parameters import CALLABLE, Rule, one_of
from fastml._numerics.products import Transposes
from fastml._numerics.scaling import dense, divided, safe_unit, scale_rows, squared_norms
from fastml._numerics.search.distances import DistancesTo, inner_products, sparse_squared_distances
from fastml._typing import Array, Rows

RowNumbers: TypeAlias = range | Array  # what the user calls each row, for an error's message
_AT_ANCHOR = 1e-5  # widths: nearer than this, a row differs from the anchor by float32's rounding


@dataclass(eq=False)
class Similarity(Stored):
    """s(x, z) for some anchors z."""

    anchors: Annotated[Rows, Shape("m", "d", sparse=True)]

    def __len__(self) -> int:
        return self.anchors.shape[0]

    @property
    def n_outputs(self) -> int:
        """One for each anchor."""
        return len(self)

    def values(self, X: Rows) -> Rows:
        """Each row's similarity to each anchor."""
        raise NotImplementedError

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        """The similarities, up to a factor for each row, and their gradients (n, n_anchors, d)."""
        raise NotImplementedError

    def distributions(self, X: Rows, numbers: RowNumbers) -> Rows:
        """The similarities, divided by their sums once they are known to allow it."""
        S = self.values(X)
        S = divided(S, safe_unit(S))
        sums = np.ravel(S.sum(axis=1, dtype=np.float64))
        remedy = "so it is no distribution. SBMML takes any similarities."
        if (negative := np.ravel(dense(S.min(axis=1))) < 0).any():
            row = numbers[negative.argmax()]
            raise ValueError(
                f"Negative values in data: row {row} has a negative similarity, {remedy}"
            )
        if (empty := sums < 1e-300).any():
            raise ValueError(
                f"The similarities of row {numbers[empty.argmax()]} sum to 0, {remedy}"
            )
        return scale_rows(S, 1 / sums)

    def features(self, X: Rows, normalized: bool, numbers: RowNumbers) -> Rows:
        """Distributions if `normalized`, and else the similarities themselves."""
        return self.distributions(X, numbers) if normalized else self.values(X)

    def reordered(self, order: Array) -> Self:
        """An equal similarity, with its anchors in another order."""
        return replace(self, anchors=self.anchors[order])


@dataclass(eq=False)
class _WithRates(Similarity):
    """A similarity with a factor for each anchor."""

    rates: Annotated[Array, Shape("m")]

    def reordered(self, order: Array) -> Self:
        return replace(self, anchors=self.anchors[order], rates=self.rates[order])


class DistancesToRows:
    """Distances, squared by default, to fixed dense or sparse points, packed once for each type."""

    def __init__(self, points: Rows) -> None:
        self.points = points
        self.packed: dict[Any, DistancesTo] = {}

    def __call__(self, X: Rows, form: str = "sqeuclidean") -> Array:
        if sparse.issparse(X) or sparse.issparse(self.points):
            squared = sparse_squared_distances(X, self.points).astype(X.dtype, copy=False)
            return squared if form == "sqeuclidean" else np.sqrt(squared, out=squared)
        if X.dtype not in self.packed:
            self.packed[X.dtype] = DistancesTo(self.points.astype(X.dtype))
        return self.packed[X.dtype](X, form)


@dataclass(eq=False)
class Exponential(_WithRates):
    """exp(-rate e), where e is a row's distance to the anchor or grows with that."""

    def exponents(self, X: Rows) -> Array:
        """A new array of each row's e for each anchor."""
        raise NotImplementedError

    def of_exponents(self, exponents: Array, normalized: bool) -> Array:
        """The features, in the place of the exponents."""
        rates = self.rates.astype(exponents.dtype)
        return rows.gaussian_similarities(exponents, rates, normalized, active_threads())

    def values(self, X: Rows) -> Array:
        return self.of_exponents(self.exponents(X), normalized=False)

    def distributions(self, X: Rows, numbers: RowNumbers) -> Array:
        return self.of_exponents(self.exponents(X), normalized=True)

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        return features, -(features * self.rates)[:, :, None] * self._exponent_slopes(X)

    def _exponent_slopes(self, X: Array) -> Array:
        raise NotImplementedError


@dataclass(eq=False)
class _Euclidean(Exponential):
    @cached_property
    def _to_anchors(self) -> DistancesToRows:
        return DistancesToRows(self.anchors)


@dataclass(eq=False)
class Gaussian(_Euclidean, tag="gaussian similarity", fields=("anchors", "rates")):
    """exp(-rate |x - z|^2)."""

    def exponents(self, X: Rows) -> Array:
        return self._to_anchors(X)

    def _exponent_slopes(self, X: Array) -> Array:
        return 2 * (X[:, None] - dense(self.anchors))


@dataclass(eq=False)
class Laplacian(_Euclidean, tag="laplacian similarity", fields=("anchors", "rates")):
    """exp(-rate |x - z|)."""

    def exponents(self, X: Rows) -> Array:
        return self._to_anchors(X, "euclidean")

    def _exponent_slopes(self, X: Array) -> Array:
        # At an anchor, its own similarity has a peak and no gradient, and 0 stands in.
        away = X[:, None] - dense(self.anchors)
        lengths = np.linalg.norm(away, axis=2, keepdims=True)
        return away / np.where(lengths * self.rates[:, None] > _AT_ANCHOR, lengths, np.inf)


@dataclass(eq=False)
class Measured(
    Exponential, tag="measured similarity", fields=("anchors", "rates", "metric", "form")
):
    """exp(-rate e), where e is a user's own "distance", its "square", or -log of a "similarity".

    Under a "precomputed" metric, X holds those already, and an anchor is the index of a column.
    """

    anchors: Any
    metric: Annotated[Metric, METRIC]
    form: Annotated[str, one_of("distance", "square", "similarity")]

    def exponents(self, X: Rows) -> Array:
        what = "similarity" if self.form == "similarity" else "metric"
        if self.metric == "precomputed":
            given = np.ascontiguousarray(dense(GivenColumns(self.anchors).values(X)))
            check_values(f"A precomputed {what}", given, non_negative=True)
        else:
            given = compared(self.metric, X, self.anchors, what).astype(X.dtype)
        most = np.finfo(given.dtype).max ** 0.25  # so that no product with a rate overflows
        if self.form == "similarity":
            return -np.log(given.clip(np.finfo(given.dtype).tiny))
        return given.clip(max=most) ** 2 if self.form == "square" else given.clip(max=most**2)

    def _exponent_slopes(self, X: Array) -> Array:
        if self.metric != "precomputed":
            return _central_differences(self.exponents, X, self.anchors)
        given, slopes = GivenColumns(self.anchors).slopes(X, X)
        if self.form == "similarity":
            return slopes / -np.where(given > 0, given, np.inf)[:, :, None]
        return slopes * (2 * given[:, :, None] if self.form == "square" else 1)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        is_given = self.metric == "precomputed"
        shape = Shape("m", below="d") if is_given else Shape("m", "d", sparse=True)
        shape.check("anchors", self.anchors, {"d": n_inputs, "m": len(self.rates)})


@dataclass(eq=False)
class Angular(Similarity, tag="angular similarity", fields=("anchors",)):
    """1 - angle(x, z) / pi."""

    @cached_property
    def _squared_chords(self) -> Callable[[Rows], Array]:
        return DistancesToRows(_directions(self.anchors))

    def values(self, X: Rows) -> Array:
        return rows.angular_similarities(self._squared_chords(_directions(X)), active_threads())

    def distributions(self, X: Rows, numbers: RowNumbers) -> Array:
        similarities = self.values(X)
        similarities[~similarities.any(axis=1)] = 1  # opposite every anchor: none is nearer
        return rows.normalize(similarities, active_threads())

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        # The gradient points along z's part across x, and has length 1 / (pi |x|). At the
        # origin and along an anchor there is none, and 0 stands in.
        Z = dense(self.anchors).astype(np.float64)
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        lengths[lengths == 0] = np.inf
        along = X / lengths
        across = Z - (along @ Z.T)[:, :, None] * along[:, None]
        widths = np.linalg.norm(across, axis=2)
        widths[widths <= 1e-7 * np.linalg.norm(Z, axis=1)] = np.inf
        return self.values(X), across / (np.pi * lengths * widths)[:, :, None]


@dataclass(eq=False)
class DotProduct(_WithRates, tag="dot similarity", fields=("anchors", "rates", "degree")):
    """rate x . z at degree 1, and (1 + rate x . z)^degree above it."""

    degree: Annotated[int, Rule(lambda degree: degree in range(1, 5), "from 1 to 4")]

    @cached_property
    def _scaled(self) -> Transposes:
        return Transposes(scale_rows(self.anchors, self.rates))

    def _products(self, X: Rows) -> Array:
        if sparse.issparse(self.anchors):
            return inner_products(X, self._scaled.L.astype(X.dtype, copy=False))
        return self._scaled(X)

    def values(self, X: Rows) -> Array:
        products = self._products(X)
        with np.errstate(over="ignore"):
            return products if self.degree == 1 else (1 + products) ** self.degree

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        by_product = self.degree * (1 + self._products(X)) ** (self.degree - 1) * self.rates
        return features, by_product[:, :, None] * dense(self.anchors)


@dataclass(eq=False)
class GivenColumns(Similarity, tag="given similarity", fields=("columns",)):
    """X holds the similarities already, and an anchor is the index of a column."""

    anchors: Annotated[Array, Shape("m", below="d")]

    def values(self, X: Rows) -> Rows:
        return X[:, self.anchors] if sparse.issparse(X) else X.take(self.anchors, axis=1)

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        gradients = np.zeros((len(X), len(self), X.shape[1]))
        gradients[:, np.arange(len(self)), self.anchors] = 1
        return self.values(X), gradients


@dataclass(eq=False)
class UserFunction(Similarity, tag="callable similarity", fields=("anchors", "similarity")):
    """function(X, anchors). It can be pickled, but a model file holds no code."""

    function: Annotated[Callable[[Any, Any], Any], CALLABLE]

    def values(self, X: Rows) -> Array:
        return compared(self.function, X, self.anchors, "similarity").astype(X.dtype)

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        return self.values(X), _central_differences(self.values, X, self.anchors)


def _central_differences(function: Callable[[Array], Array], X: Array, anchors: Rows) -> Array:
    spread = dense(anchors).std(axis=0, dtype=np.float64)
    steps = 1e-5 * np.where(spread > 0, spread, 1)
    slopes = [
        (function(X + shift) - function(X - shift)) / (2 * step)
        for step, shift in zip(steps, np.diag(steps), strict=True)
    ]
    return np.stack(slopes, axis=2)


def _directions(X: Rows) -> Rows:
    """Unit rows, with one more axis that only the origin uses: it is at right angles to all."""
    norms = np.sqrt(squared_norms(X.astype(np.float64, copy=False)))
    at_origin = (norms == 0).astype(X.dtype)
    unit = scale_rows(X, 1 / (norms + at_origin))
    if sparse.issparse(X):
        return sparse.csr_array(sparse.hstack([unit, sparse.csr_array(at_origin[:, None])]))
    return np.concatenate([unit, at_origin[:, None]], axis=1)
