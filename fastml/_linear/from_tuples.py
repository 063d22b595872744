"""The fit that ITML, MMC, SDML, LSML and SCML share: tuples, given or drawn, and a descent."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastml._data.parameters import ARRAY, AUTO, BOOLEAN, COUNT, NONE, one_of
from fastml._data.supervision import Labels, training_set
from fastml._data.training import TrainingSet
from fastml._data.tuples import Tuples, draw_pairs, on_named_rows
from fastml._iterative import Iterative
from fastml._linear import starts
from fastml._linear.coordinates import by_variance
from fastml._linear.frame import Frame
from fastml._linear.scatter import leading
from fastml._maps.linear import LinearMap
from fastml._maps.scaler import Scaler
from fastml._optimize.early_stopping import accuracy_lost, best_iteration
from fastml._optimize.solvers import Lazy, Solution, Steps, Stopping, descend
from fastml._runtime.notices import warn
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


class FromTuples(Iterative, LinearLearner):
    """Learns L from tuples of rows. A subclass writes `_descent`."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "n_constraints": AUTO | COUNT,
        "prior": one_of("identity", "covariance") | ARRAY,
        "standardize": BOOLEAN,
        "early_stopping": BOOLEAN,
    }
    n_components: int | None
    n_constraints: int | str
    standardize: bool
    early_stopping: bool
    random_state: Seed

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
        rng, length = check_random_state(self.random_state), None
        with self._stopping() as stopping:
            if isinstance(y, Labels):
                train = training_set(X, y, getattr(self, "n_neighbors", 0))
                X, tuples = train.X, self._draw(train, rng)
                if self.early_stopping:
                    length = self._best_length(train, stopping, rng)
            elif self.early_stopping:
                raise ValueError(f"early_stopping needs classes, not {type(y).__name__}.")
            else:
                X, tuples = on_named_rows(X, y)
            descent = self._descent(X, tuples, rng)
            steps = descent.steps if length is None else islice(descent.steps, length + 1)
            solution = descent.finish(descend(steps, stopping, AS_GOOD_AS_ZERO))
        if len(solution.history) == 1 and self.max_iter and length != 0:
            solution.history.append(solution.history[0])  # the first iteration found no step
        self._record(solution, solution.history[-1])
        if length == 0:
            return self._keep_plain(descent, X)
        fitted = descent.to_map(solution.point, self.n_components)
        if isinstance(y, Labels) and length is None and self.n_components is None:
            self._warn_of_collapse(fitted, train)
        return fitted

    def _warn_of_collapse(self, fitted: LinearMap, train: TrainingSet) -> None:
        X = train.X.astype(np.float64, copy=False)
        plain = Scaler.for_setting(X, self.standardize).transform(X)
        if lost := accuracy_lost(fitted.transform(X), plain, train.codes):
            warn(
                f"Under {type(self).__name__}'s metric, the training rows' neighbours are "
                f"{100 * lost:.0f} points less accurate than under the plain one. Set "
                "early_stopping=True to keep the better of the two."
            )

    def _best_length(
        self, train: TrainingSet, stopping: Stopping, rng: np.random.RandomState
    ) -> int:
        X = train.X.astype(np.float64, copy=False)

        def rehearse(rows: Array, rule: Stopping) -> None:
            part = train.subset(rows)
            descent = self._descent(part.X, self._draw(part, rng), rng)

            def monitor(iteration: int, value: float, point: Lazy) -> bool:
                fitted = descent.to_map(point(), self.n_components)
                return rule.monitor(iteration, value, lambda: fitted.transform(X))

            descend(descent.steps, replace(rule, monitor=monitor), AS_GOOD_AS_ZERO)

        plain = self._plain_map(X, by_column=False).transform(X)
        return best_iteration(rehearse, plain, train.codes, stopping, rng.randint(2**31 - 1))

    def _plain_map(self, X: Rows, *, by_column: bool) -> LinearMap:
        frame = Frame.of(X, standardize=self.standardize, by_column=by_column)
        plain = Descent(frame, iter(()), lambda A: A * frame.unit, by_column)
        return plain.to_map(np.eye(frame.values.shape[1]), self.n_components)

    def _keep_plain(self, descent: Descent, X: Rows) -> LinearMap:
        """The map of a fit that held-out rows have advised against."""
        return self._plain_map(X, by_column=descent.by_column)
