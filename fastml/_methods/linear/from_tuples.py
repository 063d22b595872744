"""The fit that ITML, MMC, SDML, LSML and SCML share: tuples, given or drawn, and a descent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastml._methods.fitting.early_stopping import EarlyStopping
from fastml._methods.fitting.iterative import Iterative
from fastml._methods.linear import starts
from fastml._methods.linear.frame import Frame
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._numerics.coordinates import by_variance
from fastml._numerics.optimize.solvers import Solution, Steps, descend
from fastml._numerics.parameters import ARRAY, AUTO, COUNT, NONE, one_of
from fastml._numerics.scatter import leading
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels, training_set
from fastml._tasks.tuples import Tuples, draw_pairs, on_named_rows
from fastml._typing import Array, Rows, Seed
from fastml.base import LinearLearner

AS_GOOD_AS_ZERO = 1e-6  # none of these objectives has units
_MOST_DRAWN = 200_000


def usual_count(codes: Array) -> int:
    """How many pairs of each kind to draw: 20 for each pair of classes, and 5 for each row."""
    return min(max(20 * len(np.unique(codes)) ** 2, 5 * len(codes)), _MOST_DRAWN)


class Descent(NamedTuple):
    """A solver's points, and the way from one of them to a map of the frame's rows."""

    frame: Frame
    steps: Steps
    factor: Callable[[Array], Array]
    by_column: bool = False  # whether output i belongs to column i, and so must not be rotated
    # The last word on where the descent ended; it may set fitted attributes.
    finish: Callable[[Solution], Solution] = lambda solution: solution

    def to_map(self, point: Array, n_components: int | None) -> LinearMap:
        """A point's map of raw rows, with outputs of falling variance."""
        A = np.ascontiguousarray(self.factor(point))
        if n_components is not None or not self.by_column:
            A = leading(by_variance(self.frame.values, A), n_components or len(A))
        return self.frame.to_map(A)


class FromTuples(EarlyStopping, Iterative, LinearLearner):
    """Learns L from tuples of rows. A subclass writes `_descent`."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "n_constraints": AUTO | COUNT,
        "prior": one_of("identity", "covariance") | ARRAY,
    }
    n_components: int | None
    n_constraints: int | str
    random_state: Seed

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

    def _descent(self, X: Rows, tuples: Any, rng: np.random.RandomState) -> Descent:
        raise NotImplementedError

    def _start(self, frame: Frame, X: Rows) -> Array:
        """The prior's map or, for a warm start, the earlier fit's."""
        if not hasattr(self, "_map_"):
            return np.eye(frame.values.shape[1])
        A = frame.from_components(starts.resumed(self.components_, X, None) / frame.unit)
        values, vectors = np.linalg.eigh(A @ A.T)
        return vectors * np.sqrt(values.clip(1e-14 * values[-1] or 1))

    def learn_map(self, X: Rows, y: Labels | Tuples) -> LinearMap:
        starts.count_outputs(self.n_components, "auto", *X.shape)
        rng = check_random_state(self.random_state)
        if not isinstance(y, Labels):
            rows, tuples = on_named_rows(X, y)
            if rows.shape[0] <= X.shape[1]:  # the metric must reach beyond these few rows' span
                rows, tuples = X, y
            return self._descend(self._descent(rows, tuples, rng))
        train = training_set(X, y, getattr(self, "n_neighbors", 0))
        return self._descend(self._descent(train.X, self._draw(train, rng), rng))

    def _learn_plain(self, X: Rows, y: Any, plain: Map) -> Map:
        self.learn_map(X, y)
        return plain

    def _descend(self, descent: Descent) -> LinearMap:
        with self._stopping() as stopping:
            solution = descent.finish(descend(descent.steps, stopping, AS_GOOD_AS_ZERO))
        if len(solution.history) == 1 and self.max_iter:  # the first iteration found no step
            solution.history.append(solution.history[0])
        self._record(solution, solution.history[-1])
        return descent.to_map(solution.point, self.n_components)
