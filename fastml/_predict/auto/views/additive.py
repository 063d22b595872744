"""A sum of one piecewise-linear curve for each column, fitted so that near rows share a target.

The loss is that of ModernNCA (Ye et al., 2025) for classes, and of kernel regression for values.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._core.rows import running_sums
from fastml._model.maps.composite import EncodedMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.ramps import Ramps
from fastml._numerics.optimize.softmax import Sample, softmax_terms
from fastml._numerics.optimize.stochastic import Adam, falling_rates
from fastml._numerics.products import Features
from fastml._numerics.scaling import stacked
from fastml._predict.auto.views.view import MOST_ALL_HELD, Variants, ViewLearner, ViewProblem
from fastml._typing import Array

_WIDTH = 32
_ROWS_PER_RAMP, _FEWEST_RAMPS, _MOST_RAMPS, _RAMPS_IN_ALL = 150, 8, 256, 2048
_STEPS_PER_ROOT = 7  # of the number of rows
_CANDIDATES, _STEPS_PER_BATCH = 1024, 4
_RATE, _DECAY = 0.08, 0.05
_USUAL_COLUMNS = 16  # with more, every step is shortened to move a row as far
_ROWS_FOR_VARIANCE = 2000
# On wider rows, a whole fit that is not chosen adds about a third to the default's time.
_WIDEST_UNTRIED, _SKETCH_EFFORT = 256, 0.15


def _learn(problem: ViewProblem, effort: float = 1.0) -> Variants:
    """The map, from batches whose cost does not depend on the number of rows."""
    X, task, rng = problem.X, problem.task, np.random.RandomState(problem.seed)
    most_each = int(np.clip(len(X) // _ROWS_PER_RAMP, _FEWEST_RAMPS, _MOST_RAMPS))
    ramps = Ramps.over_quantiles(X, most_each, _RAMPS_IN_ALL)
    knots, loss = _Knots.of(ramps), "log_share" if task.n_classes else "squared_error"
    variance = ramps.transform(X[:_ROWS_FOR_VARIANCE]).var(axis=0).sum() or 1.0
    start = rng.standard_normal((ramps.n_outputs, _WIDTH)) * 0.5 / np.sqrt(variance)
    optimizer = Adam(start.astype(np.float32), rng.randint(2**31))
    n_steps = int(effort * _STEPS_PER_ROOT * np.sqrt(len(X)))
    rates = falling_rates(_RATE * min(1, (_USUAL_COLUMNS / variance) ** 0.5), n_steps)
    batches = _batches(knots.interpolation(X), optimizer.rng)
    for rate, (rows, features, own) in zip(rates, batches, strict=False):
        Z, weights = features.embed(knots.values(optimizer.point)), task.capped_weights[rows]
        targets = task.values[rows]
        if targets.ndim == 2:  # under random signs, the outputs' squared errors add up on average
            targets = targets @ rng.choice([-1.0, 1.0], task.n_outputs)
        queries = Sample(Z[own], targets[own], weights[own] / len(own))
        batch = Sample(Z, targets, weights)
        _, by_queries, dZ = softmax_terms(loss, queries, batch, own=own, squared=False)
        dZ[own] += by_queries
        optimizer.step(knots.gradient_by_ramps(features.gather(dZ)), rate)
        optimizer.point *= np.float32(1 - _DECAY * rate)
    fitted = EncodedMap(ramps, LinearMap(optimizer.point.astype(np.float64).T))
    return {"a curve for each column": lambda: fitted}


def _batches(
    H: sparse.csr_array, rng: np.random.Generator
) -> Iterator[tuple[Array, Features, Array]]:
    """Random rows, their features, and the queries' places among them: each part in turn."""
    while True:
        rows = rng.choice(H.shape[0], min(H.shape[0], _CANDIDATES), replace=False)
        features = Features(H[rows])
        for own in np.array_split(np.arange(len(rows)), _STEPS_PER_BATCH):
            yield rows, features, own


class _Knots(NamedTuple):
    """The curves by their values at the ramps' tops, between two of which each cell lies.

    A step then costs the same however many ramps there are. Adam still moves the ramps' slopes,
    which keeps the curves smooth.
    """

    ramps: Ramps
    heights: Array

    @classmethod
    def of(cls, ramps: Ramps) -> "_Knots":
        heights = ((ramps.highs - ramps.lows) * ramps.slopes).astype(np.float32)[:, None]
        return cls(ramps, heights)

    def values(self, A: Array) -> Array:
        """The curves at the knots, for the ramps' coefficients A."""
        return running_sums(self.heights * A, self.ramps.columns, backwards=False)

    def gradient_by_ramps(self, by_values: Array) -> Array:
        """The transpose of `values`. It overwrites its argument."""
        return self.heights * running_sums(by_values, self.ramps.columns, backwards=True)

    def interpolation(self, X: Array) -> sparse.csr_array:
        """The sparse H for which H @ values(A) is ramps(X) @ A."""
        lows, highs = self.ramps.lows, self.ramps.highs
        used, starts, counts = np.unique(self.ramps.columns, return_index=True, return_counts=True)
        blocks = []
        for piece in pieces(len(X), 4 * len(starts)):
            cells = X[piece][:, used]
            ramp = np.column_stack(
                [
                    start + np.searchsorted(highs[start : start + count - 1], column)
                    for start, count, column in zip(starts, counts, cells.T, strict=True)
                ]
            )
            risen = ((cells - lows[ramp]) / np.maximum(highs - lows, 1e-300)[ramp]).clip(0, 1)
            shares = np.dstack([(1 - risen) * (ramp > starts), risen]).astype(np.float32)
            knots = np.dstack([np.maximum(ramp - 1, 0), ramp]).astype(np.int32)
            row_starts = np.arange(0, shares.size + 1, 2 * len(starts), dtype=np.int32)
            block = sparse.csr_array(
                (shares.ravel(), knots.ravel(), row_starts), (len(cells), len(lows))
            )
            block.eliminate_zeros()
            blocks.append(block)
        return stacked(blocks)


def _suits(problem: ViewProblem) -> bool:
    """Fewer rows are all anchors of the kernels, which leave these curves nothing to add."""
    has_rows = problem.task.known_targets is not None and len(problem.task) > MOST_ALL_HELD
    return has_rows and not problem.is_sparse and problem.X.shape[1] <= _RAMPS_IN_ALL


def _sketch(problem: ViewProblem) -> ViewLearner | None:
    is_slow = problem.X.shape[1] > _WIDEST_UNTRIED
    return ViewLearner(partial(_learn, effort=_SKETCH_EFFORT), _suits) if is_slow else None


CANDIDATE = ViewLearner(_learn, _suits, sketch=_sketch)
