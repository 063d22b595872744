"""The methods that metric-learn gives every learner."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._numerics.checks import as_matrix
from fastml._numerics.turns import check_array, validate_data
from fastml._typing import Array, Table
from fastml.compat._fits import Adapter, mapped
from fastml.compat.exceptions import PreprocessorError

_NO_Y = "no_validation"  # scikit-learn's word for it


def _distance(L: Array, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
    first, second = (np.atleast_1d(np.squeeze(np.asarray(row, float))) for row in (u, v))
    if first.ndim > 1 or second.ndim > 1:
        raise ValueError("The metric takes two 1-D rows.")
    gap = np.dot(L, first - second)
    return np.dot(gap, gap) if squared else np.sqrt(np.dot(gap, gap))


def _is_plain(X: Table, y: Any) -> bool:
    """Whether X is float64 rows enough for a fit, and y is absent or an integer for each."""
    if not (type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2):
        return False
    labelled = type(y) is np.ndarray and y.dtype.kind == "i" and y.shape == (len(X),)
    return len(X) > 1 and X.size > 0 and (labelled or y is _NO_Y)


class BaseMetricLearner(Adapter):
    """A learner whose input may be identifiers, which its `preprocessor` turns into rows."""

    def __init__(self, preprocessor: Any = None) -> None:
        self.preprocessor = preprocessor

    def _set_preprocessor(self) -> None:
        given = self.preprocessor
        if hasattr(given, "__len__") or hasattr(given, "shape"):
            given = (given.tocsr() if sparse.issparse(given) else np.asarray(given)).__getitem__
        if not (given is None or callable(given)):
            raise ValueError(
                f"preprocessor must be an array, a callable or None, not {type(given)}."
            )
        self.preprocessor_ = given

    def _formed(self, X: Table) -> Table:
        """Rows, looked up if X holds identifiers."""
        X = X if hasattr(X, "shape") else np.asarray(X)
        if len(X.shape) != 1 or self.preprocessor_ is None:
            return X
        try:
            return self.preprocessor_(np.asarray(X))
        except Exception as error:
            raise PreprocessorError(f"The preprocessor raised {error!r}.") from error

    def _training_rows(self, X: Table, y: Any = _NO_Y, **options: Any) -> Any:
        """A fit's checked rows and, if it is given, its y."""
        self._set_preprocessor()
        if _is_plain(X, y):  # scikit-learn's checks would take as long as a small closed form
            self.__dict__.pop("feature_names_in_", None)
            rows, self.n_features_in_ = as_matrix("X", X), X.shape[1]
            return rows if y is _NO_Y else (rows, y)
        return validate_data(
            self, self._formed(X), y, dtype=np.float64, order="C", ensure_min_samples=2, **options
        )

    def _indexed_tuples(self, tuples: ArrayLike, size: int) -> tuple[Array, Array]:
        """Checked rows, and the tuples as numbers (m, size) of them."""
        given, by_identifier = np.asarray(tuples), self.preprocessor_ is not None
        if given.ndim not in (3, 3 - by_identifier) or given.shape[1] != size or not len(given):
            raise ValueError(
                f"{type(self).__name__} needs tuples of shape (n_tuples, {size}, n_features), or "
                f"(n_tuples, {size}) with a preprocessor, not {given.shape}."
            )
        if given.ndim == 2:
            identifiers, numbers = np.unique(given, return_inverse=True)
            rows = self._formed(identifiers)
        else:
            numbers = np.arange(len(given) * size)
            rows = given.reshape(len(numbers), given.shape[2])
        return check_array(rows, dtype=np.float64, estimator=self), numbers.reshape(-1, size)


class MetricTransformer:
    """A learner that has `transform`."""


class MahalanobisMixin(MetricTransformer, BaseMetricLearner):
    """A learner of `components_`, an L for the distance ``|L (x - y)|``."""

    components_: Array

    def transform(self, X: Table) -> Array:
        """Map rows of shape (n, n_features), or n identifiers, to shape (n, n_components)."""
        check_is_fitted(self, "components_")
        rows = check_array(self._formed(X), accept_sparse=True, estimator=self)
        return mapped(self, rows)

    def _distances(self, tuples: ArrayLike, size: int, *members: tuple[int, int]) -> list[Array]:
        """The distances between the listed members of each tuple."""
        check_is_fitted(self, "components_")
        rows, numbers = self._indexed_tuples(tuples, size)
        gaps = (rows[numbers[:, second]] - rows[numbers[:, first]] for first, second in members)
        return [np.linalg.norm(mapped(self, gap), axis=1) for gap in gaps]

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """The distance within each pair: shape (m, 2, n_features), or (m, 2) identifiers."""
        return self._distances(pairs, 2, (0, 1))[0]

    def pair_score(self, pairs: ArrayLike) -> Array:
        """Minus `pair_distance`, so that more alike is higher."""
        return -self.pair_distance(pairs)

    def score_pairs(self, pairs: ArrayLike) -> Array:
        """`pair_distance`, under the name that metric-learn deprecates."""
        message = "score_pairs is deprecated: use pair_distance, or pair_score for its negative."
        warnings.warn(message, FutureWarning, stacklevel=2)
        return self.pair_distance(pairs)

    def get_metric(self) -> Callable[..., float]:
        """A function ``f(u, v, squared=False)`` of two rows, which a later fit does not change."""
        check_is_fitted(self, "components_")
        return partial(_distance, self.components_.copy())

    def get_mahalanobis_matrix(self) -> Array:
        """``L' L``, of shape (n_features, n_features)."""
        check_is_fitted(self, "components_")
        return self.components_.T @ self.components_


class Supervised(TransformerMixin, MahalanobisMixin):
    """A learner from rows and their y."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _training_classes(self, X: Table, y: ArrayLike) -> tuple[Array, Array]:
        """A fit's checked rows, and their classes numbered from 0."""
        rows, labels = self._training_rows(X, y)
        return rows, np.unique(labels, return_inverse=True)[1]
