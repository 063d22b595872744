"""From what a user passes to `fit`, to a task."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupKFold, check_cv

from fastml._core.memory import require_memory
from fastml._numerics.checks import as_floats, check_values, is_count, without_tensors
from fastml._numerics.parameters import AUTO, Rule
from fastml._numerics.scaling import column_moments
from fastml._numerics.search.index import index_of, without
from fastml._tasks.classes import Classes
from fastml._tasks.labels import Labels, Values, as_column, row_weights
from fastml._tasks.selection import is_clear_gain
from fastml._tasks.splits import given_splits
from fastml._tasks.targets import Multilabel, RealValues, Targets
from fastml._typing import Array, Rows

SPLITTER = AUTO | Rule(
    lambda cv: is_count(cv, 2) or (not isinstance(cv, str) and _can_split(cv)),
    "a number of folds, a scikit-learn splitter or a list of splits",
)
_FEW_VALUES = 12  # whole numbers that are always classes
# A brief search, since it only tells what y holds.
_MOST_ROWS, _NEIGHBORS = 2000, 3
# Numbered classes take a fifth of their range at least, or have five digits as postcodes do.
_SPARSEST_CODES, _SHORTEST_CODE = 5, 5
_SURE = 0.999


def _can_split(cv: Any) -> bool:
    return hasattr(cv, "split") or hasattr(cv, "__iter__")


def has_several_outputs(y: Any) -> bool:
    """Whether y has a row of several targets for each row of X."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def read_targets(
    y: Any, n_rows: int, sample_weight: ArrayLike | None, are_values: bool
) -> tuple[Targets, Array | None]:
    """The task and, unless its targets are real values, the labels that its outputs stand for."""
    if not has_several_outputs(y):
        if are_values:
            column = Values.of(y, n_rows, sample_weight)
            return RealValues(column.values[:, None], column.weights), None
        labels = Labels.of(y, n_rows, sample_weight)
        return Classes.of(labels.codes, labels.weights), labels.classes
    matrix, weights = _matrix(y, n_rows), row_weights(sample_weight, n_rows)
    if are_values:
        return RealValues(matrix, weights), None
    if len(others := np.argwhere((matrix != 0) & (matrix != 1))):
        row, column = others[0]
        raise ValueError(
            f"With several columns, y must hold flags of 0 or 1, but y[{row}, {column}] is "
            f"{matrix[row, column]:g}. For columns of classes, use MultiOutputClassifier."
        )
    return Multilabel(matrix, weights), np.arange(matrix.shape[1])


def _matrix(y: Any, n_rows: int) -> Array:
    if sparse.issparse(y):
        require_memory(24.0 * y.shape[0] * y.shape[1], "This y", "Drop its rarest labels.")
        y = y.toarray()
    try:
        matrix = as_floats("y", y).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"With several columns, y must hold flags or numbers: {error}") from error
    if len(matrix) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(matrix)}."
        )
    check_values("y", matrix)
    return matrix


def read_groups(groups: ArrayLike | None, weights: Array) -> Array | None:
    """A code for each row's group."""
    if groups is None:
        return None
    column = as_column(groups)
    if len(column) != len(weights):
        raise ValueError(f"groups has {len(column)} rows, but X has {len(weights)}.")
    try:
        names, codes = np.unique(column, return_inverse=True)
        is_whole = bool((names == names).all())
    except TypeError:
        is_whole = False
    if not is_whole:
        raise ValueError(
            "groups mixes types, or has missing values. Give every row a string or a number."
        )
    if np.ptp(codes[weights > 0]) == 0:
        raise ValueError("groups has only one group, so none can be held out. Leave it out.")
    return codes


def with_splitting(task: Targets, groups: ArrayLike | None, cv: Any) -> Targets:
    """The task, with a user's groups and the splits of a user's `cv`."""
    task.groups = codes = read_groups(groups, task.weights)
    if isinstance(cv, str):
        return task
    rows, y = np.zeros((len(task), 1)), task.values if task.n_classes else task.values[:, 0]
    if is_count(cv) and codes is not None:
        cv = GroupKFold(cv)
    splitter = check_cv(cv, y, classifier=bool(task.n_classes))
    found = splitter.split(rows, y) if codes is None else splitter.split(rows, y, codes)
    task.given_splits = given_splits(found, len(task))
    if not any(len(fitted) and len(held) for fitted, held, _ in task.given_splits):
        raise ValueError("cv must give at least one split, with rows on both sides.")
    if codes is not None and any(
        np.isin(codes[held], codes[fitted]).any() for fitted, held, _ in task.given_splits
    ):
        raise ValueError("cv puts a group on both sides of a split. Use one such as GroupKFold.")
    return task


def holds_real_values(
    y: Any, read: Callable[[Array], Rows] | None = None, n_rows: int | None = None
) -> bool:
    """Whether y holds real values rather than classes or several labels.

    Fractions are real values. So are whole numbers of many values if, among a row's neighbours, a
    near value is about as common as an equal one, and commoner than a far one; or if they recur
    as listed prices do, and each is near those of similar rows. `read` gives some
    rising rows of the `n_rows`, as a float matrix.
    """
    values = y.data if sparse.issparse(y) else np.asarray(without_tensors(y))
    if values.dtype.kind == "O" and all(isinstance(cell, int | float) for cell in values.flat):
        values = values.astype(np.float64)
    if values.dtype.kind not in "iuf":
        return False
    if has_several_outputs(y):
        return bool(((values != 0) & (values != 1)).any())
    if (values != values.round()).any():
        return True
    distinct, ranks, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    if len(counts) <= _FEW_VALUES:
        return False
    mostly_alone = bool(2 * np.count_nonzero(counts == 1) > len(counts))
    if read is None or n_rows not in (None, len(ranks)):
        return mostly_alone
    rows = np.sort(np.random.default_rng(0).permutation(len(ranks))[:_MOST_ROWS])
    X = _standardized(read(rows))
    own, near = ranks[rows, None], ranks[rows][_neighbors(X)]
    # Each is set against its chance, since a value such as 0 may be most of the rows.
    chances = counts / len(ranks)
    equal = np.mean((near == own) / chances[own] * (counts[own] > 1))
    adjacent = np.mean((np.abs(near - own) == 1) / chances[near]) / 2
    if equal > 3 * max(adjacent, 1):
        return not _are_codes(distinct) and _are_graded(X, ranks[rows])
    gains = (np.abs(own - np.roll(near, len(rows) // 2, axis=0)) - np.abs(own - near)).mean(axis=1)
    gains -= 0.03 * len(counts) / 3  # a few percent of the mean gap between two values
    return mostly_alone or is_clear_gain(gains, np.ones(len(rows)))


def _are_codes(distinct: Array) -> bool:
    """Whether whole numbers count off their classes, or are long and of one length."""
    least, greatest = (len(str(int(end))) for end in distinct[[0, -1]])
    is_dense = float(distinct[-1]) - float(distinct[0]) < _SPARSEST_CODES * len(distinct)
    return is_dense or least == greatest >= _SHORTEST_CODE


def _are_graded(X: Rows, ranks: Array) -> bool:
    """Whether the values whose rows are nearest to a value's own are near it too, as fares are."""
    ranks = np.unique(ranks, return_inverse=True)[1]
    shares, m = 1 / np.bincount(ranks)[ranks], ranks.max() + 1
    if m <= _FEW_VALUES:
        return False
    centres = sparse.csr_array((shares, (ranks, np.arange(len(ranks))))) @ X
    gaps = np.abs(np.arange(m)[:, None] - np.arange(m))
    to_nearest = np.take_along_axis(gaps, _neighbors(centres), 1).mean(axis=1)
    gains = gaps.sum(axis=1) / (m - 1) - to_nearest
    return is_clear_gain(gains, np.ones(m), None, _SURE)


def _standardized(X: Rows) -> Rows:
    if sparse.issparse(X):
        return X
    X = np.nan_to_num(X)
    mean, spread = column_moments(X)
    return (X - mean) / np.where(spread > 0, spread, np.inf)


def _neighbors(X: Rows) -> Array:
    return without(np.arange(X.shape[0]), *index_of(X).query(X, _NEIGHBORS + 1))[1]
