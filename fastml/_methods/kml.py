"""Kernelized metric learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from fastml._core.memory import require_memory
from fastml._methods.anchors.learner import AnchorLearner
from fastml._methods.anchors.placement import AnchoredRows
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.sbfiml import learn_in_two_stages
from fastml._methods.sbmml import DEGREE, KERNELS
from fastml._model.maps.objects import Metric
from fastml._model.maps.similarity import Similarity
from fastml._numerics.parameters import CALLABLE, NON_NEGATIVE, one_of
from fastml._numerics.scaling import dense
from fastml._typing import Array, Seed


class KML(AnchorLearner):
    """Kernelized metric learning: a Mahalanobis metric in a kernel's feature space.

    This is `SBMML`, with its parameters and attributes, for a positive semi-definite kernel
    and with an optional penalty on the map's norm in that space.

    Parameters
    ----------
    similarity : str or callable, default="gaussian"
        "linear", "polynomial", "angular", "gaussian", "laplacian", "auto", "precomputed" or
        ``f(A, B)``. The last two, and any under a `metric` that is not the Euclidean, are refused
        unless they are symmetric and PSD among the anchors.
    rkhs_penalty : float, default=0.0
        The weight of ``tr(L K L')`` in the objective, with K the kernel among the anchors.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import KML
    >>> X, y = load_wine(return_X_y=True)
    >>> KML("polynomial", n_components=4).fit_transform(X, y).shape
    (178, 4)
    """

    parameter_rules = {
        "similarity": one_of(*KERNELS) | CALLABLE,
        "degree": DEGREE,
        "rkhs_penalty": NON_NEGATIVE,
    }
    rkhs_penalty: float

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
        metric: Metric = "euclidean",
        bandwidth: float = 0.5,
        degree: int = 2,
        n_anchors: int | float | str = "auto",
        anchors: Any = "random",
        n_components: int | float | str = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
        margin: float = 1.0,
        pull_weight: float = 1.0,
        rkhs_penalty: float = 0.0,
        n_passes: int = 1,
        solver: str = "lbfgs",
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_queries: int | str | None = "auto",
        max_iter: int = 500,
        tol: float = 3e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _solve(self, problem: Problem) -> Fit:
        return learn_in_two_stages(self, problem)

    def _kernel(self, rows: AnchoredRows, similarity: Similarity) -> Array | None:
        choice, m = self._choice(), len(similarity)
        if not (choice.is_users_own or self.rkhs_penalty):
            return None
        with_copies = 4 * 8 * m * m
        require_memory(with_copies, f"The kernel among {m:,} anchors", "Lower n_anchors.")
        K = dense(similarity.values(choice.anchor_rows(rows).astype(np.float64)))
        if choice.is_users_own:
            _check_kernel(K)
        return self.rkhs_penalty * (K + K.T) / 2 if self.rkhs_penalty else None


def _check_kernel(K: Array) -> None:
    K = K / (np.abs(K).max() or 1)
    if np.abs(K - K.T).max() > 1e-5:
        raise ValueError("KML needs a symmetric kernel. SBMML takes any similarity.")
    # The shift forgives a kernel that was rounded to float32.
    if linalg.lapack.dpotrf(K + 1e-6 * len(K) * np.eye(len(K)))[1]:
        raise ValueError(
            "KML needs a positive semi-definite (PSD) kernel, and this one has a negative "
            "eigenvalue. SBMML takes any similarity."
        )
