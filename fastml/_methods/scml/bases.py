"""The directions of which SCML composes a metric."""

from typing import Any

import numpy as np
from scipy import linalg

from fastml._numerics.checks import as_matrix
from fastml._numerics.scatter import scatter
from fastml._numerics.search.index import RowIndex
from fastml._tasks.tuples import Quadruplets
from fastml._typing import Array

BASES_PER_FEATURE = 10  # enough for the penalty to choose among; each costs a column of lengths
_REGION_ROWS = 50  # few enough to be local, and enough for two scatter matrices
# Of the mean variance of a region's near differences. A larger one hides the narrow directions in
# which correlated columns often tell the classes apart.
_RIDGE = 1e-3


def local_discriminants(
    X: Array, comparisons: Quadruplets, n_bases: int, rng: np.random.RandomState
) -> Array:
    """Unit rows (n_bases, d): the Fisher axes of the comparisons in small regions of the data.

    A region is the anchors nearest to a random one. Its axes are those along which its far
    differences spread most, against its near ones.
    """
    d, listed = X.shape[1], comparisons.indices[comparisons.weights > 0]
    listed = listed[np.argsort(listed[:, 0], kind="stable")]
    anchors, first, counts = np.unique(listed[:, 0], return_index=True, return_counts=True)
    n_axes, n_sampled = max(1, d // 4), 4 * d + 100
    centres = X[rng.choice(anchors, -(-n_bases // n_axes))]
    axes = []
    for region in RowIndex(X[anchors]).query(centres, min(_REGION_ROWS, len(anchors)))[1]:
        members = np.resize(region, n_sampled)
        a, b, c, e = X[listed[first[members] + rng.randint(counts[members])].T]
        within = scatter(a - b)
        within[np.diag_indices(d)] += _RIDGE * within.diagonal().mean() or 1
        axes.append(linalg.eigh(scatter(c - e), within, check_finite=False)[1][:, -n_axes:])
    bases = np.hstack(axes).T[-n_bases:]
    return np.ascontiguousarray(bases / np.linalg.norm(bases, axis=1, keepdims=True))


def checked_bases(name: str, bases: Any, n_features: int) -> Array:
    """A user's bases, in float64."""
    checked = as_matrix(name, bases).astype(np.float64)
    if checked.shape[1] != n_features or not checked.any():
        raise ValueError(
            f"{name} must have shape (n_bases, {n_features}) and not be zero, but its shape is "
            f"{checked.shape}."
        )
    return checked
