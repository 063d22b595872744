"""What a metric learner is, and the parts from which one is assembled."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from tqdm import tqdm

from fastml._engine import distances
from fastml._engine.neighbors import Index, RowIndex
from fastml._engine.solvers import Lazy, Solution, Stopping
from fastml._engine.training import TrainingSet
from fastml._learners import inputs
from fastml._learners.estimator import Estimator
from fastml._threads import threads
from fastml._typing import Array, Rows, Table


class MetricLearner(Estimator):
    """Learns a distance. A subclass gives `_learn`, `_embed` and `_tensors`."""

    _distance: ClassVar[str] = "sqeuclidean"  # between embedded rows

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        self
        """
        return self._fit(X, y, None)

    def _fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        with self._fitting() as earlier:
            rows, classes, codes = self._check_training(X, y)
            n_targets = getattr(self, "n_neighbors", 0)
            train = inputs.training_set(rows, classes, codes, sample_weight, n_targets)
            warm = getattr(self, "warm_start", False) and earlier
            if warm and earlier["n_features_in_"] != self.n_features_in_:
                raise ValueError(
                    f"warm_start needs the {earlier['n_features_in_']} features of the earlier "
                    f"fit, but X has {self.n_features_in_}. Set warm_start=False to start afresh."
                )
            self._learn(train, earlier if warm else {})
        return self

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        """Set the fitted attributes. `earlier` holds those of a fit to start from, if any."""
        raise NotImplementedError

    def _embed(self, X: Rows) -> Array:
        """Checked rows, in the form that `_between` and `_index` take."""
        raise NotImplementedError

    def _tensors(self, X: Rows) -> Array:
        raise NotImplementedError

    def _embedded_width(self) -> int:
        raise NotImplementedError

    def _between(self, A: Array, B: Array) -> Array:
        if self._distance == "chi2":
            squared = distances.pairwise(A, B, "chi2")
            return np.sqrt(squared, out=squared)
        return distances.pairwise(A, B, "fisher" if self._distance == "fisher" else "euclidean")

    def _index(self, embedded: Array) -> Index:
        return RowIndex(embedded, self._distance)

    def _apply(self, function: Callable[[Rows], Array], X: Table) -> Array:
        """Call a function of checked rows, and refuse a result that has overflowed."""
        with threads(self.n_threads), np.errstate(over="ignore", invalid="ignore"):
            return inputs.finite_result(function(self._check_rows(X)))

    def pairwise_distances(self, X: Table, Y: Table | None = None) -> Array:
        """Measure the learned distance, not squared, between all pairs of rows.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.
        Y : array-like or CSR matrix of shape (m, n_features), optional
            More rows; X by default.

        Returns
        -------
        ndarray of shape (n, m)
            The distances. A local metric is that of the row of X.
        """
        A = self._apply(self._embed, X)
        B = A if Y is None else self._apply(self._embed, Y)
        dtype = np.result_type(A, B)
        with threads(self.n_threads):
            return self._between(A.astype(dtype, copy=False), B.astype(dtype, copy=False))

    def metric_tensor(self, X: Table) -> Array:
        """Find the local metric G at each row: a small step v has length ``sqrt(v' G v)``.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_features, n_features)
            Positive semi-definite matrices, in the units of X.
        """
        return self._apply(self._tensors, X)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricLearner):
    """A learner whose embedded rows are of use to others."""

    components_: Array

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._embedded_width()

    def _embedded_width(self) -> int:
        return len(self.components_)

    def transform(self, X: Table) -> Array:
        """Map rows to the learned space, where any Euclidean index finds the learned neighbours.

        Chi2LMNN is the exception: its rows are distributions, for `kernels.chi2_distances`.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_components)
            The mapped rows, in float32 if X is.
        """
        return self._apply(self._embed, X)


class Weighted(MetricLearner):
    """A learner whose rows can be weighted."""

    def fit(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), optional
            A factor on each row's terms of the objective. A row of weight 0 is left out.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)


class Iterative(MetricLearner):
    """A learner that runs a solver: its progress bar, its callback and its record."""

    max_iter: int
    tol: float
    callback: Callable[[int, float], Any] | None
    verbose: bool | int

    @contextmanager
    def _stopping(self) -> Iterator[Stopping]:
        callback, name = self.callback, type(self).__name__
        bar = tqdm(desc=name, total=self.max_iter) if self.verbose else None

        def monitor(iteration: int, value: float, point: Lazy) -> bool:
            if bar is not None:
                if iteration == 1:  # a new pass
                    bar.reset()
                bar.set_postfix(objective=f"{value:.6g}", refresh=False)
                bar.update()
            return callback is not None and callback(iteration, value) in (True,)

        try:
            yield Stopping(self.max_iter, self.tol, monitor)
        finally:
            if bar is not None:
                bar.close()

    def _record(self, solution: Solution, exact_objective: float) -> None:
        self.objective_ = float(exact_objective)
        self.objective_history_ = np.array([*solution.history[:-1], exact_objective])
        self.n_iter_ = len(solution.history) - 1
        self.converged_ = solution.status == "converged"
        if not self.converged_:
            why = (
                "its callback asked it to"
                if solution.status == "stopped"
                else "max_iter was reached"
            )
            warnings.warn(
                f"{type(self).__name__} stopped after {self.n_iter_} iterations, before "
                f"converging, because {why}.",
                ConvergenceWarning,
                stacklevel=5,
            )
