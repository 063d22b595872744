"""What LMNN, FB-LMNN and NCA share: their parameters, their start and their fallbacks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._core.memory import require_memory
from fastml._methods.fitting import guard
from fastml._methods.fitting.guard import Path
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.trials import Trials
from fastml._methods.linear import starts
from fastml._methods.linear.problem import LinearProblem
from fastml._methods.lmnn.whitening import WIDEST
from fastml._model.maps.scaler import Scaler
from fastml._numerics.basis import dense_rank
from fastml._numerics.optimize.solvers import LBFGS_COPIES
from fastml._numerics.parameters import ARRAY, AUTO, COUNT, NON_NEGATIVE, NONE, one_of
from fastml._typing import Array, Rows
from fastml.base import LinearLearner


class LinearDescent(Method, LinearLearner):
    """Learns L by a descent from `init`, perhaps with a `penalty` towards the plain metric."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "init": one_of("auto", "identity", "pca", "lda", "random") | ARRAY,
        "penalty": AUTO | NON_NEGATIVE,
    }
    _streams = True
    init: Any

    def _fallbacks(self, trials: Trials) -> Iterator[Path]:
        yield ({"penalty": value} | guard.one_pass(self) for value in guard.PENALTIES[:-1])
        yield guard.fewer_passes(self)

    def _linear_problem(
        self, X: Rows, codes: Array, init: Any, earlier: Any, triplet_bytes: float = 0.0
    ) -> LinearProblem:
        """The rows' coordinates and a start, if a fit to them can be held."""
        if earlier is not None:
            init = starts.resumed(earlier.components_, X, self.n_components)
        k = starts.count_outputs(self.n_components, init, *X.shape)
        self._require_memory(X, k, triplet_bytes)
        factors = Scaler.standardizing(X).factors if self.standardize else np.ones(X.shape[1])
        return LinearProblem.of(X, codes, init, k, factors, check_random_state(self.random_state))

    def _require_memory(self, X: Rows, k: int, triplet_bytes: float) -> None:
        (n, d), rank = X.shape, dense_rank(X, k)
        coordinates = (3 * 8 + 4) * n * rank  # raw, levelled and whitened, and again in float32
        factorizations = 4 * 8 * min(rank, max(WIDEST, k)) ** 2
        embeddings = 5 * 8 * n * k
        solver = LBFGS_COPIES * 4 * (rank or d) * k
        components = 3 * 8 * d * k
        require_memory(
            coordinates + factorizations + embeddings + solver + components + triplet_bytes,
            f"A fit of {n:,} rows and {d:,} features with {k:,} components",
            "Lower n_components, n_impostors or max_impostors.",
        )
