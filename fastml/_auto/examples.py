"""The distinct rows that a table's metric is learned from, and how its neighbours are scored."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._data.scaling import dense
from fastml._data.supervision import Labels, Values
from fastml._data.training import TrainingSet
from fastml._runtime.memory import pieces
from fastml._search.index import RowIndex, without
from fastml._typing import Array, Rows

_VOTE_SIZES = (1, 3, 8, 20, 50)
_JITTER = 1e-4  # of the range of a column's bulk
_HEAVIEST = 100  # times the median weight
_CLEAR_LEAD = 2  # standard errors


def distinct_rows(X: Rows, weights: Array) -> TrainingSet:
    """Rows merged into weights where they are equal, or differ by a negligible jitter."""
    cells = X if sparse.issparse(X) else _grid_cells(X)
    return TrainingSet.of(cells, np.zeros(len(weights), np.int64), weights, always_merge=True)


def _grid_cells(X: Array) -> Array:
    """Each value's step on a fine grid over its column's bulk. Gaps get a step of their own."""
    cells = np.empty_like(X)
    for piece in pieces(X.shape[1], len(X)):
        columns = X[:, piece].T.astype(np.float64, order="C")
        ranked = np.sort(columns)  # with gaps last
        last = np.maximum(np.count_nonzero(~np.isnan(columns), axis=1) - 1, 0)[:, None]
        low, high = (np.take_along_axis(ranked, at, 1) for at in (last // 20, last - last // 20))
        step = (high / 2 - low / 2) * (2 * _JITTER)
        with np.errstate(all="ignore"):
            steps = np.floor((columns - low) / step + 0.382).clip(-1e7, 1e7)
        steps = np.where(step > 0, steps, columns)
        beyond = np.fmax.reduce(steps, axis=1, initial=0, keepdims=True).clip(max=1e37) * 2 + 1
        cells[:, piece] = np.where(np.isnan(columns), beyond, steps).T
    return cells


def capped_weights(weights: Array) -> Array:
    """Weights to judge by: a few rows that are most of a table must not be all that counts."""
    fifth_heaviest = np.sort(weights)[-min(5, len(weights))]
    return weights.clip(max=min(fifth_heaviest, _HEAVIEST * np.median(weights)))


@dataclass
class Examples:
    """Distinct rows in a random order, so that the last few are a fair sample to hold out.

    Copies are merged, or a held-out row would find itself among the others.
    """

    X: Array
    targets: Rows  # each row's class shares as CSR, or its standardized mean value (n, 1)
    weights: Array  # their mean is 1
    origin: Array  # each row's number in the given X

    @classmethod
    def of(cls, X: Array, y: Labels | Values, rng: np.random.RandomState) -> Self:
        """Merge and shuffle some rows. Their order as given decides nothing."""
        merged = distinct_rows(X, y.weights)
        n, kept = len(merged), np.flatnonzero(y.weights)
        group = merged.position[kept]
        shares = y.weights[kept] / merged.weights[group]
        if isinstance(y, Labels):
            targets = sparse.csr_array((shares, (group, y.codes[kept])), (n, len(y.classes)))
        else:
            mean, spread = value_moments(y)
            targets = np.bincount(group, shares * (y.values[kept] - mean) / spread)[:, None]
        weights = capped_weights(merged.weights)
        order = rng.permutation(n)
        origin = merged.origin[order]
        return cls(X[origin], targets[order], weights[order] / weights.mean(), origin)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice | Array) -> Self:
        parts = self.X, self.targets, self.weights, self.origin
        return type(self)(*(part[rows] for part in parts))

    def with_rows(self, X: Array) -> Self:
        """The same examples, described by other columns."""
        return replace(self, X=X)

    @property
    def of_classes(self) -> bool:
        """Whether the targets are class shares."""
        return sparse.issparse(self.targets)


def value_moments(y: Values) -> tuple[float, float]:
    """The mean and the spread by which real targets are standardized."""
    size = np.abs(y.values).max() or 1.0
    mean = np.average(y.values / size, weights=y.weights)
    variance = np.average((y.values / size - mean) ** 2, weights=y.weights)
    return float(mean * size), float(np.sqrt(variance) * size or 1.0)


class Verdict(NamedTuple):
    """How well the neighbours of held-out rows predicted them, at the best size of vote."""

    errors: Array  # each row's weighted squared error
    score: float  # accuracy or R²

    def is_clearly_better(self, other: "Verdict") -> bool:
        """Whether its error is lower by more than chance allows."""
        gains = other.errors - self.errors
        return bool(gains.mean() > _CLEAR_LEAD * gains.std() / np.sqrt(len(gains)))


class Trial(NamedTuple):
    """All rows' points under a metric that has not seen the targets of the `held` rows."""

    points: Array
    held: Array
    queries: Array  # the held rows' points, as they would be for new rows


def judge(examples: Examples, trials: list[Trial]) -> Verdict:
    """Let each held row's neighbours, among all the other rows, vote on its target."""
    n = len(examples)
    if not (sizes := [size for size in _VOTE_SIZES if size < n]):  # all rows are equal
        return Verdict(np.zeros(1), float(examples.targets.max() * examples.of_classes))
    found = np.vstack([_neighbors(trial, sizes[-1]) for trial in trials])
    held = examples[np.concatenate([trial.held for trial in trials])]
    truth, verdicts = dense(held.targets), []
    for size in sizes:
        voters = found[:, :size]
        votes = examples.weights[voters] / examples.weights[voters].sum(axis=1, keepdims=True)
        starts = np.arange(0, voters.size + 1, size)
        ballots = sparse.csr_array((votes.ravel(), voters.ravel(), starts), (len(held), n))
        guesses = dense(ballots @ examples.targets)
        errors = held.weights * ((guesses - truth) ** 2).sum(axis=1)
        if examples.of_classes:
            right = truth[np.arange(len(held)), guesses.argmax(axis=1)]
            score = np.average(right, weights=held.weights)
        else:
            total = (
                held.weights @ (truth[:, 0] - np.average(truth[:, 0], weights=held.weights)) ** 2
            )
            score = 1 - errors.sum() / total if total else 0.0
        verdicts.append(Verdict(errors, float(score)))
    return min(verdicts, key=lambda verdict: verdict.errors.sum())


def _neighbors(trial: Trial, k: int) -> Array:
    return without(trial.held, *RowIndex(trial.points).query(trial.queries, k + 1))[1]
