"""Those of scikit-learn's metrics that are the Euclidean or the cosine distance of some points."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._numerics.search.packing import centre_of
from fastml._typing import Array, Rows


class Metric(NamedTuple):
    """`factor` times an index's distance between the rows' points, or between the rows."""

    distance: str = "sqeuclidean"
    points: Callable[[Array], Array] | None = None
    factor: float = 1.0
    squared: bool = False


def _less_means(X: Array) -> Array:
    return X - X.mean(axis=1, keepdims=True, dtype=np.float64)


def _on_sphere(X: Array) -> Array:
    latitude, longitude = X.astype(np.float64).T
    across = np.cos(latitude)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )


def _mapped(centre: Array, root: Array, X: Array) -> Array:
    # Not by BLAS, which rounds a row according to those beside it, and so would part its copies.
    return (X - centre) * root if root.ndim == 1 else np.einsum("ij,jk->ik", X - centre, root)


_PLAIN = {
    "euclidean": Metric(),
    "l2": Metric(),
    "sqeuclidean": Metric(squared=True),
    "cosine": Metric("cosine"),
    "correlation": Metric("cosine", _less_means),
    "haversine": Metric("fisher", _on_sphere, 0.5),  # Fisher's distance is twice the arc
}
# By a metric and its parameter, the R for which its distance is |(x - y) R|.
_ROOTS: dict[tuple[str, str], Callable[[Array], Array]] = {
    ("minkowski", "w"): np.sqrt,
    ("seuclidean", "V"): lambda V: 1 / np.sqrt(V),
    ("mahalanobis", "VI"): lambda VI: np.linalg.cholesky((VI + VI.T) / 2),
    ("mahalanobis", "V"): lambda V: np.linalg.inv(np.linalg.cholesky((V + V.T) / 2)).T,
}


def may_reduce(estimator: Any) -> bool:
    """Whether an estimator's parameters name such a metric. `metric_of` has the last word."""
    name = estimator.metric
    if not isinstance(name, str):
        return False
    if name == "minkowski":
        return bool((estimator.metric_params or {}).get("p", estimator.p) == 2)
    return name in _PLAIN or any(name == known for known, _ in _ROOTS)


def metric_of(name: Any, settings: dict[str, Any], rows: Rows) -> Metric | None:
    """A fitted estimator's metric, or None if no index serves it or its settings are unsound."""
    settings, d = dict(settings), rows.shape[1]
    if not isinstance(name, str) or (name == "minkowski" and settings.pop("p", None) != 2):
        return None
    if name in _PLAIN and not settings:
        is_sound = d == 2 or name != "haversine"
        metric = _PLAIN[name]
        return metric if is_sound and not (metric.points and sparse.issparse(rows)) else None
    if (name, *settings) not in _ROOTS or sparse.issparse(rows):
        return None
    ((parameter, value),) = settings.items()
    if np.shape(value) != ((d, d) if name == "mahalanobis" else (d,)):
        return None
    try:
        with np.errstate(all="ignore"):
            root = _ROOTS[name, parameter](np.asarray(value, np.float64))
    except np.linalg.LinAlgError:
        return None
    centre = centre_of(rows).astype(np.float64)  # or a large offset would take the points' digits
    return Metric(points=partial(_mapped, centre, root)) if np.isfinite(root).all() else None
