"""The fit that LMNN, FB-LMNN and NCA share: their parameters, their start and their record."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from fastml._core.memory import require_memory
from fastml._methods.fitting.early_stopping import EarlyStopping
from fastml._methods.fitting.iterative import Iterative
from fastml._methods.fitting.sampling import Sampling
from fastml._methods.linear import starts
from fastml._methods.linear.problem import LinearProblem
from fastml._methods.lmnn.whitening import WIDEST
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.scaler import Scaler
from fastml._numerics.coordinates import dense_rank
from fastml._numerics.optimize.solvers import LBFGS_COPIES, Lazy, Solution, Stopping
from fastml._numerics.parameters import ARRAY, AUTO, COUNT, NON_NEGATIVE, NONE, one_of
from fastml._numerics.population import Population
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows
from fastml.base import LinearLearner

# From rows and their classes to a problem. It takes `init`, to start from another L.
Prepare: TypeAlias = partial[LinearProblem]


class LinearDescent(EarlyStopping, Sampling, Iterative, LinearLearner):
    """Learns L from classes. A subclass writes `_minimize` and `_minimize_by_sampling`."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "init": one_of("auto", "identity", "pca", "lda", "random") | ARRAY,
        "penalty": AUTO | NON_NEGATIVE,
    }
    n_components: int | None
    init: Any
    penalty: Any

    def _minimize(self, train: TrainingSet, problem: LinearProblem, stopping: Stopping) -> Solution:
        """The best A for all the rows. The last value in its history must be exact."""
        raise NotImplementedError

    def _minimize_by_sampling(
        self, sample: TrainingSet, population: Population, prepare: Prepare, stopping: Stopping
    ) -> tuple[Solution, float]:
        """The best L, whose last value is the population's objective, and that value's error."""
        raise NotImplementedError

    def _observe(self, iteration: int, components: Lazy) -> None:
        """Called after each iteration, for an adapter whose callback wants the map."""

    def _triplet_bytes(self, n_rows: int) -> float:
        return 0.0

    def learn_map(self, X: Rows, y: Labels) -> LinearMap:
        train, population = self._arrange(X, y)
        prepare = self._preparation(train.X, train.codes)
        if population is None:
            problem = prepare(train.X, train.codes)
            minimize = partial(self._minimize, train, problem)
            return self._descend(lambda stopping: (problem.solve(minimize, stopping), 0.0))
        return self._descend(partial(self._minimize_by_sampling, train, population, prepare))

    def _learn_plain(self, X: Rows, y: Labels, plain: Any) -> Map:
        self.init = plain.components
        self.__dict__.pop("_map_", None)  # a warm start's
        self.learn_map(X, y)
        return plain

    def _first_start(self, X: Rows, codes: Array) -> Any:
        return self.init

    def _preparation(self, X: Rows, codes: Array) -> Prepare:
        """Settle the start, the outputs and the scaling, if a fit can be held."""
        init = self._first_start(X, codes)
        if hasattr(self, "_map_"):
            init = starts.resumed(self.components_, X, self.n_components)
        k = starts.count_outputs(self.n_components, init, *X.shape)
        self._require_memory(X, k)
        factors = Scaler.standardizing(X).factors if self.standardize else np.ones(X.shape[1])
        rng = check_random_state(self.random_state)
        return partial(LinearProblem.of, init=init, k=k, factors=factors, rng=rng)

    def _descend(self, solve: Callable[[Stopping], tuple[Solution, float]]) -> LinearMap:
        with self._stopping() as stopping:

            def monitor(iteration: int, value: float, components: Lazy) -> bool:
                self._observe(iteration, components)
                return stopping.monitor(iteration, value, components)

            solution, self.objective_error_ = solve(replace(stopping, monitor=monitor))
        self._record(solution, solution.history[-1])
        return LinearMap(solution.point)

    def _require_memory(self, X: Rows, k: int) -> None:
        (n, d), rank = X.shape, dense_rank(X, k)
        coordinates = (3 * 8 + 4) * n * rank  # raw, levelled and whitened, and again in float32
        factorizations = 4 * 8 * min(rank, max(WIDEST, k)) ** 2
        embeddings = 5 * 8 * n * k
        solver = LBFGS_COPIES * 4 * (rank or d) * k
        components = 3 * 8 * d * k
        require_memory(
            coordinates
            + factorizations
            + embeddings
            + solver
            + components
            + self._triplet_bytes(n),
            f"A fit of {n:,} rows and {d:,} features with {k:,} components",
            "Lower n_components, n_impostors or max_impostors.",
        )
