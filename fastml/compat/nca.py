"""metric-learn's NCA."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._typing import Seed, Table
from fastml.compat import _fits
from fastml.compat.base_metric import Supervised


class NCA(Supervised):
    """metric-learn's NCA, with the same start and optimizer, but no n x n array.

    Parameters
    ----------
    init, n_components, max_iter, tol, verbose, preprocessor, random_state
        As in metric-learn.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        init: Any = "auto",
        n_components: int | None = None,
        max_iter: int = 100,
        tol: float | None = None,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes = self._training_classes(X, y)
            k = _fits.check_outputs(self.n_components, self.init, rows.shape[1], _fits.STARTS)
            start = _fits.nca_start(
                self.init, rows, codes, k, check_random_state(self.random_state)
            )
            result = _fits.fit_nca(rows, codes, start, self.max_iter, self.tol)
            self.components_, self.n_iter_ = result.x.reshape(start.shape), result.nit
            self._report(result.success)
        return self
