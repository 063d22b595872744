"""SBFIMLCV: choosing the similarity and the margin by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, check_random_state, get_tags
from tqdm import tqdm

from fastml._core.jobs import distribute
from fastml._core.notices import silenced
from fastml._methods.anchors.feature_machine import stretched
from fastml._methods.anchors.features import AnchorSettings
from fastml._methods.anchors.given import Comparing, fit_compared
from fastml._methods.anchors.learner import AnchorLearner, WithDistributions
from fastml._methods.anchors.placement import AnchoredRows
from fastml._methods.anchors.similarities import SETTING_OF, AutoChoice, SimilarityChoice
from fastml._methods.fitting.method import fit_scaled
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.scaling import settle_scaling
from fastml._methods.sbfiml import SBFIML, clipped_identity, run_passes
from fastml._model.maps.objects import Metric
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import Gaussian
from fastml._numerics.checks import is_count
from fastml._numerics.optimize.objective import to_points
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.parameters import BOOLEAN, NON_NEGATIVE, NONE, POSITIVE, Rule, list_of
from fastml._numerics.products import Features, embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.index import RowIndex
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Weighted, WithComponents

_PAPERS_SIMILARITIES = (
    ("gaussian", 0.5),
    ("gaussian", 1.0),
    ("gaussian", 2.0),
    ("entropy", 0.8),
    ("entropy", 0.9),
    ("entropy", 0.95),
    "angular",
)
# A small margin's fit is scored after those of the larger ones. From a fresh start it needs longer.
_REFIT_PATIENCE = 30.0
_VOTERS = 8  # neighbours whose classes break ties between equally accurate settings


def _is_choice(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == 2 and isinstance(value[0], str) and value[0] in SETTING_OF
    return isinstance(value, str) or callable(value)


def _parameters_of(choice: Any) -> dict[str, Any]:
    if isinstance(choice, list | tuple):
        return {"similarity": choice[0], SETTING_OF[choice[0]]: choice[1]}
    return {"similarity": choice}


class SBFIMLCV(Comparing, Weighted, WithComponents, WithDistributions):
    """`SBFIML`, with its similarity and margin chosen by 1-NN accuracy on inner folds.

    The settings share each fold's anchors, distances and triplets, and each margin starts
    from the next larger one's map. The best setting is then fitted afresh to all the rows,
    to a thirtieth of `tol` if `max_iter` allows.

    Parameters
    ----------
    similarities : sequence, default=the paper's seven
        Each is a value of SBFIML's `similarity`, or a pair, as ``("gaussian", bandwidth)`` or
        ``("entropy", perplexity)``. "precomputed" and "histogram" must stand alone. Under another
        `metric` than the Euclidean, "angular" is passed over.
    margins : sequence of float, default=(0.0001, 0.001, 0.01, 0.1)
        The margins.
    cv : int, splitter or iterable of splits, default=4
        An integer gives shuffled, stratified folds.
    prune : bool, default=True
        Drop the worse half of the settings after each fold.
    n_jobs : int, optional
        joblib's workers, over which a fold's similarities are spread.
    pull_weight : float, default=1.0
        As in `SBFIML`, but always a number.
    n_anchors, anchors, n_components, n_neighbors, n_impostors, n_passes, solver, max_queries
        As in `SBFIML`.
    metric, standardize, max_iter, tol, verbose, random_state, n_threads
        As in `SBFIML`.
    early_stopping, warm_start, callback
        As in `SBFIML`, for the last fit alone. A warm start keeps the earlier choice.

    Attributes
    ----------
    best_params_ : dict
        The chosen setting, as parameters of `SBFIML`.
    best_score_ : float
        Its mean accuracy on the inner folds.
    cv_results_ : dict
        For each setting: "params", "mean_test_score", and "n_folds", the number it was scored on.
    components_, anchor_indices_, objective_, objective_history_, n_iter_, converged_
        Those of the last fit.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import SBFIMLCV
    >>> X, y = load_wine(return_X_y=True)
    >>> sorted(SBFIMLCV(["angular"], [0.1, 0.01]).fit(X, y).best_params_)
    ['margin', 'similarity']
    """

    _learner: ClassVar[Callable[..., AnchorLearner]] = SBFIML
    _streams = True
    parameter_rules = {
        "pull_weight": NON_NEGATIVE,
        "similarities": list_of(Rule(_is_choice, "a similarity, or a (name, setting) pair")),
        "margins": list_of(POSITIVE),
        "prune": BOOLEAN,
        "n_jobs": NONE | Rule(lambda n: is_count(n, least=-1000) and n != 0, "a non-zero integer"),
    }
    similarities: Sequence[Any]
    margins: Sequence[float]
    cv: Any
    prune: bool
    n_jobs: int | None

    def __init__(
        self,
        similarities: Sequence[Any] = _PAPERS_SIMILARITIES,
        margins: Sequence[float] = (0.0001, 0.001, 0.01, 0.1),
        *,
        metric: Metric = "euclidean",
        cv: Any = 4,
        prune: bool = True,
        n_jobs: int | None = None,
        n_anchors: int | float | str = "auto",
        anchors: Any = "random",
        n_components: int | float | str = "auto",
        n_neighbors: int = 3,
        n_impostors: int = 10,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.metric, str) and self.metric == "precomputed":
            tags.input_tags = get_tags(self._learner(metric=self.metric)).input_tags
        elif isinstance(self.similarities, list | tuple) and len(self.similarities) == 1:
            tags.input_tags = get_tags(self._learner(self.similarities[0])).input_tags
        return tags

    def _learner_with(self, setting: dict[str, Any]) -> AnchorLearner:
        learner, own = self._learner(), self.get_params(deep=False)
        learner.set_params(**{name: own[name] for name in learner.get_params() if name in own})
        learner.set_params(**setting)._check_parameters()
        return learner

    def _grid(self) -> list[dict[str, Any]]:
        """Each similarity, as parameters of the learner."""
        usable = [
            each for each in self.similarities if each != "angular" or self.metric == "euclidean"
        ]
        return [_parameters_of(choice) for choice in usable or self.similarities]

    def _for_each_similarity(self) -> list[AnchorLearner]:
        return [self._learner_with(parameters) for parameters in self._grid()]

    def _reads_features(self) -> bool:
        return all(learner._reads_features() for learner in self._for_each_similarity())

    def _should_scale(self, survey: Survey, y: Any) -> str:
        return "auto"  # it depends on the similarity

    def _scaled_for(self, learner: AnchorLearner, survey: Survey, y: Labels) -> bool:
        return learner._should_scale(survey, y) if self.standardize == "auto" else self.standardize

    def fit(
        self,
        X: Table,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, and learn the metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), optional
            A factor on each row's terms of the objective. A row of weight 0 is left out.
        groups : array-like of shape (n_samples,), optional
            For a splitter such as ``GroupKFold``. With a number for `cv`, the folds keep each
            group whole.

        Returns
        -------
        self
        """
        self._groups = groups
        try:
            return self._fit(X, y, sample_weight)
        finally:
            del self._groups

    def _fit_rows(self, X: Rows, y: Labels, earlier: Any) -> Fit:
        if self.metric not in ("euclidean", "precomputed"):
            has_own_folds = self.__dict__.get("_groups") is not None or not is_count(self.cv)
            # A user's folds and groups refer to all the rows, so none may be left out of a sample.
            search = self._with(max_queries=None) if has_own_folds else self
            return fit_compared(search, "metric", X, y, self._learner()._resumable(earlier))
        if len(self.similarities) > 1 and any(
            each in ("precomputed", "histogram") for each in self.similarities
        ):
            raise ValueError('"precomputed" and "histogram" must stand alone in similarities.')
        search, X, survey = settle_scaling(self, X, y)
        if earlier is None:
            learners = search._for_each_similarity()
            keenest = max(learners, key=lambda learner: learner._choice().needs_centring)
            standardize = search._scaled_for(keenest, survey, y)
            with silenced():  # the last fit gives the same warnings
                found = self._choose(learners[0]._arranged(Problem(X, y)).train, standardize)
        else:
            found = {"best_params_": earlier.best_params_}
        winner = search._learner_with(found["best_params_"])
        winner = winner._with(
            standardize=search._scaled_for(winner, survey, y), _patience=_REFIT_PATIENCE
        )
        fit = fit_scaled(winner, Problem(X, y, winner._resumable(earlier)), survey)
        fit.attributes["_summary_"].lines.insert(1, ["Chose", str(found["best_params_"])])
        return fit.with_attributes(**found)

    def _choose(self, train: TrainingSet, standardize: bool) -> dict[str, Any]:
        """The attributes that tell how the settings fared."""
        choices = self._grid()
        learners = [each._with(standardize=standardize) for each in self._for_each_similarity()]
        margins = sorted({float(margin) for margin in self.margins}, reverse=True)
        shared = learners[0]._settings(Stopping(learners[0].max_iter, learners[0].tol))
        rng = check_random_state(self.random_state)
        totals = np.zeros((len(choices), len(margins), 2))
        n_folds, alive = np.zeros(totals.shape[:2], int), np.ones(totals.shape[:2], bool)
        for split in tqdm(self._splits(train, rng), "folds", disable=not self.verbose):
            fold = self._fold(learners, train, split, rng)
            # A margin is reached through the larger ones, so those run too.
            depth = {i: np.flatnonzero(row)[-1] + 1 for i, row in enumerate(alive) if row.any()}
            calls = [(fold, learners[i]._choice(), margins[:n], shared) for i, n in depth.items()]
            for i, scores in zip(depth, distribute(score_margins, calls, self.n_jobs), strict=True):
                totals[i, : len(scores)] += scores * alive[i, : len(scores), None]
            n_folds += alive
            ranking = np.lexsort((-totals[..., 1].ravel(), -totals[..., 0].ravel(), ~alive.ravel()))
            if self.prune:
                alive.flat[ranking[(alive.sum() + 1) // 2 :]] = False
        settings = [choice | {"margin": margin} for choice in choices for margin in margins]
        means = (totals[..., 0] / n_folds).ravel()
        return {
            "best_params_": settings[ranking[0]],
            "best_score_": float(means[ranking[0]]),
            "cv_results_": {
                "params": settings,
                "mean_test_score": means,
                "n_folds": n_folds.ravel(),
            },
        }

    def _splits(self, train: TrainingSet, rng: np.random.RandomState) -> list[tuple[Array, Array]]:
        """Pairs of rising indices into `train`."""
        groups = self.__dict__.get("_groups")
        if is_count(self.cv, least=2) and groups is None:
            # Dealing each class out in turn works however small the class.
            shuffled = np.lexsort((rng.random_sample(len(train)), train.codes))
            hand = np.argsort(shuffled) % self.cv
            splits = [
                (np.flatnonzero(hand != k), np.flatnonzero(hand == k)) for k in np.unique(hand)
            ]
        else:
            labels = train.codes[train.position]
            cv = StratifiedGroupKFold(self.cv) if is_count(self.cv, least=2) else self.cv
            splitter = check_cv(cv, labels, classifier=True)
            given = splitter.split(labels[:, None], labels, groups)
            splits = [
                (np.setdiff1d(train.position[kept], -1), np.setdiff1d(train.position[held], -1))
                for kept, held in given
            ]
        if not splits or not all(len(kept) and len(held) for kept, held in splits):
            raise ValueError("cv must give at least one split, with rows on both sides of each.")
        return splits

    def _fold(
        self,
        learners: list[AnchorLearner],
        train: TrainingSet,
        split: tuple[Array, Array],
        rng: np.random.RandomState,
    ) -> "Fold":
        # A callable must see unscaled rows, so if there is one, it sets the scaling for all.
        first = min(learners, key=lambda learner: not learner._choice().is_users_own)
        if first.similarity == "auto":  # whose linear map the others must not share
            first = first._with(similarity="laplacian")
        inner = train.subset(split[0])
        rows, triplets = first._anchored(inner, rng), None
        if not first._choice().is_given:
            counts = first.n_neighbors, first.n_impostors
            triplets = ClassSearch.of(inner).neighbors(rows.scaled, *counts)
        if sum(learner._choice().fits_as is Gaussian for learner in learners) > 1:
            rows.share_distances()
        # A count of components that suits all the rows may be too many for a fold.
        n_anchors = rows.anchors.shape[0]
        k = (
            first.n_components
            if is_count(first.n_components)
            else first._count_components(inner, n_anchors)
        )
        return Fold(
            rows, train.subset(split[1]), triplets, min(int(k), n_anchors), rng.randint(2**31)
        )


@dataclass
class Fold:
    """One split, with what all the settings share: anchors, distances and first triplets."""

    rows: AnchoredRows
    held_out: TrainingSet
    triplets: tuple[Array, Array] | None  # None where they depend on the similarity
    n_components: int
    seed: int


def score_margins(
    fold: Fold, choice: SimilarityChoice, margins: list[float], settings: AnchorSettings
) -> Array:
    """For each of some falling margins, the 1-NN accuracy and a finer score to break ties.

    Each fit starts from the one before.
    """
    rows, train, held_out = fold.rows, fold.rows.train, fold.held_out
    distance, normalized = settings.loss.distance, settings.on_simplex
    if isinstance(choice, AutoChoice):  # it has a linear map, and so triplets, of its own
        assert rows.scaler is not None
        stretch = stretched(Scaler.uniform(rows.scaled.shape[1]), replace(train, X=rows.scaled))
        scaled, anchors = stretch.transform(rows.scaled), stretch.transform(rows.anchors)
        held_out = replace(held_out, X=rows.scaler.transform(held_out.X))
        rows, fold = AnchoredRows(train, stretch, scaled, anchors), replace(fold, triplets=None)
    similarity = choice.calibrate(rows.scaled, rows.anchors)
    F, units = rows.features(similarity, normalized, np.float32)
    scaled = held_out.X if rows.scaler is None else rows.scaler.transform(held_out.X)
    queries = similarity.features(scaled, normalized, held_out.origin)
    queries = units.convert(queries).astype(np.float32)
    triplets = fold.triplets or choice.first_triplets(rows, distance, *settings.counts)
    scores, A = np.empty((len(margins), 2)), None
    for step, margin in enumerate(margins):
        settings = settings._replace(loss=settings.loss._replace(margin=margin))
        if A is None:
            rng = np.random.RandomState(fold.seed)
            A = clipped_identity(F, triplets[0], fold.n_components, settings, rng)
        else:
            A = _contracted(A, margin / margins[step - 1], settings)
        A = run_passes(Features(F), train, triplets, A, settings).solution.point
        index = RowIndex(to_points(embed(F, A), distance), distance)
        near = index.query(to_points(embed(queries, A), distance), min(_VOTERS, len(train)))[1]
        right = train.codes[near] == held_out.codes[:, None]
        by_row = np.column_stack([right[:, 0], right.mean(axis=1)])
        scores[step] = np.average(by_row, axis=0, weights=held_out.weights)
    return scores


def _contracted(A: Array, ratio: float, settings: AnchorSettings) -> Array:
    """A map whose distances are about `ratio` times those of A, to suit a smaller margin."""
    shrink = A.dtype.type(ratio if settings.loss.distance == "fisher" else ratio**0.5)
    centre = (A.mean(axis=0) + 0.1 / A.shape[1]) / 1.1 if settings.on_simplex else 0
    return centre + shrink * (A - centre)
