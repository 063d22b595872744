"""Nearest-neighbour regression under a learned metric."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._core.threads import threads
from fastml._numerics.blocks import is_dask_array
from fastml._numerics.parameters import number
from fastml._predict.base import NeighborsEstimator
from fastml._predict.confidence import N_WITNESSES
from fastml._predict.searches import count_rows, row_targets
from fastml._tasks.reading import read_targets
from fastml._typing import Array, Seed, Table

_COVERAGE = number(lambda value: 0 < value < 1, "between 0 and 1")


class MetricKNNRegressor(RegressorMixin, NeighborsEstimator):
    """Learn a metric, then predict a value from the similarity to training rows under it.

    With its defaults it takes any table, with text, dates and missing values, and needs neither
    scaling nor tuning. It then blends a mean of the nearest rows with a smooth kernel fit to all of
    them, as held-out rows advise. On small tables that fit often answers alone, and no neighbour is
    consulted: `summary` tells which. With a number for `n_neighbors`, only neighbours count.

    Parameters
    ----------
    learner : estimator, optional
        A fastml learner of real values, by itself, frozen or last in a pipeline; or any
        transformer after which distances are Euclidean. The default is `AutoMetric`, which may
        improve from release to release.
    n_neighbors : int or "auto", default="auto"
        How many rows are averaged. "auto" chooses it on rows that are left out of their own.
    weights : {"auto", "linear", "uniform", "distance"}, default="auto"
        "auto" is a weighting that is fitted for the least squared error.
        The others are as in `MetricKNNClassifier`.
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
    n_neighbors_ : int
        How many rows are averaged.
    targets_ : ndarray of shape (n_samples_fit_,) or (n_samples_fit_, n_outputs)
        Each indexed row's value.
    ids_ : ndarray of shape (n_samples_fit_,)
        Each indexed row's id.
    column_types_ : dict
        What an `AutoMetric` reads each column as.
    feature_importances_ : ndarray of shape (n_features,)
        Each input column's share in the metric, if the learner has them.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from fastml import MetricKNNRegressor
    >>> X, y = make_friedman1(400, random_state=0)
    >>> model = MetricKNNRegressor().fit(X[:300], y[:300])
    >>> model.score(X[300:], y[300:]) > 0.9
    True
    """

    def __init__(
        self,
        learner: Any = None,
        n_neighbors: int | str = "auto",
        *,
        weights: str = "auto",
        column_types: Any = "auto",
        cv: Any = "auto",
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.learner is None
        return tags

    @property
    def targets_(self) -> Array:
        """Each indexed row's value."""
        return _as_given(self._targets())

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
            Their values.
        sample_weight : array-like of shape (n_samples,), optional
            How many rows each counts for: in the mean, and for a learner that takes weights.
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
            task = read_targets(y, count_rows(X), sample_weight, are_values=True)[0]
            y, is_weighted = _as_given(task.values), sample_weight is not None
            self._fit_rows(
                X, y, task, is_weighted=is_weighted, groups=groups, ids=ids, earlier=earlier
            )
        return self

    def add(
        self, X: Table, y: ArrayLike, *, sample_weight: ArrayLike | None = None, ids: Any = None
    ) -> Self:
        """Index more rows under the fitted metric. Nothing is learned again.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict or list of dicts
            The rows, of shape (n, n_features). Their positions follow those indexed so far.
        y : array-like of shape (n,) or (n, n_outputs)
            Their values.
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
            task = read_targets(row_targets(X, y), count_rows(X), None, are_values=True)[0]
            model._add(X, task.values, sample_weight, ids)
        return self

    def predict(self, X: Table | None) -> Array:
        """Find each row's value.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict, list of dicts, or None
            The queries, of shape (n, n_features). None is the training rows, each without itself.

        Returns
        -------
        ndarray of shape (n,) or (n, n_outputs)
            The values. A Dask array gives a lazy one.
        """
        if is_dask_array(X):
            check_is_fitted(self)
            return self._lazily("predict", X, _as_given(np.empty((0, self._n_outputs))))
        with threads(self.n_threads):
            return _as_given(np.concatenate(list(self._asked(X)._votes(X))))

    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Find bounds within which each row's value lies, with a given chance.

        They are conformal: as wide as was needed for that share of the fit's held-out rows, and
        wider where a row's neighbours disagree. The chance holds on average, over rows that differ
        from the training rows as the held-out ones did. Beyond the range of a date or a counter,
        they are at least as wide as was needed for later rows.

        Parameters
        ----------
        X : array-like, CSR matrix, data frame, dict or list of dicts
            The queries, of shape (n, n_features).
        coverage : float, default=0.9
            The chance, between 0 and 1. If n rows were held out, one above n / (n + 1) gives
            infinite bounds.

        Returns
        -------
        ndarray of shape (n, 2) or (n, n_outputs, 2)
            The lower and the upper bounds.
        """
        _COVERAGE.check("coverage", coverage)
        model = self._asked(X)
        intervals, vote = self._calibrated(model._intervals_, "predict_interval"), model._vote_
        with threads(self.n_threads):
            points, estimates, rows = model._locate(X, bool(vote.estimate_share))
            middles = np.concatenate(list(model._votes_at([(None, points, estimates)])))
            search, width = model._search("distinct"), N_WITNESSES * model._n_outputs
            halves = np.concatenate(
                [
                    intervals.half_widths(near, middles[piece], coverage)
                    for piece, near in model._neighborhoods(search, points, N_WITNESSES, width)
                ]
            )
        if model._later_ is not None and rows is not points:
            halves = np.maximum(halves, model._later_.half_widths(rows, coverage))
        return _as_given(np.stack([middles - halves, middles + halves], axis=2))


def _as_given(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values
