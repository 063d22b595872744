"""LMNN, and FB-LMNN, which weights its targets."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._engine.impostors import LEAST_SLOTS, ImpostorSearch, balanced_scale
from fastml._engine.lmnn import Pass
from fastml._engine.objective import embed
from fastml._engine.solvers import Solution, Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.triplets import Loss, feasibility, row_weights
from fastml._engine.whitening import Whitening
from fastml._learners.base import Weighted
from fastml._learners.linear import LinearLearner
from fastml._learners.parameters import COUNT, NONE
from fastml._typing import Array, Rows, Seed


class LMNN(Weighted, LinearLearner):
    """Large-margin nearest neighbour metric learning (Weinberger and Saul, 2009).

    With D the squared distance after L, mu the `push_weight`, j a target of row i and l any
    row of another class, the fit minimizes
    ``(1 - mu) sum(D_ij) + mu sum(max(0, 1 + D_ij - D_il))``. It needs no learning rate, and
    ignores the overall scale of X.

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
    standardize : bool, default=False
        Pick the first targets among standardized rows. L still applies to raw ones.
    max_impostors : int, default=4_000_000
        About the most (row, impostor) pairs held at once, at 30 bytes each. Beyond it, steps
        follow a weighted sample of them; `objective_` still counts them all.
    max_iter : int, default=1000
        The most iterations in a pass.
    tol : float, default=3e-5
        A pass ends when an iteration lowers the objective by less than this share.
    warm_start : bool, default=False
        Start from the earlier fit's L.
    callback : callable, optional
        Called as ``callback(iteration, objective)``, with the objective on the pairs held;
        returning True stops the fit.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Draws a random start, and PCA's on wide rows.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    targets_ : ndarray of shape (n_samples, n_neighbors)
        The last pass's targets, as row indices; -1 where a class is too small.
    target_weights_ : ndarray of shape (n_samples, n_neighbors)
        Each target's weight in the objective.
    objective_ : float
        The objective at `components_`, over all of its triplets.
    objective_history_ : ndarray of shape (n_iter_ + 1,)
        The last pass's objective, from its start, as of the latest exact search.
    n_iter_ : int
        The iterations of the last pass.
    converged_ : bool
        Whether that pass met `tol`.
    """

    _rules = LinearLearner._rules | {"n_impostors": COUNT | NONE}
    n_neighbors: int
    n_impostors: int | None
    push_weight: float
    loss: str
    n_passes: int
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
        standardize: bool = False,
        max_impostors: int = 4_000_000,
        max_iter: int = 1000,
        tol: float = 3e-5,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _triplet_bytes(self, n_rows: int) -> float:
        held = min(self.max_impostors + LEAST_SLOTS * n_rows, n_rows**2)
        listed = 2 * self.n_neighbors + (self.n_impostors or 0)
        return 60.0 * n_rows * listed + (0 if self.n_impostors else 36.0 * held)

    def _target_weights(self, train: TrainingSet, Z: Rows, targets: Array) -> Array:
        """Each target's weight, given the rows Z in which the targets were picked."""
        return row_weights(train.weights, targets)

    def _minimize(
        self,
        train: TrainingSet,
        X: Rows,
        values: Rows,
        start: Array,
        warm: bool,
        stopping: Stopping,
    ) -> Solution:
        mu, classes = self.push_weight, train.classes
        loss = Loss("sqeuclidean", 1.0, 1 - mu, mu, squared=self.loss == "squared_hinge")
        for number in range(self.n_passes):
            Z = embed(values, start) if number else X
            targets, impostors = classes.neighbors(Z, self.n_neighbors, self.n_impostors or 0)
            weights = self._target_weights(train, Z, targets)
            whitening = Whitening(values, targets)
            if not (number or warm):
                start = whitening.tame(start)
                start = start * balanced_scale(embed(values, start), classes, targets, loss)
            problem = Pass(whitening, targets, start, stopping)
            if self.n_impostors:
                solution = problem.with_fixed_impostors(impostors, weights, loss)
            else:
                search = ImpostorSearch(classes, targets, weights, loss, self.max_impostors)
                solution = problem.with_all_impostors(search)
            start = solution.point
            if solution.status == "stopped":
                break
        self.targets_ = train.for_each_input_row(np.append(train.origin, -1)[targets], -1)
        self.target_weights_ = train.for_each_input_row(weights / train.copies[:, None], 0.0)
        return solution


class FBLMNN(LMNN):
    """Feasibility-based LMNN (Hosseini and Hammer, 2016).

    This is `LMNN`, with its parameters and attributes, but both terms weight each target by
    how easily a metric can put it nearer than the row's `n_neighbors` nearest impostors (see
    `kernels.feasibility_weights`). The weights are scaled to mean 1 and found again in each
    pass. In `target_weights_`, one near 0 marks a target that was judged infeasible.

    Parameters
    ----------
    n_neighbors : int, default=5
        The targets of each row, and the impostors that judge them.
    max_weight : float, default=100.0
        The ceiling on a weight, before the scaling.
    n_passes : int, default=5
        The passes.
    """

    max_weight: float

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        max_weight: float = 100.0,
        n_components: int | None = None,
        n_impostors: int | None = None,
        push_weight: float = 0.5,
        loss: str = "hinge",
        n_passes: int = 5,
        init: Any = "auto",
        standardize: bool = False,
        max_impostors: int = 4_000_000,
        max_iter: int = 1000,
        tol: float = 3e-5,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _target_weights(self, train: TrainingSet, Z: Rows, targets: Array) -> Array:
        impostors = train.classes.neighbors(Z, 0, self.n_neighbors)[1]
        ratios = feasibility(Z, targets, impostors, self.max_weight)
        weights = super()._target_weights(train, Z, targets)
        if not ratios.any():
            warnings.warn(
                "Every target was judged infeasible, so this pass weights them all alike.",
                stacklevel=6,
            )
            return weights
        return weights * ratios / ratios[targets >= 0].mean()
