"""A row's neighbours, and their vote: weights times targets."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array


class Neighbors(NamedTuple):
    """For each query, its nearest rows' distances, numbers, targets and weights."""

    distances: Array
    rows: Array
    targets: Array  # class codes (n, k), or values (n, k, t)
    weights: Array

    def picked(self, places: Array) -> "Neighbors":
        """For each query, those in some places."""
        queries = np.arange(len(places))[:, None]
        return Neighbors(*(part[queries, places] for part in self))


def tally(votes: Array, targets: Array, n_classes: int | None) -> Array:
    """Each class's total of the votes or, with no classes, the weighted sums of values (n, t)."""
    if n_classes is None:
        return np.einsum("ij,ijt->it", votes, targets)
    cells = targets + n_classes * np.arange(len(votes))[:, None]
    return np.bincount(cells.ravel(), votes.ravel(), len(votes) * n_classes).reshape(-1, n_classes)


def vote(near: Neighbors, k: int, weighting: str, n_classes: int | None) -> Array:
    """The k nearest rows' class shares or mean values. "linear" reads one more distance."""
    distances = near.distances[:, :k]
    if weighting == "uniform":
        votes = np.ones_like(distances)
    elif weighting == "distance":  # rows at distance 0 take the whole vote
        votes = np.divide(
            distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0
        )
    else:  # falling to 0 at the first row left out
        votes = near.distances[:, : k + 1].max(axis=1, keepdims=True) - distances
        votes[~votes.any(axis=1)] = 1
    votes = votes * near.weights[:, :k]
    totals = tally(votes, near.targets[:, :k], n_classes)
    return totals / votes.sum(axis=1, keepdims=True).clip(1e-300)


def average_precisions(hits: Array, n_relevant: Array) -> Array:
    """Each query's AP@R, from whether each of its nearest rows is one of its R relevant ones."""
    ranks = np.arange(1, hits.shape[1] + 1)
    counted = hits & (ranks <= n_relevant[:, None])
    return (counted * (counted.cumsum(axis=1) / ranks)).sum(axis=1) / n_relevant
