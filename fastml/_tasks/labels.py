"""What a fit is told about its rows: classes, real values, or tuples of rows."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import type_of_target

from fastml._core.notices import warn
from fastml._numerics.checks import as_floats, check_values, without_tensors
from fastml._numerics.training import TrainingSet
from fastml._numerics.turns import check_array
from fastml._tasks.tuples import Tuples
from fastml._typing import Array, Rows

_MOST_CLASSES_LISTED = 20


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's class.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    codes : ndarray of shape (n_samples,)
        Each row's index in `classes`.
    weights : ndarray of shape (n_samples,)
        Each row's weight; 1 unless `fit` was given others.
    """

    classes: Array
    codes: Array
    weights: Array

    @classmethod
    def of(cls, y: ArrayLike, n_rows: int, sample_weight: ArrayLike | None = None) -> Self:
        """Check what a user passed for `n_rows` rows."""
        return cls(*encode_labels(_column(y, n_rows)), row_weights(sample_weight, n_rows))


@dataclass(frozen=True, eq=False)
class Values:
    """A real target for each row.

    Attributes
    ----------
    values : ndarray of shape (n_samples,)
        The targets, in float64.
    weights : ndarray of shape (n_samples,)
        Each row's weight; 1 unless `fit` was given others.
    """

    values: Array
    weights: Array

    @classmethod
    def of(cls, y: ArrayLike, n_rows: int, sample_weight: ArrayLike | None = None) -> Self:
        """Check what a user passed for `n_rows` rows."""
        try:
            values = _column(y, n_rows).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold one real number for each row: {error}") from error
        check_values("y", values)
        return cls(values, row_weights(sample_weight, n_rows))


Supervision: TypeAlias = Labels | Values | Tuples | None


def read_supervision(
    y: Any, sample_weight: ArrayLike | None, n_rows: int, kinds: tuple[type, ...], learner: str
) -> Supervision:
    """`y` as one of the `kinds` that a learner takes. A plain array is the first that it can be."""
    if not kinds:
        return None
    if isinstance(y, Tuples) and isinstance(y, kinds):
        if sample_weight is not None:
            raise ValueError(f"sample_weight weighs rows. Give {type(y).__name__} its own weights.")
        y.check_rows(n_rows)
        return y
    if y is None:
        raise ValueError(f"{learner} requires y to be passed, but the target y is None.")
    by_row = next((kind for kind in kinds if issubclass(kind, Labels | Values)), None)
    if isinstance(y, Tuples) or by_row is None:
        words = {Labels: "class labels", Values: "real values"}
        taken = " or ".join(words.get(kind, kind.__name__) for kind in kinds)
        raise TypeError(f"{learner} learns from {taken}, not from {type(y).__name__}.")
    return by_row.of(y, n_rows, sample_weight)


def as_column(values: Any, warn: bool = False) -> Array:
    """A flat array. pandas' nullable integers and booleans stay so: scikit-learn makes floats."""
    values = np.asarray(values) if hasattr(values, "isna") else without_tensors(values)
    return column_or_1d(values, warn=warn)


def _column(y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    column = as_column(y, warn=True)
    if len(column) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(column)}."
        )
    if column.dtype.kind in "fc":
        check_array(column, ensure_2d=False, dtype=None, input_name="y")
    return column


def encode_labels(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(
            "y mixes labels of different types, or has missing ones. Give every row a label, "
            "and make them all strings or all integers."
        ) from error
    if y.dtype.kind not in "iubUS":
        kind = type_of_target(classes, input_name="y")
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. Class labels are needed: y must hold integers or "
                "strings, not measurements."
            )
    return classes, codes


def row_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """A checked weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_floats("sample_weight", sample_weight).astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}.")
    check_values("sample_weight", weights, non_negative=True)
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be non-zero.")
    if not 1e-12 <= weights.max() <= 1e12:
        raise ValueError("The largest sample_weight must be from 1e-12 to 1e12. Rescale them all.")
    return weights


def training_set(X: Rows, labels: Labels, n_neighbors: int = 0) -> TrainingSet:
    """The rows to learn from, if their classes can teach anything."""
    train = TrainingSet.of(X, labels.codes, labels.weights)
    check_class_sizes(labels.classes, train.codes, n_neighbors)
    return train


def check_class_sizes(classes: Array, codes: Array, n_neighbors: int = 0) -> None:
    """Refuse classes that teach nothing, and warn of those too small for `n_neighbors`."""
    sizes = np.bincount(codes, minlength=len(classes))
    if np.count_nonzero(sizes) < 2:
        raise ValueError(
            f"y has only one class ({classes[sizes.argmax()]}), and learning a metric needs "
            "at least two classes."
        )
    if sizes.max() < 2:
        raise ValueError(
            "Every class in y has only one row, so no row has a neighbour of its own class. "
            "Is y an identifier or a measurement?"
        )
    if len(small := np.flatnonzero((sizes > 0) & (sizes <= n_neighbors))):
        listed = ", ".join(f"{classes[c]} ({sizes[c]})" for c in small[:_MOST_CLASSES_LISTED])
        more = " and more" if len(small) > _MOST_CLASSES_LISTED else ""
        warn(
            f"Some classes have too few distinct rows for {n_neighbors} neighbours each: "
            f"{listed}{more}. Their rows get the neighbours that exist."
        )
