"""What the Mahalanobis learners share."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._engine.coordinates import Coordinates, by_variance, dense_rank
from fastml._engine.objective import embed
from fastml._engine.pullback import empty_tensors
from fastml._engine.scaling import Scaler, scale_columns
from fastml._engine.solvers import Lazy, Solution, Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.whitening import WIDEST
from fastml._learners import starts
from fastml._learners.base import Iterative, Transformer
from fastml._learners.parameters import BOOLEAN, RULES
from fastml._memory import require_memory
from fastml._storage.shapes import expect
from fastml._typing import Array, Rows, Seed


class LinearLearner(Iterative, Transformer):
    """Learns L, for the distance |L (x - y)|. A subclass gives `_minimize`."""

    _rules = RULES | {"standardize": BOOLEAN}
    n_components: int | None
    init: Any
    standardize: bool
    random_state: Seed

    def _minimize(
        self,
        train: TrainingSet,
        X: Rows,
        values: Rows,
        start: Array,
        warm: bool,
        stopping: Stopping,
    ) -> Solution:
        """The best map of `values`, the coordinates of X. Its last value must be exact."""
        raise NotImplementedError

    def _observe(self, iteration: int, components: Lazy) -> None:
        """Called after each iteration, for an adapter whose callback wants the map."""

    def _triplet_bytes(self, n_rows: int) -> float:
        return 0.0

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        X, (n, d) = train.X, train.X.shape
        init = self.init
        if earlier:
            init = starts.resumed(earlier["components_"], X, self.n_components)
        k = starts.count_outputs(self.n_components, init, n, d)
        rank = dense_rank(X, k)
        require_memory(
            28.0 * n * rank + 32.0 * min(rank, max(WIDEST, k)) ** 2 + 40.0 * n * k
            + 140.0 * (rank or d) * k + 24.0 * d * k + self._triplet_bytes(n),
            f"A fit of {n:,} rows and {d:,} features with {k:,} components",
            "Lower n_components, n_impostors or max_impostors.",
        )  # fmt: skip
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
        with self._stopping() as stopping:

            def monitor(iteration: int, value: float, A: Lazy) -> bool:
                self._observe(iteration, lambda: space.to_components(A()) * factors)
                return stopping.monitor(iteration, value, A)

            given, watched = not isinstance(init, str), replace(stopping, monitor=monitor)
            solution = self._minimize(train, X, space.values, start, given, watched)
        L = space.to_components(by_variance(space.values, solution.point)) * factors
        largest = np.take_along_axis(L, np.abs(L).argmax(axis=1, keepdims=True), axis=1)
        self.components_ = np.where(largest < 0, -L, L)  # a rotation leaves each sign free
        self._record(solution, solution.history[-1])

    def _check_state(self) -> None:
        expect("components_", self.components_, None, self.n_features_in_)

    def _embed(self, X: Rows) -> Array:
        return embed(X, np.ascontiguousarray(self.components_.T, X.dtype))

    def _tensors(self, X: Rows) -> Array:
        tensors = empty_tensors(X)
        tensors[:] = self.get_mahalanobis_matrix()
        return tensors

    def get_mahalanobis_matrix(self) -> Array:
        """Return ``M = L' L``, so that the squared distance is ``(x - y)' M (x - y)``.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            A positive semi-definite matrix.
        """
        check_is_fitted(self)
        d = self.components_.shape[1]
        require_memory(8.0 * d * d, f"A {d:,} x {d:,} matrix", "Use components_ instead.")
        return self.components_.T @ self.components_
