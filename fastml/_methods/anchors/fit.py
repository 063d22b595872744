"""One similarity's fit: from the rows' features to a map and its exact objective."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastml._core.graph import TripletGraph
from fastml._core.lbfgs import inner
from fastml._core.threads import active_threads
from fastml._methods.anchors import problem
from fastml._methods.anchors.placement import AnchoredRows
from fastml._methods.anchors.problem import AnchorSettings
from fastml._methods.anchors.rounded import RoundedFeatures
from fastml._methods.anchors.similarities import SimilarityChoice
from fastml._methods.fitting.overfitting import Agreement
from fastml._methods.fitting.sampling import listed_triplets_objective
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.similarity import Similarity
from fastml._numerics.optimize.objective import to_points
from fastml._numerics.optimize.solvers import Solution
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.population import Population
from fastml._numerics.products import embed
from fastml._typing import Array, Rows


class Result(NamedTuple):
    """A run's map, and what is known of it on the rows that it was fitted to."""

    map: AnchorMap
    picked_by: AnchorMap | None  # the map that picked the last triplets, after the first pass
    loss: Loss
    solution: Solution
    value: float  # the loss, in float64
    agreement: Agreement

    @property
    def stopped(self) -> bool:
        """Whether the user's callback ended it."""
        return self.solution.status == "stopped"


class AnchorFit:
    """The features and first triplets, which runs with different pulls share."""

    def __init__(
        self,
        rows: AnchoredRows,
        choice: SimilarityChoice,
        similarity: Similarity,
        settings: AnchorSettings,
    ) -> None:
        self.rows, self.choice, self.similarity, self.settings = rows, choice, similarity, settings
        self.F: Rows | RoundedFeatures
        if settings.on_simplex and RoundedFeatures.suit(rows, similarity, settings.stopping):
            self.F, self.unit = RoundedFeatures(rows, similarity), 1.0
        else:
            self._use_floats()
        self.counts = settings.n_neighbors, settings.n_impostors
        self.triplets = choice.first_triplets(rows, settings.loss.distance, *self.counts)
        self.kernel: Array | None = None

    def _use_floats(self) -> None:
        self.F = None  # before the others take their memory
        self.F, (self.unit, _) = self.rows.features(
            self.similarity, self.settings.on_simplex, self.settings.stopping.dtype
        )

    def penalize(self, K: Array | None) -> None:
        """Add tr(L K L') to the objective."""
        if K is not None:
            self.kernel = K
            self.settings = self.settings._replace(penalty=(K / self.unit**2).astype(self.F.dtype))

    def start_from(self, L: Array) -> Array:
        """The variable for an earlier map."""
        return np.ascontiguousarray(L.T * self.unit, self.F.dtype)

    def fresh_start(self, n_components: int, rng: np.random.RandomState) -> Array:
        """The paper's start."""
        return problem.initial_map(self.F, self.triplets[0], n_components, self.settings, rng)

    def run(self, start: Array, pull: float | None = None) -> Result:
        """Every pass, with the settings' pull or another."""
        train, loss = self.rows.train, self.settings.loss
        loss = loss if pull is None else loss._replace(pull=pull)
        settings = self.settings._replace(loss=loss)
        solution, graph, picked_by = problem.learn(self.F, train, self.triplets, start, settings)
        fitted, points, value = self._measured(solution.point, graph, loss)
        # Rounded features were too coarse if the solver's value is off by half of its tolerance.
        is_off = abs(value - solution.history[-1]) > settings.stopping.tol * value / 2
        if is_off and isinstance(self.F, RoundedFeatures) and solution.status == "converged":
            self._use_floats()
            solution = problem.resume(self.F, graph, solution, settings)
            fitted, points, value = self._measured(solution.point, graph, loss)
        plain = self.choice.input_points(self.rows.scaled, loss.distance)
        return Result(
            fitted,
            None if picked_by is None else self._map(picked_by),
            loss,
            solution,
            value,
            Agreement.of(train.codes, plain, points, loss.distance),
        )

    def _measured(
        self, point: Array, graph: TripletGraph, loss: Loss
    ) -> tuple[AnchorMap, Array, float]:
        """The map of a point, the training rows under it, and their loss, in float64."""
        fitted, train = self._map(point), self.rows.train
        Z, step = np.empty((len(train), point.shape[1])), max(256, 2**20 // len(point))
        for top in range(0, len(train), step):  # a block's similarities stay in the cache
            piece = slice(top, top + step)
            X = train.X[piece].astype(np.float64, copy=False)
            Z[piece] = fitted.mapped(X, train.origin[piece])
        points = to_points(Z, loss.distance)
        return fitted, points, graph.evaluate(points, loss, active_threads())

    def _map(self, point: Array) -> AnchorMap:
        A = point.astype(np.float64)
        A /= A.sum(axis=1, keepdims=True) if self.settings.on_simplex else self.unit
        return AnchorMap(self.rows.scaler, self.similarity, A.T, self.settings.loss.distance)

    def objective(
        self, result: Result, population: Population | None
    ) -> tuple[Solution, float, float]:
        """The solution, objective and standard error, on the population's scale if there is one."""
        A = np.ascontiguousarray(result.map.components.T)
        penalty = 0.0 if self.kernel is None else inner(A, embed(self.kernel, A))
        if population is None:
            return result.solution, result.value + penalty, 0.0
        distance = result.loss.distance
        if result.picked_by is None:
            space = partial(_input_points, self.choice, result.map)
            distance = self.choice.input_distance(self.rows.scaled, distance)
        else:
            space = partial(result.picked_by.transform)
        value, error = listed_triplets_objective(
            population, result.map, result.loss, space=space, distance=distance, counts=self.counts
        )
        share = len(population) / len(self.rows.train)
        history = [share * each for each in result.solution.history]
        return result.solution._replace(history=history), value + penalty, error


def _input_points(choice: SimilarityChoice, fitted: AnchorMap, X: Rows) -> Rows:
    return choice.input_points(fitted.scale(X), fitted.distance)
