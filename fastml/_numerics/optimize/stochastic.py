"""Adam, for losses that are estimated on a new batch at each step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastml._core.adam import update
from fastml._core.threads import active_threads
from fastml._numerics.optimize.solvers import Steps
from fastml._typing import Array

# The value and the gradient at a point, on a batch drawn with the generator.
SampledObjective: TypeAlias = Callable[[Array, np.random.Generator], tuple[float, Array]]


class Adam:
    """A point, and all that is needed to go on from it: a stream keeps one between batches."""

    def __init__(
        self, point: Array, seed: Any, moments: Array | None = None, n_steps: int = 0
    ) -> None:
        self.point = np.array(point, order="C")
        # The gradient's running mean and mean square.
        self.moments = (
            np.zeros((2, *point.shape), point.dtype) if moments is None else moments.copy()
        )
        self.n_steps, self.rng = n_steps, np.random.default_rng(seed)

    def step(self, gradient: Array, rate: float) -> None:
        """Move each coordinate of the point by up to about `rate`, in place."""
        gradient = np.ascontiguousarray(gradient, self.point.dtype)
        self.n_steps += 1
        mean, square = self.moments
        update(self.point, mean, square, gradient, rate, self.n_steps, active_threads())

    def run(self, objective: SampledObjective, rates: Array) -> float:
        """Take a step at each rate, and return the mean of the batches' values."""
        total = 0.0
        for rate in rates:
            value, gradient = objective(self.point, self.rng)
            self.step(gradient, rate)
            total += value
        return total / max(len(rates), 1)

    def run_on_stream(self, objective: SampledObjective, rate: float, n_steps: int) -> None:
        """Take more steps of a stream. Its length is not known, so the rate falls as a root."""
        steps = np.arange(self.n_steps, self.n_steps + n_steps)
        self.run(objective, rate / np.sqrt(1 + steps / 100))


def falling_rates(rate: float, n_steps: int) -> Array:
    """Rates for a fit of known length. They fall evenly to 0, which averages the noise away."""
    return np.linspace(rate, 0, n_steps, endpoint=False)


def adam(
    objective: SampledObjective, optimizer: Adam, rates: Array, steps_per_iteration: int
) -> Steps:
    """A solver for `descend`. Its values are noisy, so they are no reason to stop early."""
    yield optimizer.point.copy(), objective(optimizer.point, optimizer.rng)[0]
    for first in range(0, len(rates), steps_per_iteration):
        value = optimizer.run(objective, rates[first : first + steps_per_iteration])
        yield optimizer.point.copy(), value
