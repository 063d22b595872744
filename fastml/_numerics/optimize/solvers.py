"""Descent methods, as streams of improving points, and the rule that ends them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._core.lbfgs import Curvature, advance, inner
from fastml._numerics.optimize.objective import Objective
from fastml._typing import Array

# The start, then one (point, value) for each iteration. It ends when no step helps.
Steps: TypeAlias = Iterator[tuple[Array, float]]
Lazy: TypeAlias = Callable[[], Array]
# Called after each iteration with its number, its value and a way to its point; True stops.
Monitor: TypeAlias = Callable[[int, float, Lazy], bool]

DEPTH = 8  # L-BFGS's pairs; each costs two more passes over the variable in a step
LBFGS_COPIES = 4 * DEPTH + 2  # arrays like the variable, with room to project the pairs
WINDOW = 5  # iterations over which progress is judged: one step on a hinge says little


class Solution(NamedTuple):
    """Where a solver stopped, and why."""

    point: Array
    history: list[float]  # the start's value, then one for each iteration
    status: str  # "converged", "max_iter" or "stopped"


@dataclass(frozen=True)
class Stopping:
    """When to end a solve: `tol` bounds the mean relative decrease of an iteration.

    A solve that meets `tol` has converged. While iterations remain, it goes on to tol / `patience`.
    """

    max_iter: int
    tol: float
    monitor: Monitor = lambda iteration, value, point: False
    patience: float = 1.0

    @property
    def dtype(self) -> type:
        """float32, unless it cannot resolve `tol`. A `tol` of 0 asks for no precision."""
        return np.float64 if 0 < self.tol < 1e-6 else np.float32

    def after(self, done: int) -> "Stopping":
        """The rule for a solve that follows so many iterations."""
        return replace(
            self,
            max_iter=self.max_iter - done,
            monitor=lambda iteration, value, point: self.monitor(done + iteration, value, point),
        )


def has_stalled(history: list[float], tol: float, floor: float = 0.0) -> bool:
    """Whether the last few iterations gained less than `tol`, beside at least `floor`."""
    return len(history) > WINDOW and (
        history[-1 - WINDOW] - history[-1] < WINDOW * tol * max(history[-1], floor)
    )


def descend(steps: Steps, stopping: Stopping, floor: float = 0.0) -> Solution:
    """Follow a solver until it stalls. Values under `floor` are as good as 0."""
    point, value = next(steps)
    history, status = [value], "max_iter"
    while len(history) <= stopping.max_iter:
        if (step := next(steps, None)) is None:
            return Solution(point, history, "converged")
        point, value = step
        history.append(value)
        if stopping.monitor(len(history) - 1, value, point.copy):
            return Solution(point, history, "stopped")
        if has_stalled(history, stopping.tol, floor):
            status = "converged"
            if has_stalled(history, stopping.tol / stopping.patience, floor):
                break
    return Solution(point, history, status)


def lbfgs(objective: Objective, x: Array, curvature: Curvature | None = None) -> Steps:
    """L-BFGS with a weak Wolfe line search, which copes with the hinge's corners."""
    curvature = curvature or Curvature(x, DEPTH)
    value, gradient = objective(x)
    yield x, value
    while True:
        direction = curvature.direction(gradient)
        slope = inner(direction, gradient)
        found = None
        if slope < 0:
            step = 1.0 if curvature.count else _first_step(x, -slope)
            found = _line_search(objective, x, value, direction, slope, step)
        if found is not None:
            curvature.record(x, found[0], gradient, found[2])
            x, value, gradient = found
            yield x, value
        elif curvature.count:
            curvature.forget()
        else:
            return


def _first_step(x: Array, squared_gradient: float) -> float:
    """With no curvature to go by, move a tenth of x's length, or of 1 from the origin."""
    return 0.1 * math.sqrt((inner(x, x) or 1.0) / squared_gradient)


def _line_search(
    objective: Objective, x: Array, value: float, direction: Array, slope: float, step: float
) -> tuple[Array, float, Array] | None:
    """A point along `direction` that lowers the value enough and, if it can, flattens the slope."""
    low, high, best = 0.0, math.inf, None
    for attempt in range(20):
        trial = advance(x, step, direction)
        trial_value, gradient = objective(trial)
        trial_slope = inner(direction, gradient)
        if trial_value < value + 1e-4 * step * slope and math.isfinite(trial_slope):
            best, low = (trial, trial_value, gradient), step
            if trial_slope > 0.9 * slope or attempt >= 5:
                break
            step = min(3 * step, (low + high) / 2)
        elif best is None:  # to the least of the parabola through what is known, within reason
            rise = trial_value - value - step * slope
            shrink = -slope * step / (2 * rise) if rise > 0 else 0.1
            high, step = step, step * min(max(shrink, 0.1), 0.5)
        else:
            break
    return best


def subgradient(objective: Objective, x: Array, project: Callable[[Array], Array]) -> Steps:
    """Projected subgradient descent. The step grows after a success and halves until one."""
    value, gradient = objective(x)
    yield x, value
    step = _first_step(x, max(inner(gradient, gradient), 1e-300))
    failures = 0
    while failures < 30:
        trial = project(advance(x, -step, gradient))
        trial_value, trial_gradient = objective(trial)
        if trial_value < value:
            x, value, gradient = trial, trial_value, trial_gradient
            step, failures = 1.2 * step, 0
            yield x, value
        else:
            step, failures = step / 2, failures + 1
