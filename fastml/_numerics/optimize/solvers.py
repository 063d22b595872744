"""Descent methods, as streams of improving points, and the rule that ends them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._core.descent import WINDOW as WINDOW
from fastml._core.descent import follow
from fastml._core.lbfgs import LBFGS, Curvature, advance, first_step, inner
from fastml._numerics.optimize.objective import Objective
from fastml._typing import Array

# The start, then one (point, value) for each iteration. It ends when no step helps.
Steps: TypeAlias = Iterator[tuple[Array, float]]
Lazy: TypeAlias = Callable[[], Array]
# Called after each iteration with its number, its value and a way to its point; True stops.
Monitor: TypeAlias = Callable[[int, float, Lazy], bool]

DEPTH = 8  # L-BFGS's pairs; each costs two more passes over the variable in a step
LBFGS_COPIES = 4 * DEPTH + 2  # arrays like the variable, with room to project the pairs
_LOOSEST_TOL = 0.015  # a gain for each iteration, below which hardly a neighbour moves


def unwatched(iteration: int, value: float, point: Lazy) -> bool:
    """The monitor that never stops. A solver does not call it, and so need not take the GIL."""
    return False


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
    monitor: Monitor = unwatched
    patience: float = 1.0

    @property
    def dtype(self) -> type:
        """float32, unless it cannot resolve `tol`. A `tol` of 0 asks for no precision."""
        return np.float64 if 0 < self.tol < 1e-6 else np.float32

    def looser(self, factor: float) -> "Stopping":
        """The rule for a solve of which only the neighbours matter."""
        return replace(self, tol=looser_tol(self.tol, factor))

    def after(self, done: int) -> "Stopping":
        """The rule for a solve that follows so many iterations."""

        def monitor(iteration: int, value: float, point: Lazy) -> bool:
            return self.monitor(done + iteration, value, point)

        return replace(self._through(monitor), max_iter=self.max_iter - done)

    def showing(self, shown: Callable[[Array], Array]) -> "Stopping":
        """The rule for a solve in other variables, whose monitor sees `shown(point)`."""

        def monitor(iteration: int, value: float, point: Lazy) -> bool:
            return self.monitor(iteration, value, lambda: shown(point()))

        return self._through(monitor)

    def _through(self, monitor: Monitor) -> "Stopping":
        return self if self.monitor is unwatched else replace(self, monitor=monitor)


def looser_tol(tol: float, factor: float) -> float:
    """So many times `tol`, but not so loose that a solve could end before its neighbours settle."""
    return max(tol, min(factor * tol, _LOOSEST_TOL))


def descend(steps: Steps, stopping: Stopping, floor: float = 0.0) -> Solution:
    """Follow a solver until it stalls. Values under `floor` are as good as 0."""
    monitor = None if stopping.monitor is unwatched else stopping.monitor
    return Solution(*follow(steps, stopping, monitor, floor))


def lbfgs(objective: Objective, x: Array, curvature: Curvature | None = None) -> Steps:
    """L-BFGS from x. It adds to the `curvature` of an earlier solve, if given one."""
    return LBFGS(objective, x, curvature or Curvature(x, DEPTH))


def subgradient(objective: Objective, x: Array, project: Callable[[Array], Array]) -> Steps:
    """Projected subgradient descent. The step grows after a success and halves until one."""
    value, gradient = objective(x)
    yield x, value
    step = first_step(inner(x, x), max(inner(gradient, gradient), 1e-300))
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
