"""The fit that LMNN, FB-LMNN and NCA share: coordinates, a start, and a descent."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._data.parameters import ARRAY, BOOLEAN, COUNT, NONE, one_of
from fastml._data.scaling import scale_columns
from fastml._data.supervision import Labels, training_set
from fastml._data.training import TrainingSet
from fastml._iterative import Iterative
from fastml._linear import starts
from fastml._linear.coordinates import Coordinates, by_variance, dense_rank
from fastml._linear.lmnn.whitening import WIDEST
from fastml._maps.linear import LinearMap
from fastml._maps.scaler import Scaler
from fastml._optimize.solvers import LBFGS_COPIES, Lazy, Solution, Stopping
from fastml._runtime.memory import require_memory
from fastml._typing import Array, Rows, Seed
from fastml.base import LinearLearner


@dataclass
class LinearProblem:
    """The training rows, ready for a descent in the variable A, with Z = values A."""

    train: TrainingSet
    X: Rows  # the rows under the plain metric
    values: Rows  # their coordinates
    start: Array
    start_is_given: bool  # and so must keep its scale


class LinearDescent(Iterative, LinearLearner):
    """Learns L from classes. A subclass writes `_minimize`."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "init": one_of("auto", "identity", "pca", "lda", "random") | ARRAY,
        "standardize": BOOLEAN,
    }
    n_components: int | None
    init: Any
    standardize: bool
    random_state: Seed

    def _minimize(self, problem: LinearProblem, stopping: Stopping) -> Solution:
        """The best A. The last value in its history must be exact."""
        raise NotImplementedError

    def _observe(self, iteration: int, components: Lazy) -> None:
        """Called after each iteration, for an adapter whose callback wants the map."""

    def _triplet_bytes(self, n_rows: int) -> float:
        return 0.0

    def learn_map(self, X: Rows, y: Labels) -> LinearMap:
        train = training_set(X, y, getattr(self, "n_neighbors", 0))
        X, (n, d) = train.X, train.X.shape
        init = self.init
        if hasattr(self, "_map_"):
            init = starts.resumed(self.components_, X, self.n_components)
        k = starts.count_outputs(self.n_components, init, n, d)
        self._require_memory(X, k)
        factors = Scaler.standardizing(X).factors if self.standardize else np.ones(d)
        if self.standardize:
            X = scale_columns(X.astype(np.float64, copy=False), factors)
            if not isinstance(init, str):
                init = np.asarray(init) / np.where(factors > 0, factors, np.inf)
        space = Coordinates.of(X, k)
        rng = check_random_state(self.random_state)
        start = starts.initial_map(init, space, train.codes, (k, d), rng)
        if not start.any() and space.values.max() > 0:
            raise ValueError("init maps every row to the same point, from which no fit can move.")
        problem = LinearProblem(train, X, space.values, start, not isinstance(init, str))
        with self._stopping() as stopping:

            def monitor(iteration: int, value: float, A: Lazy) -> bool:
                self._observe(iteration, lambda: space.to_components(A()) * factors)
                return stopping.monitor(iteration, value, A)

            solution = self._minimize(problem, replace(stopping, monitor=monitor))
        self._record(solution, solution.history[-1])
        L = space.to_components(by_variance(space.values, solution.point)) * factors
        largest = np.take_along_axis(L, np.abs(L).argmax(axis=1, keepdims=True), axis=1)
        return LinearMap(np.where(largest < 0, -L, L))  # a rotation leaves each sign free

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
