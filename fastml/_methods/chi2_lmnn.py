"""Large-margin learning of a chi-squared distance."""

from collections.abc import Callable
from typing import Any

from fastml._methods.anchors.learner import AnchorLearner, WithDistributions
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.sbfiml import learn_in_two_stages
from fastml._model.maps.objects import Metric
from fastml._typing import Seed


class Chi2LMNN(AnchorLearner, WithDistributions):
    """Large-margin learning of a chi-squared distance (Kedem et al., 2012).

    This is `SBFIML`, with its parameters and attributes, but for the distance:
    ``chi2 = sum((p - q)**2 / (p + q)) / 2``. The objective uses chi2, which is a squared
    length, and `pairwise_distances` its square root. `transform` returns ``L p``.

    Parameters
    ----------
    similarity : str or callable, default="gaussian"
        As in `SBFIML`. Use "histogram" for rows that are already counts.
    pull_weight : float, default=1.0
        As in `SBFIML`, but always a number.
    margin : float, default=1e-4
        How much more chi2 than a target an impostor must have.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import Chi2LMNN
    >>> X, y = load_wine(return_X_y=True)
    >>> Chi2LMNN("histogram").fit(X, y).pairwise_distances(X[:3], X).shape
    (3, 178)
    """

    _distance = "chi2"

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
        metric: Metric = "euclidean",
        bandwidth: float = 0.5,
        perplexity: float = 0.9,
        n_anchors: int | float | str = "auto",
        anchors: Any = "random",
        n_components: int | float | str = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
        margin: float = 1e-4,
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
