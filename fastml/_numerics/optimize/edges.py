"""Objectives that depend on a linear map only through the lengths of listed pairs of rows."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import linalg

from fastml._core.edges import EdgeGraph
from fastml._core.lbfgs import inner
from fastml._core.threads import active_threads
from fastml._numerics.optimize.objective import Objective
from fastml._numerics.optimize.solvers import Steps, lbfgs
from fastml._numerics.products import Features, embed
from fastml._typing import Array

# From the edges' squared lengths to a value, and its slope by each of them.
EdgeLoss: TypeAlias = Callable[[Array], tuple[float, Array]]


class Edges:
    """The differences v = x_i - x_j of listed pairs of dense float64 rows, never formed."""

    def __init__(self, X: Array, ends: Array) -> None:
        self.rows, self.graph = Features(X), EdgeGraph(ends, len(X))

    def squared_lengths(self, A: Array | None = None) -> Array:
        """|v A|^2 for each edge, or |v|^2."""
        Z = self.rows.values if A is None else self.rows.embed(A)
        return self.graph.squared_lengths(Z, active_threads())

    def mean_square(self, weights: Array) -> float:
        """The mean of |v|^2, or 1 if that is 0. Each weight is for an equal run of edges."""
        squared = self.squared_lengths().reshape(len(weights), -1).mean(axis=1)
        return float(np.average(squared, weights=weights)) or 1.0

    def scatter(self, weights: Array) -> Array:
        """The sum of weight v' v, which is X' (Laplacian) X."""
        total = self.rows.gather(self.graph.forces(self.rows.values, weights, active_threads()))
        return (total + total.T) / 2

    def objective(self, loss: EdgeLoss) -> Objective:
        """The loss as a function of A."""

        def evaluate(A: Array) -> tuple[float, Array]:
            Z = self.rows.embed(A)
            value, slopes = loss(self.graph.squared_lengths(Z, active_threads()))
            return value, 2 * self.rows.gather(self.graph.forces(Z, slopes, active_threads()))

        return evaluate


def near_identity(objective: Objective) -> Objective:
    """The objective plus the LogDet divergence tr M - log det M - d, for M = A A'."""

    def evaluate(A: Array) -> tuple[float, Array]:
        factors, pivots, singular = linalg.lapack.dgetrf(A)
        if singular:
            return np.inf, np.zeros_like(A)
        divergence = inner(A, A) - 2 * np.log(np.abs(factors.diagonal())).sum() - len(A)
        value, gradient = objective(A)
        return value + divergence, gradient + 2 * (A - linalg.lapack.dgetri(factors, pivots)[0].T)

    return evaluate


def whitened_lbfgs(objective: Objective, start: Array, curvature: Array) -> Steps:
    """L-BFGS on R A, for an objective that bends about as tr(A' R' R A) with R' R = curvature."""
    R = linalg.cholesky(curvature + np.diag(1e-12 * curvature.diagonal()), check_finite=False)
    back = np.ascontiguousarray(linalg.lapack.dtrtri(R)[0])
    forth = np.ascontiguousarray(back.T)

    def evaluate(W: Array) -> tuple[float, Array]:
        value, gradient = objective(embed(back, W))
        return value, embed(forth, gradient)

    return ((embed(back, W), value) for W, value in lbfgs(evaluate, R @ start))
