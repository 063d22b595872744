"""Feasibility-based LMNN (Hosseini and Hammer, 2016).

Numbers in brackets are the paper's equations. Our copy lacks the displayed ones, so their forms
here are inferred from its prose. D_ij is the squared distance (x_i - x_j)' M (x_i - x_j), j is a
target of row i, and l an impostor, with the slack xi_ijl = max(0, 1 + D_ij - D_il).

LMNN minimizes (1 - mu) sum(D_ij) + mu sum(xi_ijl) [1]. A triplet needs no slack only if
tr(Q M) < 0, for Q = a a' - b b', a = x_i - x_j and b = x_i - x_l [3]. That leaves M the more room,
the greater r_ijl = -lambda_min(Q) / lambda_max(Q) is, by [4]. So FB-LMNN (section 5) weights both
terms of each target by R_ij, the least r_ijl among the row's nearest impostors.

mu is `push_weight`, and k is `n_neighbors`. `lmnn/passes.py` solves for L, with M = L' L.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml._core.notices import warn
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.lmnn.estimator import LMNN
from fastml._methods.lmnn.passes import Passes
from fastml._numerics.optimize.triplets import feasibility, weights_by_target
from fastml._numerics.parameters import POSITIVE, Rule, one_of
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows, Seed

_ENDLESS = 1e12  # a larger r is the rounding of a triplet whose three rows are in line


def learn_fblmnn(fblmnn: "FBLMNN", problem: Problem) -> Fit:
    """The paper's passes: find the neighbours, weigh the targets, and solve the convex problem."""
    k = fblmnn.n_neighbors

    def weigh(row_weights: Array, Z: Rows, targets: Array, impostors: Array) -> Array:
        # R_ij: the least r_ijl among the k nearest impostors, from the eigenvalues of Q [3].
        nearest, ceiling = np.ascontiguousarray(impostors[:, :k]), min(fblmnn.max_weight, _ENDLESS)
        R = feasibility(Z, targets, nearest, ceiling)
        R[R == _ENDLESS] = 1  # with no ceiling, a target with no impostor or no finite r gets 1
        weights = weights_by_target(row_weights, targets)
        if not R.any():
            warn("Every target was judged infeasible, so this pass weights them all alike.")
            return weights
        return weights * R / R[targets >= 0].mean()  # a common factor does not move the minimum

    passes = Passes(fblmnn, problem)  # M = L' L, which starts as the plain metric
    for n_left in reversed(range(fblmnn.n_passes)):
        Z = passes.points()  # the rows under the M so far
        if fblmnn.neighborhood == "shared":  # N_i and I_i: the k nearest rows, of its class or not
            targets, impostors = _nearest_by_kind(Z, passes.train, k)
        else:  # ours: k of each kind
            targets, impostors = passes.classes.neighbors(Z, k, max(k, fblmnn.n_impostors or 0))
        weights = weigh(passes.train.weights, Z, targets, impostors)
        # Problem [1], with the weights R_ij. Until the last pass, it only has to pick the next R.
        if passes.minimize(targets, weights, impostors, is_rough=n_left > 0).status == "stopped":
            break
    return passes.to_fit(weigh)


def _nearest_by_kind(Z: Rows, train: TrainingSet, k: int) -> tuple[Array, Array]:
    """Of each row's k nearest, those of its class and the others, with -1 after each list."""
    nearest = ClassSearch(np.zeros_like(train.codes), train.origin).neighbors(Z, k, 0)[0]
    is_mate = train.codes[nearest] == train.codes[:, None]
    lists = (np.where(is_kind, nearest, -1) for is_kind in (is_mate, ~is_mate))
    targets, impostors = (
        np.take_along_axis(each, np.argsort(each < 0, axis=1, kind="stable"), 1) for each in lists
    )
    return targets, impostors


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
        The ceiling on a weight, before the scaling. ``inf`` is none.
    neighborhood : {"by_class", "shared"}, default="by_class"
        "by_class" gives each row `n_neighbors` targets, and as many impostors to judge them.
        "shared" divides its `n_neighbors` nearest rows into targets and impostors, as the paper
        does, and the hinge runs over those impostors alone. It samples no rows.
    n_passes : int, default=5
        The passes. All but the last stop at a looser `tol`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import FBLMNN
    >>> FBLMNN().fit(*load_iris(return_X_y=True)).target_weights_.shape
    (150, 5)
    """

    learns_from = (Labels,)
    parameter_rules = {
        "max_weight": POSITIVE
        | Rule(lambda value: isinstance(value, float) and value == np.inf, "inf"),
        "neighborhood": one_of("by_class", "shared"),
    }
    max_weight: float
    neighborhood: str

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        max_weight: float = 100.0,
        neighborhood: str = "by_class",
        n_components: int | None = None,
        n_impostors: int | None = None,
        push_weight: float = 0.5,
        loss: str = "hinge",
        n_passes: int = 5,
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

    @classmethod
    def as_published(cls, **parameters: Any) -> Self:
        """Make a learner with the paper's own settings, and none of our additions.

        Targets and impostors are those among a row's five nearest, mu is 0.5, and weights have no
        ceiling. Nothing is scaled, sampled or guarded. The paper leaves open the solver, the
        number of passes (here five), and the weight of a target that has no impostor or no finite
        ratio (here 1).

        Parameters
        ----------
        **parameters
            Any others, or other values of these.

        Returns
        -------
        FBLMNN
            Unfitted.
        """
        papers = cls(
            neighborhood="shared",
            max_weight=np.inf,
            standardize=False,
            early_stopping=False,
            max_queries=None,
        )
        return papers.set_params(**parameters)

    def _listed_impostors(self) -> int | None:
        return self.n_neighbors if self.neighborhood == "shared" else self.n_impostors

    def _most_queries(self) -> int | None:
        return None if self.neighborhood == "shared" else super()._most_queries()

    def _solve(self, problem: Problem) -> Fit:
        return learn_fblmnn(self, problem)
