"""The SBFIML paper's metrics for a similarity map that has not been learned.

For a learned map, use the learner's `metric_tensor`.
"""

import numpy as np
from numpy.typing import ArrayLike

from fastml._core.threads import threads
from fastml._model.maps.anchor import pullback
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import Angular, Gaussian
from fastml._numerics.checks import as_floats, as_matrix_pair
from fastml._typing import Array

__all__ = ["fisher_matrix", "fisher_pullback", "proximity_pullback"]


def fisher_matrix(theta: ArrayLike) -> Array:
    """Evaluate Lemma 1's Fisher information matrix, ``diag(1 / theta) + 1 / (1 - sum(theta))``.

    Parameters
    ----------
    theta : array-like of shape (..., n)
        The first n probabilities of a distribution over n + 1 outcomes: positive, and summing
        to less than 1.

    Returns
    -------
    ndarray of shape (..., n, n)
        The metric in those coordinates.
    """
    first = np.atleast_1d(as_floats("theta", theta))
    last = 1 - first.sum(axis=-1)
    if not (np.all(first > 0) and np.all(last > 0)):
        raise ValueError(
            "theta must be positive and sum to less than 1: leave out the last probability."
        )
    return np.eye(first.shape[-1], dtype=first.dtype) / first[..., None] + 1 / last[..., None, None]


def fisher_pullback(
    X: ArrayLike, anchors: ArrayLike, *, similarity: str = "gaussian", width: ArrayLike = 1.0
) -> Array:
    """Pull the Fisher metric back through the normalized similarities p (equation 11).

    The result is ``sum_k grad(p_k) grad(p_k)' / p_k``. For one Gaussian width, that is
    ``4 / width**2`` times the p-weighted covariance of the anchors.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Where to evaluate it.
    anchors : array-like of shape (m, d)
        The anchors z.
    similarity : {"gaussian", "angular"}, default="gaussian"
        The similarity.
    width : float or array-like of shape (m,), default=1.0
        The Gaussian similarity is ``exp(-|x - z|**2 / width)``.

    Returns
    -------
    ndarray of shape (n, d, d)
        The metric at each row.
    """
    return _unlearned(X, anchors, similarity, width, normalized=True)


def proximity_pullback(
    X: ArrayLike, anchors: ArrayLike, *, similarity: str = "gaussian", width: ArrayLike = 1.0
) -> Array:
    """Pull the Euclidean metric back through the raw similarities s (equation 10).

    The result is ``sum_k grad(s_k) grad(s_k)'``.

    Parameters
    ----------
    X, anchors, similarity, width
        As in `fisher_pullback`.

    Returns
    -------
    ndarray of shape (n, d, d)
        The metric at each row.
    """
    return _unlearned(X, anchors, similarity, width, normalized=False)


def _unlearned(
    X: ArrayLike, anchors: ArrayLike, similarity: str, width: ArrayLike, normalized: bool
) -> Array:
    if similarity not in ("gaussian", "angular"):
        raise ValueError(f"similarity must be 'gaussian' or 'angular', not {similarity!r}.")
    with threads(None):
        rows, points = as_matrix_pair(("X", "anchors"), X, anchors)
        if not len(points):
            raise ValueError("anchors has no rows.")
        widths = np.asarray(width, np.float64)
        if widths.shape not in ((), (len(points),)) or not np.all(widths > 1e-300):
            raise ValueError("width must be one positive number, or one for each anchor.")
        rates = np.ones(len(points)) / widths
        fitted = Gaussian(points, rates) if similarity == "gaussian" else Angular(points)
        return pullback(rows, fitted, normalized=normalized, scaler=Scaler.uniform(rows.shape[1]))
