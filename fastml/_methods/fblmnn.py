"""Feasibility-based LMNN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core.notices import warn
from fastml._methods.lmnn.estimator import LMNN
from fastml._numerics.optimize.triplets import feasibility
from fastml._numerics.parameters import POSITIVE
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows, Seed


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

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import FBLMNN
    >>> FBLMNN().fit(*load_iris(return_X_y=True)).target_weights_.shape
    (150, 5)
    """

    learns_from = (Labels,)
    parameter_rules = {"max_weight": POSITIVE}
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

    def _count_listed(self) -> int:
        return max(self.n_impostors or 0, self.n_neighbors)

    def _target_weights(self, weights: Array, Z: Rows, targets: Array, impostors: Array) -> Array:
        nearest = np.ascontiguousarray(impostors[:, : self.n_neighbors])
        ratios = feasibility(Z, targets, nearest, self.max_weight)
        weights = super()._target_weights(weights, Z, targets, impostors)
        if not ratios.any():
            warn("Every target was judged infeasible, so this pass weights them all alike.")
            return weights
        return weights * ratios / ratios[targets >= 0].mean()
