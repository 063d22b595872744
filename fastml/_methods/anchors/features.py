"""The training rows' similarities as a solver holds them, and the exact measures of a result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._core.graph import TripletGraph
from fastml._core.lbfgs import inner
from fastml._core.threads import active_threads
from fastml._methods.anchors.placement import AnchoredRows
from fastml._methods.anchors.rounded import RoundedFeatures
from fastml._methods.anchors.similarities import SimilarityChoice
from fastml._methods.fitting.problem import Fit
from fastml._methods.fitting.sampling import listed_triplets_objective, population_record, scaled_up
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.similarity import Similarity
from fastml._numerics.optimize.objective import Products, to_points
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.population import Population
from fastml._numerics.products import Features, embed
from fastml._numerics.search.streamed import Space
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows


class AnchorSettings(NamedTuple):
    """How to learn L, whatever the similarity."""

    loss: Loss
    counts: tuple[int, int]  # each row's targets and impostors
    n_passes: int
    solver: str
    stopping: Stopping
    penalty: Array | None = None  # K, in tr(A' K A)

    @property
    def on_simplex(self) -> bool:
        """Whether the features and the columns of L are distributions."""
        return self.loss.distance != "sqeuclidean"


class Learned(NamedTuple):
    """The last pass's solution and triplets, and the A that picked those, unless it was first."""

    solution: Solution
    graph: TripletGraph
    picked_by: Array | None
    earlier_histories: list[list[float]]


class Evaluated(NamedTuple):
    """A map, and what is known of it on the rows that it was fitted to."""

    map: AnchorMap
    loss: Loss
    solution: Solution
    value: float  # the loss, in float64
    picked_by: AnchorMap | None = None
    kernel: Array | None = None  # K, if the objective has a term tr(L K L')

    def to_fit(self, rows: AnchoredRows, choice: SimilarityChoice, counts: tuple[int, int]) -> Fit:
        """The fit, with its anchors in the user's order."""
        fitted, penalty, n_rows = self.map, 0.0, len(rows.train)
        if self.kernel is not None:
            A = np.ascontiguousarray(fitted.components.T)
            penalty = inner(A, embed(self.kernel, A))
        distance = choice.input_distance(rows.scaled, fitted.distance)
        space: Space = partial(_input_points, choice, fitted)
        if self.picked_by is not None:
            distance, space = fitted.distance, self.picked_by.transform

        def describe(population: Population) -> dict[str, Any]:
            value, error = listed_triplets_objective(
                population, fitted, self.loss, space=space, distance=distance, counts=counts
            )
            return population_record(
                self.solution, len(population) / n_rows, value + penalty, error
            )

        fit = Fit.of(
            fitted if rows.indices is None else fitted.reordered(np.argsort(rows.indices)),
            scaled_up(self.solution, 1.0, self.value + penalty),
            objective_error_=0.0,
            anchor_indices_=None if rows.indices is None else np.sort(rows.indices),
        )
        return replace(fit, describe=describe)


class AnchorFeatures:
    """A row for each training row, and a column for each anchor: in 16 bits if those will do."""

    def __init__(
        self,
        rows: AnchoredRows,
        choice: SimilarityChoice,
        similarity: Similarity,
        settings: AnchorSettings,
    ) -> None:
        self.rows, self.choice, self.similarity, self.settings = rows, choice, similarity, settings
        self.values: Rows | RoundedFeatures
        if settings.on_simplex and RoundedFeatures.suit(rows, similarity, settings.stopping):
            self.values, self.unit = RoundedFeatures(rows, similarity), 1.0
        else:
            self._use_floats()

    def _use_floats(self) -> None:
        self.values = None  # before the others take their memory
        self.values, (self.unit, _) = self.rows.features(
            self.similarity, self.settings.on_simplex, self.settings.stopping.dtype
        )

    @property
    def products(self) -> Products:
        """The features, as an objective multiplies by them."""
        return self.values if isinstance(self.values, RoundedFeatures) else Features(self.values)

    def to_variable(self, L: Array) -> Array:
        """The solver's A for an earlier fit's L."""
        return np.ascontiguousarray(L.T * self.unit, self.values.dtype)

    def to_penalty(self, K: Array | None) -> Array | None:
        """The matrix of tr(A' K A), for that of tr(L K L')."""
        return None if K is None else (K / self.unit**2).astype(self.values.dtype)

    def to_map(self, point: Array) -> AnchorMap:
        """The map x -> L f(x), for the solver's A."""
        A = point.astype(np.float64)
        A /= A.sum(axis=1, keepdims=True) if self.settings.on_simplex else self.unit
        return AnchorMap(self.rows.scaler, self.similarity, A.T, self.settings.loss.distance)

    def measure(
        self, learned: Learned, settings: AnchorSettings, minimize: Callable[..., Solution]
    ) -> Evaluated:
        """Judge a solution in float64. If 16 bits misled its solver, `minimize` goes on in 32."""
        (solution, graph, picked_by, _), loss, train = learned, settings.loss, self.rows.train
        points = exact_points(fitted := self.to_map(solution.point), train)
        value = graph.evaluate(points, loss, active_threads())
        is_off = abs(value - solution.history[-1]) > settings.stopping.tol * value / 2
        if is_off and isinstance(self.values, RoundedFeatures) and solution.status == "converged":
            self._use_floats()
            rest = settings._replace(stopping=settings.stopping.after(len(solution.history) - 1))
            more = minimize(self.products, graph, solution.point, rest)
            status = "stopped" if more.status == "stopped" else solution.status
            solution = Solution(more.point, solution.history[:-1] + more.history, status)
            points = exact_points(fitted := self.to_map(solution.point), train)
            value = graph.evaluate(points, loss, active_threads())
        picker = None if picked_by is None else self.to_map(picked_by)
        return Evaluated(fitted, loss, solution, value, picker)


def exact_points(fitted: AnchorMap, train: TrainingSet) -> Array:
    """The training rows under a map, in float64."""
    Z = np.empty((len(train), fitted.n_outputs))
    step = max(256, 2**20 // len(fitted.similarity))  # a block's similarities stay in the cache
    for top in range(0, len(train), step):
        piece = slice(top, top + step)
        Z[piece] = fitted.mapped(train.X[piece].astype(np.float64, copy=False), train.origin[piece])
    return to_points(Z, fitted.distance)


def _input_points(choice: SimilarityChoice, fitted: AnchorMap, X: Rows) -> Rows:
    return choice.input_points(fitted.scale(X), fitted.distance)
