"""SBMML and KML: Mahalanobis metrics on raw similarities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from fastml._engine.anchored import AnchoredRows
from fastml._engine.scaling import dense
from fastml._engine.similarity import DOT, GIVEN, SimilarityMap
from fastml._learners.anchor_base import AnchorLearner, anchor_rules
from fastml._memory import require_memory
from fastml._typing import Array, Seed


class SBMML(AnchorLearner):
    """Similarity-based Mahalanobis metric learning.

    This is `SBFIML`, with its parameters and attributes, on similarities s that are not
    normalized: L is free, d is the squared distance between rows' ``L s``, and `transform`
    returns ``L s``.

    Parameters
    ----------
    similarity : str or callable, default="gaussian"
        As in `SBFIML`, or "linear" or "polynomial". Similarities may be of any sign.
    degree : {2, 3, 4}, default=2
        "polynomial" is ``(1 + x . z / c)**degree``, with c the rows' mean squared length.
    margin : float, default=1.0
        It sets the scale of L and nothing else.
    """

    _rules = anchor_rules("gaussian", "entropy", "angular", *DOT, *GIVEN)

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
        bandwidth: float = 0.5,
        perplexity: float = 0.9,
        degree: int = 2,
        n_anchors: int | float | str = "auto",
        anchors: Any = "random",
        n_components: int | float | str = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
        margin: float = 1.0,
        pull_weight: float = 1.0,
        n_passes: int = 1,
        solver: str = "lbfgs",
        standardize: bool | str = "auto",
        max_iter: int = 500,
        tol: float = 3e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())


class KML(AnchorLearner):
    """Kernelized metric learning: a Mahalanobis metric in a kernel's feature space.

    This is `SBMML`, with its parameters and attributes, for a positive semi-definite kernel
    and with an optional penalty on the map's norm in that space.

    Parameters
    ----------
    similarity : str or callable, default="gaussian"
        "linear", "polynomial", "angular", "gaussian", "precomputed" or ``f(X, anchors)``. The
        last two are refused unless they are symmetric and PSD among the anchors.
    rkhs_penalty : float, default=0.0
        The weight of ``tr(L K L')`` in the objective, with K the kernel among the anchors.
    """

    _rules = anchor_rules("gaussian", "angular", *DOT, "precomputed")
    rkhs_penalty: float

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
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
        max_iter: int = 500,
        tol: float = 3e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._keep(locals())

    def _penalty(self, rows: AnchoredRows, mapping: SimilarityMap) -> Array | None:
        users_own = callable(mapping.kind) or mapping.kind == "precomputed"
        if not (users_own or self.rkhs_penalty):
            return None
        m = len(mapping.rates)
        require_memory(32.0 * m * m, f"The kernel among {m:,} anchors", "Lower n_anchors.")
        points = mapping.anchors
        if mapping.kind == "precomputed":
            points = rows.scaled[rows.train.position[mapping.anchors]]
        K = dense(mapping.of_scaled(points.astype(np.float64)))
        if users_own:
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
