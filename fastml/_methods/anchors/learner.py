"""What SBFIML, Chi2LMNN, SBMML and KML share around their fit: sizes, limits and fallbacks."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from fastml._core.memory import require_memory
from fastml._core.threads import active_threads, threads
from fastml._methods.anchors.features import AnchorSettings, Evaluated, exact_points
from fastml._methods.anchors.given import (
    MOST_COMPARED,
    Comparing,
    MatrixIndex,
    check_square,
    fit_compared,
)
from fastml._methods.anchors.placement import (
    AUTO_ANCHORS,
    AnchoredRows,
    AnchorPlacement,
    resolve_count,
)
from fastml._methods.anchors.similarities import OF_DISTANCES, SimilarityChoice, choose_similarity
from fastml._methods.fitting import guard
from fastml._methods.fitting.guard import Path
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Trials
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.map import Map
from fastml._model.maps.objects import holds_objects
from fastml._model.maps.plain import plain_anchor_map
from fastml._model.maps.similarity import GivenColumns, Measured, Similarity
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
from fastml._numerics.search.index import index_of
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.splits import NO_SPLIT
from fastml._tasks.task import Placement
from fastml._typing import Array, Rows, Table
from fastml.base import Transformer, Weighted, WithComponents

_FINER = 0.2  # of the margin; a twentieth was no better
_AUTO_PULL = 0.3  # level with 1 on 28 tables, and up to ten points better on clustered classes
# Under a user's own distance: shares of the bandwidth, with factors for the margin. The narrow
# one stays near the distance's own neighbours. Widths between the two were worse than both.
_NARROWER = ((1.0, 1), (0.1, 70))
# A query's nearest anchor then outweighs another twice as far by e^33, which float64 still holds.
_SHARPNESS = 33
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


class AnchorLearner(Comparing, Weighted, WithComponents, Transformer):
    """A large-margin linear map of the similarities to some anchors.

    A subclass chooses the `_distance` and lists its parameters. `sbfiml.py` has the algorithm.
    """

    parameter_rules = {
        "similarity": one_of(*OF_DISTANCES, "angular", "precomputed", "histogram") | CALLABLE,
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
    _streams = _grows_samples = True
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
        tags.input_tags.positive_only = choice.is_given and (
            self._distance != "sqeuclidean" or self.metric == "precomputed"
        )
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.metric != "euclidean" and self.similarity not in OF_DISTANCES:
            raise ValueError(
                f"similarity={self.similarity!r} takes no `metric`. Leave one of the two out."
            )
        if self._compares() and not self._draws_anchors():
            raise ValueError("With this `metric`, the anchors are rows: leave `anchors` out.")

    def _check_training_rows(self, X: Table) -> Rows:
        is_own = callable(self.similarity) or self.similarity == "precomputed"
        if is_own and not self._is_default("bandwidth"):
            raise ValueError(
                "A similarity of your own has no bandwidth. If you have distances, pass them as "
                "`metric`, and leave `similarity` out."
            )
        return super()._check_training_rows(X)

    def _fit_rows(self, X: Rows, y: Any, earlier: Any) -> Fit:
        if self._compares():
            what = "similarity" if callable(self.similarity) else "metric"
            return fit_compared(self, what, X, y, self._resumable(earlier))
        return super()._fit_rows(X[:] if self._choice().is_pairwise else X, y, earlier)

    def _arranged(self, problem: Problem) -> Problem:
        if self._choice().is_pairwise and problem.earlier is None:
            check_square(problem.X, "distance" if self.metric == "precomputed" else "similarity")
        return super()._arranged(problem)

    def _compares(self) -> bool:
        """Whether a function or a named metric must first compare the rows."""
        is_named = self.metric not in ("euclidean", "precomputed")
        return is_named or (callable(self.similarity) and self._draws_anchors())

    def _takes_objects(self, X: Table) -> bool:
        is_own_function = callable(self.similarity) and self._draws_anchors()
        return super()._takes_objects(X) or (is_own_function and holds_objects(X))

    def _is_default(self, name: str) -> bool:
        return getattr(self, name) == signature(type(self)).parameters[name].default

    def _draws_anchors(self) -> bool:
        return isinstance(self.anchors, str) and self.anchors == "random"

    def _choice(self) -> SimilarityChoice:
        return choose_similarity(self.similarity, self.__dict__)

    def _reads_features(self) -> bool:
        return not self._choice().is_given

    def _should_scale(self, survey: Survey, y: Any) -> bool:
        if callable(self.similarity):
            return False
        is_centred = self._choice().needs_centring and not sparse.issparse(survey.rows)
        return is_centred or super()._should_scale(survey, y)

    def _placement(self) -> AnchorPlacement:
        return AnchorPlacement(self.anchors, self.n_anchors, self.standardize)

    def _settings(self, stopping: Stopping) -> AnchorSettings:
        pull = _AUTO_PULL if self.pull_weight == "auto" else self.pull_weight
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

    def _with_record(self, fit: Fit, earlier_histories: list[list[float]], earlier: Any) -> Fit:
        """The fit, with every pass's history, and any pull that was left to the learner."""
        histories = [*map(np.array, earlier_histories), fit.attributes["objective_history_"]]
        fit = fit.with_attributes(pass_histories_=histories)
        if earlier is not None:  # its anchors stay, but these rows may be others
            fit = fit.with_attributes(anchor_indices_=vars(earlier).get("anchor_indices_"))
        return fit.with_attributes(pull_weight_=_AUTO_PULL) if self.pull_weight == "auto" else fit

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
        return self._draws_anchors() and self.n_anchors == "auto"

    def _choices(self) -> list[dict[str, Any]]:
        # A distance of the user's own may concentrate near its mean, or may not.
        is_free = self._is_default("bandwidth") and self._is_default("max_iter")
        if self.metric != "precomputed" or self.similarity == "entropy" or not is_free:
            return []
        power = {"fisher": 1, "chi2": 2}.get(self._distance, 0) * self._is_default("margin")
        return [
            {"bandwidth": self.bandwidth * share, "margin": round(self.margin * factor**power, 9)}
            for share, factor in reversed(_NARROWER)
        ]

    def _refinements(self) -> list[dict[str, Any]]:
        # Many rows lie nearer than the usual margin resolves, and the stretch saw few of them.
        finer = {"margin": round(self.margin * _FINER, 9)}
        unstretched = [{"similarity": "laplacian"}] * (self.similarity == "auto")
        return [finer, *unstretched] if self._is_default("margin") else unstretched

    def _fallbacks(self, trials: Trials) -> Iterator[Path]:
        # Rows that are their own anchors can be memorized. A class's mean averages its noise away.
        n_classes = len(np.unique(trials.rows.codes))
        is_free = self._has_free_anchors() and self.n_components == "auto"
        if is_free and self.similarity in ("auto", "gaussian") and n_classes <= AUTO_ANCHORS:
            means = {"anchors": "classes", "n_anchors": n_classes, "n_components": n_classes}
            means |= {"similarity": "gaussian", "max_iter": 1} | guard.one_pass(self)
            yield (means | {"bandwidth": self.bandwidth * share} for share in (0.3, 0.1, 0.03))
        yield from super()._fallbacks(trials)

    def _can_be_plain(self, train: TrainingSet) -> bool:
        is_free = self.early_stopping != "auto" or self._has_free_anchors()
        if not self._choice().is_given:
            return is_free
        is_free &= self.early_stopping != "auto" or self.n_components == "auto"
        has_form = self._keeps_given_neighbors() or self.metric != "precomputed"
        return is_free and has_form and train.X.shape[1] <= MOST_COMPARED

    def _plain_placement(self, X: Rows, train: TrainingSet) -> Placement:
        choice = self._choice()
        if self._keeps_given_neighbors() or self.metric == "precomputed":
            lengths = self._given_lengths(train.origin).exponents(X)
            indexer: Any = partial(MatrixIndex, lengths)
            return Placement(NO_SPLIT, np.arange(len(lengths))[:, None], None, indexer)
        if not choice.is_given:
            return super()._plain_placement(X, train)
        indexer = partial(index_of, distance=choice.input_distance(X, self._distance))
        return Placement(NO_SPLIT, choice.input_points(X, self._distance), None, indexer)

    def _keeps_given_neighbors(self) -> bool:
        """Narrow distributions over all the rows do, but small similarities themselves do not."""
        return self._choice().is_pairwise and self._distance != "sqeuclidean"

    def _given_lengths(self, columns: Array) -> Measured:
        form = "distance" if self.metric == "precomputed" else "similarity"
        return Measured(columns, np.ones(len(columns)), "precomputed", form)

    def _plain_map(self, train: TrainingSet) -> Map:
        choice, d = self._choice(), train.X.shape[1]
        if choice.is_given:
            require_memory(8 * d * d, "The plain metric's components", "Set early_stopping=False.")
            if not self._keeps_given_neighbors():
                return AnchorMap(None, GivenColumns(np.arange(d)), np.eye(d), self._distance)
            similarity = self._given_lengths(np.sort(train.origin))
            lengths = similarity.exponents(train.X)
            gaps = lengths - lengths.min(axis=1, keepdims=True)
            nearest = np.median(np.where(gaps > 0, gaps, gaps.max() or 1).min(axis=1))
            similarity.rates *= _SHARPNESS / nearest
            return AnchorMap(None, similarity, np.eye(len(train)), self._distance)
        k = None
        if self.n_components != "auto":
            n_anchors = choice.count_anchors(train, self._placement())
            k = max(self._count_components(train, n_anchors), 2)
        most = int(np.clip(_MOST_PLAIN_VALUES // max(len(train), 4 * d), 16, _MOST_PLAIN_AXES))
        return plain_anchor_map(train.X, self.standardize, self._distance, most, k)

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        train, choice = problem.train, self._choice()
        rows = AnchoredRows.under(plain, train)
        loss, counts = self._settings(problem.stopping)[:2]
        rows.indices = plain.similarity.anchors if choice.is_pairwise else None
        graph = listed_triplets(choice.first_triplets(rows, loss.distance, *counts), train.weights)
        value = graph.evaluate(exact_points(plain, train), loss, active_threads())
        result = Evaluated(plain, loss, Solution(plain.components, [value], "converged"), value)
        return self._with_record(result.to_fit(rows, choice, counts), [], None)
