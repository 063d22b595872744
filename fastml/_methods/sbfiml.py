"""Similarity-based Fisher information metric learning."""

from collections.abc import Callable
from typing import Any

from fastml._methods.anchors.guard import GuardedAnchorLearner
from fastml._methods.anchors.learner import WithDistributions
from fastml._numerics.parameters import AUTO, NON_NEGATIVE
from fastml._typing import Seed


class SBFIML(GuardedAnchorLearner, WithDistributions):
    """Similarity-based Fisher information metric learning (Wang et al., 2014).

    A row becomes the distribution p of its similarities to some anchors. With d the Fisher
    distance between rows' ``L p``, j a target of row i and l an impostor, the fit minimizes
    ``pull_weight * sum(d_ij) + sum(max(0, d_ij + margin - d_il))`` over L whose columns are
    distributions. `transform` returns ``sqrt(L p)``.

    Parameters
    ----------
    similarity : str or callable, default="gaussian"
        "gaussian"; "entropy", a Gaussian with a width for each anchor; "angular";
        "precomputed", where X holds similarities to the training rows; "histogram", where
        rows are already counts; or ``f(X, anchors)``, given both after standardizing.
        Similarities must be non-negative, but need not be symmetric or PSD.
    bandwidth : float, default=0.5
        The Gaussian width, as a multiple of the mean squared distance between rows.
    perplexity : float, default=0.9
        For "entropy": each anchor's width gives it the entropy ``log(perplexity * n_samples)``.
    n_anchors : int, float or "auto", default="auto"
        A count, or a fraction of the rows. "auto" is every row, up to 1000.
    anchors : str or array of shape (n_anchors, n_features), default="random"
        "random" rows, "kmeans" centres, or such centres within the "classes". An array is in the
        units of X.
    n_components : int, float or "auto", default="auto"
        The rows of L: a count, or a fraction of the anchors. "auto" is three for each
        class, from 16 to 128; for histograms, one for each bin, up to 128.
    n_neighbors : int, default=3
        Targets: how many of its own class each row pulls in.
    n_impostors : int, default=10
        How many of the nearest other-class rows each row pushes away.
    margin : float, default=0.01
        How much farther than a target an impostor must be.
    pull_weight : float or "auto", default="auto"
        The weight of the distances to the targets. "auto" is the paper's 1, unless that leaves
        the training classes overlapping; then the fit is run again with 0.1.
        `pull_weight_` says which.
    n_passes : int, default=1
        Each further pass picks targets and impostors again, under the learned metric.
    solver : {"lbfgs", "subgradient"}, default="lbfgs"
        "subgradient" is the paper's projected subgradient method.
    standardize : bool or "auto", default="auto"
        As in `LMNN`, but "auto" always standardizes dense rows for a similarity that depends on
        the origin: any but "gaussian" and "entropy". Sparse rows are never centred.
    early_stopping : bool or "auto", default="auto"
        As in `LMNN`. The guard of "auto" may also move the anchors and narrow the Gaussian, and
        so change the shape of L.
    max_queries : int, "auto" or None, default="auto"
        With more rows than this, which for "auto" is 100,000, fit a random sample of so many.
        None fits them all, as "precomputed" always does.
    max_iter : int, default=500
        The most iterations in a pass.
    tol : float, default=3e-3
        A pass ends when an iteration lowers the objective by less than this share.
    warm_start : bool, default=False
        Start from the earlier fit, keeping its anchors and scaling.
    callback : callable, optional
        Called as ``callback(iteration, objective)``; returning True stops the fit.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        Draws the anchors and the start.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_anchors)
        L. Anchors that are training rows keep the rows' order.
    adjustments_ : dict
        The parameters that `early_stopping` changed; empty for the paper's fit.
    objective_ : float
        The objective at `components_`, in float64, on the last pass's triplets.
    objective_error_ : float
        Its standard error, which is 0 unless a fit sampled more than 200,000 rows.
    objective_history_ : ndarray of shape (n_iter_ + 1,)
        The objective at the start of the last pass and after each iteration.
    n_iter_ : int
        The iterations of the last pass.
    converged_ : bool
        Whether that pass met `tol`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import SBFIML
    >>> X, y = load_wine(return_X_y=True)
    >>> SBFIML(random_state=0).fit_transform(X, y).shape
    (178, 16)
    """

    parameter_rules = {"pull_weight": AUTO | NON_NEGATIVE}
    _distance = "fisher"

    def __init__(
        self,
        similarity: str | Callable[[Any, Any], Any] = "gaussian",
        *,
        bandwidth: float = 0.5,
        perplexity: float = 0.9,
        n_anchors: int | float | str = "auto",
        anchors: Any = "random",
        n_components: int | float | str = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
        margin: float = 0.01,
        pull_weight: float | str = "auto",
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
