"""NCA by Adam, on batches of a large pool of rows or of a stream."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from fastml._methods.linear.problem import Penalty
from fastml._model.stored import Shape, Stored
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.softmax import SampledLoss
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.stochastic import (
    Adam,
    SampledObjective,
    adam,
    falling_rates,
)
from fastml._numerics.parameters import NON_NEGATIVE, SIZE
from fastml._numerics.scaling import column_moments, scale_columns
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

POOL = 200_000  # rows that are held in memory to draw batches from
# Of a step: many candidates, so that a query's nearest are like those among all the rows.
_QUERIES, _CANDIDATES = 512, 12_288
_ITERATIONS, _STEPS = 60, 10  # of a whole fit, and in each of those
_RATE = 0.2  # of the start's typical entry


def _sampled(
    values: Rows, train: TrainingSet, n_queries: int, penalty: Penalty | None = None
) -> SampledObjective:
    """A batch's loss, on the scale of all these rows."""
    features, total = values.astype(np.float32), float(train.weights.sum())
    loss = SampledLoss(
        "miss", features, train.codes, train.weights, n_queries, _CANDIDATES, merged=True
    )

    def objective(A: Array, rng: np.random.Generator) -> tuple[float, Array]:
        value, gradient = loss(A, rng)
        extra, slope = penalty(A) if penalty else (0.0, 0.0)
        return total * value + extra, gradient + slope / total

    return objective


def _rate(start: Array) -> float:
    return _RATE * float(np.sqrt(np.mean(start**2)))


def descend_on_batches(
    values: Rows,
    pool: TrainingSet,
    start: Array,
    stopping: Stopping,
    *,
    max_queries: int,
    penalty: Penalty | None,
    seed: int,
) -> Solution:
    """A descent of fixed length, whose rate falls to 0."""
    objective = _sampled(values, pool, min(_QUERIES, max_queries), penalty)
    rates = falling_rates(_rate(start), _STEPS * min(_ITERATIONS, stopping.max_iter))
    steps = adam(objective, Adam(start.astype(np.float32), seed), rates, _STEPS)
    solution = solvers.descend(steps, Stopping(stopping.max_iter, -np.inf, stopping.monitor))
    return solution._replace(point=solution.point.astype(np.float64))


@dataclass(eq=False)
class NCAStream(Stored, tag="nca stream", fields=("factors", "rate", "n_steps", "moments")):
    """What `partial_fit` keeps between batches: the columns' scaling, and Adam's state."""

    factors: Annotated[Array, Shape("d")]
    rate: Annotated[float, NON_NEGATIVE]
    n_steps: Annotated[int, SIZE]
    moments: Annotated[Array, Shape(2, "d", None)]  # Adam's mean and mean square of the gradient

    @classmethod
    def starting_at(cls, L: Array, X: Rows) -> "NCAStream":
        """The state before any step, with the first batch's scaling."""
        spread = column_moments(X)[1]
        factors = 1 / np.where(spread > 1e-300, spread, spread.max() or 1)
        return cls(factors, _rate(L / factors) / 2, 0, np.zeros((2, *L.T.shape), np.float32))

    def after(self, batch: TrainingSet, L: Array, seed: int) -> tuple["NCAStream", Array]:
        """The state and the L after one pass over a batch."""
        X = batch.X.astype(np.float64)
        values = scale_columns(X if sparse.issparse(X) else X - X.mean(axis=0), self.factors)
        start = (L / self.factors).T.astype(np.float32)
        optimizer = Adam(start, seed + self.n_steps, self.moments, self.n_steps)
        n_queries = _QUERIES // 4  # a stream has one pass, so it needs more steps
        n_steps = -(-len(batch) // n_queries)
        optimizer.run_on_stream(_sampled(values, batch, n_queries), self.rate, n_steps)
        state = NCAStream(self.factors, self.rate, optimizer.n_steps, optimizer.moments)
        return state, np.ascontiguousarray(optimizer.point.T * self.factors)
