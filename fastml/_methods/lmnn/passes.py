"""LMNN's map as it moves from pass to pass, for `LMNN` and `FBLMNN` to steer."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import population_record
from fastml._methods.linear.problem import Penalty
from fastml._methods.lmnn import outputs
from fastml._methods.lmnn.impostors import LEAST_SLOTS, ImpostorSearch, balanced_scale
from fastml._methods.lmnn.population import (
    Neighborhoods,
    Weigh,
    neighborhoods_among,
    population_objective,
)
from fastml._methods.lmnn.rounds import Pass
from fastml._methods.lmnn.whitening import Whitening
from fastml._model.maps.linear import LinearMap
from fastml._numerics.optimize.solvers import Solution
from fastml._numerics.optimize.triplets import EDGE_BYTES, LISTED_EDGE_BYTES
from fastml._numerics.population import Population
from fastml._numerics.products import embed
from fastml._numerics.scaling import scale_columns
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.streamed import Space
from fastml._typing import Array, Rows

if TYPE_CHECKING:
    from fastml._methods.lmnn.estimator import LMNN

# The best scale is at a corner of the hinge, from which minus the gradient may lead uphill.
_OFF_CORNER = 0.95
_LONG_DESCENT = 200  # iterations, within which most fits converge
# Of `tol`, for a pass that only picks the next one's triplets. On ten sets this took a quarter off
# the time, and left the accuracy and the last objective level.
_ROUGHER = 30


def triplet_bytes(lmnn: "LMNN", n_rows: int) -> float:
    """The memory that the targets and the impostors of so many rows take."""
    held = min(lmnn.max_impostors + LEAST_SLOTS * n_rows, n_rows**2)
    listed = 2 * lmnn.n_neighbors + (lmnn.n_impostors or 0)
    return LISTED_EDGE_BYTES * n_rows * listed + (0 if lmnn.n_impostors else EDGE_BYTES * held)


class Outcome(NamedTuple):
    """One pass's solution and triplets, and the A that picked those, unless it was the first."""

    solution: Solution
    near: Neighborhoods
    picked_by: Array | None


class Passes:
    """The training rows, and the metric that the passes so far have learned from them."""

    def __init__(self, lmnn: "LMNN", problem: Problem) -> None:
        self.lmnn, self.loss = lmnn, lmnn._loss()
        self.train, self.n_listed = problem.train, lmnn._listed_impostors()
        X, codes, memory = self.train.X, self.train.codes, triplet_bytes(lmnn, len(self.train))
        self.linear = lmnn._linear_problem(X, codes, lmnn.init, problem.earlier, memory)
        self.stopping = self.linear.showing_maps(problem.stopping)
        self.classes = ClassSearch.of(self.train)
        self.point: Array | None = None  # A, once a pass has run
        self.outcomes: list[Outcome] = []
        self.penalty: Penalty | None = None
        self.may_freeze = not (lmnn.penalty or self.n_listed)

    def points(self) -> Rows:
        """The rows under the metric so far, which at first is the plain one."""
        return self.linear.X if self.point is None else embed(self.linear.values, self.point)

    def minimize(
        self, targets: Array, weights: Array, impostors: Array, is_rough: bool = False
    ) -> Solution:
        """Run one pass, with every impostor unless `n_impostors` limits it to those listed."""
        whitening, n_listed = Whitening(self.linear.values, targets), self.n_listed
        start = self._start(whitening, targets) if self.point is None else self.point
        stopping = self.stopping.looser(_ROUGHER) if is_rough else self.stopping
        descent = Pass(whitening, targets, start, stopping, self.penalty, self.may_freeze)
        if n_listed:
            solution = descent.with_fixed_impostors(impostors[:, :n_listed], weights, self.loss)
        else:
            budget = self.lmnn.max_impostors
            search = ImpostorSearch(self.classes, targets, weights, self.loss, budget)
            solution = descent.with_all_impostors(search)
        near = Neighborhoods(targets, weights, impostors)
        self.outcomes.append(Outcome(solution, near, self.point))
        self.point = solution.point
        return solution

    def to_fit(self, weigh: Weigh, n_passes: int | None = None) -> Fit:
        """The map after so many passes or all, with its targets in the user's order of rows."""
        train, outcomes = self.train, self.outcomes[:n_passes]
        solution, near, _ = outcomes[-1]
        fit = Fit.of(
            LinearMap(self.linear.components(solution.point)),
            solution,
            objective_error_=0.0,
            pass_histories_=[np.array(each.solution.history) for each in outcomes],
            targets_=train.for_each_input_row(np.append(train.origin, -1)[near.targets], -1),
            target_weights_=train.for_each_input_row(near.weights / train.copies[:, None], 0.0),
        )
        return replace(
            fit,
            with_fewer_passes=[partial(self.to_fit, weigh, n) for n in range(1, len(outcomes))],
            describe=partial(self._describe, outcomes[-1], weigh),
        )

    def _describe(self, outcome: Outcome, weigh: Weigh, population: Population) -> dict[str, Any]:
        """The targets and the objective of all the rows that these were a sample of."""
        solution, near, picked_by = outcome
        rows, share = population.evaluated_rows(), len(population) / len(self.train)
        space: Space = partial(scale_columns, factors=self.linear.factors)
        if picked_by is not None:
            space = LinearMap(self.linear.components(picked_by)).transform
        counts = near.targets.shape[1], near.impostors.shape[1]
        near = neighborhoods_among(population, rows, space, counts, weigh)
        L = self.linear.components(solution.point)
        value, error = population_objective(population, rows, near, L, self.loss, self.n_listed)
        value += share * self.penalty(solution.point)[0] if self.penalty else 0.0
        by_copy = near.weights / population.copies[rows, None]
        return population_record(solution, share, value, error) | {
            "targets_": population.for_each_input_row(rows, near.targets, -1),
            "target_weights_": population.for_each_input_row(rows, by_copy, 0.0),
        }

    def _start(self, whitening: Whitening, targets: Array) -> Array:
        """The first pass's start, at a scale that suits the margin. It sets the penalty too."""
        linear = self.linear

        def scale_of(A: Array) -> float:
            return balanced_scale(embed(linear.values, A), self.classes, targets, self.loss)

        self.penalty = linear.penalty(self.lmnn.penalty * self.train.weights.sum(), scale_of)
        if linear.start_is_given:
            return self.penalty.aligned(linear.start) if self.penalty else linear.start
        if self.penalty:
            return self.penalty.origin
        start = linear.start_near_plain() if linear.start_is_free else linear.start
        start, n_classes = whitening.shrink_outliers(start), self.classes.codes[-1] + 1
        # A short descent should stay near the plain metric, so it keeps the identity.
        if self.may_freeze and linear.start_is_free and self.stopping.max_iter >= _LONG_DESCENT:
            W = outputs.low_rank_start(whitening, start.shape[1], n_classes)
            start = start if W is None else whitening.to_map(W)
        return start * (_OFF_CORNER * scale_of(start))
