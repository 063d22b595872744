"""What every estimator shares: validation, all-or-nothing fits, and saving."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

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
