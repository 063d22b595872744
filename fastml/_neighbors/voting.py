"""The neighbours' vote, and choosing how many take part."""

import numpy as np

from fastml._search.index import Index, without
from fastml._typing import Array

_SIZES = (1, 3, 5, 9, 15)
_MOST_SCORED = 2000


def vote(distances: Array, codes: Array, k: int, weights: str, n_classes: int) -> Array:
    """Each class's share of the k nearest rows' votes. "linear" reads one more distance."""
    near = distances[:, :k]
    if weights == "uniform":
        votes = np.ones_like(near)
    elif weights == "distance":  # rows at distance 0 take the whole vote
        votes = np.divide(near[:, :1], near, out=np.ones_like(near), where=near > 0)
    else:  # falling to 0 at the first row left out
        votes = distances[:, : k + 1].max(axis=1, keepdims=True) - near
        votes[~votes.any(axis=1)] = 1
    cells = codes[:, :k] + n_classes * np.arange(len(near))[:, None]
    totals = np.bincount(cells.ravel(), votes.ravel(), len(near) * n_classes).reshape(-1, n_classes)
    return totals / totals.sum(axis=1, keepdims=True)


def choose_size(index: Index, embedded: Array, codes: Array, weights: str) -> int:
    """The largest vote that is not clearly worse than the best, on rows left out of their own.

    The metric was fitted to these rows, which flatters small votes: so large ones are preferred.
    """
    scored = np.arange(0, len(codes), 1 + len(codes) // _MOST_SCORED)
    typical_class = np.median(np.bincount(codes)[codes])
    sizes = [k for k in _SIZES if k == 1 or k < min(typical_class, len(codes) - 1)]
    if len(sizes) == 1:
        return 1
    distances, found = without(scored, *index.query(embedded[scored], sizes[-1] + 2))
    shares = (vote(distances, codes[found], k, weights, codes.max() + 1) for k in sizes)
    right = np.array([share.argmax(axis=1) == codes[scored] for share in shares], float)
    losses = right[right.mean(axis=1).argmax()] - right
    tolerable = losses.mean(axis=1) <= 2 * losses.std(axis=1) / np.sqrt(len(scored))
    return sizes[np.flatnonzero(tolerable)[-1]]
