"""Metric learning for kernel regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._core.memory import require_memory
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear import starts
from fastml._methods.linear.problem import LinearProblem
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.scaler import Scaler
from fastml._numerics.basis import dense_rank
from fastml._numerics.optimize.softmax import FLOAT32_REACH, Batch
from fastml._numerics.optimize.solvers import LBFGS_COPIES, Solution, Stopping, descend, lbfgs
from fastml._numerics.parameters import ARRAY, COUNT, NONE, one_of
from fastml._numerics.population import MOST_SUMMED
from fastml._numerics.products import Features, embed
from fastml._numerics.scaling import column_moments, squared_norms
from fastml._numerics.search.packing import centre_of
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Values
from fastml._tasks.selection import mean_and_error
from fastml._typing import Array, Rows, Seed
from fastml.base import LinearLearner

# A start's typical squared length. From much more, each row sees only its nearest neighbour,
# and the gradient says little.
_START_SIZE = 8.0
_AS_GOOD_AS_ZERO = 1e-3  # of the error of predicting the mean
_USUAL_QUERIES = 8192  # so that a step costs time in proportion to the rows, not their square


@dataclass
class RegressionLoss:
    """The sum of squared leave-one-out errors of Gaussian kernel regression, as a function of A.

    With `n_queries`, the first rows' errors, each against all rows, stand for the whole sum.
    """

    features: Features
    targets: Array
    copies: Array  # how many equal rows each stands for
    n_queries: int | None = None
    allow_float32: bool = False

    def __call__(self, A: Array) -> tuple[float, Array]:
        Z = self.features.embed(A)
        Z -= centre_of(Z)
        if self.allow_float32 and squared_norms(Z).max() < FLOAT32_REACH:
            Z = Z.astype(np.float32)
        batch = Batch.of(self.targets, self.copies, slice(self.n_queries))
        terms, dZ = batch.terms("squared_error", Z)
        value = float((batch.weights * terms).sum())
        scale = float(self.copies.sum() / batch.weights.sum())
        return scale * value, scale * self.features.gather(dZ.astype(np.float64, copy=False))

    def value_and_error(self, A: Array) -> tuple[float, float]:
        """The whole sum in float64, and its standard error: 0 unless the rows are too many."""
        n = len(self.targets)
        is_sampled = self.n_queries is not None and self.n_queries < n > MOST_SUMMED
        # The end is farthest from the queries that were fitted.
        batch = Batch.of(self.targets, self.copies, slice(-_USUAL_QUERIES * is_sampled, None))
        terms = batch.terms("squared_error", self.features.embed(A), with_gradient=False)[0]
        mean, error = mean_and_error(terms, batch.weights)
        return mean * self.copies.sum(), error * self.copies.sum() * is_sampled


def typical_size(values: Rows, A: Array) -> float:
    """A mapped row's squared distance from the others' centre."""
    Z = embed(values, A)
    sizes = squared_norms(Z - centre_of(Z))
    return float(np.median(sizes) or sizes.mean() or 1)


def regress(
    X: Rows, y: Array, copies: Array, start: Array, stopping: Stopping, n_queries: int | None = None
) -> tuple[Solution, float]:
    """Descend from a start. The last value is that of all rows, and its standard error follows."""
    mean, spread = (float(moment[0]) for moment in column_moments(y[:, None]))
    spread, is_coarse = spread or 1.0, stopping.dtype is np.float32
    loss = RegressionLoss(Features(X), (y - mean) / spread, copies, n_queries, is_coarse)
    steps = ((A, value * spread**2) for A, value in lbfgs(loss, start))
    solution = descend(steps, stopping, floor=_AS_GOOD_AS_ZERO * copies.sum() * spread**2)
    value, error = loss.value_and_error(solution.point)
    solution.history[-1] = value * spread**2
    return solution, float(error * spread**2)


class MLKR(Method, LinearLearner):
    """Metric learning for kernel regression (Weinberger and Tesauro, 2007), in linear memory.

    y is a real value for each row. A row's prediction is the mean of the others' values, weighted
    by ``exp(-|L x_i - L x_j|**2)``, and the fit minimizes the sum of squared errors.

    Parameters
    ----------
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    init : {"auto", "identity", "pca", "random"} or array of shape (n_components, n_features)
        As in `LMNN`. A named start is scaled so that each row has many neighbours.
    standardize, early_stopping : bool or "auto", default="auto"
        As in `LMNN`.
    max_queries : int, "auto" or None, default="auto"
        Fit the errors of at most this many random rows, each predicted from all the others.
        "auto" is 8192, and None is all.
    max_iter : int, default=500
        The most iterations.
    tol : float, default=1e-3
        The fit ends when an iteration gains less than this share of the objective.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    objective_error_ : float
        The standard error of `objective_`, which is exact up to 200,000 rows.
    objective_, objective_history_, n_iter_, converged_, adjustments_
        As in `SBFIML`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import MLKR
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> int(MLKR().fit(X, np.sin(2 * X[:, 3])).feature_importances_.argmax())
    3
    """

    learns_from = (Values,)
    parameter_rules = {
        "n_components": COUNT | NONE,
        "init": one_of("auto", "identity", "pca", "random") | ARRAY,
    }
    _auto_queries = _USUAL_QUERIES
    init: Any

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        standardize: bool | str = "auto",
        early_stopping: bool | str = "auto",
        max_queries: int | str | None = "auto",
        max_iter: int = 500,
        tol: float = 1e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _solve(self, problem: Problem) -> Fit:
        distinct, codes = np.unique(problem.y.values, return_inverse=True)
        if len(distinct) < 2:
            samples = "1 sample" if len(codes) == 1 else "only one value"
            raise ValueError(f"y has {samples}, so no metric predicts it better than another.")
        train, init = TrainingSet.of(problem.X, codes), self.init
        if problem.earlier:
            init = starts.resumed(problem.earlier.components_, train.X, self.n_components)
        n, d = train.X.shape
        k = starts.count_outputs(self.n_components, init, n, d)
        rank = dense_rank(train.X, k)
        rows_and_images, solver = 3 * n * rank + 8 * n * k, LBFGS_COPIES * (rank or d) * k
        require_memory(
            8 * (rows_and_images + solver + 3 * d * k),
            f"A fit of {n:,} rows and {d:,} features with {k:,} components",
            "Lower n_components.",
        )
        factors = Scaler.for_setting(train.X, self.standardize, keep_scale=True).factors
        rng, one_class = check_random_state(self.random_state), np.zeros(n, np.int64)
        linear = LinearProblem.of(train.X, one_class, init, k, factors, rng)
        start, n_queries = linear.start, self._most_queries()
        if not linear.start_is_given:
            start = start * np.sqrt(_START_SIZE / typical_size(linear.values, start))
        order: Any = rng.permutation(n) if n > (n_queries or n) else slice(None)
        rows = linear.values[order], distinct[train.codes[order]], train.weights[order]
        solution, error = regress(*rows, start, problem.stopping, n_queries)
        fitted = LinearMap(linear.components(solution.point))
        return Fit.of(fitted, solution, objective_error_=error)
