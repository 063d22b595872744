"""Relevant components analysis."""

import numpy as np

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.closed_form import ClosedForm
from fastml._numerics.groups import group_means, linked_groups
from fastml._numerics.scatter import (
    discriminants,
    likeliest_shrinkage,
    scatter,
    whitening,
)
from fastml._tasks.labels import Labels, check_class_sizes
from fastml._tasks.tuples import Pairs
from fastml._typing import Array


def rca_map(X: Array, chunks: Array, shrinkage: float | None) -> tuple[Array, Array, float]:
    """The map that whitens the chunks of centred rows, which are numbered from 0.

    Also returns its outputs' variances, which fall, and its shrinkage, which is chosen if None.
    """
    residuals = X - group_means(X, np.ones(len(X)), chunks)[chunks]
    if shrinkage is None:
        shrinkage = likeliest_shrinkage(residuals, chunks)
    total = scatter(X) / len(X)
    within = scatter(residuals) / max(np.count_nonzero(np.bincount(chunks)[chunks] > 1), 1)
    variances, A = discriminants(total, whitening(within, shrinkage, total.diagonal()))
    return A, variances, shrinkage


def chunks_of(pairs: Pairs, n_rows: int) -> Array:
    """Each row's chunk: the rows that a chain of matches leads to."""
    chunks = linked_groups(pairs.indices[pairs.similar & (pairs.weights > 0)], n_rows)
    if chunks.max() + 1 == n_rows:
        raise ValueError("No pair matches two different rows, so there is no chunk to learn from.")
    return chunks


class RCA(ClosedForm):
    """Relevant components analysis (Bar-Hillel et al., 2005): shrink what varies within a chunk.

    A chunk is a class or, for `Pairs`, the rows that a chain of matches joins. Pairs that do not
    match are not used, and a pair's weight only counts if it is 0. M is the pseudo-inverse of
    the shrunk covariance within chunks.

    Parameters
    ----------
    n_components : int, optional
        Keep the outputs that vary most, which are Fisher's discriminants. By default, the lesser
        of n_features and n_samples.
    shrinkage : float or "auto", default="auto"
        From 0, the paper's method, to 1, the plain metric: the share of the covariance that is
        replaced by its mean variance. "auto" makes rows that are left out likeliest; it is
        raised if held-out rows or pairs then fare worse than with no learning.
    standardize : bool or "auto", default="auto"
        As in `LMNN`.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    shrinkage_ : float
        The shrinkage that was used.

    Examples
    --------
    >>> from fastml import RCA, Pairs
    >>> X = [[0, 0], [9, 1], [1, 4], [8, 4]]
    >>> rca = RCA().fit(X, Pairs([[0, 1], [2, 3]], similar=[True, True]))
    >>> int(rca.pairwise_distances(X[:1], X[1:]).argmin()) + 1  # plainly, row 2 is the nearest
    1
    """

    learns_from = (Labels, Pairs)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str = "auto",
        standardize: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _solve(self, problem: Problem) -> Fit:
        X, y = problem.X, problem.y
        if isinstance(y, Pairs):
            return self._fit_axes(X, chunks_of(y, X.shape[0]))
        check_class_sizes(y.classes, y.codes)
        return self._fit_axes(X, y.codes)

    def _axes(self, values: Array, groups: Array, shrinkage: float | None) -> tuple[Array, float]:
        axes, _, shrinkage = rca_map(values, groups, shrinkage)
        return axes, shrinkage
