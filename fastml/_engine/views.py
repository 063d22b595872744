"""A second view of the rows, whitened within classes, and how far to trust it."""

import numpy as np
from scipy import linalg, special

from fastml._core import pairwise
from fastml._core.products import cross_product
from fastml._engine.neighbors import Classes
from fastml._engine.objective import embed
from fastml._engine.training import TrainingSet
from fastml._threads import active_threads
from fastml._typing import Array

_NEIGHBORS = 5
_MOST_JUDGES = 4000


def within_class_whitening(X: Array, codes: Array) -> Array:
    """The matrix that makes the classes round, held back as the rows per feature get few."""
    n, d = X.shape
    starts, sizes = np.unique(codes, return_index=True, return_counts=True)[1:]
    means = np.add.reduceat(X, starts, dtype=np.float64) / sizes[:, None]
    gaps = X - np.repeat(means, sizes, axis=0)
    variances, axes = linalg.eigh(cross_product(gaps, gaps, active_threads()) / n, driver="evd")
    ridge = max(d / n, 1e-3) * variances.mean()
    return np.ascontiguousarray(axes / np.sqrt(variances.clip(0) + (ridge if ridge > 1e-12 else 1)))


def whitened_share(
    X: Array, whitening: Array, train: TrainingSet, rng: np.random.RandomState
) -> float:
    """The weight, from 0 to 1, that the whitened view earns against the plain one.

    Each row is judged by its neighbours, never by itself. The whitening has seen the labels,
    so it must lead by two standard errors to get half.
    """
    judges = np.sort(rng.permutation(len(X))[:_MOST_JUDGES])
    classes, plain = (
        Classes(train.codes[judges], train.origin[judges]),
        X[judges].astype(np.float64),
    )
    gains = _order_kept(embed(plain, whitening), classes) - _order_kept(plain, classes)
    lead = gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-9)
    return float(special.expit((lead - 2) / 2))


def _order_kept(X: Array, classes: Classes) -> Array:
    """For each row, the share of its triplets in which the target is the nearer."""
    near, far = (
        np.where(rows < 0, np.inf, pairwise.listed(X, rows, active_threads()))
        for rows in classes.neighbors(X, _NEIGHBORS, _NEIGHBORS)
    )
    return np.mean(near[:, :, None] < far[:, None], axis=(1, 2))
