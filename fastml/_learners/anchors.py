"""Choosing the anchors, and how many outputs to give them."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.utils import check_array
from threadpoolctl import threadpool_limits

from fastml._checks import is_count
from fastml._engine.anchored import AnchoredRows
from fastml._engine.scaling import Scaler, dense, safe_unit
from fastml._engine.similarity import GIVEN
from fastml._engine.training import TrainingSet
from fastml._learners import inputs
from fastml._memory import require_memory
from fastml._typing import Array, Rows

AUTO_ANCHORS = 1000


def resolve_count(setting: Any, total: int, auto: int) -> int:
    """A count, a fraction of `total`, or "auto", as a count."""
    if isinstance(setting, str):
        return auto
    return int(setting) if is_count(setting) else max(1, int(setting * total + 1e-9))


def count_components(setting: Any, n_anchors: int, kind: Any, n_classes: int) -> int:
    """The rows of L. More than a few for each class cost time and gain no accuracy."""
    auto = 128 if kind == "histogram" else min(max(16, 3 * n_classes), 128)
    count = resolve_count(setting, n_anchors, min(auto, n_anchors))
    if count > n_anchors:
        raise ValueError(f"n_components={count} is more than the {n_anchors} anchors. Lower it.")
    return count if is_count(setting) else max(count, 2)  # one bin is the same for every row


def count_anchors(train: TrainingSet, kind: Any, anchors: Any, n_anchors: Any) -> int:
    """The columns of L."""
    n_input, d = len(train.position), train.X.shape[1]
    if kind in GIVEN and not (isinstance(anchors, str) and anchors == "random"):
        raise ValueError(
            f"With similarity={kind!r}, the anchors are X's columns: leave `anchors` out."
        )
    if kind == "precomputed" and d != n_input:
        raise ValueError(
            f"A precomputed similarity matrix must be square at fit, but X is {n_input} x {d}."
        )
    if kind == "histogram":
        return d
    if not isinstance(anchors, str):
        return np.shape(anchors)[0]
    count = resolve_count(n_anchors, len(train), AUTO_ANCHORS)
    if is_count(n_anchors) and count > n_input:
        raise ValueError(f"n_anchors={count} is more than the {n_input} rows. Lower n_anchors.")
    return min(count, len(train))


def require_fit_memory(
    n_features: float, n_rows: int, n_anchors: int, k: int, n_edges: int
) -> None:
    """Refuse a fit whose features, embedding, solver and triplets cannot be held."""
    require_memory(
        4.0 * n_features + 40.0 * n_rows * k + 130.0 * n_anchors * k + 60.0 * n_edges,
        f"A fit of {n_rows:,} rows with {n_anchors:,} anchors and {k:,} components",
        "Lower n_anchors, n_components or n_impostors.",
    )


def make_scaler(X: Rows, standardize: Any, kind: Any) -> Scaler:
    """What `standardize` means for feature input. It may be a scaler already."""
    if isinstance(standardize, Scaler):
        return standardize
    if not sparse.issparse(X) if isinstance(standardize, str) else standardize:
        return Scaler.standardizing(X)
    # Built-in similarities ignore the overall scale, but a callable must see the user's.
    return Scaler.uniform(X.shape[1], 1.0 if callable(kind) else safe_unit(X))


def choose_anchors(
    train: TrainingSet,
    kind: Any,
    anchors: Any,
    count: int,
    standardize: Any,
    rng: np.random.RandomState,
) -> tuple[AnchoredRows, Array]:
    """The rows with `count` anchors, and the order that puts those as the user listed them."""
    if kind in GIVEN and not isinstance(standardize, str) and standardize:
        raise ValueError(f"standardize=True does not apply to similarity={kind!r}.")
    if kind == "histogram":
        return AnchoredRows(train, None, train.X, np.arange(count)), np.arange(count)
    drawn = np.sort(rng.permutation(len(train))[:count])
    if kind == "precomputed":
        columns = train.origin[drawn]
        return AnchoredRows(train, None, train.X, columns), np.argsort(columns)
    scaler = make_scaler(train.X, standardize, kind)
    scaled, order = scaler(train.X), np.arange(count)
    if not isinstance(anchors, str):
        points = scaler(_given_anchors(anchors, train.X))
    elif anchors == "kmeans" and count < len(train):
        points = cluster_centres(scaled, count, rng)
    else:
        points, order = scaled[drawn], np.argsort(train.origin[drawn])
    return AnchoredRows(train, scaler, scaled, points), order


def cluster_centres(X: Rows, count: int, rng: np.random.RandomState) -> Array:
    """k-means centres, from a sample that gives each a few dozen rows."""
    rows = X[np.sort(rng.permutation(X.shape[0])[: max(40 * count, 5000)])]
    if sparse.issparse(rows):  # scikit-learn's k-means takes 32-bit indices only
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    # One thread, since its sums depend on the count. Repeated rows may leave centres equal.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        return KMeans(count, n_init=1, max_iter=25, random_state=rng).fit(rows).cluster_centers_


def _given_anchors(anchors: Any, X: Rows) -> Rows:
    inputs.check_structure(anchors)
    points = check_array(anchors, accept_sparse="csr", dtype=X.dtype, input_name="anchors")
    if points.shape[1] != X.shape[1]:
        raise ValueError(f"anchors has {points.shape[1]} features, but X has {X.shape[1]}.")
    return inputs.tidy(points if sparse.issparse(X) else dense(points))
