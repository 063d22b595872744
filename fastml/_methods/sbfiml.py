"""Similarity-based Fisher information metric learning (Wang et al., 2014).

Numbers in brackets are the paper's equations. Its rivals Chi2LMNN, SBMML and KML run the same two
stages with another distance, and the last two leave out the sums to 1 [9].

The solver's variable is A = L', so that all the rows' L p are the rows of P A. The metric that a
fit induces on the inputs [5] is in `_model/maps/anchor.py`, and `fastml.geometry` has [3], [10] and
[11]. The other equations are background. The paper's k1 and k2 are `n_neighbors` and `n_impostors`,
its n is `n_anchors`, and its k, the rows of L, is `n_components`.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from fastml._core import pairwise
from fastml._core.graph import TripletGraph
from fastml._core.notices import warn
from fastml._core.rows import normalize, project_simplex
from fastml._core.threads import active_threads
from fastml._methods.anchors.features import AnchorFeatures, AnchorSettings, Learned
from fastml._methods.anchors.learner import AnchorLearner, WithDistributions
from fastml._methods.fitting.problem import Fit, Problem
from fastml._model.maps.objects import Metric
from fastml._numerics.optimize import objective, solvers
from fastml._numerics.optimize.objective import Objective, Products, TripletObjective, to_points
from fastml._numerics.optimize.solvers import Solution
from fastml._numerics.optimize.triplets import listed_triplets
from fastml._numerics.parameters import AUTO, NON_NEGATIVE
from fastml._numerics.products import embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows, Seed


def learn_in_two_stages(learner: AnchorLearner, problem: Problem) -> Fit:
    """Map the rows to distributions over anchors, and then learn L by a large margin."""
    train, earlier = problem.train, problem.earlier
    rng, choice = check_random_state(learner.random_state), learner._choice()
    settings = learner._settings(problem.stopping)

    # Stage one, section 3.1. The anchors z_k are training rows. s_k(x) is the Gaussian
    # exp(-|x - z_k|^2 / sigma_k) [7], or 1 - angle(x, z_k) / pi [8]. A row of P is s / sum(s) [6].
    # `calibrate` sets sigma_k as section 4 does, but with tau the mean squared distance.
    # Our "auto" is exp(-|x - z_k| / sigma), after a linear map that the classes teach.
    rows = learner._anchored(train, rng, earlier)
    similarity = choice.calibrate(rows.scaled, rows.anchors)
    P = AnchorFeatures(rows, choice, similarity, settings)

    # Stage two, section 3.2. C(i, j, k) joins each row's k1 targets with its k2 impostors.
    triplets = choice.first_triplets(rows, settings.loss.distance, *settings.counts)
    kernel = learner._kernel(rows, similarity)  # None, unless KML has a penalty
    settings = settings._replace(penalty=P.to_penalty(kernel))
    k = learner._count_components(train, len(similarity))
    if earlier is None:
        start = clipped_identity(P.values, triplets[0], k, settings, rng)
    else:
        start = P.to_variable(earlier.components_)
    learned = run_passes(P.products, train, triplets, start, settings)

    if settings.on_simplex and min(start.shape) < 2:
        warn(
            "With one anchor or one component, every row has the same distribution and "
            "nothing is learned. Raise n_anchors or n_components to at least 2."
        )
    # The map is x -> L p(x) [17].
    result = P.measure(learned, settings, minimize)._replace(kernel=kernel)
    fit = result.to_fit(rows, choice, settings.counts)
    return learner._with_record(fit, learned.earlier_histories, earlier)


def minimize(P: Products, triplets: TripletGraph, A: Array, settings: AnchorSettings) -> Solution:
    """Solve problem [16], over L >= 0 whose columns sum to 1.

    With d_ij = 2 arccos(sqrt(L p_i) . sqrt(L p_j)), the Fisher distance [14, 15], it minimizes
    sum(max(0, d_ij + gamma - d_ik)) + alpha sum(d_ij). gamma is `margin`, and alpha `pull_weight`.
    """
    loss: Objective = TripletObjective(P, triplets, settings.loss)
    if settings.penalty is not None:
        loss = objective.penalized(loss, settings.penalty)
    if settings.solver == "subgradient":  # the paper's: a step, and back onto the simplex
        project = _onto_simplex if settings.on_simplex else lambda A: A
        return solvers.descend(solvers.subgradient(loss, A, project), settings.stopping)
    if not settings.on_simplex:
        return solvers.descend(solvers.lbfgs(loss, A), settings.stopping)
    # Ours: a column w^2 / |w|^2 meets the constraints whatever w is, so L-BFGS can descend in w.
    steps = solvers.lbfgs(objective.by_roots(loss), np.sqrt(A))
    solution = solvers.descend(steps, settings.stopping)
    return solution._replace(point=objective.simplex_from_roots(solution.point))


def run_passes(
    P: Products,
    train: TrainingSet,
    triplets: tuple[Array, Array],
    A: Array,
    settings: AnchorSettings,
) -> Learned:
    """`minimize`, and for each further pass again, with triplets from the learned distance."""
    distance, picked_by, histories = settings.loss.distance, None, []
    for remaining in reversed(range(settings.n_passes)):
        graph = listed_triplets(triplets, train.weights)
        solution = minimize(P, graph, A, settings)
        if not remaining or solution.status == "stopped":
            break
        A = picked_by = solution.point
        histories.append(solution.history)
        points = to_points(P.embed(A), distance)
        triplets = ClassSearch.of(train).neighbors(points, *settings.counts, distance)
    return Learned(solution, graph, picked_by, histories)


def clipped_identity(
    P: Rows, targets: Array, k: int, settings: AnchorSettings, rng: np.random.RandomState
) -> Array:
    """The start of section 4: k rows of the identity, made to meet the constraints."""
    n_anchors, margin = P.shape[1], settings.loss.margin
    A = np.zeros((n_anchors, k), P.dtype)
    A[np.resize(rng.permutation(n_anchors), k), np.arange(k)] = 1
    if settings.on_simplex and settings.solver == "subgradient":
        return _onto_simplex(A)
    if settings.on_simplex:  # with no entry of 0, whose root could never move
        return normalize(A + P.dtype.type(0.1 / k), active_threads())
    # The targets start at the margin's distance, whatever the scale of the similarities.
    lengths = pairwise.listed(embed(P, A), targets, active_threads())[targets >= 0]
    return A * P.dtype.type(np.sqrt(margin / (lengths.mean() or margin)))


def _onto_simplex(A: Array) -> Array:
    return project_simplex(A, active_threads())


class SBFIML(AnchorLearner, WithDistributions):
    """Similarity-based Fisher information metric learning (Wang et al., 2014).

    A row becomes the distribution p of its similarities to some anchors. With d the Fisher
    distance between rows' ``L p``, j a target of row i and l an impostor, the fit minimizes
    ``pull_weight * sum(d_ij) + sum(max(0, d_ij + margin - d_il))`` over L whose columns are
    distributions. `transform` returns ``sqrt(L p)``.

    Parameters
    ----------
    similarity : str or callable, default="auto"
        "auto" is the best that fastml has, and may change between releases. Today it is a
        Laplacian, after a linear map that is learned too. The others are "laplacian"; "gaussian";
        "entropy", a Gaussian with a width for each anchor; "angular"; "precomputed", where X holds
        similarities to the training rows; "histogram", where rows are already counts; or
        ``f(A, B)``, which returns a matrix. They must be non-negative, but need not be symmetric.
    metric : str or callable, default="euclidean"
        The distance under the first four similarities: a name that scikit-learn's
        ``pairwise_distances`` takes; "precomputed", where X holds distances to the training rows;
        or ``f(A, B)``. With a function here or above, X may be any sequence of objects.
    bandwidth : float, default=0.5
        The width, as a multiple of the mean distance between rows; for "gaussian", of the mean
        squared distance. Under another `metric` than the Euclidean, a tenth of it is tried too.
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
        The weight of the distances to the targets. "auto" is 0.3: the paper's 1 collapses classes
        that overlap and have several clusters. `pull_weight_` has the number.
    n_passes : int, default=1
        Each further pass picks targets and impostors again, under the learned metric.
    solver : {"lbfgs", "subgradient"}, default="lbfgs"
        "subgradient" is the paper's projected subgradient method.
    standardize : bool or "auto", default="auto"
        As in `LMNN`, but "auto" always standardizes dense rows for "angular", and never for a
        function or another `metric`. Sparse rows are never centred.
    early_stopping : bool or "auto", default="auto"
        As in `LMNN`. The guard of "auto" may also move the anchors and narrow the similarity, and
        so change the shape of L.
    max_queries : int, "auto" or None, default="auto"
        As in `LMNN`. Under a function or a named `metric`, all pairs of the rows are compared, and
        "auto" is 4096. A "precomputed" matrix is always fitted whole.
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
    anchor_indices_ : ndarray of shape (n_anchors,) or None
        Which training rows are the anchors; None if they are not rows.
    adjustments_ : dict
        The parameters that `early_stopping` changed; empty for the paper's fit.
    objective_ : float
        The objective at `components_`, in float64, on the last pass's triplets.
    objective_error_ : float
        Its standard error, which is 0 unless a fit sampled more than 20,000 rows.
    objective_history_ : ndarray of shape (n_iter_ + 1,)
        The objective at the start of the last pass and after each iteration.
    pass_histories_ : list of ndarray
        Such a history for each pass, on the rows that were fitted.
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
        similarity: str | Callable[[Any, Any], Any] = "auto",
        *,
        metric: Metric = "euclidean",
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

    @classmethod
    def as_published(cls, **parameters: Any) -> Self:
        """Make a learner with the paper's own settings, and none of our additions.

        Every row is an anchor, L has a tenth as many rows, alpha is 1, the columns are
        standardized, and the solver is the projected subgradient method. Nothing is sampled or
        guarded. The paper picks the similarity and the margin by a search, as `SBFIMLCV` does;
        here they are a Gaussian of width 0.5 and 0.01. It leaves open the solver's step, when it
        stops, and the order of the anchors in the start. Two things are still ours: the mean
        distance that sets the width is squared, and many copies of rows are merged into weights.

        Parameters
        ----------
        **parameters
            Any others, or other values of these.

        Returns
        -------
        SBFIML
            Unfitted.
        """
        papers = cls(
            "gaussian",
            n_anchors=1.0,
            n_components=0.1,
            pull_weight=1.0,
            solver="subgradient",
            tol=1e-4,
        )
        papers.set_params(early_stopping=False, max_queries=None).set_params(**parameters)
        has_columns = papers._reads_features() and not papers._compares()
        return papers.set_params(standardize=parameters.get("standardize", has_columns))

    def _solve(self, problem: Problem) -> Fit:
        return learn_in_two_stages(self, problem)
