"""LMNN's preconditioner."""

import numpy as np
from scipy import linalg, sparse

from fastml._core import pairwise
from fastml._core.lbfgs import inner
from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.optimize.triplets import Loss, fixed_graph
from fastml._numerics.products import embed
from fastml._typing import Array, Rows

WIDEST = 4096  # beyond this many columns, the factorization costs more than it saves
# It keeps directions in which targets barely differ from taking huge steps. With a larger one,
# correlated columns take twice the iterations, and stall further from the optimum.
_RIDGE = 0.002
_OUTLYING = 1e3  # times the median squared distance to a target


class Whitening:
    """A change of variable W = R A under which the targets' differences are about white.

    It speeds up the solver and does not move the optimum.
    """

    def __init__(self, values: Rows, targets: Array) -> None:
        self.values = values
        self.R: Array | None = None
        self.inverse: Array | None = None
        self._inlier_R: Array | None = None
        if sparse.issparse(values) or values.shape[1] > WIDEST:
            return
        lengths = pairwise.listed(values, targets, active_threads())
        apart = lengths[lengths > 0] if lengths.any() else np.zeros(1)
        outlying = lengths > _OUTLYING * np.partition(apart, len(apart) // 2)[len(apart) // 2]
        # The ridge comes from the ordinary rows, or one outlier would make it swamp them.
        scatter = _scatter(values, targets, (targets >= 0) & ~outlying)
        diagonal = scatter.diagonal()
        scatter += np.diag(_RIDGE * (diagonal + (diagonal.mean() or 1)))
        if outlying.any():
            self._inlier_R = _factor(scatter)
            scatter += _scatter(values, targets, outlying)
            scatter += np.diag(1e-13 * scatter.diagonal())
        self.R = _factor(scatter)
        self.inverse = np.ascontiguousarray(linalg.lapack.dtrtri(self.R)[0])
        self.values = embed(values, self.inverse)

    def shrink_outliers(self, A: Array) -> Array:
        """A start, shrunk along the directions in which outlying rows lie. Most data has none."""
        return A if self._inlier_R is None else self.to_map(embed(self._inlier_R, A))

    def to_variable(self, A: Array) -> Array:
        """W for the map A."""
        return A if self.R is None else embed(self.R, A)

    def to_quadratic(self, stiffness: Array, origin: Array) -> tuple[Rows, Array]:
        """K and W0, so that tr((W - W0)' K (W - W0)) = sum_i stiffness_i |A_i - origin_i|^2."""
        if self.inverse is None:
            return sparse.csr_array(sparse.diags(stiffness)), origin
        K = cross_product(self.inverse, stiffness[:, None] * self.inverse, active_threads())
        return K, self.to_variable(origin)

    def to_map(self, W: Array) -> Array:
        """A for the variable W, in float64."""
        W = W.astype(np.float64)
        return W if self.inverse is None else embed(self.inverse, W)


def _scatter(values: Array, targets: Array, chosen: Array) -> Array:
    """The sum of outer products of the chosen targets' differences, over the number of targets."""
    # That is X' (Laplacian) X, and the pull's gradient is twice the Laplacian times X.
    graph = fixed_graph(targets, np.empty((len(targets), 0), np.int64), chosen.astype(np.float64))
    forces = np.empty_like(values)
    graph.evaluate(values, Loss("sqeuclidean", 0.0), active_threads(), forces)
    total = cross_product(values, forces, active_threads())
    rounding = 1e-15 * np.sqrt(inner(values, values) * inner(forces, forces))
    return (total + total.T + rounding * np.eye(len(total))) / (4 * targets.size)


def _factor(matrix: Array) -> Array:
    return np.ascontiguousarray(linalg.cholesky(matrix, check_finite=False))
