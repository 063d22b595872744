"""The default learner."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns import (
    ORDERS,
    legacy,  # noqa: F401  # a stored reader may be of an earlier format
)
from fastml._columns.ambiguity import rows_numbered
from fastml._columns.blocks import Categorical
from fastml._columns.fitting import Supervision, fit_reader, plans_of_all_rows, rough_reader
from fastml._columns.inference import COLUMN_TYPES, Declared
from fastml._columns.reader import TableReader, described
from fastml._core.threads import threads
from fastml._methods.fitting.sampling import draw_seed
from fastml._model.maps import anchor  # noqa: F401  # a stored model's map may be of any kind
from fastml._model.maps.composite import EncodedMap
from fastml._model.maps.map import Map
from fastml._model.stored import expect_part
from fastml._model.summary import Log, Summarized, Summary, counted
from fastml._numerics import tables as columns
from fastml._numerics.blocks import is_dask_array
from fastml._numerics.checks import check_values
from fastml._numerics.parameters import BOOLEAN, COUNT, NONE, SIZE, one_of
from fastml._predict.auto.default import N_STEPS, DefaultFit, DefaultSettings, fit_default
from fastml._predict.auto.order import find_order
from fastml._tasks.labels import Labels, Values, check_class_sizes, read_supervision
from fastml._tasks.pairs import PairTask
from fastml._tasks.reading import SPLITTER, holds_real_values, read_targets, with_splitting
from fastml._tasks.targets import Targets
from fastml._tasks.task import Task
from fastml._tasks.tuples import Pairs, Tuples
from fastml._typing import Array, Rows, Seed, Table
from fastml.base import Transformer

# The sample takes 128 MB in float64, within these numbers of rows.
_MOST_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**24, 20_000, 100_000


class AutoMetric(Summarized, Transformer):
    """The best metric that fastml can learn with no settings. It may improve in any release.

    It takes arrays, CSR matrices and data frames as they are: with text, categories, booleans,
    dates and missing values. Every choice is made on held-out rows, and the plain metric is always
    a candidate. The output is ready for any Euclidean index, in float32 too.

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
    column_types : "auto" or dict, default="auto"
        From some columns' names or positions to "number", "level", "text", "date" or "ignore".
        The others are told from their cells.
    decimal : {".", ","}, optional
        The decimal mark of numbers in text, if the table does not show it, as in "1,234".
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of dates in text, if the table does not show it, as in "01/02/2024".
    cv : "auto", int, splitter or iterable of splits, default="auto"
        How rows are held out. "auto" deals them at random, and keeps each group together. A
        splitter such as ``TimeSeriesSplit()`` is used as it is.
    verbose : bool, default=False
        Show a progress bar, and list in `summary` every candidate with its score.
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
        accuracy, micro-F1 or R²; among new classes, the precision at 1; for pairs, the nDCG
        of a search from the first row of each match. With a target, "baseline" is the score of
        the commonest class or the mean. Where a date, a year or a counter orders the rows,
        "later" is the score on the last two quarters of them, each predicted from earlier rows.
    feature_importances_ : ndarray of shape (n_features,)
        Each input column's share in the metric, free of its units.
    column_types_ : dict
        From each column's name, or its position, to what it is read as: one of the types above,
        or "vector" for lists of numbers.
    categories_ : list of length n_features
        For each column of levels or text, the levels that have a flag; None for the others. A
        level of under five rows shows as a hash, since a model holds no rare cell.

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
        "column_types": COLUMN_TYPES,
        "decimal": NONE | one_of(".", ","),
        "date_order": NONE | one_of(*ORDERS),
        "cv": SPLITTER,
        "verbose": BOOLEAN | SIZE,
    }
    _stored = {"reader": "_reader_", "map": "_map_", "summary": "_summary_"}
    n_components: int | None
    target: str
    generalize: str
    column_types: Any
    decimal: str | None
    date_order: str | None
    cv: Any
    verbose: bool | int
    random_state: Seed
    _reader_: TableReader

    def __init__(
        self,
        n_components: int | None = None,
        *,
        target: str = "auto",
        generalize: str = "rows",
        column_types: Any = "auto",
        decimal: str | None = None,
        date_order: str | None = None,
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

    @property
    def column_types_(self) -> dict[Any, str]:
        """What each column is read as."""
        check_is_fitted(self)
        return dict(zip(self._names, self._reader_.types, strict=True))

    @property
    def categories_(self) -> columns.Categories:
        """The levels that have a flag, for each column of levels or text."""
        check_is_fitted(self)
        categories: columns.Categories = [None] * self.n_features_in_
        for block in self._reader_.blocks:
            categories[block.position] = block.levels if isinstance(block, Categorical) else None
        return categories

    @property
    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", range(self.n_features_in_))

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

    def fit_transform(
        self,
        X: Table,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Learn the metric, and map the training rows for a model that is fitted after it.

        What the target taught of text, dates or many categories is out of fold, as in
        scikit-learn's `TargetEncoder`. With such columns, ``fit(X, y).transform(X)`` differs: each
        row then shows its own target, as no new row will.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The mapped rows.
        """
        sample, rows, as_read, found = fit_metric(self, X, y, sample_weight, groups)
        if as_read is None or self.target_ == "pairs":
            return self.transform(X)
        with threads(self.n_threads):
            points, cross_fitted = self._points(X), self._apply(self._map_.transform, rows)
        if (columns := found.selected.left_out_columns) is not None:
            own, places = found.left_out_rows()
            cross_fitted[own, -columns.shape[1] :] = columns[places]
        points[sample] = cross_fitted
        return points

    def explain(self, X: Table, Y: Table) -> Array:
        """Find each column's share of the distance from row i of X to row i of Y.

        The shares divide up the squared distance. A column gets none if the two cells are equal,
        if the metric ignores it, or if its difference only offsets another column's.

        Parameters
        ----------
        X, Y : array-like, CSR matrix or data frame of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_features)
            Shares from 0 to 1. A row sums to 1, or to 0 if the distance is 0.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from fastml import AutoMetric
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> shares = AutoMetric().fit(X, y).explain(X[:1], X[:1].assign(hue=0.5))
        >>> X.columns[shares[0].argmax()], float(shares.max())
        ('hue', 1.0)
        """
        return self._explain(self._check_rows(X), self._check_rows(Y))

    def _tensors(self, rows: Rows) -> Array:
        return self._reader_.pulled_back(super()._tensors(rows))

    @property
    def _reader(self) -> TableReader:
        return self._reader_

    def _check_rows(self, X: Table) -> Rows:
        if not hasattr(self, "_reader_"):  # the full check would slow one prediction
            check_is_fitted(self)
        if self._is_plain(X):
            table = X
        else:
            table = columns.as_table(X)
            self._check_columns(table)
        rows = self._reader_.read(table, self.decimal, self.date_order)
        if not isinstance(self._map_, EncodedMap):  # only an encoder fills missing values
            check_values("X", rows)
        return rows

    def _check_state(self) -> None:
        expect_part("reader", self._reader_, TableReader, self.n_features_in_)
        expect_part("map", self._map_, Map, self._reader_.n_outputs)
        expect_part("summary", self._summary_, Summary, 0)


class MetricFit(NamedTuple):
    """The rows that a fit read, as numbers, and what it found."""

    sample: Array  # their rising numbers in the table
    rows: Rows  # with any learned columns cross-fitted
    as_read: Array | None  # those rows as a query is read, if any column is learned
    found: DefaultFit


def fit_metric(
    metric: AutoMetric, X: Table, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> MetricFit:
    """Fit it in place, and return what a predictor needs so as not to do the same work again."""
    with metric._fitting(), Log(metric.verbose, N_STEPS + 1) as log:
        table, seed = columns.as_table(X), draw_seed(metric.random_state)
        metric._note_columns(table)
        declared = Declared.of(
            columns.column_names(table),
            column_types=metric.column_types,
            decimal=metric.decimal,
            date_order=metric.date_order,
        )
        task: Task
        if isinstance(y, Tuples) or y is None:
            sample, task = _pair_task(metric, y, sample_weight, groups, table.shape[0], seed)
        else:
            sample, task = _row_task(metric, table, declared, y, sample_weight, groups, seed)
        log.note("Read", f"{counted(table.shape[0], 'row')} of {counted(table.shape[1], 'column')}")
        if len(sample) < table.shape[0]:
            log.note("Rows", f"the metric is learned from {len(sample):,}")
        generalize, classes = metric.generalize, task.known_classes
        if classes is not None and classes.groups is not None and not task.splits(seed):
            generalize = "classes"  # no class is in two groups, so a new group is a new class
        log.step("columns")
        plans = plans_of_all_rows(table, sample, declared)
        with rows_numbered(sample):
            supervision = _supervision(task, generalize)
            read = fit_reader(_taken(table, sample), declared, supervision, seed, plans)
        reader, rows, notes, groups_found, as_read = read
        for topic, text in described(reader, notes, metric._names):
            log.note(topic, text)
        log.note("Target", task.describe())
        settings = DefaultSettings(metric.n_components, generalize, seed, bool(metric.verbose))
        order = find_order(rows, reader, metric._names)
        found = fit_default(rows, reader.categories, task, settings, log, groups_found, order)
        metric._reader_, metric._map_, metric._summary_ = reader, found.map, log.summary
        metric.target_, metric.validation_scores_ = task.target, found.scores
        metric.feature_importances_ = np.bincount(reader.sources, found.importances, reader.width)
    return MetricFit(sample, rows, as_read, found)


def _taken(table: Any, rows: Array) -> Any:
    is_whole = len(rows) == table.shape[0] and not is_dask_array(table)
    return table if is_whole else columns.take_rows(table, rows)


def _supervision(task: Task, generalize: str) -> Supervision | None:
    """What text is mapped to. A map to the training classes would say nothing of new ones."""
    targets = task.known_targets
    if targets is None or (task.known_classes is not None and generalize == "classes"):
        return None
    splits = [(split.fitted, split.held) for split in targets.given_splits or []]
    return Supervision(targets.compact_matrix(), targets.capped_weights, targets.groups, splits)


def _pair_task(
    metric: AutoMetric, y: Any, sample_weight: Any, groups: Any, n_rows: int, seed: int
) -> tuple[Array, PairTask]:
    pairs: Any = read_supervision(y, sample_weight, n_rows, metric.learns_from, "AutoMetric")
    if groups is not None or not isinstance(metric.cv, str):
        raise ValueError("Pairs take no groups and no cv: rows that match are held out together.")
    return PairTask.of(pairs, n_rows, metric.generalize, seed)


def _row_task(
    metric: AutoMetric,
    table: Any,
    declared: Declared,
    y: Any,
    sample_weight: Any,
    groups: Any,
    seed: int,
) -> tuple[Array, Targets]:
    (n, d), rng = table.shape, np.random.default_rng(seed)
    are_values = metric.target == "values"
    if metric.target == "auto":
        are_values = holds_real_values(
            y, lambda rows: rough_reader(_taken(table, rows), declared).matrix, n
        )
    task, classes = read_targets(y, n, sample_weight, are_values)
    if classes is not None and task.n_classes:
        check_class_sizes(classes, task.values[task.weights > 0], 1)
    cells_per_row = table.nnz // n if sparse.issparse(table) else d
    most = int(np.clip(_MOST_CELLS // max(cells_per_row, 1), _FEWEST_SAMPLED, _MOST_SAMPLED))
    task = with_splitting(task, groups, metric.cv)
    return task.subset(task.sample(rng.permutation(np.flatnonzero(task.weights)), most))
