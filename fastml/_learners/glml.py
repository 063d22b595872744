"""Generative local metric learning."""

from typing import Any

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from fastml._engine.local import ClassGaussians
from fastml._engine.training import TrainingSet
from fastml._learners.local import LocalLearner
from fastml._learners.parameters import AUTO, NON_NEGATIVE, RULES, number
from fastml._storage.shapes import expect
from fastml._typing import Array


class GLML(LocalLearner):
    """Generative local metric learning (Noh, Zhang and Lee, 2010).

    A Gaussian is fitted to each class. At a query, their Hessians give the matrix B of the
    nearest-neighbour rule's finite-sample bias, and the metric is the M of determinant 1
    with ``tr(inv(M) B) = 0``, plus a multiple of the identity. Distances are measured under
    the query's metric, so they are not symmetric, and there is no `transform`.

    Parameters
    ----------
    shrinkage : float or "auto", default="auto"
        How far each class's covariance moves towards a sphere, from 1e-9 to 1. It lets a class
        have fewer rows than features. "auto" is Ledoit and Wolf's estimate for each class.
    ridge : float, default=1.0
        The multiple of the identity.
    standardize : bool or "auto", default="auto"
        "auto" standardizes dense features only.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    n_features_in_ : int
        The width of X.
    """

    _rules = RULES | {
        "shrinkage": AUTO | number(lambda value: 1e-9 <= value <= 1, "from 1e-9 to 1"),
        "ridge": NON_NEGATIVE,
    }
    shrinkage: float | str
    ridge: float

    def __init__(
        self,
        *,
        shrinkage: float | str = "auto",
        ridge: float = 1.0,
        standardize: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        n_matrices = 3 * len(np.unique(train.codes)) + 10
        X = self._coordinates(train, n_matrices, "Reduce the features first, with PCA for example.")
        self._gaussians_ = ClassGaussians.of(X, train.codes, train.weights, self._shrinkage)
        self._ridge_ = float(self.ridge)

    def _shrinkage(self, rows: Array) -> float:
        if not isinstance(self.shrinkage, str):
            return self.shrinkage
        # Too little lets the metric fit noise so well that it does worse than chance.
        return max(ledoit_wolf_shrinkage(rows), 1 / len(rows), 0.02) if len(rows) > 2 else 1.0

    def _metrics_at(self, points: Array) -> Array:
        return self._gaussians_.metrics(points) + self._ridge_ * np.eye(points.shape[1])

    def _check_state(self) -> None:
        gaussians, d = self._gaussians_, self._embedded_width()
        expect("means", gaussians.means, None, d)
        expect("precisions", gaussians.precisions, max(len(gaussians.means), 2), d, d)
        expect("log_scales", gaussians.log_scales, len(gaussians.means))
        NON_NEGATIVE.check("ridge", self._ridge_)
