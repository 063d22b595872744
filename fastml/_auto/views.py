"""Ways to scale the rows before measuring similarity, and how far to trust each."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from fastml._core import pairwise
from fastml._core.products import cross_product
from fastml._data.scaling import safe_unit
from fastml._data.training import TrainingSet
from fastml._maps.scaler import Scaler
from fastml._runtime.threads import active_threads
from fastml._search.classes import ClassSearch
from fastml._typing import Array

_NEIGHBORS = 5
_MOST_SCORED = 4000
_CLEAR_LEAD = 2  # standard errors


def choose_views(train: TrainingSet, rng: np.random.RandomState) -> tuple[Scaler, Scaler, float]:
    """A plain scaling, one that is whitened within classes, and the second's share, 0 to 1.

    The plain one standardizes, unless the columns' own units are clearly better, as pixels' are.
    Rows are judged by their neighbours, never by themselves. The whitening has seen the labels,
    so it needs a clear lead to get half.
    """
    X, (n, d) = train.X, train.X.shape
    plain = Scaler.uniform(d, safe_unit(X))
    if sparse.issparse(X):
        return plain, plain, 0.0
    sample = train.subset(np.sort(rng.permutation(n)[:_MOST_SCORED]))
    standard = Scaler.standardizing(X)
    plain = replace(plain, shift=standard.shift)
    merit, standard_merit = _order_kept(sample, plain), _order_kept(sample, standard)
    if _lead(merit - standard_merit) < _CLEAR_LEAD:
        plain, merit = standard, standard_merit
    if not 1 < d < n:
        return plain, plain, 0.0
    whitened = replace(plain, mixing=_whitening(plain.transform(X), train.codes))
    lead = _lead(_order_kept(sample, whitened) - merit)
    return plain, whitened, float(special.expit((lead - _CLEAR_LEAD) / 2))


def _whitening(X: Array, codes: Array) -> Array:
    """The matrix that makes the classes round, held back as the rows per feature get few."""
    n, d = X.shape
    starts, sizes = np.unique(codes, return_index=True, return_counts=True)[1:]
    means = np.add.reduceat(X, starts, dtype=np.float64) / sizes[:, None]
    gaps = X - np.repeat(means, sizes, axis=0)
    variances, axes = np.linalg.eigh(cross_product(gaps, gaps, active_threads()) / n)
    ridge = max(d / n, 1e-3) * variances.mean() + 1e-9 * X.var(dtype=np.float64)
    return np.ascontiguousarray(axes / np.sqrt(variances.clip(0) + (ridge or 1)))


def _order_kept(sample: TrainingSet, scaler: Scaler) -> Array:
    """For each row, the share of its triplets in which the target is the nearer."""
    X = scaler.transform(sample.X)
    near, far = (
        np.where(rows < 0, np.inf, pairwise.listed(X, rows, active_threads()))
        for rows in ClassSearch.of(sample).neighbors(X, _NEIGHBORS, _NEIGHBORS)
    )
    return np.mean(near[:, :, None] < far[:, None], axis=(1, 2))


def _lead(gains: Array) -> float:
    """The mean gain, in standard errors."""
    return float(gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-9))
