"""Local Fisher discriminant analysis."""

from typing import Any

import numpy as np
from scipy import linalg

from fastml._core import pairwise
from fastml._core.affinity import affinity_forces
from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear.closed_form import ClosedForm
from fastml._numerics.groups import group_means
from fastml._numerics.parameters import COUNT, one_of
from fastml._numerics.scatter import (
    discriminants,
    likeliest_shrinkage,
    scatter,
    whitening,
)
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.packing import pack_columns, pack_rows
from fastml._typing import Array

EMBEDDING = one_of("weighted", "orthonormalized", "plain")
# The least width of a row, as a share of its distance from its class's mean. It keeps the
# rounding of a distance between copies from becoming an exponent.
_NARROWEST = 1e-5


def _affinity_forces(residuals: Array, codes: Array, n_neighbors: int) -> Array:
    """The affinities' Laplacian times the rows. A row's width is its k-th classmate's distance."""
    classes, rows = ClassSearch(codes, np.arange(len(codes))), pack_rows(residuals)
    k = min(n_neighbors, max(np.bincount(codes).max() - 1, 1))
    nearest = RowIndex(residuals, codes=codes).among_themselves(k)[1]
    squared = np.where(nearest >= 0, pairwise.listed(residuals, nearest, active_threads()), 0)
    widths = np.sqrt(np.maximum(squared.max(axis=1), _NARROWEST**2 * rows.norms + 1e-200))
    return affinity_forces(rows, pack_columns(rows), 1 / widths, classes.end, active_threads())


def lfda_map(
    X: Array,
    codes: Array,
    n_neighbors: int,
    shrinkage: float | None,
    embedding: str,
    lift: float = 0.0,
) -> tuple[Array, float]:
    """The axes of centred rows sorted by class, best first, and the shrinkage, chosen if None.

    With F the affinities' Laplacian times the residuals R, the local scatter within classes is
    R' F / n_c. Adding that between them gives the total scatter, but with the affinities in
    place of 1 for the pairs of a class: X' X + R' (F - n_c R) / n. `lift` is added to the
    ratios that weight the axes.
    """
    n, sizes = len(X), np.bincount(codes)[codes, None]
    residuals = X - group_means(X, np.ones(len(X)), codes)[codes]
    if shrinkage is None:
        shrinkage = likeliest_shrinkage(residuals, codes)
    forces, total = _affinity_forces(residuals, codes, n_neighbors), scatter(X)
    within = cross_product(residuals, forces / sizes, active_threads())
    both = total + cross_product(residuals, forces - sizes * residuals, active_threads()) / n
    white = whitening(within / n, shrinkage, total.diagonal() / n)
    ratios, axes = discriminants((both - within) / n, white)
    if embedding == "orthonormalized" and axes.size:
        axes = linalg.qr(axes, mode="economic")[0]
    return axes * np.sqrt(ratios + lift) if embedding == "weighted" else axes, shrinkage


class LFDA(ClosedForm):
    """Local Fisher discriminant analysis (Sugiyama, 2007), in linear memory.

    It is Fisher's analysis, but only draws together the classmates that are already near, so a
    class may have several clusters, and there may be more outputs than classes.

    Parameters
    ----------
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    n_neighbors : int, default=7
        A row's neighbourhood reaches to this many classmates, or to all that it has.
    embedding : {"weighted", "orthonormalized", "plain"}, default="weighted"
        Each axis times the root of its ratio of scatters; or orthonormal axes; or axes that
        whiten the local scatter within classes.
    shrinkage, standardize, n_threads
        As in `RCA`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, with the most discriminating axis first.
    shrinkage_ : float
        The shrinkage that was used.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastml import LFDA
    >>> LFDA(n_components=2).fit_transform(*load_iris(return_X_y=True)).shape
    (150, 2)
    """

    parameter_rules = {"n_neighbors": COUNT, "embedding": EMBEDDING}
    n_neighbors: int
    embedding: str

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 7,
        embedding: str = "weighted",
        shrinkage: float | str = "auto",
        standardize: bool | str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _plain_settings(self) -> dict[str, Any]:
        return super()._plain_settings() | {"embedding": "plain"}

    def _solve(self, problem: Problem) -> Fit:
        train = problem.train
        return self._fit_axes(train.X, train.codes)

    def _axes(self, values: Array, groups: Array, shrinkage: float | None) -> tuple[Array, float]:
        return lfda_map(values, groups, self.n_neighbors, shrinkage, self.embedding)
