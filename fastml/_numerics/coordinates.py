"""The coordinates in which a linear map is learned, and the way back to the user's."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.products import embed
from fastml._numerics.scaling import (
    column_moments,
    column_range,
    dense,
    scale_columns,
)
from fastml._numerics.search.distances import inner_products
from fastml._typing import Array, Rows

SMALL = 2**22  # values that are cheap to hold densely, whatever the input's format


def dense_rank(X: Rows, n_components: int) -> int:
    """The width of the dense coordinates of X, or 0 if it keeps its own columns.

    Sparse rows get dense coordinates only if those are small or no bulkier than the embedding.
    """
    n, d = X.shape
    rank = min(n, d)
    if rank <= 2 * n_components or n * rank <= SMALL:
        return rank
    return 0 if sparse.issparse(X) else d


@dataclass
class Coordinates:
    """Rows C = (X - mean) B of about unit scale, so that L = (B A)' for a map A of them.

    B scales the columns by `factors`. With more columns than rows it then keeps only the
    rows' span, outside which no training distance changes; `scaled`' `mixture` is its basis.
    """

    values: Rows
    factors: Array
    scaled: Rows = None
    mixture: Array | None = None

    @classmethod
    def of(cls, X: Rows, n_components: int) -> "Coordinates":
        """Choose coordinates for learning `n_components` outputs."""
        X = X.astype(np.float64, copy=False)
        mean, spread = column_moments(X)
        rank, varies = dense_rank(X, n_components), spread > 1e-300
        if rank == X.shape[1]:
            # Level the columns. The range keeps one that is seldom used, such as an image's
            # corner, from being blown up.
            least, greatest = column_range(X)
            factors = varies / np.maximum(spread, greatest / 8 - least / 8).clip(1e-300)
            values = dense(X) - mean
            values *= factors
            return cls(values, factors)
        # Wide rows, such as word counts, keep their proportions, unless a column dwarfs the rest.
        typical = np.median(spread[varies]) if varies.any() else 1.0
        factors = varies / np.maximum(spread / 100, typical)
        scaled = scale_columns(X if sparse.issparse(X) else X - mean, factors)
        return cls.of_span(scaled, factors) if rank else cls(scaled, factors)

    @classmethod
    def of_span(cls, scaled: Rows, factors: Array) -> "Coordinates":
        gram = inner_products(scaled, scaled) if sparse.issparse(scaled) else scaled @ scaled.T
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        squares, vectors = np.linalg.eigh(gram)
        squares, vectors = squares[::-1], vectors[:, ::-1] - vectors[:, ::-1].mean(axis=0)
        lengths = np.sqrt(np.where(squares > 1e-13 * squares[0], squares, 0))
        mixture = np.ascontiguousarray(vectors / np.where(lengths > 0, lengths, np.inf))
        return cls(np.ascontiguousarray(vectors * lengths), factors, scaled, mixture)

    def to_components(self, A: Array) -> Array:
        """L, of shape (n_components, n_features)."""
        if self.mixture is not None:
            A = self.scaled.T @ (self.mixture @ A)
        return np.ascontiguousarray(A.T * self.factors)

    def from_components(self, L: Array) -> Array:
        """The A that embeds the training rows as L does."""
        A = (L / np.where(self.factors > 0, self.factors, np.inf)).T
        if self.mixture is not None:
            A = self.mixture.T @ (self.scaled @ A)
        return np.ascontiguousarray(A)


def by_variance(values: Rows, A: Array) -> Array:
    """The same metric, rotated so that its outputs are uncorrelated and of falling variance."""
    Z = embed(values, A)
    Z -= Z.mean(axis=0)
    rotation = np.linalg.eigh(cross_product(Z, Z, active_threads()))[1]
    return embed(A, np.ascontiguousarray(rotation[:, ::-1]))


def with_fixed_signs(L: Array) -> Array:
    """The same metric, with each output's largest entry positive. A rotation leaves signs free."""
    largest = np.take_along_axis(L, np.abs(L).argmax(axis=1, keepdims=True), axis=1)
    return np.where(largest < 0, -L, L)
