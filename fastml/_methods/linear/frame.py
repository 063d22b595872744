"""Dense coordinates that keep the rows' geometry, for the methods that depend on it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from fastml._core.memory import require_memory
from fastml._model.maps.linear import LinearMap
from fastml._numerics.checks import as_matrix
from fastml._numerics.coordinates import Coordinates, with_fixed_signs
from fastml._numerics.optimize.solvers import LBFGS_COPIES
from fastml._numerics.products import embed
from fastml._numerics.scaling import column_moments, dense, power_of_two, scale_columns
from fastml._numerics.scatter import leading, scatter, whitening
from fastml._typing import Array, Rows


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


@dataclass
class Frame:
    """Rows (X - mean) B of about unit scale, whose distances times `unit` are the plain ones.

    `Coordinates` levels the columns, which suits a method that no linear map affects. A prior,
    a shrinkage or a neighbourhood is not like that.
    """

    values: Array
    basis: Array
    unit: float

    @classmethod
    def of(cls, X: Rows, *, standardize: bool = False, by_column: bool = False) -> Self:
        """Coordinates in the rows' span, or `by_column` one for each feature. Constants get 0."""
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
        if rank == d:
            values = dense(X) - mean
            values *= factors
            return cls(values, np.diag(factors), unit)
        span = Coordinates.of_span(
            scale_columns(X if sparse.issparse(X) else X - mean, factors), factors
        )
        return cls(span.values, span.to_components(np.eye(rank)).T, unit)

    @classmethod
    def under(cls, prior: Any, X: Rows, *, standardize: bool = False) -> Self:
        """Coordinates in which a prior is the identity: "identity", "covariance" or a matrix."""
        if not isinstance(prior, str):
            root = metric_root("prior", prior, X.shape[1])
            frame = cls.of(embed(X.astype(np.float64, copy=False), root))
            return cls(frame.values, root @ frame.basis, frame.unit)
        frame = cls.of(X, standardize=standardize)
        if prior == "identity":
            return frame
        covariance = scatter(frame.values) / max(X.shape[0] - 1, 1)
        white = leading(whitening(covariance, 0.0, covariance.diagonal()), len(covariance))
        return cls(embed(frame.values, white), frame.basis @ white, 1.0)

    def from_components(self, L: Array) -> Array:
        """The A of `to_map`, as nearly as these coordinates allow."""
        scale = np.abs(self.basis).max(axis=1, keepdims=True)
        scale[scale == 0] = 1
        return np.linalg.lstsq(self.basis / scale, L.T / scale, rcond=None)[0]

    def to_map(self, A: Array) -> LinearMap:
        """The map of raw rows that A is of these."""
        return LinearMap(with_fixed_signs(A.T @ self.basis.T))
