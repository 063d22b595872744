"""Adam, for losses that are estimated on a new batch at each step."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml._core.adam import update
from fastml._core.threads import active_threads
from fastml._numerics.optimize.solvers import Steps
from fastml._typing import Array

# The value and the gradient at a point, on a batch drawn with the generator.
SampledObjective: TypeAlias = Callable[[Array, np.random.Generator], tuple[float, Array]]


class Adam:
    """A point, and all that is needed to go on from it: a stream keeps one between batches."""

    def __init__(self, point: Array, seed: int) -> None:
        self.point = np.array(point, order="C")
        self.mean, self.square = np.zeros_like(self.point), np.zeros_like(self.point)
        self.n_steps = 0
        self.rng = np.random.default_rng(seed)

    def step(self, gradient: Array, rate: float) -> None:
        """Move each coordinate of the point by up to about `rate`, in place."""
        gradient = np.ascontiguousarray(gradient, self.point.dtype)
        self.n_steps += 1
        update(self.point, self.mean, self.square, gradient, rate, self.n_steps, active_threads())

    def run(self, objective: SampledObjective, rates: Array) -> float:
        """Take a step at each rate, and return the mean of the batches' values."""
        total = 0.0
        for rate in rates:
            value, gradient = objective(self.point, self.rng)
            self.step(gradient, rate)
            total += value
        return total / max(len(rates), 1)


def falling_rates(rate: float, n_steps: int) -> Array:
    """Rates for a fit of known length. They fall evenly to 0, which averages the noise away."""
    return np.linspace(rate, 0, n_steps, endpoint=False)


def stream_rates(rate: float, first_step: int, n_steps: int) -> Array:
    """Rates for some steps of a stream, whose length is not known."""
    return rate / np.sqrt(1 + np.arange(first_step, first_step + n_steps) / 100)


def adam(
    objective: SampledObjective, optimizer: Adam, rates: Array, steps_per_iteration: int
) -> Steps:
    """A solver for `descend`. Its values are noisy, so they are no reason to stop early."""
    yield optimizer.point.copy(), objective(optimizer.point, optimizer.rng)[0]
    for first in range(0, len(rates), steps_per_iteration):
        value = optimizer.run(objective, rates[first : first + steps_per_iteration])
        yield optimizer.point.copy(), value
