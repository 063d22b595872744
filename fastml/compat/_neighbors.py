"""scikit-learn's neighbour estimators and graphs, with only their search replaced."""

from typing import Any, Self

from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.neighbors import kneighbors_graph as _kneighbors_graph
from sklearn.neighbors import radius_neighbors_graph as _radius_neighbors_graph
from sklearn.neighbors._base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin

from fastml._numerics.checks import without_tensors
from fastml._typing import Array, Rows, Table
from fastml.compat._backend import Backend

_backend = Backend(always_sorts=True)


class _Indexed(BaseEstimator):
    def _fit(self, X: Table, y: Any = None) -> Self:
        before = dict(vars(self))
        try:
            _backend.fit(NeighborsBase._fit, self, without_tensors(X), y)
            _backend.prepare(self)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_indexes", None) is not None:  # from a release that did not call `_fit`
            state |= {"_fit_method": "brute", "_tree": None}
        super().__setstate__(state)


class _Nearest(_Indexed):
    def kneighbors(
        self, X: Table | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find each query's nearest rows. Of two equally near, the earlier comes first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the indexed rows, none of which is then its own neighbour.
        n_neighbors : int, optional
            By default, the constructor's.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Nearest first.
        indices : ndarray of shape (n_queries, n_neighbors)
            The rows' numbers.
        """
        original = KNeighborsMixin.kneighbors
        return _backend.kneighbors(original, self, X, n_neighbors, return_distance)


class _Within(_Indexed):
    def radius_neighbors(
        self,
        X: Table | None = None,
        radius: float | Array | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
        """Find the rows at up to a distance from each query.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the indexed rows, none of which is then its own neighbour.
        radius : float or array-like of shape (n_queries,), optional
            By default, the constructor's.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether the nearest must come first. In fastml's own search they always do.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array of distances for each query.
        indices : ndarray of shape (n_queries,)
            An array of row numbers for each query.
        """
        original = RadiusNeighborsMixin.radius_neighbors
        return _backend.radius_neighbors(original, self, X, radius, return_distance, sort_results)


class _Voting(BaseEstimator):
    def predict_proba(self, X: Table | None) -> Array | list[Array]:
        """Estimate each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            With None, the indexed rows, none of which is then its own neighbour.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one for each output
            In the order of ``classes_``.
        """
        return _backend.predict_proba(super().predict_proba.__func__, self, X)


class NearestNeighbors(_Nearest, _Within, neighbors.NearestNeighbors):
    """scikit-learn's class, with its parameters and attributes, on fastml's exact search.

    That serves every metric that reduces to the Euclidean distance, the cosine among them. Then
    `algorithm` and `leaf_size` have no effect, and `n_jobs` is by default every core that the
    process may use. Any other metric goes to scikit-learn's own search.

    Examples
    --------
    >>> from fastml.compat import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [5.0]]).kneighbors([[4.0]])
    (array([[1., 3.]]), array([[2, 1]]))
    """


class KNeighborsTransformer(_Nearest, neighbors.KNeighborsTransformer):
    """scikit-learn's graph of each row's nearest rows, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [5.0]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """


class RadiusNeighborsTransformer(_Within, neighbors.RadiusNeighborsTransformer):
    """scikit-learn's graph of the rows within a radius, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=3).fit([[0.0], [1.0], [5.0]]).transform([[3.5]]).toarray()
    array([[0. , 2.5, 1.5]])
    """


class KNeighborsClassifier(_Voting, _Nearest, neighbors.KNeighborsClassifier):
    """scikit-learn's vote of the nearest rows, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import KNeighborsClassifier
    >>> KNeighborsClassifier(1).fit([[0.0], [1.0], [5.0]], [0, 0, 1]).predict([[4.0]])
    array([1])
    """


class RadiusNeighborsClassifier(_Voting, _Within, neighbors.RadiusNeighborsClassifier):
    """scikit-learn's vote of the rows within a radius, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import RadiusNeighborsClassifier
    >>> RadiusNeighborsClassifier(2).fit([[0.0], [1.0], [5.0]], [0, 0, 1]).predict([[4.0]])
    array([1])
    """


class KNeighborsRegressor(_Nearest, neighbors.KNeighborsRegressor):
    """scikit-learn's mean of the nearest rows' targets, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0.0], [1.0], [5.0]], [0, 2, 9]).predict([[4.0]])
    array([5.5])
    """


class RadiusNeighborsRegressor(_Within, neighbors.RadiusNeighborsRegressor):
    """scikit-learn's mean of the targets within a radius, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(3).fit([[0.0], [1.0], [5.0]], [0.0, 2, 9]).predict([[4.0]])
    array([5.5])
    """


class LocalOutlierFactor(_Nearest, neighbors.LocalOutlierFactor):
    """scikit-learn's detector of rows in sparse places, searched as `NearestNeighbors` does.

    Examples
    --------
    >>> from fastml.compat import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[0.0], [1.0], [2.0], [50.0]])
    array([ 1,  1,  1, -1])
    """


def kneighbors_graph(
    X: Table,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Rows:
    """scikit-learn's function, with its parameters, searched as `NearestNeighbors` does.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)
        Row i has an entry for each of its nearest rows.

    Examples
    --------
    >>> from fastml.compat import kneighbors_graph
    >>> kneighbors_graph([[0.0], [1.0], [5.0]], 1).indices.tolist()
    [1, 0, 1]
    """
    shared = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not isinstance(X, KNeighborsMixin):
        X = NearestNeighbors(n_neighbors=n_neighbors, **shared).fit(X)
    return _kneighbors_graph(X, n_neighbors, mode=mode, include_self=include_self, **shared)


def radius_neighbors_graph(
    X: Table,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Rows:
    """scikit-learn's function, with its parameters, searched as `NearestNeighbors` does.

    Returns
    -------
    sparse matrix of shape (n_samples, n_samples)
        Row i has an entry for each row within the radius.

    Examples
    --------
    >>> from fastml.compat import radius_neighbors_graph
    >>> radius_neighbors_graph([[0.0], [1.0], [5.0]], 2).indices.tolist()
    [1, 0]
    """
    shared = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not isinstance(X, RadiusNeighborsMixin):
        X = NearestNeighbors(radius=radius, **shared).fit(X)
    return _radius_neighbors_graph(X, radius, mode=mode, include_self=include_self, **shared)
