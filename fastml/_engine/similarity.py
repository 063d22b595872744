"""The first stage: from rows to their similarities to the anchors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._checks import as_floats, check_values
from fastml._core import rows
from fastml._engine.distances import DistancesTo, inner_products, sparse_squared_distances
from fastml._engine.objective import embed
from fastml._engine.scaling import (
    Scaler,
    column_moments,
    dense,
    divided,
    safe_unit,
    scale_rows,
    squared_norms,
)
from fastml._memory import pieces
from fastml._threads import active_threads
from fastml._typing import Array, Rows

GAUSSIAN = ("gaussian", "entropy")
GIVEN = ("precomputed", "histogram")  # the input's columns are the similarities
DOT = ("linear", "polynomial")


class Similarity(NamedTuple):
    """A choice of similarity, before it has seen data."""

    kind: str | Callable[[Any, Any], Any]
    bandwidth: float = 1.0
    perplexity: float = 0.9
    degree: int = 2


@dataclass
class SimilarityMap:
    """Rows to similarities or, if `normalized`, to distributions over the anchors."""

    kind: str | Callable[[Any, Any], Any]
    normalized: bool
    scaler: Scaler | None  # None where the columns are given
    anchors: Rows  # scaled rows or, where the columns are given, their indices
    rates: Array  # each anchor's factor on the squared distance or on the dot product
    degree: int = 1
    _packed: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __call__(self, X: Rows, first_row: int | Array = 0) -> Rows:
        """The features of the user's rows, which errors number from or by `first_row`."""
        return self.of_scaled(self.scale(X), first_row)

    def scale(self, X: Rows) -> Rows:
        """The user's rows, in the anchors' units."""
        return X if self.scaler is None else self.scaler(X)

    def of_scaled(self, X: Rows, first_row: int | Array = 0) -> Rows:
        """The features of rows that the scaler has seen."""
        if self.kind in GAUSSIAN:
            return self.of_squared(self.squared_distances(X))
        similarities = self.similarities(X)
        if not self.normalized:
            return similarities
        if self.kind == "angular":
            similarities[~similarities.any(axis=1)] = 1  # opposite every anchor: none is nearer
            return rows.normalize(similarities, active_threads())
        return _to_distributions(similarities, first_row)

    def of_squared(self, squared: Array) -> Array:
        """Gaussian features from squared distances to the anchors, in place."""
        rates = self.rates.astype(squared.dtype)
        return rows.gaussian_similarities(squared, rates, self.normalized, active_threads())

    def squared_distances(self, X: Rows) -> Array:
        """From scaled rows to the anchors; for the angular kind, between their directions."""
        view = _directions if self.kind == "angular" else lambda same: same
        if sparse.issparse(X) or sparse.issparse(self.anchors):
            squared = sparse_squared_distances(view(X), view(self.anchors))
            return squared.astype(X.dtype, copy=False)
        if X.dtype not in self._packed:
            self._packed[X.dtype] = DistancesTo(view(self.anchors).astype(X.dtype))
        return self._packed[X.dtype](view(X))

    def similarities(self, X: Rows) -> Rows:
        """The raw similarities of scaled rows, for every kind but the Gaussian ones."""
        if callable(self.kind):
            values = as_floats("The similarity", dense(self.kind(X, self.anchors.copy())))
            if values.shape != (shape := (X.shape[0], self.anchors.shape[0])):
                raise ValueError(f"The similarity must return shape {shape}, not {values.shape}.")
            check_values("The similarity's result", values)
            return values.astype(X.dtype)
        if self.kind in GIVEN:
            return X[:, self.anchors] if sparse.issparse(X) else X.take(self.anchors, axis=1)
        if self.kind == "angular":
            return rows.angular_similarities(self.squared_distances(X), active_threads())
        products = self.dot_products(X)
        with np.errstate(over="ignore"):
            return products if self.kind == "linear" else (1 + products) ** self.degree

    def dot_products(self, X: Rows) -> Array:
        """Rate * x . z, for scaled rows x and the anchors z."""
        anchors = scale_rows(self.anchors, self.rates).astype(X.dtype)
        if sparse.issparse(anchors):
            return inner_products(X, anchors)
        return embed(X, np.ascontiguousarray(anchors.T))

    def reordered(self, order: Array) -> "SimilarityMap":
        """The same map, with its anchors in another order."""
        anchors, rates = self.anchors[order], self.rates[order]
        return SimilarityMap(self.kind, self.normalized, self.scaler, anchors, rates, self.degree)


def calibrate(similarity: Similarity, X: Rows, anchors: Rows) -> Array:
    """Each anchor's rate, from the scaled training rows."""
    rates = np.ones(anchors.shape[0])
    if similarity.kind == "entropy":
        entropy = math.log(max(similarity.perplexity * X.shape[0], 1))
        X, anchors = X.astype(np.float64, copy=False), anchors.astype(np.float64, copy=False)
        to_rows = None if sparse.issparse(X) or sparse.issparse(anchors) else DistancesTo(X)
        for piece in pieces(len(rates), X.shape[0]):
            some = anchors[piece]
            squared = to_rows(some) if to_rows else sparse_squared_distances(some, X)
            rates[piece] = rows.entropy_rates(squared, entropy, active_threads())
    elif similarity.kind == "gaussian":
        # tau, the mean squared distance between two rows, is twice the total variance.
        tau = 2 * np.sum(column_moments(X)[1] ** 2)
        rates /= similarity.bandwidth * tau or 1
    elif similarity.kind in DOT:
        rates /= squared_norms(X).mean(dtype=np.float64) or 1
    return np.minimum(rates, 1e30)


def _directions(X: Rows) -> Rows:
    """Unit rows, with one more axis that only the origin uses: it is at right angles to all."""
    norms = np.sqrt(squared_norms(X.astype(np.float64, copy=False)))
    at_origin = (norms == 0).astype(X.dtype)
    unit = scale_rows(X, 1 / (norms + at_origin))
    if sparse.issparse(X):
        return sparse.csr_array(sparse.hstack([unit, sparse.csr_array(at_origin[:, None])]))
    return np.concatenate([unit, at_origin[:, None]], axis=1)


def _to_distributions(S: Rows, first_row: int | Array) -> Rows:
    """Given similarities, divided by their sums once they are known to allow it."""
    S = divided(S, safe_unit(S))
    sums = np.ravel(S.sum(axis=1, dtype=np.float64))
    for faulty, problem in (
        (
            np.ravel(dense(S.min(axis=1))) < 0,
            "Negative values in data: row {} has a negative similarity",
        ),
        (sums < 1e-300, "The similarities of row {} sum to 0"),
    ):
        if faulty.any():
            at = int(faulty.argmax())
            row = first_row + at if isinstance(first_row, int) else first_row[at]
            raise ValueError(
                f"{problem.format(row)}, so it is no distribution. SBMML takes any similarities."
            )
    return scale_rows(S, 1 / sums)
