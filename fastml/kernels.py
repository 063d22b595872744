"""Checked, threaded array functions for other libraries to build on.

Each takes and returns NumPy arrays, keeps float32 and float64, never changes its input,
releases the GIL, and gives the same result on any number of threads. `n_threads=None` uses
every core that the process may use. Importing this module loads no scikit-learn.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._core import graph, rows
from fastml._core.memory import require_memory
from fastml._core.threads import active_threads, threads
from fastml._numerics import checks
from fastml._numerics.optimize import objective, triplets
from fastml._numerics.products import Features
from fastml._numerics.search import distances
from fastml._numerics.search.classes import ClassSearch
from fastml._typing import Array

__all__ = [
    "chi2_distances",
    "class_neighbors",
    "feasibility_weights",
    "fisher_distances",
    "project_simplex",
    "triplet_loss_grad",
]


def project_simplex(V: ArrayLike, axis: int = -1, *, n_threads: int | None = None) -> Array:
    """Project vectors onto the probability simplex.

    Minimizes ``|p - v|`` subject to ``p >= 0`` and ``sum(p) = 1``, exactly.

    Parameters
    ----------
    V : array-like of any shape
        The vectors.
    axis : int, default=-1
        The axis along which each vector lies.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    ndarray, shaped like V
        The projections.
    """
    with threads(n_threads):
        vectors = np.moveaxis(checks.as_floats("V", V), axis, -1)
        if vectors.shape[-1] == 0:
            raise ValueError("V is empty along the axis of projection: no such vector sums to 1.")
        flat = checks.as_matrix("V", vectors.reshape(-1, vectors.shape[-1]))
        projected = rows.project_simplex(flat, active_threads())
        return np.moveaxis(projected.reshape(vectors.shape), -1, axis)


def fisher_distances(
    P: ArrayLike, Q: ArrayLike | None = None, *, n_threads: int | None = None
) -> Array:
    """Fisher information distances ``2 arccos(sqrt(p) . sqrt(q))`` between all pairs of rows.

    Near pairs are measured by their chord, so equal rows are at distance exactly 0.

    Parameters
    ----------
    P : array-like of shape (n, k)
        Distributions: non-negative rows that sum to 1.
    Q : array-like of shape (m, k), optional
        More distributions; P by default.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    ndarray of shape (n, m)
        Distances from 0 to pi.
    """
    with threads(n_threads):
        pair = checks.as_matrix_pair(("P", "Q"), P, P if Q is None else Q, non_negative=True)
        for name, matrix in zip("PQ", pair, strict=True):
            sums = matrix.sum(axis=1, dtype=np.float64)
            if len(wrong := np.flatnonzero(np.abs(sums - 1) > 1e-4)):
                raise ValueError(
                    f"The rows of {name} must sum to 1, but row {wrong[0]} sums to "
                    f"{sums[wrong[0]]:g}. Divide each row by its sum."
                )
        return distances.pairwise(np.sqrt(pair[0]), np.sqrt(pair[1]), "fisher")


def chi2_distances(
    P: ArrayLike, Q: ArrayLike | None = None, *, n_threads: int | None = None
) -> Array:
    """Chi-squared distances ``sum((p - q)**2 / (p + q)) / 2`` between all pairs of rows.

    Bins that are empty in both rows are skipped. The square root is a metric.

    Parameters
    ----------
    P : array-like of shape (n, k)
        Histograms: non-negative rows.
    Q : array-like of shape (m, k), optional
        More histograms; P by default.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    ndarray of shape (n, m)
        The distances.
    """
    with threads(n_threads):
        A, B = checks.as_matrix_pair(("P", "Q"), P, P if Q is None else Q, non_negative=True)
        if max(checks.magnitude(A), checks.magnitude(B)) > np.finfo(A.dtype).max / 2 / A.shape[1]:
            raise ValueError(f"P or Q is too large to add up in {A.dtype}. Scale both down.")
        return distances.pairwise(A, B, "chi2")


def class_neighbors(
    X: ArrayLike, y: ArrayLike, n_targets: int, n_impostors: int, *, n_threads: int | None = None
) -> tuple[Array, Array]:
    """Find each row's nearest rows inside its class and outside it.

    The search is exact and Euclidean, and ties go to the lower index.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The rows.
    y : array-like of shape (n,)
        Their classes.
    n_targets, n_impostors : int
        How many neighbours to find in the row's class, and in the others.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    targets : ndarray of shape (n, n_targets)
        Row indices, nearest first and never the row itself; -1 where there are too few.
    impostors : ndarray of shape (n, n_impostors)
        Row indices in the other classes, nearest first; -1 where there are too few.
    """
    with threads(n_threads):
        matrix, labels = checks.as_matrix("X", X), np.asarray(y)
        if labels.shape != (len(matrix),):
            raise ValueError(f"y must have shape ({len(matrix)},), not {labels.shape}.")
        if np.any(labels != labels):
            raise ValueError("y contains NaN.")
        for name, count in (("n_targets", n_targets), ("n_impostors", n_impostors)):
            if not checks.is_count(count, least=0):
                raise ValueError(f"{name} must be a non-negative integer, not {count!r}.")
        require_memory(
            32.0 * len(matrix) * (n_targets + n_impostors),
            "This search",
            "Lower n_targets or n_impostors.",
        )
        codes = np.unique(labels, return_inverse=True)[1]
        order = np.argsort(codes, kind="stable")
        classes = ClassSearch(codes[order], order)
        targets, impostors = classes.neighbors(matrix[order], n_targets, n_impostors)
        unsort, original = np.argsort(order), np.append(order, -1)
        return original[targets[unsort]], original[impostors[unsort]]


def triplet_loss_grad(
    L: ArrayLike,
    X: ArrayLike,
    targets: ArrayLike,
    impostors: ArrayLike,
    *,
    distance: Literal["fisher", "chi2", "sqeuclidean"],
    margin: float,
    pull_weight: float = 1.0,
    n_threads: int | None = None,
) -> tuple[float, Array]:
    """Evaluate the large-margin loss and a subgradient.

    With d the distance between rows of ``X @ L.T``, j a target of row i and l one of its
    impostors, the loss is ``pull_weight * sum(d_ij) + sum(max(0, d_ij + margin - d_il))``.

    Parameters
    ----------
    L : array-like of shape (k, d)
        The linear map.
    X : array-like of shape (n, d)
        The rows. For "fisher" and "chi2", X and L must be non-negative; for "fisher", the
        rows of ``X @ L.T`` should sum to 1.
    targets : array-like of shape (n, n_targets)
        The indices of the rows that each row should be near, or -1 for none.
    impostors : array-like of shape (n, n_impostors)
        The indices of the rows that it should be farther from, or -1 for none.
    distance : {"fisher", "chi2", "sqeuclidean"}
        "fisher" is evaluated as ``4 arcsin(|sqrt(p) - sqrt(q)| / 2)``.
    margin : float
        The margin, at least 0.
    pull_weight : float, default=1.0
        The weight of the first sum, at least 0.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    loss : float
        The loss, summed in float64.
    gradient : ndarray of shape (k, d)
        A subgradient by L.
    """
    if not (isinstance(distance, str) and distance in graph.DISTANCES):
        raise ValueError(f"distance must be one of {sorted(graph.DISTANCES)}, not {distance!r}.")
    for name, value in (("margin", margin), ("pull_weight", pull_weight)):
        if not (checks.is_number(value) and value >= 0):
            raise ValueError(f"{name} must be a finite number, at least 0, not {value!r}.")
    with threads(n_threads):
        mapping, features = checks.as_matrix_pair(
            ("L", "X"), L, X, non_negative=distance != "sqeuclidean"
        )
        n = len(features)
        require_memory(2.0 * n * mapping[:, 0].nbytes, "X @ L.T", "Pass fewer rows of X or L.")
        edges = triplets.fixed_graph(
            checks.as_row_indices("targets", targets, n),
            checks.as_row_indices("impostors", impostors, n),
        )
        loss = triplets.Loss(distance, margin, pull=pull_weight)
        evaluate = objective.TripletObjective(Features(features), edges, loss)
        value, gradient = evaluate(np.ascontiguousarray(mapping.T))
        if not (np.isfinite(value) and np.isfinite(checks.magnitude(gradient))):
            raise ValueError(f"The loss overflows {features.dtype}. Scale X or L down.")
        return value, np.ascontiguousarray(gradient.T)


def feasibility_weights(
    X: ArrayLike,
    targets: ArrayLike,
    impostors: ArrayLike,
    *,
    max_weight: float = 100.0,
    n_threads: int | None = None,
) -> Array:
    """Rate how easily a metric can put each target nearer than the row's impostors.

    For ``a = x_i - x_j`` and ``b = x_i - x_l``, the ratio is ``-lambda_min / lambda_max`` of
    ``a a' - b b'``. It is 0 when b is collinear with a and no longer than it. A target's weight
    is its least ratio over the impostors.

    Parameters
    ----------
    X : array-like of shape (n, d)
        The rows.
    targets : array-like of shape (n, n_targets)
        The indices of the rows that each row should be near, or -1 for none.
    impostors : array-like of shape (n, n_impostors)
        The indices of the rows that it should be farther from, or -1 for none.
    max_weight : float, default=100.0
        The ceiling, which a row with no impostor gets.
    n_threads : int, optional
        The number of threads.

    Returns
    -------
    ndarray of shape (n, n_targets)
        The weights, not normalized; 0 where the target is -1.
    """
    if not (checks.is_number(max_weight) and max_weight > 0):
        raise ValueError(f"max_weight must be a finite number above 0, not {max_weight!r}.")
    with threads(n_threads):
        matrix = checks.as_matrix("X", X)
        weights = triplets.feasibility(
            matrix,
            checks.as_row_indices("targets", targets, len(matrix)),
            checks.as_row_indices("impostors", impostors, len(matrix)),
            max_weight,
        )
        return weights.astype(matrix.dtype, copy=False)
