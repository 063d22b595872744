"""scikit-learn's NeighborhoodComponentsAnalysis."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._numerics.parameters import (
    BOOLEAN,
    CALLABLE,
    COUNT,
    NON_NEGATIVE,
    NONE,
    SIZE,
    Rule,
    one_of,
)
from fastml._numerics.turns import validate_data
from fastml._tasks.labels import encode_labels
from fastml._typing import Array, Seed, Table
from fastml.compat import _fits


class InvalidParameterError(ValueError, TypeError):
    """Like scikit-learn's own, it is caught as either."""


class NeighborhoodComponentsAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, _fits.Adapter
):
    """scikit-learn's NCA, with the same start and optimizer, but no n x n array.

    Parameters
    ----------
    n_components, init, warm_start, max_iter, tol, callback, verbose, random_state
        As in ``sklearn.neighbors.NeighborhoodComponentsAnalysis``.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_iter_, random_state_, n_features_in_, feature_names_in_
        As in the original.
    """

    components_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        warm_start: bool = False,
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Array, int], Any] | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows X, of shape (n_samples, n_features), and their classes y."""
        array = Rule(lambda value: isinstance(value, np.ndarray), "a NumPy array")
        rules = {
            "n_components": COUNT | NONE,
            "init": one_of(*_fits.STARTS) | array,
            "warm_start": BOOLEAN,
            "max_iter": COUNT,
            "tol": NON_NEGATIVE,
            "callback": CALLABLE | NONE,
            "verbose": BOOLEAN | SIZE,
        }
        try:
            for name, rule in rules.items():
                rule.check(f"The {name!r} parameter", getattr(self, name))
        except ValueError as error:
            raise InvalidParameterError(*error.args) from None
        with self._fitting():
            rows, labels = validate_data(self, X, y, ensure_min_samples=2)
            codes = encode_labels(labels)[1]
            k = _fits.count_outputs(self.n_components, self.init, rows.shape[1], _fits.STARTS)
            init, k = _fits.warm_start(self, k, rows.shape[1])
            self.random_state_ = check_random_state(self.random_state)
            start = _fits.nca_start(init, rows, codes, k, self.random_state_)
            self.n_iter_ = 1
            result = _fits.fit_nca(rows, codes, start, self.max_iter, self.tol, self._count)
            self.components_ = result.x.reshape(start.shape)
            self._report(result.success)
        return self

    def _count(self, flat_components: Array) -> None:
        if self.callback is not None:
            self.callback(flat_components, self.n_iter_)
        self.n_iter_ += 1

    def transform(self, X: Table) -> Array:
        """Map rows of shape (n, n_features) to shape (n, n_components)."""
        check_is_fitted(self)
        return np.dot(validate_data(self, X, reset=False), self.components_.T)
