"""What a method's solver is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastml._model.maps.map import Map
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.population import Population
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import training_set
from fastml._typing import Rows


@dataclass(frozen=True)
class Problem:
    """Checked rows, what is known of them, and how a solver should start and stop."""

    X: Rows
    y: Any
    earlier: Any = None  # for a warm start, the learner as its earlier fit left it
    stopping: Stopping = field(default_factory=lambda: Stopping(max_iter=0, tol=0.0))
    arranged: TrainingSet | None = None  # labelled rows in the solvers' order, or a sample of them
    population: Population | None = None  # all the rows, if that is a sample

    @property
    def train(self) -> TrainingSet:
        """The labelled rows to learn from."""
        return training_set(self.X, self.y) if self.arranged is None else self.arranged


@dataclass(frozen=True)
class Fit:
    """A map, and the fitted attributes that go with it."""

    map: Map
    attributes: dict[str, Any] = field(default_factory=dict)
    status: str = "converged"  # or why the solver stopped short: "max_iter" or "stopped"
    is_centred: bool = False
    # The fits that one pass, two passes and so on would have given, short of them all.
    with_fewer_passes: Sequence[Callable[[], "Fit"]] = ()
    # For a fit to a sample: the attributes, such as the objective, that describe all the rows.
    describe: Callable[[Population], dict[str, Any]] | None = None
    n_sampled: int = 0  # the rows of that sample

    @classmethod
    def of(cls, fitted: Map, solution: Solution, **attributes: Any) -> Self:
        """The fit of a solver, whose last value must be the exact objective."""
        record = {
            "n_iter_": len(solution.history) - 1,
            "converged_": solution.status == "converged",
        }
        return cls(fitted, objective_record(solution) | record | attributes, solution.status)

    def with_attributes(self, **attributes: Any) -> Self:
        """A copy, with more attributes or other values of some."""
        return replace(self, attributes=self.attributes | attributes)


def objective_record(solution: Solution) -> dict[str, Any]:
    """The attributes that tell a solution's objective."""
    history = np.array(solution.history)
    return {"objective_": float(history[-1]), "objective_history_": history}
