"""Large-margin nearest neighbour metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._data.parameters import COUNT, FRACTION, NONE, one_of
from fastml._data.products import embed
from fastml._data.training import TrainingSet
from fastml._linear.descent import LinearDescent, LinearProblem
from fastml._linear.lmnn.impostors import LEAST_SLOTS, ImpostorSearch, balanced_scale
from fastml._linear.lmnn.rounds import Pass
from fastml._linear.lmnn.whitening import Whitening
from fastml._optimize.solvers import Solution, Stopping
from fastml._optimize.triplets import EDGE_BYTES, LISTED_EDGE_BYTES, Loss, weights_by_target
from fastml._search.classes import ClassSearch
from fastml._typing import Array, Rows, Seed
from fastml.base import Weighted


class LMNN(Weighted, LinearDescent):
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

    parameter_rules = {
        "n_neighbors": COUNT,
        "n_impostors": COUNT | NONE,
        "push_weight": FRACTION,
        "loss": one_of("hinge", "squared_hinge"),
        "n_passes": COUNT,
        "max_impostors": COUNT,
    }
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
        self._store_parameters(locals())

    def _triplet_bytes(self, n_rows: int) -> float:
        held = min(self.max_impostors + LEAST_SLOTS * n_rows, n_rows**2)
        listed = 2 * self.n_neighbors + (self.n_impostors or 0)
        return LISTED_EDGE_BYTES * n_rows * listed + (0 if self.n_impostors else EDGE_BYTES * held)

    def _target_weights(self, train: TrainingSet, Z: Rows, targets: Array) -> Array:
        """Each target's weight, given the rows Z in which the targets were picked."""
        return weights_by_target(train.weights, targets)

    def _minimize(self, problem: LinearProblem, stopping: Stopping) -> Solution:
        train, values, start = problem.train, problem.values, problem.start
        mu, classes = self.push_weight, ClassSearch.of(train)
        loss = Loss("sqeuclidean", 1.0, 1 - mu, mu, squared=self.loss == "squared_hinge")
        for number in range(self.n_passes):
            Z = embed(values, start) if number else problem.X
            targets, impostors = classes.neighbors(Z, self.n_neighbors, self.n_impostors or 0)
            weights = self._target_weights(train, Z, targets)
            whitening = Whitening(values, targets)
            if not (number or problem.start_is_given):
                start = whitening.shrink_outliers(start)
                start = start * balanced_scale(embed(values, start), classes, targets, loss)
            this_pass = Pass(whitening, targets, start, stopping)
            if self.n_impostors:
                solution = this_pass.with_fixed_impostors(impostors, weights, loss)
            else:
                search = ImpostorSearch(classes, targets, weights, loss, self.max_impostors)
                solution = this_pass.with_all_impostors(search)
            start = solution.point
            if solution.status == "stopped":
                break
        self.targets_ = train.for_each_input_row(np.append(train.origin, -1)[targets], -1)
        self.target_weights_ = train.for_each_input_row(weights / train.copies[:, None], 0.0)
        return solution
