"""Neighbourhood components analysis."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._methods.fitting.method import Method, centred
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import draw_seed, scaled_up
from fastml._methods.fitting.scaling import settle_scaling
from fastml._methods.linear.descent import LinearDescent
from fastml._methods.linear.problem import LinearProblem, Penalty
from fastml._methods.nca.batches import POOL, NCAStream, descend_on_batches
from fastml._model.maps.linear import LinearMap
from fastml._model.stored import expect_part
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.soft_neighbors import SoftNeighborLoss, population_loss
from fastml._numerics.optimize.solvers import Solution
from fastml._numerics.population import Population
from fastml._numerics.products import Features, embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.packing import centre_of
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels, training_set
from fastml._typing import Array, Seed, Table


class NCA(LinearDescent):
    """Neighbourhood components analysis (Goldberger et al., 2004), in linear memory.

    Row i picks row j with a probability proportional to ``exp(-|L x_i - L x_j|**2)``. With p_i
    the chance that it picks its own class, the fit minimizes ``sum(1 - p_i)``.

    Parameters
    ----------
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    init : str or array of shape (n_components, n_features), default="auto"
        As in `LMNN`, but that "auto" is "lda" for fewer features than classes. A named start is
        scaled so that its outputs vary by about 1.
    standardize : bool or "auto", default="auto"
        As in `LMNN`.
    penalty, early_stopping
        As in `LMNN`.
    max_queries : int, "auto" or None, default="auto"
        With more rows than this, which for "auto" is 25,000, the solver is Adam on random
        batches, for up to 60 iterations of 10 steps. None uses every row in every step.
    max_iter : int, default=200
        The most iterations.
    tol : float, default=1e-4
        The fit ends when an iteration gains less than this share of n_samples.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    objective_, objective_error_, objective_history_, n_iter_, converged_, feature_importances_
        As in `LMNN`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import NCA
    >>> X, y = load_wine(return_X_y=True)
    >>> NCA(n_components=2).fit_transform(X, y).shape
    (178, 2)
    """

    _auto_queries = 25_000
    _stored = {**Method._stored, "stream": "_stream_"}
    _stream_: NCAStream

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        standardize: bool | str = "auto",
        penalty: float | str = 0.0,
        early_stopping: bool | str = "auto",
        max_queries: int | str | None = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _prepare(self, train: TrainingSet, earlier: Any) -> LinearProblem:
        # Unlike LMNN's, this loss is not convex, so a start that knows the classes ends lower.
        is_auto = isinstance(self.init, str) and self.init == "auto"
        init = "lda" if is_auto and train.X.shape[1] < len(np.unique(train.codes)) else self.init
        return self._linear_problem(train.X, train.codes, init, earlier)

    def _start(self, linear: LinearProblem, total_weight: float) -> tuple[Array, Penalty | None]:
        def scale_of(A: Array) -> float:
            Z = embed(linear.values, A)
            sizes = np.mean((Z - centre_of(Z)) ** 2, axis=1)
            return float(1 / np.sqrt(np.median(sizes) or sizes.mean() or 1))

        penalty, start = linear.penalty(self.penalty * total_weight, scale_of), linear.start
        if linear.start_is_given:
            return penalty.aligned(start) if penalty else start, penalty
        return penalty.origin if penalty else start * scale_of(start), penalty

    def _solve(self, problem: Problem) -> Fit:
        train, population = problem.train, problem.population
        if population is not None:
            return self._solve_in_batches(problem, train, population)
        linear, n_rows = self._prepare(train, problem.earlier), train.weights.sum()
        start, penalty = self._start(linear, n_rows)
        is_coarse = problem.stopping.dtype is np.float32
        loss = SoftNeighborLoss(
            Features(linear.values), ClassSearch.of(train), is_coarse, train.weights
        )

        def objective(A: Array) -> tuple[float, Array]:
            value, gradient = loss(A)
            extra, slope = penalty(A) if penalty else (0.0, 0.0)
            return value + extra, gradient + slope

        solution = solvers.descend(solvers.lbfgs(objective, start), problem.stopping, floor=n_rows)
        A = solution.point
        solution.history[-1] = loss.exact_value(A) + (penalty(A)[0] if penalty else 0.0)
        return Fit.of(LinearMap(linear.components(A)), solution, objective_error_=0.0)

    def _solve_in_batches(
        self, problem: Problem, sample: TrainingSet, population: Population
    ) -> Fit:
        pool = population.sample(max(len(sample), min(POOL, 2**25 // sample.X.shape[1])))
        linear = self._prepare(pool, problem.earlier)
        start, penalty = self._start(linear, pool.weights.sum())
        solution = descend_on_batches(
            linear.values,
            pool,
            start,
            problem.stopping,
            max_queries=len(sample),
            penalty=penalty,
            seed=draw_seed(self.random_state),
        )
        fitted = LinearMap(linear.components(solution.point))
        share = population.weights.sum() / pool.weights.sum()
        value, error = population_loss(population, fitted.transform_in_float64)
        value += share * penalty(solution.point)[0] if penalty else 0.0
        return Fit.of(fitted, scaled_up(solution, share, value), objective_error_=error)

    def partial_fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from one more batch of a stream, in one pass of Adam.

        Rows pick only within their batch, so it should be a few hundred rows or more, drawn at
        random; any class may be new. The first batch, or an earlier `fit`, gives the start.
        `penalty` and `early_stopping` do not apply.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The batch's rows.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        self
            Its `objective_` is that of this batch.
        """
        if self.penalty or self.early_stopping not in (False, "auto"):
            raise ValueError("partial_fit takes no penalty or early_stopping. Leave them out.")
        resume = hasattr(self, "_map_")
        with self._fitting(resume):
            rows = self._check_rows(X) if resume else self._check_training_rows(X)[:]
            labels = Labels.of(y, rows.shape[0])
            settled, rows, survey = settle_scaling(self, rows, labels)
            batch = training_set(rows, labels)
            if resume:
                L = self.components_
            else:
                linear = settled._prepare(batch, None)
                L = linear.components(self._start(linear, 0.0)[0])
            stream = vars(self).get("_stream_") or NCAStream.starting_at(L, batch.X)
            stream, L = stream.after(batch, L, draw_seed(self.random_state))
            features = Features(batch.X.astype(np.float64))
            loss = SoftNeighborLoss(features, ClassSearch.of(batch), False, batch.weights)
            value = loss.exact_value(np.ascontiguousarray(L.T))
            history = [*vars(self).get("objective_history_", [value]), value]
            fit = Fit.of(LinearMap(L), Solution(L, history, "converged"), objective_error_=0.0)
            fit = fit.with_attributes(adjustments_={}, _stream_=stream)
            self._adopt(self._keep(centred(fit, survey)), rows)
        return self

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "_stream_"):
            expect_part("stream", self._stream_, NCAStream, self.n_features_in_)
