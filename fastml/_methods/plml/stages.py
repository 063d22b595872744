"""PLML's two stages: smooth weights over anchors, then a metric at each anchor."""

import numpy as np
from scipy import sparse

from fastml._core import rows
from fastml._core.lbfgs import inner
from fastml._core.objectives import WithSmallMetrics
from fastml._core.threads import active_threads
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.objective import Objective, TripletObjective
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss, fixed_graph, weights_by_target
from fastml._numerics.products import Features, embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.distances import DistancesTo
from fastml._numerics.search.index import RowIndex
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

GRAPH_NEIGHBORS = 6  # of each row, in the graph along which the weights are smooth


def laplacian(X: Array) -> Rows:
    """The normalized Laplacian of the rows' symmetric nearest-neighbour graph."""
    n, k = len(X), min(GRAPH_NEIGHBORS + 1, len(X))
    near = RowIndex(X).query(X, k)[1].ravel()
    own = np.repeat(np.arange(n), k)
    links = sparse.csr_array(((near != own).astype(np.float64), (own, near)), shape=(n, n))
    links = links.maximum(links.T)
    shrink = sparse.diags(1 / np.sqrt(links.sum(axis=1)))
    return sparse.csr_array(sparse.eye(n) - shrink @ links @ shrink)


def anchor_weights(X: Array, anchors: Array, locality: float, smoothness: float) -> Array:
    """Rows W on the simplex minimizing |X - W U|^2 + locality tr(W G) + smoothness tr(W' D W).

    G holds squared distances to the anchors U and D is the Laplacian. The solver is FISTA.
    """
    squared, graph, gram = DistancesTo(anchors)(X), smoothness * laplacian(X), anchors @ anchors.T
    constant = locality / 2 * squared - X @ anchors.T
    step = 1 / (np.linalg.eigvalsh(gram)[-1] + 2 * smoothness + 1e-12)  # D's eigenvalues are <= 2
    W = ahead = np.eye(len(anchors))[squared.argmin(axis=1)]
    for iteration in range(500):
        half_gradient = embed(ahead, gram) + embed(graph, ahead) + constant
        before, W = W, rows.project_simplex(ahead - step * half_gradient, active_threads())
        change = W - before
        if inner(change, change) < 1e-10 * len(W):
            break
        ahead = W + iteration / (iteration + 3) * change
    return W


class Bases:
    """The second stage, in the variable A = [L_1' ... L_B'], with M_b = L_b' L_b."""

    def __init__(
        self, X: Array, train: TrainingSet, W: Array, n_neighbors: int, n_impostors: int
    ) -> None:
        targets, impostors = ClassSearch.of(train).neighbors(X, n_neighbors, n_impostors)
        self.graph = fixed_graph(targets, impostors, weights_by_target(train.weights, targets))
        self.X, self.W = X, W

    def _factors(self, A: Array) -> Array:
        return A.reshape(len(A), self.W.shape[1], len(A)).transpose(1, 2, 0)

    def objective(self, alpha: float, pull: float, dtype: type) -> Objective:
        """The triplet loss plus alpha sum |M_b|^2."""
        features, loss = Features(self.X.astype(dtype)), Loss("sqeuclidean", 1.0, pull)
        triplets = TripletObjective(features, self.graph, loss, self.W.astype(dtype))
        return WithSmallMetrics(triplets, alpha)

    def solve(self, alpha: float, pull: float, start: Array | None, stopping: Stopping) -> Solution:
        """The factors L_b, of shape (n_anchors, d, d). The last value is exact."""
        d, dtype = self.X.shape[1], stopping.dtype
        A: Array = np.empty((d, self.W.shape[1] * d), dtype)
        self._factors(A)[:] = np.eye(d) if start is None else start
        steps = solvers.lbfgs(self.objective(alpha, pull, dtype), A)
        A, history, status = solvers.descend(steps, stopping)
        A = A.astype(np.float64)
        history[-1] = self.objective(alpha, pull, np.float64)(A)[0]
        return Solution(np.ascontiguousarray(self._factors(A)), history, status)
