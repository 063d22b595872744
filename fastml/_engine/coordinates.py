"""The coordinates in which a linear map is learned, and the way back to the user's."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from fastml._core.products import cross_product
from fastml._engine.distances import inner_products
from fastml._engine.objective import embed
from fastml._engine.scaling import (
    column_moments,
    dense,
    divided,
    safe_unit,
    scale_columns,
)
from fastml._memory import pieces
from fastml._threads import active_threads
from fastml._typing import Array, Rows

SMALL = 2**22  # values that are cheap to hold densely, whatever the input's format
WIDEST_WHITENED = 4096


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

    B scales the columns or, for more columns than rows, is a basis of the rows' span: what
    lies outside it changes no training distance. That basis is X' `mixture`.
    """

    values: Rows
    factors: Array
    X: Rows = None
    mixture: Array | None = None

    @classmethod
    def of(cls, X: Rows, n_components: int) -> "Coordinates":
        """Choose coordinates for learning `n_components` outputs."""
        X = X.astype(np.float64, copy=False)
        mean, spread = column_moments(X)
        rank = dense_rank(X, n_components)
        if 0 < rank < X.shape[1]:
            return cls._of_span(X if sparse.issparse(X) else X - mean)
        # Columns of more than the median spread shrink to it. Levelling the others too would
        # blow up those that hardly vary, such as an image's corners.
        varies = spread > 1e-300
        typical = np.median(spread[varies]) if varies.any() else 1.0
        factors = varies / np.maximum(spread, typical)
        if not rank:
            return cls(scale_columns(X, factors), factors)
        values = dense(X) - mean
        values *= factors
        return cls(values, factors)

    @classmethod
    def _of_span(cls, X: Rows) -> "Coordinates":
        unit = safe_unit(X)
        X = divided(X, unit)
        gram = inner_products(X, X) if sparse.issparse(X) else X @ X.T
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        squares, vectors = linalg.eigh(gram, driver="evd")
        squares, vectors = squares[::-1], vectors[:, ::-1] - vectors[:, ::-1].mean(axis=0)
        lengths = np.sqrt(np.where(squares > 1e-12 * squares[0], squares, 0))
        spread = np.sqrt(np.sum(lengths**2) / X.shape[0] / X.shape[1]) or 1.0
        mixture = np.ascontiguousarray(vectors / np.where(lengths > 0, lengths, np.inf))
        factors = np.full(len(lengths), 1 / (spread * unit))
        return cls(np.ascontiguousarray(vectors * (lengths / spread)), factors, X, mixture)

    def to_components(self, A: Array) -> Array:
        """L, of shape (n_components, n_features)."""
        A = A * self.factors[:, None]
        return np.ascontiguousarray(
            (A if self.mixture is None else self.X.T @ (self.mixture @ A)).T
        )

    def from_components(self, L: Array) -> Array:
        """The A that embeds the training rows as L does."""
        A = L.T if self.mixture is None else self.mixture.T @ (self.X @ L.T)
        return np.ascontiguousarray(A / np.where(self.factors > 0, self.factors, np.inf)[:, None])


class Whitening:
    """A change of variable W = R A under which the targets' differences are about white.

    It speeds up the solver and moves neither the start nor the optimum.
    """

    RIDGE = 0.05

    def __init__(self, values: Rows, targets: Array) -> None:
        self.values, self.R, self.inverse = values, None, None
        n, d = values.shape
        if sparse.issparse(values) or d > WIDEST_WHITENED:
            return
        scatter, every = np.zeros((d, d)), 1 + n // max(2000, 8 * d)
        rows, others = np.arange(0, n, every), targets[::every]
        for piece in pieces(len(rows), d * targets.shape[1]):
            row, column = np.nonzero(others[piece] >= 0)
            gaps = values[rows[piece][row]] - values[others[piece][row, column]]
            scatter += cross_product(gaps, gaps, active_threads()) / (len(rows) * targets.shape[1])
        diagonal = scatter.diagonal()
        scatter[np.diag_indices(d)] += self.RIDGE * (diagonal + (diagonal.mean() or 1))
        self.R = np.ascontiguousarray(linalg.cholesky(scatter, check_finite=False))
        self.inverse = np.ascontiguousarray(linalg.lapack.dtrtri(self.R)[0])
        self.values = embed(values, self.inverse)

    def to_variable(self, A: Array) -> Array:
        """W for the map A."""
        return A if self.R is None else embed(self.R, A)

    def to_map(self, W: Array) -> Array:
        """A for the variable W, in float64."""
        W = W.astype(np.float64)
        return W if self.inverse is None else embed(self.inverse, W)


def by_variance(values: Rows, A: Array) -> Array:
    """The same metric, rotated so that its outputs are uncorrelated and of falling variance."""
    Z = embed(values, A)
    Z -= Z.mean(axis=0)
    rotation = linalg.eigh(cross_product(Z, Z, active_threads()), driver="evd")[1]
    return embed(A, np.ascontiguousarray(rotation[:, ::-1]))
