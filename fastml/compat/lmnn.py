"""metric-learn's LMNN."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._methods.lmnn import estimator as lmnn
from fastml._typing import Seed, Table
from fastml.compat import _fits
from fastml.compat.base_metric import Supervised


class LMNN(Supervised):
    """metric-learn's LMNN: the plain hinge, with the pull weighted by `regularization`.

    Parameters
    ----------
    init, n_neighbors, max_iter, regularization, verbose, preprocessor, n_components, random_state
        As in metric-learn.
    k
        The deprecated name of `n_neighbors`.
    min_iter, learn_rate, convergence_tol
        Of no effect: the solver finds its own steps, and stops on a relative tolerance.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_iter_, labels_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        init: Any = "auto",
        n_neighbors: int = 3,
        min_iter: int = 50,
        max_iter: int = 1000,
        learn_rate: float = 1e-7,
        regularization: float = 0.5,
        convergence_tol: float = 0.001,
        verbose: bool = False,
        preprocessor: Any = None,
        n_components: int | None = None,
        random_state: Seed = None,
        k: Any = "deprecated",
    ) -> None:
        self._store_parameters(locals(), k="n_neighbors")

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes = self._training_classes(X, y)
            k = _fits.check_outputs(self.n_components, self.init, rows.shape[1], _fits.STARTS)
            sizes = np.bincount(codes)
            if self.n_neighbors > sizes.min():
                raise ValueError(
                    f"n_neighbors={self.n_neighbors} exceeds a class of {sizes.min()} rows."
                )
            init = _fits.resolve_auto(self.init, rows, codes, k)
            learner = lmnn.LMNN(
                self.n_neighbors, push_weight=max(1 - self.regularization, 1e-9), init=init,
                max_iter=self.max_iter, random_state=self.random_state,
            )  # fmt: skip
            self.components_ = _fits.fit_lmnn(learner, rows, codes, k)
            self.labels_, self.n_iter_ = np.arange(len(sizes)), learner.n_iter_
            self._report(learner.converged_)
        return self
