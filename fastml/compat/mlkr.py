"""metric-learn's MLKR."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._methods.mlkr import regress, typical_size
from fastml._numerics.optimize.solvers import Stopping
from fastml._typing import Seed, Table
from fastml.compat._fits import centred, check_outputs, nca_start
from fastml.compat.base_metric import Supervised

_STARTS = ("auto", "pca", "identity", "random")
_TOL = 1e-4
_SHARPEST = 16  # a typical squared length, beyond which a row sees only its nearest neighbour


class MLKR(Supervised):
    """metric-learn's MLKR, with no n x n array. A named start may be scaled down.

    Parameters
    ----------
    n_components, init, tol, max_iter, verbose, preprocessor, random_state
        As in metric-learn.

    Attributes
    ----------
    components_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    n_components: int | None
    init: Any
    tol: float | None
    max_iter: int
    random_state: Seed

    def __init__(
        self,
        n_components: int | None = None,
        init: Any = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and a real value for each."""
        with self._fitting():
            rows, values = self._training_rows(X, y, y_numeric=True)
            k = check_outputs(self.n_components, self.init, rows.shape[1], _STARTS)
            rows, rng = centred(rows), check_random_state(self.random_state)
            start = nca_start(self.init, rows, np.zeros(len(rows), np.int64), k, rng)
            start = np.ascontiguousarray(start.T, np.float64)
            if isinstance(self.init, str):
                start = start * np.sqrt(min(_SHARPEST / typical_size(rows, start), 1))
            stopping = Stopping(self.max_iter, _TOL if self.tol is None else self.tol)
            solution = regress(
                rows, values.astype(np.float64), np.ones(len(rows)), start, stopping
            )[0]
            self.components_, self.n_iter_ = solution.point.T, max(len(solution.history) - 1, 1)
            self._report(solution.status == "converged")
        return self
