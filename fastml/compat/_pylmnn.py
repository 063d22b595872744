"""pylmnn's LargeMarginNearestNeighbor."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from fastml._methods.lmnn.estimator import LMNN
from fastml._numerics.parameters import CALLABLE, NONE, one_of
from fastml._numerics.turns import check_array, validate_data
from fastml._tasks.labels import encode_labels
from fastml._typing import Array, Seed, Table
from fastml.compat import _fits


class LargeMarginNearestNeighbor(TransformerMixin, _fits.Adapter):
    """pylmnn's LMNN: the squared hinge, with the pull weighted by ``(1 - mu) / mu``.

    Parameters
    ----------
    n_neighbors, n_components, init, warm_start, weight_push_loss, max_iter, tol
        As in pylmnn.
    callback, store_opt_result, verbose, random_state
        As in pylmnn.
    max_impostors, neighbors_params, impostor_store, n_jobs
        Checked, but of no effect: every impostor counts, and every core is used.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_neighbors_, n_iter_, random_state_, opt_result_
        As in pylmnn.
    """

    components_: Array

    def __init__(
        self,
        n_neighbors: int = 3,
        n_components: int | None = None,
        init: Any = "pca",
        warm_start: bool = False,
        max_impostors: int = 500000,
        neighbors_params: dict[str, Any] | None = None,
        weight_push_loss: float = 0.5,
        impostor_store: str = "auto",
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Array, int], Any] | None = None,
        store_opt_result: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int = 1,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_parameters(self, n_rows: int) -> None:
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1, max_val=n_rows - 1)
        for name, least in (
            ("max_iter", 1),
            ("max_impostors", 1),
            ("verbose", 0),
            ("n_jobs", None),
        ):
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        check_scalar(self.n_components, "n_components", (Integral, type(None)))
        check_scalar(self.warm_start, "warm_start", bool)
        check_scalar(self.tol, "tol", float, min_val=0)
        check_scalar(
            self.weight_push_loss, "weight_push_loss", float, min_val=0, max_val=1,
            include_boundaries="right",
        )  # fmt: skip
        check_scalar(self.neighbors_params, "neighbors_params", (dict, type(None)))
        check_scalar(self.impostor_store, "impostor_store", str)
        one_of("auto", "sparse", "list").check("impostor_store", self.impostor_store)
        (CALLABLE | NONE).check("callback", self.callback)

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows X, of shape (n_samples, n_features), and their classes y."""
        with self._fitting():
            rows, labels = validate_data(self, X, y, ensure_min_samples=2)
            rows, codes = _without_singletons(rows, encode_labels(labels)[1])
            self._check_parameters(len(rows))
            k = _fits.count_outputs(
                self.n_components, self.init, rows.shape[1], ("pca", "identity")
            )
            if isinstance(self.init, str) and self.init == "pca":  # no more axes than rows
                k = _fits.count_outputs(self.n_components, "pca", min(rows.shape), ("pca",))
            init, k = _fits.warm_start(self, k, rows.shape[1])
            smallest = int(np.bincount(codes).min())
            self.n_neighbors_ = min(self.n_neighbors, smallest - 1)
            if self.n_neighbors_ < self.n_neighbors:
                warnings.warn(
                    f"A small class lowers `n_neighbors_` to {smallest - 1}.",
                    stacklevel=2,
                )
            self.random_state_ = check_random_state(self.random_state)
            learner = _Watched(
                self.n_neighbors_, push_weight=self.weight_push_loss, loss="squared_hinge",
                init=init, max_iter=self.max_iter, tol=self.tol, random_state=self.random_state_,
            )  # fmt: skip
            learner.watcher, learner.n_outputs = self.callback, k
            self.components_ = _fits.fit_lmnn(learner, rows, codes, k)
            self.n_iter_ = learner.n_iter_ + 1
            if self.store_opt_result:
                self.opt_result_ = OptimizeResult(
                    x=self.components_.ravel(),
                    fun=learner.objective_ / self.weight_push_loss,
                    nit=learner.n_iter_,
                    success=learner.converged_,
                    status=int(not learner.converged_),
                    message="converged" if learner.converged_ else "max_iter was reached",
                )
            self._report(learner.converged_)
        return self

    def transform(self, X: Table) -> Array:
        """Map rows of shape (n, n_features) to shape (n, n_components)."""
        check_is_fitted(self)
        return _fits.mapped(self, check_array(X, estimator=self))


class _Watched(LMNN):
    """An LMNN that shows each iteration's flattened map to pylmnn's kind of callback."""

    watcher: Callable[[Array, int], Any] | None
    n_outputs: int

    def _observe(self, iteration: int, components: Callable[[], Array]) -> None:
        if self.watcher is not None:
            L = components()
            self.watcher(np.pad(L, ((0, self.n_outputs - len(L)), (0, 0))).ravel(), iteration)


def _without_singletons(X: Array, codes: Array) -> tuple[Array, Array]:
    sizes = np.bincount(codes)
    if n_alone := np.count_nonzero(sizes == 1):
        warnings.warn(f"{n_alone} singleton classes are left out of the fit.", stacklevel=3)
    if len(sizes) - n_alone < 2:
        raise ValueError(
            f"2 non-singleton classes are needed, but y has {len(sizes) - n_alone} class(es)."
        )
    kept = sizes[codes] > 1
    return X[kept], np.unique(codes[kept], return_inverse=True)[1]
