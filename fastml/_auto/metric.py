"""The default learner."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._auto.default import N_STEPS, DefaultFit, Settings, fit_default
from fastml._auto.summary import Log, Summary, counted
from fastml._data import columns
from fastml._data.blocks import is_dask_array
from fastml._data.checks import check_values
from fastml._data.parameters import ARRAY, BOOLEAN, COUNT, NONE, SIZE, one_of
from fastml._data.supervision import Labels, Values, check_class_sizes, read_supervision
from fastml._data.tuples import Pairs, Tuples, on_named_rows
from fastml._maps import anchor  # noqa: F401  # a stored model's map may be of any kind
from fastml._maps.composite import EncodedMap
from fastml._maps.stored import expect_part
from fastml._sampling import draw_seed
from fastml._supervision.pairs import PairTask
from fastml._supervision.reading import SPLITTER, holds_amounts, read_targets, with_splitting
from fastml._supervision.targets import Classes, Targets
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Transformer

_MOST_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**24, 20_000, 100_000


class AutoMetric(Transformer):
    """The best metric that fastml can learn with no settings. Its recipe may improve.

    It takes arrays, CSR matrices and data frames as they are: with text, categories, booleans,
    dates and gaps. Every choice is made on held-out rows, and the plain metric is always a
    candidate. The output is ready for any Euclidean index, in float32 too.

    Parameters
    ----------
    n_components : int, optional
        The width of the output. By default it follows from the data.
    target : {"auto", "classes", "values"}, default="auto"
        What y holds. "auto" takes fractions for values, and whole numbers too if they are many
        and near rows have near ones. `Pairs` may stand in place of y.
    generalize : {"rows", "classes"}, default="rows"
        Whether queries will belong to the training classes, or to others, as in face or product
        search. It has no bearing on real values.
    categorical_features : "auto", None or array-like, default="auto"
        The columns whose values are levels with no order: their names, their positions or a
        mask. "auto" (or "from_dtype") takes those of text and those of a categorical type.
    cv : "auto", int, splitter or iterable of splits, default="auto"
        How rows are held out. "auto" deals them at random, and keeps each group together. A
        splitter such as ``TimeSeriesSplit()`` is used as it is.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        The seed; 0 without it.
    n_threads : int, optional
        By default, every core that the process may use.

    Attributes
    ----------
    target_ : {"classes", "flags", "values", "pairs"}
        What it learned from.
    validation_scores_ : dict
        Under "plain" and "chosen", how well each metric did on held-out rows: its neighbours'
        accuracy, micro-F1 or R²; among new classes, the precision at 1; for pairs, the AUC.
    feature_importances_ : ndarray of shape (n_features,)
        Each input column's share in the metric, free of its units.
    categories_ : list of length n_features
        For each column, the texts of the levels that it tells apart, or None for numbers.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastml import AutoMetric
    >>> X, y = load_wine(return_X_y=True)
    >>> metric = AutoMetric(n_components=2).fit(X, y)
    >>> metric.transform(X).shape
    (178, 2)
    >>> metric.validation_scores_["chosen"] > 0.95
    True
    """

    learns_from = (Labels, Values, Pairs)
    parameter_rules = {
        "n_components": NONE | COUNT,
        "target": one_of("auto", "classes", "values"),
        "generalize": one_of("rows", "classes"),
        "categorical_features": one_of("auto", "from_dtype") | NONE | ARRAY,
        "cv": SPLITTER,
        "verbose": BOOLEAN | SIZE,
    }
    _stored = {"map": "_map_", "summary": "_summary_"}
    n_components: int | None
    target: str
    generalize: str
    categorical_features: Any
    cv: Any
    verbose: bool | int
    random_state: Seed
    _summary_: Summary

    def __init__(
        self,
        n_components: int | None = None,
        *,
        target: str = "auto",
        generalize: str = "rows",
        categorical_features: Any = "auto",
        cv: Any = "auto",
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Table,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like, CSR matrix or data frame of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), or Pairs
            Their classes or values; several flags of 0 or 1, or several values, for each; or
            pairs of rows that match or do not.
        sample_weight : array-like of shape (n_samples,), optional
            How many rows each counts for. A row of weight 0 is left out.
        groups : array-like of shape (n_samples,), optional
            Each row's subject, site or document. A group is held out whole, and queries are
            taken to come from new groups.

        Returns
        -------
        self
        """
        fit_metric(self, X, y, sample_weight, groups)
        return self

    def summary(self) -> Summary:
        """Tell what the fit read, left out, tried and chose, with the held-out scores.

        Returns
        -------
        Summary
            It prints as text, and shows as a table in a notebook.
        """
        check_is_fitted(self)
        return Summary([list(line) for line in self._summary_.lines])

    def _check_rows(self, X: Table) -> Rows:
        if not hasattr(self, "categories_"):  # the full check would slow one prediction
            check_is_fitted(self)
        if self._is_plain(X):
            table = X
        else:
            table = columns.as_table(X)
            self._check_columns(table)
        rows = columns.read_table(table, self.categories_)
        if not isinstance(self._map_, EncodedMap):  # only an encoder fills gaps
            check_values("X", rows)
        return rows

    def _check_state(self) -> None:
        super()._check_state()
        expect_part("summary", self._summary_, Summary, 0)
        categories = self.categories_
        are_levels = (levels is None or getattr(levels, "ndim", 0) == 1 for levels in categories)
        if len(categories) != self.n_features_in_ or not all(are_levels):
            raise ValueError("its categories do not match its features")


class MetricFit(NamedTuple):
    """The rows that a fit read, as numbers, and what it found."""

    sample: Array  # their rising numbers in the table
    rows: Rows
    found: DefaultFit


def fit_metric(
    metric: AutoMetric, X: Table, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> MetricFit:
    """Fit it in place, and return what a predictor needs so as not to do the same work again."""
    with metric._fitting(), Log(metric.verbose, N_STEPS) as log:
        table, seed = columns.as_table(X), draw_seed(metric.random_state)
        metric._note_columns(table)
        task: Targets | PairTask
        if isinstance(y, Tuples) or y is None:
            sample, task = _pair_task(metric, y, sample_weight, groups, table.shape[0], seed)
        else:
            sample, task = _row_task(metric, table, y, sample_weight, groups, seed)
        log.note("Read", f"{counted(table.shape[0], 'row')} of {counted(table.shape[1], 'column')}")
        if len(sample) < table.shape[0]:
            log.note("Rows", f"the metric is learned from {len(sample):,}")
        rows, metric.categories_ = _read(metric, table, sample)
        log.note("Target", _described(task))
        generalize = metric.generalize
        if isinstance(task, Classes) and task.groups is not None and not task.splits(seed):
            generalize = "classes"  # no class is in two groups, so a new group is a new class
        settings = Settings(metric.n_components, generalize, seed)
        found = fit_default(rows, metric.categories_, task, settings, log)
        metric._map_, metric.target_, metric._summary_ = found.map, task.target, log.summary
        metric.validation_scores_, metric.feature_importances_ = found.scores, found.importances
    return MetricFit(sample, rows, found)


def _read(metric: AutoMetric, table: Any, sample: Array) -> tuple[Rows, columns.Categories]:
    if len(sample) < table.shape[0] or is_dask_array(table):
        table = columns.take_rows(table, sample)
    categories = columns.find_categories(table, metric.categorical_features)
    return columns.read_table(table, categories), categories


def _pair_task(
    metric: AutoMetric, y: Any, sample_weight: Any, groups: Any, n_rows: int, seed: int
) -> tuple[Array, PairTask]:
    pairs: Any = read_supervision(y, sample_weight, n_rows, metric.learns_from, "AutoMetric")
    if groups is not None or not isinstance(metric.cv, str):
        raise ValueError("Pairs take no groups and no cv: rows that match are held out together.")
    sample, pairs = on_named_rows(np.arange(n_rows), pairs)
    return sample, PairTask(pairs, len(sample)).with_non_matches(seed)


def _row_task(
    metric: AutoMetric, table: Any, y: Any, sample_weight: Any, groups: Any, seed: int
) -> tuple[Array, Targets]:
    (n, d), rng = table.shape, np.random.default_rng(seed)
    are_amounts = metric.target == "values"
    if metric.target == "auto":
        are_amounts = holds_amounts(y, lambda rows: _read(metric, table, rows)[0], n)
    task, classes = read_targets(y, n, sample_weight, are_amounts)
    if classes is not None and task.n_classes:
        check_class_sizes(classes, task.values[task.weights > 0], 1)
    cells_per_row = table.nnz // n if sparse.issparse(table) else d
    most = int(np.clip(_MOST_CELLS // max(cells_per_row, 1), _FEWEST_SAMPLED, _MOST_SAMPLED))
    task = with_splitting(task, groups, metric.cv)
    return task.subset(task.sample(rng.permutation(np.flatnonzero(task.weights)), most))


def _described(task: Targets | PairTask) -> str:
    if isinstance(task, PairTask):
        return f"{counted(len(task), 'pair')}, of which {task.pairs.similar.sum():,} match"
    noun = {"classes": "class", "flags": "flag", "values": "value"}[task.target]
    groups = "" if task.groups is None else f", in {counted(len(np.unique(task.groups)), 'group')}"
    return counted(task.n_outputs, noun) + " for each row" * (noun != "class") + groups
