"""What SBFIML, Chi2LMNN, SBMML and KML share around their fit: sizes, limits and fallbacks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from fastml._core.memory import require_memory
from fastml._core.threads import active_threads, threads
from fastml._methods.anchors.features import AnchorSettings, Measured, exact_points
from fastml._methods.anchors.placement import (
    AUTO_ANCHORS,
    AnchoredRows,
    AnchorPlacement,
    resolve_count,
)
from fastml._methods.anchors.similarities import SimilarityChoice, choose_similarity
from fastml._methods.fitting import guard
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.overfitting import leads
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Path
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.map import Map
from fastml._model.maps.plain import plain_anchor_map
from fastml._model.maps.similarity import GivenColumns, Similarity
from fastml._numerics.checks import is_count
from fastml._numerics.optimize.solvers import LBFGS_COPIES, Solution, Stopping
from fastml._numerics.optimize.triplets import LISTED_EDGE_BYTES, Loss, listed_triplets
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
from fastml._typing import Array, Table
from fastml.base import Transformer, Weighted, WithComponents

WEAK_PULL = 0.1  # a full pull collapses classes that overlap and have several clusters
_FINER = 0.3  # times the width and the margin
_FREEDOM_OF_AN_ANCHOR = 5  # its similarities are smooth, so most of its column of L is not free
# So that the plain metric costs no more than a fit with the usual anchors.
_MOST_PLAIN_AXES, _MOST_PLAIN_VALUES = 1024, 2**24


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


class AnchorLearner(Method, Weighted, WithComponents, Transformer):
    """A large-margin linear map of the similarities to some anchors.

    A subclass chooses the `_distance` and lists its parameters. `sbfiml.py` has the algorithm.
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
    _streams = True
    _distance: ClassVar[str] = "sqeuclidean"
    similarity: str | Callable[[Any, Any], Any]
    bandwidth: float
    n_anchors: int | float | str
    anchors: Any
    n_impostors: int
    margin: float
    pull_weight: Any
    solver: str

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

    def _placement(self) -> AnchorPlacement:
        return AnchorPlacement(self.anchors, self.n_anchors, self.standardize)

    def _settings(self, stopping: Stopping) -> AnchorSettings:
        pull = 1.0 if self.pull_weight == "auto" else self.pull_weight
        loss, counts = Loss(self._distance, self.margin, pull), (self.n_neighbors, self.n_impostors)
        return AnchorSettings(loss, counts, self.n_passes, self.solver, stopping)

    def _kernel(self, rows: AnchoredRows, similarity: Similarity) -> Array | None:
        """K, if the objective has a term tr(L K L')."""
        return None

    def _most_queries(self) -> int | None:
        # A precomputed matrix is as large as any search of it.
        return None if self._choice().is_pairwise else super()._most_queries()

    def _for_rows(self, n_rows: int) -> Self:
        counts = {"n_anchors": self.n_anchors, "n_components": self.n_components}
        return self._with(**{name: min(n, n_rows) for name, n in counts.items() if is_count(n)})

    def _resumable(self, earlier: Any) -> Any:
        # A guard's fallback may have other anchors.
        is_papers = earlier and isinstance(earlier._map_, AnchorMap)
        return earlier if is_papers and not vars(earlier).get("adjustments_") else None

    def _anchored(
        self, train: TrainingSet, rng: np.random.RandomState, earlier: Any = None
    ) -> AnchoredRows:
        """The rows with new anchors or an earlier fit's, if a fit with those can be held."""
        choice, placement = self._choice(), self._placement()
        asked = choice.count_anchors(train, placement)
        if earlier is None:
            self._require_memory(train, asked)
            return choice.place_anchors(train, placement, rng)
        fitted: AnchorMap = earlier._map_
        k, m = fitted.components.shape
        if (
            (is_count(self.n_anchors) and asked != m)
            or not isinstance(fitted.similarity, choice.fits_as)
            or k != self._count_components(train, m)
        ):
            raise ValueError(
                "warm_start keeps the earlier similarity, n_anchors and n_components, but one has "
                "changed. Set warm_start=False to start afresh."
            )
        self._require_memory(train, m)
        return AnchoredRows.under(fitted, train)

    def _count_components(self, train: TrainingSet, n_anchors: int) -> int:
        auto = self._choice().auto_components(len(np.unique(train.codes)))
        count = resolve_count(self.n_components, n_anchors, min(auto, n_anchors))
        if count > n_anchors:
            raise ValueError(
                f"n_components={count} is more than the {n_anchors} anchors. Lower it."
            )
        return count if is_count(self.n_components) else max(count, 2)  # one bin tells nothing

    def _require_memory(self, train: TrainingSet, n_anchors: int) -> None:
        n, k = len(train), self._count_components(train, n_anchors)
        stays_sparse = sparse.issparse(train.X) and self._choice().is_given
        # A sparse value has an index too, and the matrix is also held transposed.
        features = 4 * (4 * train.X.nnz if stays_sparse else n * n_anchors)
        embeddings, solver = 5 * 8 * n * k, LBFGS_COPIES * 4 * n_anchors * k
        triplets = LISTED_EDGE_BYTES * n * (self.n_neighbors + self.n_impostors)
        require_memory(
            features + embeddings + solver + triplets,
            f"A fit of {n:,} rows with {n_anchors:,} anchors and {k:,} components",
            "Lower n_anchors, n_components or n_impostors.",
        )

    # The guard

    def _is_guarded(self, problem: Problem) -> bool:
        return super()._is_guarded(problem) and not callable(self.similarity)

    def _has_free_anchors(self) -> bool:
        """Whether the user has left the anchors to the learner."""
        is_drawn = isinstance(self.anchors, str) and self.anchors == "random"
        return is_drawn and self.n_anchors == "auto" and not self._choice().is_users_own

    def _can_move_anchors(self) -> bool:
        return self.similarity == "gaussian" and self._has_free_anchors()

    def _freedom(self, fitted: Any) -> float:
        return _FREEDOM_OF_AN_ANCHOR * len(fitted.similarity)

    def _refined(self, problem: Problem, fit: Fit) -> Fit:
        """A fit with a narrower width and margin, if many rows lie too close for the usual ones.

        So many rows cannot be memorized, so the two fits are judged on the training rows.
        """
        agreement: Any = fit.agreement
        freedom = self._freedom(fit.map) / problem.X.shape[0]
        if not (self._can_move_anchors() and agreement.is_too_coarse(freedom)):
            return fit
        changes = {"bandwidth": _FINER * self.bandwidth, "anchors": "classes"}
        if self._distance != "sqeuclidean":
            changes["margin"] = self.margin * _FINER ** (1 if self._distance == "fisher" else 2)
            pull = fit.attributes.get("pull_weight_", self.pull_weight)
            changes["pull_weight"] = min(pull, WEAK_PULL)
        finer: Any = guard.refit(self, problem, changes)
        if not leads(np.add(*finer.agreement.learned[:2]), np.add(*agreement.learned[:2])):
            return fit
        is_auto = self.pull_weight == "auto"
        return finer.with_attributes(pull_weight_=changes["pull_weight"]) if is_auto else finer

    def _fallbacks(self, trials: Any) -> Iterator[Path]:
        # Rows that are their own anchors can be memorized. A class's mean averages its noise away.
        n_classes = len(trials.classes)
        if self._can_move_anchors() and self.n_components == "auto" and n_classes <= AUTO_ANCHORS:
            means = {"anchors": "classes", "n_anchors": n_classes, "n_components": n_classes}
            means |= {"max_iter": 1} | guard.one_pass(self)
            yield (means | {"bandwidth": self.bandwidth * share} for share in (0.3, 0.1, 0.03))
        yield from super()._fallbacks(trials)

    def _plain_map(self, train: TrainingSet) -> Map | None:
        choice, d = self._choice(), train.X.shape[1]
        is_asked = self.early_stopping != "auto"
        is_free = self._has_free_anchors() and self.n_components == "auto"
        if choice.is_given and (is_asked or (is_free and d <= _MOST_PLAIN_AXES)):
            require_memory(8 * d * d, "The plain metric's components", "Set early_stopping=False.")
            return AnchorMap(None, GivenColumns(np.arange(d)), np.eye(d), self._distance)
        if choice.is_given or not (is_asked or self._has_free_anchors()):
            return None
        k = None
        if self.n_components != "auto":
            n_anchors = choice.count_anchors(train, self._placement())
            k = max(self._count_components(train, n_anchors), 2)
        n_rows = min(len(train.position), self._most_queries() or len(train.position))
        most = int(np.clip(_MOST_PLAIN_VALUES // max(n_rows, 4 * d), 16, _MOST_PLAIN_AXES))
        return plain_anchor_map(train.X, self.standardize, self._distance, most, k)

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        train, population = self._sample(problem)
        rows, choice = AnchoredRows.under(plain, train), self._choice()
        loss, counts = self._settings(problem.stopping)[:2]
        graph = listed_triplets(choice.first_triplets(rows, loss.distance, *counts), train.weights)
        value = graph.evaluate(exact_points(plain, train), loss, active_threads())
        measured = Measured(plain, loss, Solution(plain.components, [value], "converged"), value)
        fit = replace(measured.to_fit(rows, choice, counts, population), map=plain)
        return fit.with_attributes(pull_weight_=loss.pull) if self.pull_weight == "auto" else fit
