"""The fit that ITML, MMC, SDML, LSML and SCML share: tuples, given or drawn, and a descent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.linear import starts
from fastml._model.maps.linear import LinearMap
from fastml._numerics.basis import Basis, by_variance, with_fixed_signs
from fastml._numerics.optimize.solvers import Solution, Steps, Stopping, descend
from fastml._numerics.parameters import ARRAY, AUTO, COUNT, NONE, one_of
from fastml._numerics.scatter import leading
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Tuples, draw_pairs, on_named_rows
from fastml._typing import Array, Rows
from fastml.base import LinearLearner

AS_GOOD_AS_ZERO = 1e-6  # none of these objectives has units
_MOST_DRAWN = 200_000  # pairs of each kind, each of which is an edge of every step


def usual_count(codes: Array) -> int:
    """How many pairs of each kind to draw: the greater of 20 n_classes^2 and 5 for each row."""
    return min(max(20 * len(np.unique(codes)) ** 2, 5 * len(codes)), _MOST_DRAWN)


class Descent(NamedTuple):
    """A solver's points, and the way from one of them to a map of the basis's rows."""

    basis: Basis
    steps: Steps
    factor: Callable[[Array], Array]
    by_column: bool = False  # whether output i belongs to column i, and so must not be rotated

    def run(self, stopping: Stopping) -> Solution:
        """Follow the solver. A first iteration that finds no step still counts."""
        solution = descend(self.steps, stopping, AS_GOOD_AS_ZERO)
        if len(solution.history) == 1 and stopping.max_iter:
            solution.history.append(solution.history[0])
        return solution

    def to_fit(self, solution: Solution, n_components: int | None, **attributes: Any) -> Fit:
        """A solution's map of raw rows, with outputs of falling variance."""
        A = np.ascontiguousarray(self.factor(solution.point))
        if n_components is not None or not self.by_column:
            A = leading(by_variance(self.basis.values, A), n_components or len(A))
        return Fit.of(
            LinearMap(with_fixed_signs(self.basis.to_components(A))), solution, **attributes
        )


class FromTuples(Method, LinearLearner):
    """Learns L from tuples of rows. A subclass writes `_solve`, from `_tuples`."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "n_constraints": AUTO | COUNT,
        "prior": one_of("identity", "covariance") | ARRAY,
    }
    n_constraints: int | str

    def _should_scale(self, survey: Survey, y: Any) -> bool:
        # These would be in the units of X.
        arrays = (getattr(self, name, "") for name in ("prior", "bounds", "bases"))
        has_units = any(map(np.ndim, arrays)) or not isinstance(getattr(self, "balance", ""), str)
        return not has_units and super()._should_scale(survey, y)

    def _count(self, train: TrainingSet) -> int:
        given = self.n_constraints
        return usual_count(train.codes) if isinstance(given, str) else given

    def _draw(self, train: TrainingSet, rng: np.random.RandomState) -> Tuples:
        """The tuples that stand for the classes."""
        return draw_pairs(train.codes, self._count(train), rng)

    def _tuples(self, problem: Problem, rng: np.random.RandomState) -> tuple[Rows, Any]:
        """The rows that matter, and the tuples of them that were given or stand for the classes."""
        X, y = problem.X, problem.y
        starts.count_outputs(self.n_components, "auto", *X.shape)
        if isinstance(y, Labels):
            train = problem.train
            return train.X, self._draw(train, rng)
        rows, tuples = on_named_rows(X, y)
        # With so few rows, the metric must reach beyond their span.
        return (X, y) if rows.shape[0] <= X.shape[1] else (rows, tuples)


def start_in(basis: Basis, X: Rows, earlier: Any) -> Array:
    """The prior's map or, for a warm start, the earlier fit's."""
    if earlier is None:
        return np.eye(basis.values.shape[1])
    A = basis.from_components(starts.resumed(earlier.components_, X, None) / basis.unit)
    values, vectors = np.linalg.eigh(A @ A.T)
    return vectors * np.sqrt(values.clip(1e-14 * values[-1] or 1))
