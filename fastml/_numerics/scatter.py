"""Scatter matrices, their shrinkage and their whitening: what the closed forms share."""

import numpy as np
from scipy import linalg

from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.products import embed
from fastml._numerics.scaling import squared_norms
from fastml._typing import Array

_FLAT = 1e-12  # an eigenvalue under this share of the largest is rounding
_SHRINKAGES = 10 ** np.linspace(-9, 0, 28)  # three to a decade
_MOST_JUDGES = 2000  # rows left out in turn to choose a shrinkage


def scatter(rows: Array) -> Array:
    """The sum of the rows' outer products."""
    return cross_product(rows, rows, active_threads())


def likeliest_shrinkage(residuals: Array, groups: Array) -> float:
    """The shrinkage under which a row left out of its group is likeliest, for Gaussian groups.

    Leaving a row out takes u' u off the scatter, with u its residual times sqrt(n / (n - 1)).
    For C the shrunk covariance with it, and q = u C^-1 u', the determinant lemma and
    Sherman-Morrison give the likelihood without it from one eigendecomposition.
    """
    sizes = np.bincount(groups)
    freedom, judges = len(groups) - len(sizes) - 1, np.flatnonzero(sizes[groups] > 1)
    values, vectors = np.linalg.eigh(scatter(residuals))
    if freedom < 1 or values[-1] <= 0:
        return 1.0
    if len(judges) > _MOST_JUDGES:  # picked by their size, so that their order decides nothing
        by_size = np.argsort(squared_norms(residuals)[judges])
        judges = judges[by_size[:: -(1 + len(judges) // _MOST_JUDGES)]]
    spread = values > _FLAT * values[-1]  # along a flat axis, any shrinkage would look too much
    squares = embed(residuals[judges], np.ascontiguousarray(vectors[:, spread])) ** 2
    squares *= (sizes / np.maximum(sizes - 1, 1))[groups[judges], None]
    values = values[spread] / freedom
    shrunk = np.outer(values, 1 - _SHRINKAGES) + _SHRINKAGES * values.mean()
    q = squares @ (1 / shrunk)
    rest = np.maximum(1 - q * (1 - _SHRINKAGES) / freedom, 1e-15)
    deviance = np.log(shrunk).sum(axis=0) + np.mean(np.log(rest) + q / rest, axis=0)
    return float(_SHRINKAGES[np.argmin(deviance)])


def whitening(covariance: Array, shrinkage: float, variances: Array) -> Array:
    """A, of shape (d, rank), for which A A' is the pseudo-inverse of the shrunk covariance.

    Rank is judged with each column in units of its own spread, from `variances`, so that a
    column of small numbers is not taken for rounding.
    """
    varies = variances > 0
    # With no spread to whiten, the plain metric stands.
    spreadless = covariance.trace() <= _FLAT**2 * variances.sum()
    ridge = varies * (variances.sum() if spreadless else shrinkage * covariance.trace())
    ridge /= max(varies.sum(), 1)
    shrunk = (1 - shrinkage) * covariance + np.diag(ridge)
    spread = np.sqrt(variances + ridge)
    factors = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)[:, None]
    values, vectors = np.linalg.eigh(factors * shrunk * factors.T)
    kept = values > max(_FLAT * values[-1], _FLAT**2)
    A = factors * vectors[:, kept] / np.sqrt(values[kept])
    if 0 < kept.sum() < np.count_nonzero(spread):  # levelling has tilted the null space
        span = linalg.qr(spread[:, None] * vectors[:, kept], mode="economic")[0]
        A = span @ (span.T @ A)
    return np.ascontiguousarray(A)


def is_definite(matrix: Array) -> bool:
    """Whether a covariance or a metric has full rank."""
    return whitening(matrix, 0.0, matrix.diagonal().clip(0)).shape[1] == len(matrix)


def discriminants(between: Array, white: Array) -> tuple[Array, Array]:
    """The ratios of `between` to the scatter that `white` whitens, falling, and their axes."""
    ratios, rotation = np.linalg.eigh(white.T @ between @ white)
    return np.maximum(ratios[::-1], 0), white @ rotation[:, ::-1]


def leading(axes: Array, count: int) -> Array:
    """The first `count` columns, with zeros for any that are missing."""
    kept = np.zeros((len(axes), count))
    kept[:, : axes.shape[1]] = axes[:, :count]
    return kept
