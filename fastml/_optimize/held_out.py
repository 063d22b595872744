"""Judging candidate metrics by the neighbours of rows that their fits did not see.

The plain metric is always the first candidate, and wins unless another is clearly better.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._core import search
from fastml._runtime.memory import pieces
from fastml._runtime.threads import active_threads
from fastml._search.distances import sparse_squared_distances
from fastml._search.index import Index, RowIndex, without
from fastml._typing import Array, Rows

_VOTERS = 5
_DEPTH = 50  # the most neighbours that a row's average precision reads
_MOST_QUERIES = 2000
# A fit that memorizes draws each class of its own rows together, which raises the precision of
# a search among them whatever happens to new rows. So there precision only settles close calls.
_PRECISION_AMONG_FITTED_ROWS = 0.05


class Split(NamedTuple):
    """Rising row numbers to fit and to judge by, and whether the latter are whole classes."""

    fitted: Array
    held: Array
    by_class: bool


def _deal(codes: Array, seed: int, generalize: str, n_folds: int, most: int) -> list[Split]:
    """Deal rows, or classes, into folds. A row with no classmate cannot be judged."""
    rng, sizes = np.random.default_rng(seed), np.bincount(codes)
    classes = rng.permutation(np.flatnonzero(sizes > 1))
    place = np.full(len(sizes), -1)
    place[classes] = np.arange(len(classes))
    rows = rng.permutation(np.flatnonzero(place[codes] >= 0))
    by_class = generalize == "classes" and len(classes) >= 4
    if by_class:  # a search needs two classes, and so does a fit
        n_folds = min(n_folds, len(classes) // 2)
        hands = [rows[place[codes[rows]] % n_folds == fold] for fold in range(n_folds)]
    else:  # a class's rows go to successive folds, so none takes them all
        rows = rows[np.argsort(place[codes[rows]], kind="stable")]
        hands = [rng.permutation(rows[fold::n_folds])[:most] for fold in range(n_folds)]
    everyone = np.arange(len(codes))
    splits = [Split(np.delete(everyone, held), np.sort(held), by_class) for held in hands]
    return [s for s in splits if len(s.held) and np.bincount(codes[s.fitted]).max() > 1]


def split_off(
    codes: Array, seed: int, generalize: str = "rows", share: float = 0.25, most: int = 2000
) -> Split | None:
    """Hold out a share of the rows, up to `most`, or of the classes; None if none can be spared."""
    return next(iter(_deal(codes, seed, generalize, max(2, round(1 / share)), most)), None)


def folds(codes: Array, seed: int, generalize: str = "rows", enough: int = 500) -> list[Split]:
    """As few of four folds as hold out `enough` rows between them."""
    splits = _deal(codes, seed, generalize, 4, _MOST_QUERIES)
    return splits[: 1 + np.searchsorted(np.cumsum([len(s.held) for s in splits]), enough)]


class Scores(NamedTuple):
    """For each held-out row: whether its neighbours' vote is right, and its average precision."""

    right: Array
    precisions: Array
    weights: Array
    by_class: bool

    @property
    def accuracy(self) -> float:
        """The share of rows whose vote is right."""
        return float(np.average(self.right, weights=self.weights))

    @property
    def precision(self) -> float:
        """MAP@R."""
        return float(np.average(self.precisions, weights=self.weights))

    @property
    def merits(self) -> Array:
        """Both in one number for each row."""
        return self.right + (1 if self.by_class else _PRECISION_AMONG_FITTED_ROWS) * self.precisions


def average_precisions(hits: Array, n_relevant: Array) -> Array:
    """Each query's AP@R, from whether each of its nearest rows is one of its R relevant ones."""
    ranks = np.arange(1, hits.shape[1] + 1)
    counted = hits & (ranks <= n_relevant[:, None])
    return (counted * (counted.cumsum(axis=1) / ranks)).sum(axis=1) / n_relevant


def nearest_sparse(rows: Rows, queries: Rows, k: int) -> tuple[Array, Array]:
    """The k nearest rows to each query where either is sparse: distances, then indices."""
    ids = np.arange(rows.shape[0], dtype=np.int64)
    parts = [
        search.least(sparse_squared_distances(queries[piece], rows), ids, k, active_threads())
        for piece in pieces(queries.shape[0], len(ids))
    ]
    squared, found = map(np.vstack, zip(*parts, strict=True))
    return np.sqrt(squared), found


class Judge:
    """Scores embeddings. Held-out rows search all the others; held-out classes, one another."""

    def __init__(self, codes: Array, split: Split, weights: Array | None = None) -> None:
        self.split = split
        self.searched = split.held if split.by_class else slice(None)
        self.codes = codes[self.searched]
        queries = np.arange(len(split.held)) if split.by_class else split.held
        self.queries = queries[:: 1 + (len(queries) - 1) // _MOST_QUERIES]
        weights = np.ones(len(codes)) if weights is None else weights
        self.weights = weights[self.searched][self.queries]
        classmates = np.bincount(self.codes)[self.codes[self.queries]] - 1
        self.n_relevant = np.minimum(classmates, _DEPTH)
        self.n_voters = 1 if split.by_class else int(min(_VOTERS, np.median(classmates)))

    def __call__(self, Z: Rows, index: Callable[[Array], Index] = RowIndex) -> Scores:
        """Score Z, which embeds all the rows, by the search that `index` builds."""
        Z = Z[self.searched]
        query = partial(nearest_sparse, Z) if sparse.issparse(Z) else index(Z).query
        k = min(max(self.n_relevant.max(), self.n_voters + 1) + 1, len(self.codes))
        distances, found = without(self.queries, *query(Z[self.queries], int(k)))
        near, wanted = self.codes[found], self.codes[self.queries]
        # Votes fall to 0 at the first row left out; each voter then counts its class's votes.
        voters = near[:, : self.n_voters]
        edge = distances[:, : self.n_voters + 1].max(axis=1, keepdims=True)
        votes = edge - distances[:, : self.n_voters]
        votes[~votes.any(axis=1)] = 1
        totals = ((voters[:, :, None] == voters[:, None, :]) * votes[:, None, :]).sum(axis=2)
        right = voters[np.arange(len(voters)), totals.argmax(axis=1)] == wanted
        precisions = average_precisions(near == wanted[:, None], self.n_relevant)
        return Scores(right.astype(float), precisions, self.weights, self.split.by_class)


def pooled(scores: Sequence[Scores]) -> Scores:
    """One candidate's scores on several folds, as one."""
    right, precisions, weights = (np.concatenate([s[part] for s in scores]) for part in range(3))
    return Scores(right, precisions, weights, scores[0].by_class)


def mean_and_error(values: Array, weights: Array) -> tuple[float, float]:
    """A weighted mean, and its standard error."""
    shares = weights / weights.sum()
    mean = (shares * values).sum()
    return float(mean), float(np.sqrt(((shares * (values - mean)) ** 2).sum()))


def gain(scores: Scores, plain: Scores) -> float:
    """How much better a candidate is than the plain metric: 0 unless by a standard error."""
    mean, error = mean_and_error(scores.merits - plain.merits, plain.weights)
    rise, rise_error = mean_and_error(scores.right - plain.right, plain.weights)
    return mean if mean > error and rise >= -rise_error * scores.by_class else 0.0


def choose(candidates: Sequence[Scores]) -> int:
    """The position of the best candidate. The first is the plain metric; ties go to the earlier."""
    return int(np.argmax([gain(scores, candidates[0]) for scores in candidates]))


class Best:
    """The best of a solver's passes so far. Its `payload` is None while the plain metric leads."""

    def __init__(self, plain: Scores, patience: int = 3) -> None:
        self.plain = self.scores = plain
        self.payload: Any = None
        self.patience, self.idle, self.record = patience, 0, -np.inf

    def offer(self, scores: Scores, payload: Any) -> bool:
        """Take a pass, and say whether `patience` in a row have brought no progress."""
        if gain(scores, self.plain) > gain(self.scores, self.plain):
            self.scores, self.payload = scores, payload
        # A solver may start below the plain metric, so progress is against its own passes.
        merit = np.average(scores.merits, weights=scores.weights)
        self.idle = 0 if merit > self.record else self.idle + 1
        self.record = max(self.record, merit)
        return self.idle >= self.patience
