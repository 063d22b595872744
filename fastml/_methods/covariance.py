"""Mahalanobis's own distance."""

import numpy as np

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.closed_form import ClosedForm
from fastml._numerics.scatter import discriminants, likeliest_shrinkage, scatter, whitening
from fastml._numerics.survey import Survey
from fastml._typing import Array


def covariance_map(X: Array, shrinkage: float | None) -> tuple[Array, float]:
    """The map that whitens centred rows, and its shrinkage, which is chosen if None."""
    if shrinkage is None:
        shrinkage = likeliest_shrinkage(X, np.zeros(len(X), np.int64))
    covariance = scatter(X) / (len(X) - 1)
    return whitening(covariance, shrinkage, covariance.diagonal()), shrinkage


class Covariance(ClosedForm):
    """The distance under which the rows are white (Mahalanobis, 1936). It needs no y.

    M is the pseudo-inverse of the rows' covariance, shrunk if asked.

    Parameters
    ----------
    n_components : int, optional
        Keep this many principal axes. By default, the lesser of n_features and n_samples.
    shrinkage : float or "auto", default=0.0
        As in `RCA`, with all rows as one chunk.
    standardize, n_threads
        As in `RCA`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, with the principal axes in order.
    shrinkage_ : float
        The shrinkage that was used.

    Examples
    --------
    >>> from fastml import Covariance
    >>> Covariance().fit([[0, 0], [10, 0], [0, 1], [10, 1]]).get_mahalanobis_matrix().diagonal()
    array([0.03, 3.  ])
    """

    learns_from = ()
    _has_guard = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str = 0.0,
        standardize: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _should_scale(self, survey: Survey, y: None) -> bool:
        whitens_all = self.shrinkage == 0 and self.n_components is None  # which undoes any unit
        return not whitens_all and super()._should_scale(survey, y)

    def _solve(self, problem: Problem) -> Fit:
        if (n := problem.X.shape[0]) < 2:
            raise ValueError("A covariance needs two rows, but X has 1 sample.")
        return self._fit_axes(problem.X, np.zeros(n, np.int64))

    def _axes(self, values: Array, groups: Array, shrinkage: float | None) -> tuple[Array, float]:
        white, shrinkage = covariance_map(values, shrinkage)
        # An axis along which the rows spread far is one that whitening shortens.
        return discriminants(np.eye(len(white)), white)[1][:, ::-1], shrinkage
