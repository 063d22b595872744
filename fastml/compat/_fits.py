"""The conventions that the originals share, and the fits behind the LMNNs and NCAs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

from fastml._core.memory import require_memory
from fastml._core.notices import silenced, warn
from fastml._core.threads import threads
from fastml._methods.lmnn.estimator import LMNN
from fastml._numerics import inputs
from fastml._numerics.checks import as_matrix
from fastml._numerics.optimize.soft_neighbors import SoftNeighborLoss
from fastml._numerics.parameters import one_of
from fastml._numerics.products import Features
from fastml._numerics.search.classes import ClassSearch
from fastml._typing import Array, Rows

STARTS = ("auto", "pca", "lda", "identity", "random")


class Adapter(BaseEstimator):
    """What the adapters' fits share."""

    verbose: bool | int = False

    def _store_parameters(self, arguments: dict[str, Any], **successors: str) -> None:
        """Store a constructor's `locals()`. A deprecated name hands its value to its successor."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")
        for old, new in successors.items():
            if not isinstance(arguments[old], str):
                setattr(self, new, renamed(old, arguments[old], new, None))
                setattr(self, old, "deprecated")

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Keep the earlier fit if this one fails, and report the time if asked to."""
        before, began = dict(vars(self)), time.perf_counter()
        try:
            with threads(None):
                yield
        except BaseException:
            self.__dict__ = before
            raise
        if self.verbose:
            print(f"[{type(self).__name__}] Fitted in {time.perf_counter() - began:.2f}s.")

    def _report(self, converged: bool) -> None:
        """The originals warn of an early stop only when verbose."""
        if self.verbose and not converged:
            message = f"[{type(self).__name__}] did not converge within max_iter."
            warn(message, ConvergenceWarning)


def renamed(old_name: str, old: Any, name: str, value: Any) -> Any:
    """A parameter's value, which its deprecated name overrides."""
    if isinstance(old, str):
        return value
    warn(f"{old_name} is deprecated: use {name}.", FutureWarning)
    return old


def centred(X: Array) -> Array:
    """The rows less their mean, with a constant column at exactly 0."""
    rows = np.subtract(X, X[0], order="C")
    rows -= np.einsum("ij->j", rows) / len(rows)
    return rows


def mapped(adapter: Any, rows: Rows) -> Array:
    """Checked rows times L'. Column names are ignored, and users may have set L themselves."""
    if rows.shape[1] != (width := adapter.components_.shape[1]):
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(adapter).__name__} is expecting {width} "
            "features as input."
        )
    return rows @ adapter.components_.T


def count_outputs(
    n_components: int | None, init: Any, n_features: int, starts: tuple[str, ...]
) -> int:
    """The rows of L, once `n_components` and `init` are known to suit the features."""
    if isinstance(init, np.ndarray):
        count, width = as_matrix("init", init).shape
        if width != n_features or count > width or n_components not in (None, count):
            raise ValueError(
                f"The starting map has shape {init.shape}, which does not suit "
                f"n_components={n_components} and X's {n_features} features."
            )
        return count
    one_of(*starts).check("init, unless it is an array,", init)
    if n_components is not None and not 0 < n_components <= n_features:
        raise ValueError(f"Invalid n_components={n_components}: X allows 1 to {n_features}.")
    return n_components or n_features


def warm_start(adapter: Any, n_outputs: int, n_features: int) -> tuple[Any, int]:
    """`init` and the rows of L; or those of the earlier fit, if the adapter resumes one."""
    if adapter.warm_start and hasattr(adapter, "components_"):
        return adapter.components_, count_outputs(None, adapter.components_, n_features, ())
    return adapter.init, n_outputs


def check_outputs(
    n_components: int | None, init: Any, n_features: int, starts: tuple[str, ...]
) -> int:
    """The rows of L for metric-learn, which does not take `n_components` from an array."""
    k = count_outputs(n_components, init, n_features, starts)
    if k != (n_components or n_features):
        raise ValueError(f"init has {k} rows, so n_components must be {k} too.")
    return k


def resolve_auto(init: Any, X: Array, codes: Array, k: int) -> Any:
    """`init`, with "auto" replaced by the start that the originals pick for k outputs."""
    if not (isinstance(init, str) and init == "auto"):
        return init
    return "lda" if k <= codes.max() else "pca" if k < min(X.shape) else "identity"


def fit_lmnn(learner: LMNN, X: Array, codes: Array, n_outputs: int) -> Array:
    """Fit quietly and unguarded, and pad L with zeros to the shape that the originals give it."""
    learner.set_params(standardize=False, early_stopping=False)
    if isinstance(learner.init, str) and n_outputs < min(X.shape):
        learner.set_params(n_components=n_outputs)
    require_memory(8.0 * n_outputs * X.shape[1], "components_", "Lower n_components.")
    with silenced():
        L = learner.fit(X, codes).components_
    return np.pad(L, ((0, n_outputs - len(L)), (0, 0)))


def fit_nca(
    X: Array,
    codes: Array,
    start: Array,
    max_iter: int,
    tol: float | None,
    callback: Callable[[Array], None] | None = None,
) -> Any:
    """Maximize sum(p_i) by SciPy's L-BFGS-B, as the originals do, on our tiled softmax."""
    order = np.argsort(codes, kind="stable")
    with threads(None):
        features = Features(inputs.tidy(X[order].astype(np.float64, copy=False)))
        loss = SoftNeighborLoss(features, ClassSearch(codes[order], order), allow_float32=False)

        def objective(flat: Array) -> tuple[float, Array]:
            value, gradient = loss(np.ascontiguousarray(flat.reshape(start.shape).T))
            return value - len(X), gradient.T.ravel()

        return optimize.minimize(
            objective, start.ravel().astype(np.float64), method="L-BFGS-B", jac=True, tol=tol,
            callback=callback, options={"maxiter": max_iter},
        )  # fmt: skip


def nca_start(init: Any, X: Array, codes: Array, k: int, rng: np.random.RandomState) -> Array:
    """The originals' start, unscaled: NCA's optimum is local, so it depends on that."""
    d = X.shape[1]
    require_memory(250.0 * k * d, f"Learning a {k:,} x {d:,} map", "Lower n_components.")
    if isinstance(init, np.ndarray):
        return init
    init = resolve_auto(init, X, codes, k)
    if init == "lda":
        return LinearDiscriminantAnalysis(n_components=k).fit(X, codes).scalings_.T[:k]
    if init == "pca":
        return PCA(k, random_state=rng).fit(X).components_
    return np.eye(k, d) if init == "identity" else rng.standard_normal((k, d))
