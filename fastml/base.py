"""What is needed to write a learner. docs/extending.md builds one.

A learner subclasses `LinearLearner`, and writes `learn_map` to return a `LinearMap`. It gets
validation, `transform`, distances, tensors, saving, and a place in the neighbour estimators.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._columns.reader import TableReader
from fastml._core.threads import threads
from fastml._model.estimator import Estimator
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.shares import distance_shares
from fastml._model.stored import expect_part
from fastml._numerics.blocks import is_dask_array, lazily
from fastml._numerics.checks import finite_result
from fastml._numerics.parameters import BOOLEAN, Rule
from fastml._numerics.scaling import column_moments
from fastml._tasks.labels import Labels, Values, read_supervision
from fastml._typing import Array, Rows, Table

if TYPE_CHECKING:
    from fastml._columns.graph import Inputs

__all__ = ["Labels", "LinearLearner", "LinearMap", "Rule", "Values"]

_ROWS_FOR_SPREAD = 5000  # enough for each column's spread to a percent


class Learner(Estimator):
    """Learns a distance. A subclass writes `learn_map`."""

    # What y may be. A plain array is read as the first of Labels and Values that is listed.
    learns_from: ClassVar[tuple[type, ...]] = (Labels,)
    _stored: ClassVar[Mapping[str, str]] = {"map": "_map_"}
    _blur_ = 0.0  # by which float32 rounds the fit's rows, as a share of a column's spread
    _map_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.learns_from)
        return tags

    def learn_map(self, X: Rows, y: Any) -> Map:
        """Learn from checked input. `fit` calls this; a subclass writes it.

        Parameters
        ----------
        X : ndarray or CSR array of shape (n_samples, n_features)
            Finite float32 or float64 rows, which must not be changed.
        y : Labels, Values, Pairs, Triplets, Quadruplets or None
            One of the kinds in `learns_from`, or None if that is empty.

        Returns
        -------
        LinearMap
            The fitted map.
        """
        raise NotImplementedError

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), or tuples of rows
            Their classes, or whatever else this learner's description says that it takes.

        Returns
        -------
        self
        """
        return self._fit(X, y, None)

    def _fit(self, X: Table, y: Any, sample_weight: ArrayLike | None) -> Self:
        # A warm start finds the earlier fit's attributes, and its `_map_`, still in place.
        resume = bool(getattr(self, "warm_start", False)) and hasattr(self, "_map_")
        width, name = getattr(self, "n_features_in_", None), type(self).__name__
        with self._fitting(resume):
            rows = self._check_training_rows(X)
            if resume and width != self.n_features_in_:
                raise ValueError(
                    f"warm_start needs the {width} features of the earlier fit, but X has "
                    f"{self.n_features_in_}. Set warm_start=False to start afresh."
                )
            supervision = read_supervision(y, sample_weight, rows.shape[0], self.learns_from, name)
            self._adopt(self.learn_map(rows, supervision), rows)
        return self

    def _adopt(self, fitted: Map, X: Rows) -> None:
        """Keep the map that was learned from X."""
        self._map_ = fitted

    def _check_state(self) -> None:
        expect_part("map", self._map_, Map, self.n_features_in_)

    def _apply(self, method: Callable[[Rows], Array], rows: Rows) -> Array:
        """Call one of the map's methods on checked rows, and refuse a result that overflowed."""
        with np.errstate(over="ignore", invalid="ignore"):
            return finite_result(method(rows))

    def _locate(self, rows: Rows) -> tuple[Array, Array | None]:
        """The points of checked rows, and any estimate of their targets."""
        with np.errstate(over="ignore", invalid="ignore"):
            points, estimates = self._map_.locate(rows)
        return finite_result(points), estimates

    @property
    def _reader(self) -> TableReader:
        """What takes the input's columns to the map's."""
        return TableReader(self.n_features_in_, [])

    def _explain(self, A: Rows, B: Rows) -> Array:
        """Each input column's share of the distance between checked rows."""
        place, sources = partial(self._apply, self._map_.transform), self._reader.sources
        with threads(self.n_threads):
            return distance_shares(A, B, sources, self.n_features_in_, place, self._map_)

    def _points(self, X: Table) -> Array:
        rows = self._check_rows(X)
        return self._apply(self._map_.transform, rows)

    def _points_of_both(self, X: Table, Y: Table | None) -> tuple[Array, Array]:
        A = self._points(X)
        B = A if Y is None else self._points(Y)
        dtype = np.result_type(A, B)
        return A.astype(dtype, copy=False), B.astype(dtype, copy=False)

    def pairwise_distances(self, X: Table, Y: Table | None = None) -> Array:
        """Measure the learned distance, not squared, between all pairs of rows.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.
        Y : array-like or CSR matrix of shape (m, n_features), optional
            More rows; X by default.

        Returns
        -------
        ndarray of shape (n, m)
            The distances. A local metric is that of the row of X.
        """
        with threads(self.n_threads):
            A, B = self._points_of_both(X, Y)
            return self._map_.pairwise(A, B)

    def paired_distances(self, X: Table, Y: Table) -> Array:
        """Measure the learned distance, not squared, from row i of X to row i of Y.

        Parameters
        ----------
        X, Y : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n,)
            The distances. A local metric is that of the row of X.
        """
        with threads(self.n_threads), np.errstate(over="ignore", invalid="ignore"):
            A, B = self._points_of_both(X, Y)
            if len(A) != len(B):
                raise ValueError(f"X has {len(A)} rows and Y has {len(B)}, so they do not pair up.")
            return finite_result(self._map_.paired(A, B))

    def metric_tensor(self, X: Table) -> Array:
        """Find the local metric G at each row: a small step v has length ``sqrt(v' G v)``.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_features, n_features)
            Positive semi-definite matrices, in the units of X.
        """
        with threads(self.n_threads):
            return self._tensors(self._check_rows(X))

    def _tensors(self, rows: Rows) -> Array:
        return self._apply(self._map_.tensors, rows)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Learner):
    """A learner with one space for all rows, to which `transform` maps them."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._map_.n_outputs

    @property
    def offset_(self) -> Array:
        """What `transform` subtracts last, so that a float32 index keeps the neighbours."""
        return self._map_.shift

    def transform(self, X: Table) -> Array:
        """Map rows to the learned space, where any Euclidean index finds the learned neighbours.

        Chi2LMNN is the exception: its rows are distributions, for `kernels.chi2_distances`.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n, n_features)
            Rows, in the form that `fit` took.

        Returns
        -------
        ndarray of shape (n, n_components)
            The mapped rows, in float32 if X is. A Dask array gives a lazy one.
        """
        if is_dask_array(X):
            check_is_fitted(self)
            self._check_columns(X)
            like = np.empty(
                (0, self._map_.n_outputs), np.float32 if X.dtype == "f4" else np.float64
            )
            return lazily(self, "transform", X, like)
        with threads(self.n_threads):
            return self._points(X)

    def to_onnx(self, path: str | os.PathLike[str], *, float64: bool = False) -> None:
        """Write `transform` as an ONNX graph, to serve without Python. Needs the onnx extra.

        For a table of numbers, the graph takes "X", of shape (n, n_features). For one with
        categories, dates or vectors, it has an input for each column, under that column's name. It
        gives "Z", float32 of shape (n, n_components). It does not check its input.

        Parameters
        ----------
        path : str or path-like
            The file. An earlier one is replaced only once the new one is whole.
        float64 : bool, default=False
            Take and compute in float64, even where float32 is accurate enough.
        """
        from fastml._columns.graph import export_from

        check_is_fitted(self)
        export_from(self._graph_inputs(float64), path)

    def _graph_inputs(self, float64: bool) -> "Inputs":
        from fastml._columns.graph import Inputs

        BOOLEAN.check("float64", float64)
        names = getattr(self, "feature_names_in_", None)
        return Inputs(self._reader, names, self._map_, float64, self._blur_)


class WithComponents(Learner):
    """A learner whose map has an L, which users may read or replace."""

    @property
    def components_(self) -> Array:
        """The map's L."""
        vars(self._map_).pop("_applied", None)  # its copies of L, which the caller may now change
        return self._map_.components

    @components_.setter
    def components_(self, L: ArrayLike) -> None:
        # A linear learner may be given its L without a fit.
        earlier = getattr(self, "_map_", LinearMap(np.asarray(L)))
        fitted: Any = replace(earlier, components=np.asarray(L))
        if getattr(fitted, "offset", None) is not None:  # it was the earlier L's
            fitted = replace(fitted, offset=None)
        self._map_ = fitted


class Weighted(Learner):
    """A learner whose rows can be weighted."""

    def fit(self, X: Table, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        X : array-like or CSR matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), or tuples of rows
            Their classes, or whatever else this learner's description says that it takes.
        sample_weight : array-like of shape (n_samples,), optional
            A factor on each row's terms of the objective. A row of weight 0 is left out.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)


class LinearLearner(WithComponents, Transformer):
    """Learns L, for the distance ``|L (x - y)|``. A subclass writes `learn_map`.

    Attributes
    ----------
    learns_from : tuple of types
        On the class: what y may be, among `Labels` (the default), `Values`, `fastml.Pairs`,
        `fastml.Triplets` and `fastml.Quadruplets`. It is empty if y is ignored.
    parameter_rules : dict of str to Rule
        On the class: what each parameter may be. `fit` checks them.
    components_ : ndarray of shape (n_components, n_features)
        L.
    offset_ : ndarray of shape (n_components,)
        `transform` returns ``L x - offset_``.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the squared distance, were the columns to vary independently.
    """

    def _adopt(self, fitted: Map, X: Rows) -> None:
        name = type(self).__name__
        if not isinstance(fitted, LinearMap):
            raise TypeError(f"{name}.learn_map must return a LinearMap, not {type(fitted)}.")
        try:
            fitted.check(self.n_features_in_)
        except ValueError as error:
            raise ValueError(f"{name} learned a map that cannot be used: {error}") from error
        self._map_ = fitted
        n = X.shape[0]
        spaced = X[np.arange(0, n, 1 + n // _ROWS_FOR_SPREAD)]
        self.feature_importances_ = fitted.importances(column_moments(spaced)[1])

    def get_mahalanobis_matrix(self) -> Array:
        """Return ``M = L' L``, so that the squared distance is ``(x - y)' M (x - y)``.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            A positive semi-definite matrix.
        """
        check_is_fitted(self)
        return self._map_.mahalanobis_matrix()
