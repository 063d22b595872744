"""Similarity-based Mahalanobis metric learning."""

from collections.abc import Callable
from typing import Any

from fastml._methods.anchors.learner import AnchorLearner
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.sbfiml import learn_in_two_stages
from fastml._model.maps.objects import Metric
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import CALLABLE, Rule, one_of
from fastml._typing import Seed

DEGREE = Rule(lambda value: is_count(value) and 2 <= value <= 4, "2, 3 or 4")
KERNELS = ("auto", "laplacian", "gaussian", "angular", "linear", "polynomial", "precomputed")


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
    pull_weight : float, default=1.0
        As in `SBFIML`, but always a number.
    margin : float, default=1.0
        It sets the scale of L and nothing else.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import SBMML
    >>> X, y = load_wine(return_X_y=True)
    >>> SBMML("angular", n_components=4).fit_transform(X, y).shape
    (178, 4)
    """

    parameter_rules = {
        "similarity": one_of(*KERNELS, "entropy", "histogram") | CALLABLE,
        "degree": DEGREE,
    }

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
        metric: Metric = "euclidean",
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
