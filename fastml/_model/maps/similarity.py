"""Fitted similarities: from scaled rows to one feature for each anchor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from fastml._core import rows
from fastml._core.threads import active_threads
from fastml._model.stored import Shape, Stored
from fastml._numerics.checks import as_floats, check_values
from fastml._numerics.parameters import (
    CALLABLE,
    Rule,
)
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense, divided, safe_unit, scale_rows, squared_norms
from fastml._numerics.search.distances import DistancesTo, inner_products, sparse_squared_distances
from fastml._typing import Array, Rows

RowNumbers: TypeAlias = range | Array  # what the user calls each row, for an error's message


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
class Gaussian(_WithRates, tag="gaussian similarity", fields=("anchors", "rates")):
    """exp(-rate |x - z|^2)."""

    @cached_property
    def squared_distances(self) -> Callable[[Rows], Array]:
        """From rows to the anchors."""
        return DistancesToRows(self.anchors)

    def of_squared(self, squared: Array, normalized: bool) -> Array:
        """The features, from squared distances to the anchors and in their place."""
        rates = self.rates.astype(squared.dtype)
        return rows.gaussian_similarities(squared, rates, normalized, active_threads())

    def values(self, X: Rows) -> Array:
        return self.of_squared(self.squared_distances(X), normalized=False)

    def distributions(self, X: Rows, numbers: RowNumbers) -> Array:
        return self.of_squared(self.squared_distances(X), normalized=True)

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        towards = dense(self.anchors) - X[:, None]
        return features, 2 * (features * self.rates)[:, :, None] * towards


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

    def _products(self, X: Rows) -> Array:
        anchors = scale_rows(self.anchors, self.rates).astype(X.dtype)
        if sparse.issparse(anchors):
            return inner_products(X, anchors)
        return embed(X, np.ascontiguousarray(anchors.T))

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
        values = as_floats("The similarity", dense(self.function(X, self.anchors.copy())))
        if values.shape != (shape := (X.shape[0], len(self))):
            raise ValueError(f"The similarity must return shape {shape}, not {values.shape}.")
        check_values("The similarity's result", values)
        return values.astype(X.dtype)

    def slopes(self, X: Array, features: Array) -> tuple[Array, Array]:
        spread = dense(self.anchors).std(axis=0, dtype=np.float64)
        steps = 1e-5 * np.where(spread > 0, spread, 1)
        central_differences = [
            (self.values(X + shift) - self.values(X - shift)) / (2 * step)
            for step, shift in zip(steps, np.diag(steps), strict=True)
        ]
        return self.values(X), np.stack(central_differences, axis=2)


def _directions(X: Rows) -> Rows:
    """Unit rows, with one more axis that only the origin uses: it is at right angles to all."""
    norms = np.sqrt(squared_norms(X.astype(np.float64, copy=False)))
    at_origin = (norms == 0).astype(X.dtype)
    unit = scale_rows(X, 1 / (norms + at_origin))
    if sparse.issparse(X):
        return sparse.csr_array(sparse.hstack([unit, sparse.csr_array(at_origin[:, None])]))
    return np.concatenate([unit, at_origin[:, None]], axis=1)
