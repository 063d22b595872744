"""Objects that only a function can compare, such as strings, and the distances between any rows."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.utils import _safe_indexing

from fastml._model.stored import Stored
from fastml._numerics.blocks import is_out_of_core
from fastml._numerics.checks import as_floats, check_values
from fastml._numerics.parameters import CALLABLE, Rule
from fastml._numerics.scaling import dense
from fastml._typing import Array

Metric: TypeAlias = str | Callable[[Any, Any], Any]
METRIC = Rule(lambda name: isinstance(name, str), "a name") | CALLABLE
_TAKE_SPARSE = ("cosine", "l1", "l2", "manhattan", "cityblock", "euclidean")


@dataclass(eq=False)
class Objects(Stored, tag="objects", fields=("items",)):
    """A user's sequence, which a map reads as one column of rows. A part of it keeps its type."""

    items: Any
    dtype = np.dtype(np.float64)

    @classmethod
    def of(cls, X: Any) -> "Objects":
        """Check what a user passed."""
        if isinstance(X, str | bytes | dict | set) or not hasattr(X, "__len__"):
            raise TypeError(
                f"X must be a sequence of objects, such as a list, not {type(X).__name__}."
            )
        if not (X.shape[0] if hasattr(X, "shape") else len(X)):
            raise ValueError("X has 0 samples, while a minimum of 1 is required.")
        return cls(X)

    @property
    def shape(self) -> tuple[int, int]:
        """As of a matrix with a row for each object."""
        return self.items.shape[0] if hasattr(self.items, "shape") else len(self.items), 1

    def __getitem__(self, rows: Array | slice) -> "Objects":
        return Objects(_safe_indexing(self.items, np.arange(self.shape[0])[rows]))


def compared(metric: Metric, X: Any, Y: Any, what: str) -> Array:
    """The checked matrix of a function, or of one of scikit-learn's metrics, between X and Y."""
    shape = X.shape[0], Y.shape[0]
    if callable(metric):  # which may change its arguments
        found = metric(
            *(each.items if isinstance(each, Objects) else each.copy() for each in (X, Y))
        )
    else:
        X, Y = (each if metric in _TAKE_SPARSE else dense(each) for each in (X, Y))
        if metric in PAIRWISE_BOOLEAN_FUNCTIONS:
            X, Y = X != 0, Y != 0
        found = pairwise_distances(X, Y, metric=metric)
    values = as_floats(f"The {what}", dense(found))
    if values.shape != shape:
        raise ValueError(f"The {what} must return shape {shape}, not {values.shape}.")
    check_values(f"The {what}'s result", values, non_negative=what == "metric")
    return values


def holds_objects(X: Any) -> bool:
    """Whether X is anything but a matrix of numbers."""
    if sparse.issparse(X) or is_out_of_core(X):
        return False
    try:
        first = np.asarray(X[:1] if isinstance(X, list | tuple) else X)
        is_even = not isinstance(X, list | tuple) or len(set(map(len, X))) == 1
    except (ValueError, TypeError):
        return True
    is_numeric = first.dtype.kind in "fiub" or all(isinstance(each, Real) for each in first.flat)
    return not (first.ndim == 2 and is_even and is_numeric)
