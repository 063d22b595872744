"""Generative local metric learning."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from fastml._methods.fitting.guard import Path
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Trials
from fastml._methods.local_span import fit_span, require_local_memory
from fastml._model.maps.local import GenerativeMap
from fastml._numerics.parameters import AUTO, NON_NEGATIVE, number
from fastml._typing import Array


class GLML(Method):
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
    ridge : float or "auto", default="auto"
        The multiple of the identity. "auto" is 1, unless held-out rows then have worse
        neighbours than with no learning; `adjustments_` says so.
    standardize : bool or "auto", default="auto"
        As in `LMNN`.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    n_features_in_ : int
        The width of X.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import GLML
    >>> X, y = load_wine(return_X_y=True)
    >>> GLML().fit(X, y).metric_tensor(X[:2]).shape
    (2, 13, 13)
    """

    parameter_rules = {
        "shrinkage": AUTO | number(lambda value: 1e-9 <= value <= 1, "from 1e-9 to 1"),
        "ridge": AUTO | NON_NEGATIVE,
    }
    shrinkage: float | str
    ridge: float | str

    def __init__(
        self,
        *,
        shrinkage: float | str = "auto",
        ridge: float | str = "auto",
        standardize: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _is_guarded(self, problem: Problem) -> bool:
        return self.ridge == "auto"

    def _fallbacks(self, trials: Trials) -> Iterator[Path]:
        yield [{"ridge": 30.0}]

    def _plain_settings(self) -> dict[str, Any]:
        return {"ridge": 1e9}

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        return self._run(problem)  # a local map, like any other of this learner's

    def _solve(self, problem: Problem) -> Fit:
        train = problem.train
        codes, advice = np.unique(train.codes), "Reduce the features first, with PCA for example."
        require_local_memory("GLML", train.X, n_matrices=3 * len(codes) + 10, advice=advice)
        span = fit_span(train.X, self.standardize)
        points = span.transform(train.X)
        sphere = (points.var(axis=0).mean() or 1) * np.eye(points.shape[1])
        means, precisions = [], []
        for code in codes:
            rows, weights = points[train.codes == code], train.weights[train.codes == code]
            shares = weights / weights.sum()
            means.append(shares @ rows)
            scatter = (rows - means[-1]).T * shares @ (rows - means[-1])
            shrinkage = self._shrinkage(rows)
            precisions.append(np.linalg.inv((1 - shrinkage) * scatter + shrinkage * sphere))
        log_scales = np.linalg.slogdet(precisions)[1] / 2
        ridge = 1.0 if self.ridge == "auto" else float(self.ridge)
        return Fit(GenerativeMap(span, np.array(means), np.array(precisions), log_scales, ridge))

    def _shrinkage(self, rows: Array) -> float:
        if not isinstance(self.shrinkage, str):
            return self.shrinkage
        # Too little lets the metric fit noise so well that it does worse than chance.
        return max(ledoit_wolf_shrinkage(rows), 1 / len(rows), 0.02) if len(rows) > 2 else 1.0
