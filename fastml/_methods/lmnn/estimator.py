"""Large-margin nearest neighbour metric learning."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.descent import LinearDescent
from fastml._methods.lmnn.given import minimize_given
from fastml._methods.lmnn.passes import Passes, triplet_bytes
from fastml._model.maps.linear import LinearMap
from fastml._numerics.blocks import Blocks
from fastml._numerics.optimize.triplets import (
    Loss,
    weights_by_target,
)
from fastml._numerics.parameters import COUNT, FRACTION, NONE, one_of
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Triplets, on_named_rows
from fastml._typing import Seed
from fastml.base import Weighted


class LMNN(Weighted, LinearDescent):
    """Large-margin nearest neighbour metric learning (Weinberger and Saul, 2009).

    With D the squared distance after L, mu the `push_weight`, j a target of row i and l any
    row of another class, the fit minimizes
    ``(1 - mu) sum(D_ij) + mu sum(max(0, 1 + D_ij - D_il))``. It needs no learning rate, and
    ignores the overall scale of X.

    y is class labels, or `Triplets` (i, j, l), which then are the only terms. The parameters
    about targets, impostors, passes and sampling do not apply to those. A pair (i, j) is pulled
    once, by the mean weight of its distinct triplets.

    Parameters
    ----------
    n_neighbors : int, default=3
        Targets: how many of its own class each row pulls in.
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    n_impostors : int, optional
        Let l run over only this many of the nearest other-class rows, fixed for the pass.
    push_weight : float, default=0.5
        mu, above 0 and at most 1.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        Whether to square each violation.
    n_passes : int, default=1
        Each further pass picks targets again, under the learned metric.
    init : str or array of shape (n_components, n_features), default="auto"
        "identity", "pca", "lda" or "random", each scaled to suit the margin. "auto" is the
        identity at full rank, LDA for fewer components than classes, and else PCA; like
        those, it first brings the columns to a similar spread. An array is used as it is.
    standardize : bool or "auto", default="auto"
        Whether the plain metric, which picks the first targets, is that of standardized columns.
        L still applies to raw ones. "auto" standardizes if the columns' units plainly differ,
        and for the fit moves any outlying rows in to the others' range.
    max_impostors : int, default=4_000_000
        About the most (row, impostor) pairs held at once, at 30 bytes each. Beyond it, steps
        follow a weighted sample of them; `objective_` still counts them all.
    penalty : float or "auto", default=0.0
        Adds ``penalty * n_samples * |L - L0|**2 / |L0|**2``, for the L0 of the plain metric,
        which is then the start too. "auto" chooses on held-out rows, and sets `penalty_`.
    early_stopping : bool or "auto", default="auto"
        False is the paper's fit. "auto" is too, unless held-out rows show it to be worse than no
        learning; then it is held back. True always chooses the iterations and the passes on
        held-out rows. If the plain metric does best, it is kept, and `n_iter_` is 0.
    max_queries : int, "auto" or None, default="auto"
        With more rows than this, fit a random sample of so many. None fits them all. "auto" fits
        up to 20,000 whole. Of more it takes a sample, which grows while held-out rows gain.
    max_iter : int, default=1000
        The most iterations in a pass.
    tol : float, default=1e-4
        A pass ends when an iteration lowers the objective by less than this share.
    warm_start : bool, default=False
        Start from the earlier fit's L.
    callback : callable, optional
        Called as ``callback(iteration, objective)``, with the objective on the pairs held;
        returning True stops the fit.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Draws a random start, and any sample of the rows.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    offset_ : ndarray of shape (n_components,)
        `transform` returns ``L x - offset_``, which is near 0 for a typical row.
    adjustments_ : dict
        The parameters that `early_stopping` changed; empty for the paper's fit.
    targets_ : ndarray of shape (n_samples, n_neighbors)
        The last pass's targets, as row indices; -1 where a class is too small, and beyond
        20,000 rows for all but the sample that estimates the objective.
    target_weights_ : ndarray of shape (n_samples, n_neighbors)
        Each target's weight in the objective.
    objective_ : float
        The objective at `components_`, over all of its triplets.
    objective_error_ : float
        Its standard error, which is 0 unless a fit sampled more than 20,000 rows.
    objective_history_ : ndarray of shape (n_iter_ + 1,)
        The last pass's objective, from its start, as of the latest exact search.
    pass_histories_ : list of ndarray
        Such a history for each pass over classes, on the rows that were fitted.
    n_iter_ : int
        The iterations of the last pass.
    converged_ : bool
        Whether that pass met `tol`.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the squared distance.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import LMNN
    >>> X, y = load_wine(return_X_y=True)
    >>> LMNN(n_components=2).fit_transform(X, y).shape
    (178, 2)
    """

    learns_from: ClassVar[tuple[type, ...]] = (Labels, Triplets)
    _grows_samples, _auto_queries = True, 45_000  # more rows than that gained on no set
    parameter_rules = {
        "n_neighbors": COUNT,
        "n_impostors": COUNT | NONE,
        "push_weight": FRACTION,
        "loss": one_of("hinge", "squared_hinge"),
        "n_passes": COUNT,
        "max_impostors": COUNT,
    }
    n_impostors: int | None
    push_weight: float
    loss: str
    max_impostors: int

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        n_components: int | None = None,
        n_impostors: int | None = None,
        push_weight: float = 0.5,
        loss: str = "hinge",
        n_passes: int = 1,
        init: Any = "auto",
        standardize: bool | str = "auto",
        max_impostors: int = 4_000_000,
        penalty: float | str = 0.0,
        early_stopping: bool | str = "auto",
        max_queries: int | str | None = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _loss(self) -> Loss:
        """(1 - mu) sum(D_ij) + mu sum(max(0, 1 + D_ij - D_il))."""
        mu = self.push_weight
        return Loss("sqeuclidean", 1.0, 1 - mu, mu, squared=self.loss == "squared_hinge")

    def _listed_impostors(self) -> int | None:
        """How many impostors a row's hinge runs over, if not all."""
        return self.n_impostors

    def _solve(self, problem: Problem) -> Fit:
        if isinstance(problem.y, Triplets):
            return self._solve_given(problem)
        passes = Passes(self, problem)
        for _ in range(self.n_passes):
            Z = passes.points()
            targets, impostors = passes.classes.neighbors(
                Z, self.n_neighbors, self.n_impostors or 0
            )
            weights = weights_by_target(passes.train.weights, targets)
            if passes.minimize(targets, weights, impostors).status == "stopped":
                break
        return passes.to_fit(lambda weights, Z, targets, _: weights_by_target(weights, targets))

    def _solve_given(self, problem: Problem) -> Fit:
        if isinstance(self.init, str) and self.init == "lda":
            raise ValueError('init="lda" needs class labels, not Triplets.')
        X = problem.X[:] if isinstance(problem.X, Blocks) else problem.X
        X, triplets = on_named_rows(X, problem.y)
        one_class, memory = np.zeros(X.shape[0], np.int64), triplet_bytes(self, X.shape[0])
        linear = self._linear_problem(X, one_class, self.init, problem.earlier, memory)
        stopping = linear.showing_maps(problem.stopping)
        solution = minimize_given(linear, triplets, self._loss(), self.penalty, stopping)
        return Fit.of(LinearMap(linear.components(solution.point)), solution, objective_error_=0.0)
