"""The coordinates in which a linear map is learned, and the way back to the user's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

from fastml._core.memory import require_memory
from fastml._numerics.axes import all_axes
from fastml._numerics.checks import as_matrix
from fastml._numerics.optimize.solvers import LBFGS_COPIES
from fastml._numerics.products import embed
from fastml._numerics.scaling import (
    column_moments,
    column_range,
    dense,
    power_of_two,
    scale_columns,
)
from fastml._numerics.scatter import leading, scatter, whitening
from fastml._numerics.search.distances import inner_products
from fastml._typing import Array, Rows

_CHEAP_TO_HOLD = 2**22  # dense values, which take 32 MiB


@dataclass
class Basis:
    """Coordinates ((x - mean) * factors) @ axes, of about unit scale. A maps them as L maps x.

    With more columns than rows, the axes keep only the rows' span, outside which no distance
    between them changes. A constant column has the factor 0.
    """

    mean: Array
    factors: Array
    axes: Any = None  # a matrix or a linear operator; None keeps the columns
    values: Rows = None  # the coordinates of the rows that it was made for, if they are held
    unit: float = 1.0  # of an isometric basis: distances in it, times this, are the plain ones
    is_orthonormal: bool = True

    @classmethod
    def levelled(cls, X: Rows, n_components: int) -> Self:
        """Columns of like spread, which speed a descent whose optimum no linear map affects."""
        X = X.astype(np.float64, copy=False)
        mean, spread = column_moments(X)
        rank, varies = dense_rank(X, n_components), spread > 1e-300
        if rank == X.shape[1]:
            # The range keeps a column that is seldom used, such as an image's corner, small.
            least, greatest = column_range(X)
            factors = varies / np.maximum(spread, greatest / 8 - least / 8).clip(1e-300)
            return cls._of_columns(X, mean, factors)
        # Wide rows, such as word counts, keep their proportions, unless a column dwarfs the rest.
        typical = np.median(spread[varies]) if varies.any() else 1.0
        factors = varies / np.maximum(spread / 100, typical)
        if rank:
            return cls.of_span(X, mean, factors)
        return cls(mean, factors, None, scale_columns(X, factors))

    @classmethod
    def isometric(cls, X: Rows, *, standardize: bool = False, by_column: bool = False) -> Self:
        """Dense coordinates that keep the plain distances, as a prior or a shrinkage needs.

        They lie in the rows' span or, `by_column`, are one for each feature.
        """
        X, (n, d) = X.astype(np.float64, copy=False), X.shape
        rank = d if by_column else min(n, d)
        rows_and_images, solver, bases = 5 * n * rank, LBFGS_COPIES * rank**2, 3 * d * rank
        require_memory(
            8 * (rows_and_images + solver + bases),
            f"A metric of rank {rank:,} on {n:,} rows and {d:,} features",
            "Reduce the features first, with PCA or TruncatedSVD.",
        )
        mean, spread = column_moments(X)
        unit = 1.0 if standardize else power_of_two(spread.max())
        factors = (spread > 1e-300) / (spread.clip(1e-300) if standardize else unit)
        basis = (cls._of_columns if rank == d else cls.of_span)(X, mean, factors)
        basis.unit = unit
        return basis

    @classmethod
    def under(cls, prior: Any, X: Rows, *, standardize: bool = False) -> Self:
        """Coordinates in which a prior is the identity: "identity", "covariance" or a matrix."""
        if not isinstance(prior, str):
            root = metric_root("prior", prior, X.shape[1])
            inner = cls.isometric(embed(X.astype(np.float64, copy=False), root))
            axes = root @ inner.to_components(np.eye(inner.values.shape[1])).T
            return cls(
                column_moments(X)[0], np.ones(len(root)), axes, inner.values, inner.unit, False
            )
        plain = cls.isometric(X, standardize=standardize)
        if prior == "identity":
            return plain
        covariance = scatter(plain.values) / max(X.shape[0] - 1, 1)
        white = leading(whitening(covariance, 0.0, covariance.diagonal()), len(covariance))
        axes = white if plain.axes is None else plain.axes @ white
        return cls(plain.mean, plain.factors, axes, embed(plain.values, white), 1.0, False)

    @classmethod
    def _of_columns(cls, X: Rows, mean: Array, factors: Array) -> Self:
        values = dense(X) - mean
        values *= factors
        return cls(mean, factors, None, values)

    @classmethod
    def of_span(cls, X: Rows, mean: Array, factors: Array) -> Self:
        """The principal axes of wide rows, as mixtures of those rows. Sparse ones stay sparse."""
        scaled = scale_columns(X if sparse.issparse(X) else X - mean, factors)
        gram = inner_products(scaled, scaled) if sparse.issparse(scaled) else scaled @ scaled.T
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        squares, vectors = np.linalg.eigh(gram)
        squares, vectors = squares[::-1], vectors[:, ::-1] - vectors[:, ::-1].mean(axis=0)
        lengths = np.sqrt(np.where(squares > 1e-13 * squares[0], squares, 0))
        mixtures = np.ascontiguousarray(vectors / np.where(lengths > 0, lengths, np.inf))
        axes = aslinearoperator(scaled.T) @ aslinearoperator(mixtures)
        return cls(mean, factors, axes, np.ascontiguousarray(vectors * lengths))

    def to_components(self, A: Array) -> Array:
        """L, of shape (n_components, n_features)."""
        return np.ascontiguousarray((A if self.axes is None else self.axes @ A).T * self.factors)

    def from_components(self, L: Array) -> Array:
        """The A that maps the rows as L does, as nearly as these coordinates allow."""
        A = (L / np.where(self.factors > 0, self.factors, np.inf)).T
        if not self.is_orthonormal:
            scale = np.abs(self.axes).max(axis=1, keepdims=True)
            scale[scale == 0] = 1
            A = np.linalg.lstsq(self.axes / scale, A / scale, rcond=None)[0]
        elif self.axes is not None:
            A = self.axes.T @ A
        return np.ascontiguousarray(A)


def dense_rank(X: Rows, n_components: int) -> int:
    """The width of the dense coordinates of X, or 0 if it keeps its own columns.

    Sparse rows get dense coordinates only if those are small or no bulkier than the embedding.
    """
    n, d = X.shape
    rank = min(n, d)
    if rank <= 2 * n_components or n * rank <= _CHEAP_TO_HOLD:
        return rank
    return 0 if sparse.issparse(X) else d


def metric_root(name: str, matrix: Any, n_features: int) -> Array:
    """R with R R' equal to a user's positive semi-definite matrix."""
    M = as_matrix(name, matrix).astype(np.float64)
    if M.shape != (n_features, n_features):
        raise ValueError(f"{name} must have shape ({n_features}, {n_features}), not {M.shape}.")
    if np.abs(M - M.T).max() > 1e-6 * np.abs(M).max():
        raise ValueError(f"{name} must be symmetric.")
    values, vectors = linalg.eigh(M)
    if values[-1] <= 0 or values[0] < -1e-6 * values[-1]:
        raise np.linalg.LinAlgError(f"{name} must be positive semi-definite, and not zero.")
    return np.ascontiguousarray(vectors * np.sqrt(values.clip(0)))


def by_variance(values: Rows, A: Array) -> Array:
    """A, rotated so that its outputs are uncorrelated and of falling variance."""
    Z = embed(values, A)
    Z -= Z.mean(axis=0)
    return embed(A, all_axes(Z)[0])


def with_fixed_signs(L: Array) -> Array:
    """L, with each output's largest entry positive. A rotation leaves signs free."""
    largest = np.take_along_axis(L, np.abs(L).argmax(axis=1, keepdims=True), axis=1)
    return np.where(largest < 0, -L, L)
