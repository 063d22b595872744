"""metric-learn's Covariance."""

from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import TransformerMixin

from fastml._methods.covariance import covariance_map
from fastml._numerics.scatter import leading
from fastml._typing import Table
from fastml.compat._fits import centred
from fastml.compat.base_metric import MahalanobisMixin


class Covariance(TransformerMixin, MahalanobisMixin):
    """metric-learn's Covariance: M is the pseudo-inverse of the rows' covariance.

    Parameters
    ----------
    preprocessor
        As in metric-learn.

    Attributes
    ----------
    components_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers."""
        with self._fitting():
            rows = centred(self._training_rows(X))
            L = covariance_map(rows, 0.0)[0].T
            if len(L) == rows.shape[1]:  # metric-learn's coordinates: the Cholesky factor of M
                L = linalg.qr(L)[1]
                L *= np.sign(L.diagonal())[:, None]
            self.components_ = leading(L.T, rows.shape[1]).T
        return self
