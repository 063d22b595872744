"""Nearest-neighbour classification under a learned metric."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._core.memory import require_memory
from fastml._core.notices import warn
from fastml._core.threads import threads
from fastml._model.stored import expect
from fastml._numerics.blocks import is_dask_array
from fastml._numerics.parameters import NON_NEGATIVE, NONE, Rule, one_of
from fastml._predict.base import NeighborsEstimator
from fastml._predict.rows import RowBatch
from fastml._predict.searches import count_rows, row_targets
from fastml._predict.votes import probabilities
from fastml._tasks.labels import encode_labels
from fastml._tasks.reading import holds_real_values, read_targets
from fastml._typing import Array, Seed, Table

_LEAST_FACTOR = 1e-15  # of a class; its square still fits in float32


def _are_class_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(NON_NEGATIVE.accepts, value.values()))


class MetricKNNClassifier(ClassifierMixin, NeighborsEstimator):
    """Learn a metric, then classify raw rows by their similarity to training rows under it.

    With its defaults it takes any table, with text, dates and missing values, and needs neither
    scaling nor tuning. It then blends a vote of the nearest rows with a smooth kernel fit to all of
    them, as held-out rows advise. On small tables that fit often answers alone, and no neighbour is
    consulted: `summary` tells which. With a number for `n_neighbors`, only neighbours vote.

    Parameters
    ----------
    learner : estimator, optional
        Any fastml learner, by itself, frozen or last in a pipeline; or any transformer after
        which distances are Euclidean. The default is `AutoMetric`, which may improve from
        release to release.
    n_neighbors : int or "auto", default="auto"
        The size of the vote. "auto" chooses it on rows that are left out of their own.
    weights : {"auto", "linear", "uniform", "distance"}, default="auto"
        "auto" is a weighting that is fitted to give calibrated probabilities. A "linear" vote
        falls with distance, to 0 at the first row that has none. "uniform" votes are equal, and
        a "distance" vote is one over its distance.
    class_weight : dict or "balanced", optional
        A factor on each class's share. "balanced" is one over the class's frequency. For
        flags, it is a factor on each one's odds.
    column_types : "auto" or dict, default="auto"
        From some columns' names or positions to "number", "level", "text", "date" or "ignore",
        for an `AutoMetric` that has none of its own.
    cv : "auto", int, splitter or iterable of splits, default="auto"
        How rows are held out, for the vote and for an `AutoMetric` that has no `cv` of its own.
    verbose : bool, default=False
        Show the learner's progress bar.
    random_state : int or RandomState, optional
        The seed of a learner that has none of its own. The default learner's is 0 without it.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    learner_ : estimator
        The fitted copy of the learner.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted; for flags, their columns' positions.
    n_neighbors_ : int
        The size of the vote.
    targets_ : ndarray of shape (n_samples_fit_,) or (n_samples_fit_, n_outputs)
        Each indexed row's label.
    ids_ : ndarray of shape (n_samples_fit_,)
        Each indexed row's id.
    column_types_ : dict
        What an `AutoMetric` reads each column as.
    feature_importances_ : ndarray of shape (n_features,)
        Each input column's share in the metric, if the learner has them.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import MetricKNNClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = MetricKNNClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    >>> model.targets_[model.kneighbors(X[1:2], 3, return_distance=False)]
    array([[0, 0, 0]])
    """

    _stored = NeighborsEstimator._stored | {"class factors": "_class_factors_"}
    parameter_rules = {
        "class_weight": NONE
        | one_of("balanced")
        | Rule(_are_class_weights, "a dict from labels to non-negative numbers"),
    }
    class_weight: Mapping[Any, float] | str | None
    _class_factors_: Array | None = None

    def __init__(
        self,
        learner: Any = None,
        n_neighbors: int | str = "auto",
        *,
        weights: str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        column_types: Any = "auto",
        cv: Any = "auto",
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.learner is None
        return tags

    @property
    def targets_(self) -> Array:
        """Each indexed row's label, or its flags."""
        model = self._snapshot()
        targets = model._targets()
        return model.classes_[targets] if model._n_classes else targets.astype(np.int64)

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        ids: Any = None,
    ) -> Self:
        """Learn the metric and index the training rows.

        Parameters
        ----------
        X : array-like, CSR matrix or data frame of shape (n_samples, n_features)
            The training rows, in the form that the learner takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their classes; or flags of 0 or 1, dense or sparse, for several labels a row.
        sample_weight : array-like of shape (n_samples,), optional
            How many rows each counts for: in the vote, and for a learner that takes weights.
        groups : array-like of shape (n_samples,), optional
            Each row's subject, site or document. A group is held out whole, and queries are
            taken to come from new groups.
        ids : sequence of shape (n_samples,), optional
            A distinct integer, string or UUID for each row. By default they are numbered from 0.

        Returns
        -------
        self
        """
        earlier = getattr(self, "learner_", None)
        with self._fitting():
            task, classes = read_targets(y, count_rows(X), sample_weight, are_values=False)
            assert classes is not None
            self.classes_, y = classes, classes[task.values] if task.n_classes else task.values
            if holds_real_values(y):
                warn(
                    f"y has {len(classes)} different numbers, most of them in one row only, and "
                    "each is taken for a class. If they are real values, use MetricKNNRegressor."
                )
            self._check_class_weight()
            is_weighted = sample_weight is not None
            self._fit_rows(
                X, y, task, is_weighted=is_weighted, groups=groups, ids=ids, earlier=earlier
            )
            self._class_factors_ = self._class_factors(self.classes_, self._batches_)
        return self

    def _check_class_weight(self) -> None:
        if isinstance(self.class_weight, Mapping):
            named, known = self.class_weight.keys(), set(self.classes_.tolist())
            # A fold may lack a class, so an unknown label alone is no mistake.
            if named - known and known - named:
                raise ValueError(
                    f"class_weight has the labels {list(named - known)}, which are not in y, and "
                    f"lacks {list(known - named)}."
                )

    def _class_factors(self, classes: Array, batches: list[RowBatch]) -> Array | None:
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, Mapping):
            factors = np.array([self.class_weight.get(label, 1.0) for label in classes.tolist()])
        elif self._n_classes:
            totals = _class_totals(batches, len(classes))
            factors = 1 / np.where(totals, totals, np.inf)
        else:
            raised = sum(batch.row_weights @ batch.targets for batch in batches)
            lowered = sum(batch.row_weights @ (1 - batch.targets) for batch in batches)
            factors = np.where(raised * lowered, lowered / np.maximum(raised, 1e-300), 1)
        if not factors.any():
            raise ValueError("Every class_weight is zero; at least one must be above it.")
        return (factors / (factors.max() if self._n_classes else 1)).clip(_LEAST_FACTOR)

    def add(
        self, X: Table, y: ArrayLike, *, sample_weight: ArrayLike | None = None, ids: Any = None
    ) -> Self:
        """Index more rows, of any classes, under the fitted metric. Nothing is learned again.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict or list of dicts
            The rows, of shape (n, n_features). Their positions follow those indexed so far.
        y : array-like of shape (n,) or (n, n_outputs)
            Their classes. A new one takes its sorted place in `classes_`.
        sample_weight : array-like of shape (n,), optional
            How many rows each counts for in the vote, on the scale of the fit's weights. By
            default each weighs as much as a typical fitted row.
        ids : sequence of shape (n,), optional
            A distinct integer, string or UUID for each row. A row that has one already is removed.
            By default they are numbered on from the greatest integer id so far.

        Returns
        -------
        self
        """
        with self._editing() as model:
            task, added = read_targets(row_targets(X, y), count_rows(X), None, are_values=False)
            targets = task.values
            if model._n_classes and added is not None:
                classes, old_codes, new_codes = _united(model.classes_, added)
                if len(classes) > len(model.classes_):
                    batches = model._batches_
                    model._batches_ = [b.changed(targets=old_codes[b.targets]) for b in batches]
                    model._vote_ = model._vote_.recoded(old_codes)
                model.classes_, targets = classes, new_codes[targets]
            model._add(X, targets, sample_weight, ids)
        return self

    def _after_edit(self) -> None:
        factors = self._class_factors(self.classes_, self._batches_)
        may_lack_a_class = self._n_classes and self._next_id_ is not None  # after a removal
        if may_lack_a_class and not (left := _class_totals(self._batches_, self._n_outputs)).all():
            factors = np.where(left, 1.0 if factors is None else factors, _LEAST_FACTOR**2)
        self._class_factors_ = factors

    def _probabilities(self, X: Table | None) -> Iterator[Array]:
        for shares in self._votes(X):
            yield probabilities(
                shares, self._class_factors_, self._vote_.smoothing, self._n_classes
            )

    def predict_proba(self, X: Table | None) -> Array:
        """Find each class's probability: with explicit settings, its share of the vote.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict, list of dicts, or None
            The queries, of shape (n, n_features). None is the training rows, each without itself.

        Returns
        -------
        ndarray of shape (n, n_classes)
            In the order of `classes_`. A row sums to 1, unless they are flags. A Dask array gives
            a lazy one.
        """
        check_is_fitted(self)
        if is_dask_array(X):
            dtype = np.float32 if getattr(X, "dtype", None) == "f4" else np.float64
            return self._lazily("predict_proba", X, np.empty((0, self._n_outputs), dtype))
        n_queries = self.n_samples_fit_ if X is None else count_rows(X)
        require_memory(
            16.0 * n_queries * self._n_outputs,
            f"A probability of {self._n_outputs:,} classes for {n_queries:,} rows",
            "Pass fewer rows at a time, or use predict.",
        )
        with threads(self.n_threads):
            return np.concatenate(list(self._asked(X)._probabilities(X)))

    def predict(self, X: Table | None) -> Array:
        """Find each row's class. A tie goes to the first in `classes_`.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict, list of dicts, or None
            The queries, of shape (n, n_features). None is the training rows, each without itself.

        Returns
        -------
        ndarray of shape (n,) or (n, n_outputs)
            Labels, as `fit` was given them. A Dask array gives a lazy one.
        """
        if is_dask_array(X):
            check_is_fitted(self)
            flags = np.empty((0, self._n_outputs), np.int64)
            return self._lazily("predict", X, self.classes_ if self._n_classes else flags)
        model = self._asked(X)
        with threads(self.n_threads):
            parts = [
                model.classes_[shares.argmax(axis=1)] if model._n_classes else 1 * (shares > 0.5)
                for shares in model._probabilities(X)
            ]
        return np.concatenate(parts)

    def _check_state(self) -> None:
        if self.classes_.ndim != 1 or not np.array_equal(np.unique(self.classes_), self.classes_):
            raise ValueError("its classes do not match it")
        super()._check_state()
        if len(self.classes_) != self._n_outputs:
            raise ValueError("its classes do not match it")
        if self._class_factors_ is not None:
            expect("class weights", self._class_factors_, len(self.classes_))


def _class_totals(batches: list[RowBatch], n_classes: int) -> Array:
    """The weight of each class's rows."""
    return np.sum([np.bincount(b.targets, b.row_weights, n_classes) for b in batches], axis=0)


def _united(old: Array, new: Array) -> tuple[Array, Array, Array]:
    """All the labels, sorted, and the codes of the old and of the new among them."""
    if isinstance(old[0], str) != isinstance(new[0], str):
        raise ValueError(
            f"The model's labels are like {old.tolist()[0]!r}, and y's like {new.tolist()[0]!r}. "
            "They must be all strings or all numbers."
        )
    if old.dtype.kind in "biu" and np.array_equal(new, new.astype(old.dtype)):
        new = new.astype(old.dtype)
    classes, codes = encode_labels(np.concatenate([old, new]))
    return classes, codes[: len(old)], codes[len(old) :]
