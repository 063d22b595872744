"""The fit that SBFIML, Chi2LMNN, SBMML and KML share."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, check_random_state

from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._methods.anchors import problem
from fastml._methods.anchors.fit import AnchorFit
from fastml._methods.anchors.placement import AnchoredRows, Placement, resolve_count
from fastml._methods.anchors.problem import AnchorSettings
from fastml._methods.anchors.similarities import SimilarityChoice, choose_similarity
from fastml._methods.fitting.early_stopping import EarlyStopping
from fastml._methods.fitting.iterative import Iterative
from fastml._methods.fitting.sampling import Sampling
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.similarity import Similarity
from fastml._numerics.checks import is_count
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.parameters import (
    ARRAY,
    AUTO,
    CALLABLE,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    number,
    one_of,
)
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Transformer, Weighted, WithComponents

WEAK_PULL = 0.1  # a full pull collapses classes that overlap and have several clusters


class WithDistributions(Transformer):
    """A learner whose map takes distributions to distributions."""

    def distributions(self, X: Table) -> Array:
        """Map rows to their learned distributions, ``L p``.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_components)
            Non-negative rows that sum to 1.
        """
        with threads(self.n_threads):
            rows = self._check_rows(X)
            if not isinstance(self._map_, AnchorMap):  # an earlier release's early stopping
                raise ValueError("This model kept the plain metric. Use transform, or fit again.")
            return self._apply(self._map_.mapped, rows)


class AnchorLearner(Weighted, EarlyStopping, Sampling, Iterative, WithComponents, Transformer):
    """A large-margin linear map of the similarities to some anchors.

    A subclass chooses the `_distance`, and lists its parameters.
    """

    parameter_rules = {
        "similarity": one_of("gaussian", "entropy", "angular", "precomputed", "histogram")
        | CALLABLE,
        "bandwidth": POSITIVE,
        "perplexity": number(lambda value: 0 < value < 1, "above 0 and under 1"),
        "n_anchors": AUTO | COUNT | FRACTION,
        "anchors": one_of("random", "kmeans", "classes") | ARRAY,
        "n_components": AUTO | COUNT | FRACTION,
        "n_neighbors": COUNT,
        "n_impostors": COUNT,
        "margin": POSITIVE,
        "pull_weight": NON_NEGATIVE,
        "n_passes": COUNT,
        "solver": one_of("lbfgs", "subgradient"),
    }
    _distance: ClassVar[str] = "sqeuclidean"
    similarity: str | Callable[[Any, Any], Any]
    bandwidth: float
    n_anchors: int | float | str
    anchors: Any
    n_components: int | float | str
    n_neighbors: int
    n_impostors: int
    margin: float
    pull_weight: Any
    n_passes: int
    solver: str
    random_state: Seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        choice = self._choice()
        tags.input_tags.pairwise = choice.is_pairwise
        tags.input_tags.positive_only = choice.is_given and self._distance != "sqeuclidean"
        return tags

    def _choice(self) -> SimilarityChoice:
        return choose_similarity(self.similarity, self.__dict__)

    def _reads_features(self) -> bool:
        return not self._choice().is_given

    def _should_scale(self, survey: Survey, y: Any) -> bool:
        is_centred = self._choice().needs_centring and not sparse.issparse(survey.rows)
        return is_centred or super()._should_scale(survey, y)

    def _placement(self) -> Placement:
        return Placement(self.anchors, self.n_anchors, self.standardize)

    def _settings(self, stopping: Stopping) -> AnchorSettings:
        return AnchorSettings(
            Loss(
                self._distance, self.margin, 1.0 if self.pull_weight == "auto" else self.pull_weight
            ),
            n_neighbors=self.n_neighbors,
            n_impostors=self.n_impostors,
            n_passes=self.n_passes,
            solver=self.solver,
            stopping=stopping,
        )

    def _penalty(self, rows: AnchoredRows, similarity: Similarity) -> Array | None:
        """K, if the objective has a term tr(L K L')."""
        return None

    def _most_queries(self) -> int | None:
        # A precomputed matrix is as large as any search of it.
        return None if self._choice().is_pairwise else super()._most_queries()

    def learn_map(self, X: Rows, y: Labels) -> AnchorMap:
        train, population = self._arrange(X, y)
        rng, choice = check_random_state(self.random_state), self._choice()
        earlier = getattr(self, "_map_", None)
        rows = self._as_before(train, earlier) if earlier else self._anchored(train, rng)
        similarity = choice.calibrate(rows.scaled, rows.anchors)
        with self._stopping() as stopping:
            fit = AnchorFit(rows, choice, similarity, self._settings(stopping))
            fit.penalize(self._penalty(rows, similarity))
            k = self._count_components(train, len(similarity))
            start = fit.start_from(earlier.components) if earlier else fit.fresh_start(k, rng)
            result = fit.run(start)
            if (
                self.pull_weight == "auto"
                and result.agreement.still_overlaps
                and not result.stopped
            ):
                result = fit.run(start, pull=WEAK_PULL)
        if self.pull_weight == "auto":
            self.pull_weight_ = result.loss.pull
        if result.map.normalized and min(start.shape) < 2:
            warn(
                "With one anchor or one component, every row has the same distribution and "
                "nothing is learned. Raise n_anchors or n_components to at least 2."
            )
        self._last_agreement = result.agreement
        solution, value, self.objective_error_ = fit.objective(result, population)
        self._record(solution, value)
        order = np.arange(len(similarity)) if rows.user_order is None else rows.user_order
        return result.map.reordered(order)

    def _count_anchors(self, train: TrainingSet) -> int:
        return self._choice().count_anchors(train, self._placement())

    def _anchored(self, train: TrainingSet, rng: np.random.RandomState) -> AnchoredRows:
        """Choose the anchors, once it is known that a fit with them can be held."""
        choice, placement = self._choice(), self._placement()
        self._require_memory(train, choice.count_anchors(train, placement))
        return choice.place_anchors(train, placement, rng)

    def _as_before(self, train: TrainingSet, earlier: AnchorMap) -> AnchoredRows:
        """The rows with an earlier fit's scaling and anchors."""
        choice, (k, m) = self._choice(), earlier.components.shape
        asked = choice.count_anchors(train, self._placement())
        if (
            (is_count(self.n_anchors) and asked != m)
            or not isinstance(earlier.similarity, choice.fits_as)
            or k != self._count_components(train, m)
        ):
            raise ValueError(
                "warm_start keeps the earlier similarity, n_anchors and n_components, but one has "
                "changed. Set warm_start=False to start afresh."
            )
        self._require_memory(train, m)
        scaled = earlier.scale(train.X)
        return AnchoredRows(train, earlier.scaler, scaled, earlier.similarity.anchors)

    def _count_components(self, train: TrainingSet, n_anchors: int) -> int:
        auto = self._choice().auto_components(len(np.unique(train.codes)))
        count = resolve_count(self.n_components, n_anchors, min(auto, n_anchors))
        if count > n_anchors:
            raise ValueError(
                f"n_components={count} is more than the {n_anchors} anchors. Lower it."
            )
        return count if is_count(self.n_components) else max(count, 2)  # one bin tells nothing

    def _require_memory(self, train: TrainingSet, n_anchors: int) -> None:
        n, stays_sparse = len(train), sparse.issparse(train.X) and self._choice().is_given
        problem.require_fit_memory(
            n_rows=n,
            n_anchors=n_anchors,
            n_components=self._count_components(train, n_anchors),
            # A sparse value has an index too, and the matrix is also held transposed.
            n_feature_values=4 * train.X.nnz if stays_sparse else n * n_anchors,
            n_edges=n * (self.n_neighbors + self.n_impostors),
        )
