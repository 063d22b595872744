"""A row's neighbours, and their vote: weights times targets.

The vote is written in the part of NumPy that an ONNX graph's tensors have too, and serves both.
"""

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

    def tally(self, votes: Array, n_classes: int | None) -> Array:
        """For the first few's votes, each class's total, or else the weighted sums of values."""
        targets, n = self.targets[:, : votes.shape[1]], len(votes)
        if n_classes is None:
            return np.einsum("ij,ijt->it", votes, targets)
        cells = targets + n_classes * np.arange(n)[:, None]
        return np.bincount(cells.ravel(), votes.ravel(), n * n_classes).reshape(n, n_classes)

    def mean(self, votes: Array, n_classes: int | None) -> Array:
        """The class shares or mean values (n, t) under some votes; 0 where there is no vote."""
        return self.tally(votes, n_classes) / _positive(row_sums(votes))

    def vote(self, k: int, weighting: str, n_classes: int | None) -> Array:
        """The k nearest rows' class shares or mean values. "linear" reads one more distance."""
        distances, votes = self.distances[:, :k], self.weights[:, :k]
        if weighting == "distance":  # rows at distance 0 take the whole vote
            votes = votes * np.where(distances > 0, distances[:, :1] / _positive(distances), 1)
        elif weighting == "linear":  # falling to 0 at the first row left out
            margins = self.distances[:, : k + 1].max(axis=1, keepdims=True) - distances
            votes = votes * np.where(row_sums(margins) > 0, margins, 1)
        return self.mean(votes, n_classes)


def row_sums(values: Array) -> Array:
    """A column of each row's sum."""
    return values.sum(axis=1, keepdims=True)


def _positive(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)


def average_precisions(hits: Array, n_relevant: Array) -> Array:
    """Each query's AP@R, from whether each of its nearest rows is one of its R relevant ones."""
    ranks = np.arange(1, hits.shape[1] + 1)
    counted = hits & (ranks <= n_relevant[:, None])
    return (counted * (counted.cumsum(axis=1) / ranks)).sum(axis=1) / n_relevant
