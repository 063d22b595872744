"""metric-learn's LMNN and NCA."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._linear.lmnn import estimator as lmnn
from fastml._typing import Array, Seed, Table
from fastml.compat import _fits


class PreprocessorError(Exception):
    """The preprocessor failed on some identifiers."""


class Mahalanobis(TransformerMixin, _fits.Adapter):
    """The methods that metric-learn gives both learners."""

    preprocessor: Any
    n_components: int | None
    init: Any
    components_: Array

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_training(self, X: Table, y: ArrayLike) -> tuple[Array, Array, int]:
        """The rows, their class codes, and the number of outputs."""
        given = self.preprocessor
        if hasattr(given, "__len__") or hasattr(given, "shape"):
            given = (given.tocsr() if sparse.issparse(given) else np.asarray(given)).__getitem__
        if not (given is None or callable(given)):
            raise ValueError(
                f"preprocessor must be an array, a callable or None, not {type(given)}."
            )
        self.preprocessor_ = given
        rows, labels = validate_data(
            self, self._formed(X), y, dtype=np.float64, ensure_min_samples=2
        )
        k = _fits.count_outputs(self.n_components, self.init, rows.shape[1], _fits.STARTS)
        if isinstance(self.init, np.ndarray) and k != (self.n_components or rows.shape[1]):
            raise ValueError(f"init has {k} rows, so n_components must be {k} too.")
        return rows, np.unique(labels, return_inverse=True)[1], k

    def _formed(self, X: Table) -> Table:
        """Rows, looked up if X holds identifiers."""
        X = X if hasattr(X, "shape") else np.asarray(X)
        if len(X.shape) != 1 or self.preprocessor_ is None:
            return X
        try:
            return self.preprocessor_(np.asarray(X))
        except Exception as error:
            raise PreprocessorError(f"The preprocessor raised {error!r}.") from error

    def transform(self, X: Table) -> Array:
        """Map rows of shape (n, n_features), or n identifiers, to shape (n, n_components)."""
        check_is_fitted(self, "components_")
        # metric-learn does not look at column names, and users may set components_ themselves.
        rows = check_array(self._formed(X), accept_sparse=True, estimator=self)
        if rows.shape[1] != (width := self.components_.shape[1]):
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting {width} "
                "features as input."
            )
        return rows @ self.components_.T

    def pair_distance(self, pairs: ArrayLike) -> Array:
        """The distance within each pair: shape (m, 2, n_features), or (m, 2) identifiers."""
        check_is_fitted(self, "components_")
        given = np.asarray(pairs)
        if given.ndim == 2 and given.size and self.preprocessor_ is not None:
            given = np.stack([self._formed(column) for column in given.T], axis=1)
        if given.ndim != 3 or given.shape[1] != 2:
            raise ValueError(
                "pairs must have shape (n_pairs, 2, n_features), or (n_pairs, 2) with a "
                f"preprocessor, not {given.shape}."
            )
        given = check_array(given, allow_nd=True, dtype=np.float64, estimator=self)
        return np.linalg.norm(self.transform(given[:, 1] - given[:, 0]), axis=1)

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
        L = self.components_.copy()

        def metric(u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
            first, second = (np.atleast_1d(np.squeeze(np.asarray(row, float))) for row in (u, v))
            if first.ndim > 1 or second.ndim > 1:
                raise ValueError("The metric takes two 1-D rows.")
            gap = L @ (first - second)
            return gap @ gap if squared else np.sqrt(gap @ gap)

        return metric

    def get_mahalanobis_matrix(self) -> Array:
        """``L' L``, of shape (n_features, n_features)."""
        check_is_fitted(self, "components_")
        return self.components_.T @ self.components_


class LMNN(Mahalanobis):
    """metric-learn's LMNN: the plain hinge, with the pull weighted by `regularization`.

    Parameters
    ----------
    init, n_neighbors, max_iter, regularization, verbose, preprocessor, n_components, random_state
        As in metric-learn.
    k
        The deprecated name of `n_neighbors`.
    min_iter, learn_rate, convergence_tol
        Of no effect: the solver finds its own steps, and stops on a relative tolerance.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_iter_, labels_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        init: Any = "auto",
        n_neighbors: int = 3,
        min_iter: int = 50,
        max_iter: int = 1000,
        learn_rate: float = 1e-7,
        regularization: float = 0.5,
        convergence_tol: float = 0.001,
        verbose: bool = False,
        preprocessor: Any = None,
        n_components: int | None = None,
        random_state: Seed = None,
        k: Any = "deprecated",
    ) -> None:
        if isinstance(k, int | np.integer):
            warnings.warn("k is deprecated: use n_neighbors.", FutureWarning, stacklevel=2)
            n_neighbors, k = int(k), "deprecated"
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes, k = self._check_training(X, y)
            sizes = np.bincount(codes)
            if self.n_neighbors > sizes.min():
                raise ValueError(
                    f"n_neighbors={self.n_neighbors} exceeds a class of {sizes.min()} rows."
                )
            init = _fits.resolve_auto(self.init, rows, codes, k)
            learner = lmnn.LMNN(
                self.n_neighbors, push_weight=max(1 - self.regularization, 1e-9), init=init,
                max_iter=self.max_iter, random_state=self.random_state,
            )  # fmt: skip
            self.components_ = _fits.fit_lmnn(learner, rows, codes, k)
            self.labels_, self.n_iter_ = np.arange(len(sizes)), learner.n_iter_
            self._report(learner.converged_)
        return self


class NCA(Mahalanobis):
    """metric-learn's NCA, with the same start and optimizer, but no n x n array.

    Parameters
    ----------
    init, n_components, max_iter, tol, verbose, preprocessor, random_state
        As in metric-learn.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The linear map.
    n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        init: Any = "auto",
        n_components: int | None = None,
        max_iter: int = 100,
        tol: float | None = None,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self.init = init
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.preprocessor = preprocessor
        self.random_state = random_state

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn the map from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes, k = self._check_training(X, y)
            start = _fits.nca_start(
                self.init, rows, codes, k, check_random_state(self.random_state)
            )
            result = _fits.fit_nca(rows, codes, start, self.max_iter, self.tol)
            self.components_, self.n_iter_ = result.x.reshape(start.shape), result.nit
            self._report(result.success)
        return self
