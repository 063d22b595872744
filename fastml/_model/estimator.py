"""What every estimator shares: validation, all-or-nothing fits, saving and pickling."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._core.threads import threads
from fastml._model.storage import models, state
from fastml._numerics import inputs
from fastml._numerics.blocks import Blocks, is_out_of_core
from fastml._numerics.parameters import COUNT, Rule
from fastml._registry import ESTIMATORS
from fastml._typing import Rows, Table

_OUTSIDE_CLASSES: WeakValueDictionary[str, type] = WeakValueDictionary()


class MissingLearnerError(ValueError):
    """A file holds a learner from outside fastml, and its class has not been imported."""


def find_class(saved_name: str) -> type:
    """The estimator that a file names. A file never causes an import outside fastml."""
    if saved_name in ESTIMATORS:
        return getattr(import_module(f"fastml.{ESTIMATORS[saved_name]}"), saved_name)
    module, _, name = saved_name.rpartition(":")
    if not module:
        raise ValueError(f"it holds a {name[:50]!r}, which this fastml does not have")
    # A class that was saved from a script has another module once it is imported.
    namesakes = [kind for kind in _OUTSIDE_CLASSES.values() if kind.__name__ == name]
    if saved_name not in _OUTSIDE_CLASSES and len(namesakes) != 1:
        raise MissingLearnerError(
            f"holds a {name[:50]!r} from the module {module[:100]!r}. Import that class first."
        )
    return _OUTSIDE_CLASSES.get(saved_name) or namesakes[0]


class Estimator(BaseEstimator):
    """A supervised estimator on dense or CSR rows."""

    # A class lists the rules of the parameters that it adds or narrows, and inherits the rest.
    parameter_rules: ClassVar[Mapping[str, Rule]] = {}
    # The private fitted attributes, under the stable names by which they are stored.
    _stored: ClassVar[Mapping[str, str]] = {}
    _saved_name: ClassVar[str]
    # Whether a fit takes a memory-mapped or Dask array as `Blocks`, without loading it.
    _streams: ClassVar[bool] = False
    n_threads: int | None = None
    n_features_in_: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == f"fastml.{ESTIMATORS.get(cls.__name__)}":
            cls.__module__, cls._saved_name = "fastml", cls.__name__  # the path that pickles name
        else:
            cls._saved_name = f"{cls.__module__}:{cls.__name__}"
            if not cls.__module__.startswith("fastml."):
                _OUTSIDE_CLASSES[cls._saved_name] = cls

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as scikit-learn expects."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _with(self, **attributes: Any) -> Self:
        """A shallow copy, fitted state and all, with some other attributes."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy() | attributes
        return other

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> state.State:
        return state.capture(self)

    def __setstate__(self, saved: state.State) -> None:
        state.restore(self, saved)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file of arrays and JSON, for `fastml.load`.

        Parameters
        ----------
        path : str or path-like
            The file. An earlier one is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        models.save(self._for_file(), path)

    def _for_file(self) -> Self:
        """The model in the form that a file should hold."""
        return self

    def _check_loaded(self) -> None:
        """Raise unless a model from a file is one that a fit could have left."""
        self._check_parameters()
        COUNT.check("n_features_in_", self.n_features_in_)
        names: Any = getattr(self, "feature_names_in_", None)
        if hasattr(self, "feature_names_in_") and not (
            np.shape(names) == (self.n_features_in_,) and all(isinstance(n, str) for n in names)
        ):
            raise ValueError("its feature names do not match its features")
        self._check_state()

    def _check_state(self) -> None:
        """Raise unless the fitted arrays agree in shape."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        rules: dict[str, Rule] = {}
        for ancestor in reversed(type(self).__mro__):
            rules.update(vars(ancestor).get("parameter_rules", {}))
        for name, value in vars(self).items():
            if name in rules:
                rules[name].check(f"{type(self).__name__}'s {name}", value)

    @contextmanager
    def _fitting(self, resume: bool = False) -> Iterator[None]:
        """Clear the fitted state, unless a fit will `resume` it; put it back if the fit fails."""
        self._check_parameters()
        before = dict(vars(self))
        for name in [] if resume else filter(state.is_fitted_name, before):
            del self.__dict__[name]
        try:
            with threads(self.n_threads):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_training_rows(self, X: Table) -> Rows:
        """The checked rows of a fit, whose width and column names are noted."""
        if self._streams and is_out_of_core(X):
            blocks = Blocks(X)
            self._note_columns(blocks.source)
            return blocks
        inputs.check_structure(X)
        rows = inputs.numeric_rows(X, self)
        self._note_columns(X)
        return rows

    def _note_columns(self, X: Table) -> None:
        """Keep the width and the column names of a fit's rows, whatever their cells hold."""
        validate_data(self, X, skip_check_array=True)
        if names := inputs.feature_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _check_columns(self, X: Table) -> None:
        """Refuse rows whose width or column names are not those of the fit."""
        names, known = inputs.feature_names(X), list(getattr(self, "feature_names_in_", []))
        if not names or names != known:  # scikit-learn has the words for most mismatches
            validate_data(self, X, reset=False, skip_check_array=True)
            if names and known:
                raise ValueError(f"X must have the columns {known}, in the same order as in fit.")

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
        if has_names := bool(inputs.feature_names(X)):
            self._check_columns(X)
        rows = inputs.numeric_rows(X, self)
        if not has_names:
            self._check_columns(rows)
        return rows
