"""The vote of a fixed number of neighbours, and choosing how many take part."""

import numpy as np

from fastml._neighbors.rows import Neighbors
from fastml._search.index import Index, without
from fastml._typing import Array

_SIZES = (1, 3, 5, 9, 15)
MOST_JUDGED = 2000


def tally(votes: Array, targets: Array, n_classes: int | None) -> Array:
    """Each class's total of the votes or, with no classes, the weighted sum of values (n, 1)."""
    if n_classes is None:
        return np.einsum("ij,ij->i", votes, targets)[:, None]
    cells = targets + n_classes * np.arange(len(votes))[:, None]
    return np.bincount(cells.ravel(), votes.ravel(), len(votes) * n_classes).reshape(-1, n_classes)


def vote(near: Neighbors, k: int, weights: str, n_classes: int | None) -> Array:
    """The k nearest rows' class shares or mean value. "linear" reads one more distance."""
    distances = near.distances[:, :k]
    if weights == "uniform":
        votes = np.ones_like(distances)
    elif weights == "distance":  # rows at distance 0 take the whole vote
        votes = np.divide(
            distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0
        )
    else:  # falling to 0 at the first row left out
        votes = near.distances[:, : k + 1].max(axis=1, keepdims=True) - distances
        votes[~votes.any(axis=1)] = 1
    votes = votes * near.weights[:, :k]
    totals = tally(votes, near.targets[:, :k], n_classes)
    return totals / (votes if n_classes is None else totals).sum(axis=1, keepdims=True)


def choose_size(
    index: Index, points: Array, targets: Array, weights: str, n_classes: int | None
) -> int:
    """The largest vote that is not clearly worse than the best, on rows left out of their own.

    The metric was fitted to these rows, which flatters small votes: hence the lean to large.
    """
    judged = np.arange(0, len(targets), 1 + len(targets) // MOST_JUDGED)
    typical_class = np.inf if n_classes is None else np.median(np.bincount(targets)[targets])
    sizes = [k for k in _SIZES if k == 1 or k < min(typical_class, len(targets) - 1)]
    if len(sizes) == 1:
        return 1
    distances, found = without(judged, *index.query(points[judged], sizes[-1] + 2))
    near, truth = Neighbors(distances, found, targets[found], np.ones(found.shape)), targets[judged]
    guesses = np.array([_decided(vote(near, k, weights, n_classes), n_classes) for k in sizes])
    errors = (guesses - truth) ** 2 if n_classes is None else (guesses != truth).astype(float)
    losses = errors - errors[errors.mean(axis=1).argmin()]
    tolerable = losses.mean(axis=1) <= 2 * losses.std(axis=1) / np.sqrt(len(judged))
    return sizes[np.flatnonzero(tolerable)[-1]]


def _decided(results: Array, n_classes: int | None) -> Array:
    return results[:, 0] if n_classes is None else results.argmax(axis=1)
