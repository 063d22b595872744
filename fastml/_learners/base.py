"""What every estimator shares: validation, all-or-nothing fits, distances and saving."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from fastml._engine import distances
from fastml._engine.neighbors import Index, RowIndex
from fastml._engine.solvers import Lazy, Solution, Stopping
from fastml._engine.training import TrainingSet
from fastml._learners import inputs
from fastml._learners.parameters import COUNT, RULES, Rule
from fastml._storage import models
from fastml._threads import threads
from fastml._typing import Array, Rows, Table

T = TypeVar("T")

# Kept beside the estimators, not on them, so that using one does not change it.
_DERIVED: WeakKeyDictionary["Estimator", Any] = WeakKeyDictionary()


class Estimator(BaseEstimator):
    """A supervised estimator on dense or CSR rows."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    n_threads: int | None
    n_features_in_: int

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as scikit-learn expects."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file of arrays and JSON, for `fastml.load`.

        Parameters
        ----------
        path : str or path-like
            The file. An earlier one is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        models.save(self, path)

    def _check_loaded(self) -> None:
        """Raise unless a model from a file is one that a fit could have left."""
        self._check_parameters()
        COUNT.check("n_features_in_", self.n_features_in_)
        if hasattr(self, "feature_names_in_") and self.feature_names_in_.shape != (
            self.n_features_in_,
        ):
            raise ValueError("its feature names do not match its features")
        self._check_state()

    def _check_state(self) -> None:
        """Raise unless the fitted arrays agree in shape."""
        raise NotImplementedError

    def _derived(self, build: Callable[[], T]) -> T:
        """What `build` makes of the fitted state, such as an index. It is never saved."""
        if self not in _DERIVED:
            _DERIVED[self] = build()
        return _DERIVED[self]

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            if name in vars(self):
                rule.check(f"{type(self).__name__}'s {name}", vars(self)[name])

    @contextmanager
    def _fitting(self) -> Iterator[dict[str, Any]]:
        """Clear the fitted state and yield it; put it back if the fit fails or is interrupted."""
        self._check_parameters()
        before = dict(vars(self))
        earlier = {name: self.__dict__.pop(name) for name in before if models.is_fitted_name(name)}
        try:
            with threads(self.n_threads):
                yield earlier
        except BaseException:
            self.__dict__ = before
            raise
        finally:
            _DERIVED.pop(self, None)

    def _check_training(self, X: Table, y: ArrayLike) -> tuple[Rows, Array, Array]:
        """The checked rows, the classes, and each row's index among them."""
        inputs.check_structure(X)
        rows, labels = validate_data(self, X, y, **inputs.ARRAY_OPTIONS)
        if names := inputs.column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        return inputs.tidy(rows), *inputs.encode_labels(labels)

    def _is_plain(self, X: Table) -> bool:
        """Whether X is a float array of the right shape, for a model without feature names."""
        return (
            type(X) is np.ndarray
            and X.dtype.kind == "f"
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and len(X) > 0
            and not hasattr(self, "feature_names_in_")
        )

    def _check_rows(self, X: Table) -> Rows:
        if self._is_plain(X):  # scikit-learn's checks would take longer than one prediction
            return inputs.tidy(X)
        check_is_fitted(self)
        inputs.check_structure(X)
        names, known = inputs.column_names(X), list(getattr(self, "feature_names_in_", []))
        if names and names != known:  # scikit-learn has the words for most mismatches
            validate_data(self, X, reset=False, skip_check_array=True)
            if known:
                raise ValueError(f"X must have the columns {known}, in the same order as in fit.")
        rows = inputs.tidy(check_array(X, input_name="X", estimator=self, **inputs.ARRAY_OPTIONS))
        if not names:
            validate_data(self, rows, reset=False, skip_check_array=True)
        return rows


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
