"""What a method's solver is given, and what it returns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastml._methods.fitting.overfitting import Agreement
from fastml._model.maps.map import Map
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._typing import Rows


@dataclass(frozen=True)
class Problem:
    """Checked rows, what is known of them, and how a solver should start and stop."""

    X: Rows
    y: Any
    earlier: Any = None  # for a warm start, the learner as its earlier fit left it
    stopping: Stopping = field(default_factory=lambda: Stopping(max_iter=0, tol=0.0))


@dataclass(frozen=True)
class Fit:
    """A map, and the fitted attributes that go with it."""

    map: Map
    attributes: dict[str, Any] = field(default_factory=dict)
    status: str = "converged"  # or why the solver stopped short: "max_iter" or "stopped"
    agreement: Agreement | None = None  # if the solve has measured it anyway
    is_centred: bool = False

    @classmethod
    def of(cls, fitted: Map, solution: Solution, **attributes: Any) -> Self:
        """The fit of a solver, whose last value must be the exact objective."""
        record = {
            "objective_": float(solution.history[-1]),
            "objective_history_": np.array(solution.history),
            "n_iter_": len(solution.history) - 1,
            "converged_": solution.status == "converged",
        }
        return cls(fitted, record | attributes, solution.status)

    def with_attributes(self, **attributes: Any) -> Self:
        """A copy, with more attributes or other values of some."""
        return replace(self, attributes=self.attributes | attributes)
