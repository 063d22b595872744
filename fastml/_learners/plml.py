"""Parametric local metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._engine import plml
from fastml._engine.neighbors import RowIndex
from fastml._engine.training import TrainingSet
from fastml._learners.anchors import cluster_centres
from fastml._learners.base import Iterative
from fastml._learners.local import LocalLearner
from fastml._learners.parameters import COUNT, NON_NEGATIVE, RULES
from fastml._storage.shapes import expect
from fastml._typing import Array, Seed


class PLML(Iterative, LocalLearner):
    """Parametric local metric learning (Wang, Woznica and Kalousis, 2012).

    Row i's metric is ``sum_b W_ib M_b``, over k-means anchors U. First the weights W, rows on
    the simplex, minimize ``|X - W U|**2 + locality tr(W G) + smoothness tr(W' D W)``, with G the
    squared distances to the anchors and D a neighbour graph's Laplacian. Then the M_b minimize
    ``alpha sum |M_b|**2 + pull_weight sum(D_ij) + sum(max(0, 1 + D_ij - D_il))``, with D squared
    distances under row i's metric. Rows are first scaled to a total variance of 1.

    A query takes the weights of its nearest training row. Distances are not symmetric, and
    there is no `transform`.

    Parameters
    ----------
    n_anchors : int, default=20
        The anchors, if there are as many distinct rows.
    locality, smoothness : float, default=1.0 and 100.0
        The first stage's weights.
    alpha, pull_weight : float, default=0.1 and 1.0
        The second stage's.
    n_neighbors, n_impostors, standardize, max_iter, tol
        As in `SBFIML`.
    warm_start : bool, default=False
        Start from the earlier fit's anchors, scaling and metrics.
    callback, verbose, random_state, n_threads
        As in `SBFIML`.

    Attributes
    ----------
    components_ : ndarray of shape (n_anchors, r, r)
        Factors with ``M_b = L_b' L_b``, in scaled coordinates; r is n_features, or the rank of
        fewer rows. `metric_tensor` gives metrics in the units of X.
    objective_, objective_history_, n_iter_, converged_
        The second stage's, as in `SBFIML`.
    """

    _rules = (
        RULES
        | {"n_anchors": COUNT}
        | dict.fromkeys(["locality", "smoothness", "alpha"], NON_NEGATIVE)
    )
    n_anchors: int
    locality: float
    smoothness: float
    alpha: float
    pull_weight: float
    n_neighbors: int
    n_impostors: int
    random_state: Seed

    def __init__(
        self,
        n_anchors: int = 20,
        *,
        locality: float = 1.0,
        smoothness: float = 100.0,
        alpha: float = 0.1,
        pull_weight: float = 1.0,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        standardize: bool | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        if earlier:
            self._span_, self._anchors_ = earlier["_span_"], earlier["_anchors_"]
            X = self._span_(train.X)
            if len(self._anchors_) != min(self.n_anchors, len(earlier["_rows_"])):
                raise ValueError("warm_start keeps the earlier anchors, but n_anchors has changed.")
        else:
            n, d = train.X.shape
            n_matrices = self.n_anchors * (20 + 3 * n / min(n, d))
            X = self._coordinates(train, n_matrices, "Lower n_anchors, or reduce the features.")
            self._anchors_ = cluster_centres(
                X, min(self.n_anchors, n), check_random_state(self.random_state)
            )
        self._rows_ = X
        self._weights_ = plml.anchor_weights(X, self._anchors_, self.locality, self.smoothness)
        problem = plml.Bases(X, train, self._weights_, self.n_neighbors, self.n_impostors)
        with self._stopping() as stopping:
            solution = problem.solve(
                self.alpha, self.pull_weight, earlier.get("components_"), stopping
            )
        self.components_ = solution.point
        self._record(solution, solution.history[-1])

    def _metrics_at(self, points: Array) -> Array:
        index, bases = self._derived(
            lambda: (RowIndex(self._rows_), self.components_.transpose(0, 2, 1) @ self.components_)
        )
        return np.tensordot(self._weights_[index.query(points, 1)[1][:, 0]], bases, 1)

    def _check_state(self) -> None:
        d = self._embedded_width()
        expect("rows", self._rows_, None, d)
        expect("anchors", self._anchors_, None, d)
        expect("components_", self.components_, len(self._anchors_), d, d)
        expect("weights", self._weights_, len(self._rows_), len(self._anchors_))
