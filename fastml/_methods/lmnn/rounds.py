"""One pass of LMNN: L-BFGS on a working set, judged by exact searches."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._core import pairwise
from fastml._core.graph import TripletGraph
from fastml._core.lbfgs import LBFGS, Curvature, inner
from fastml._core.threads import active_threads
from fastml._methods.linear.problem import Penalty
from fastml._methods.lmnn import outputs
from fastml._methods.lmnn.impostors import ImpostorSearch, Violations
from fastml._methods.lmnn.whitening import Whitening
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.objective import Objective, TripletObjective, penalized
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss, fixed_graph
from fastml._numerics.products import Features, embed
from fastml._typing import Array, Rows

# The trust region, as a share of the map's length. Within the first, a working set misses a few
# percent of the loss. Within the widest, the map cannot shrink to nothing.
FIRST_RADIUS, WIDEST_RADIUS = 0.4, 0.8
# A round lasts at most as long as all before it, or so many iterations: few if outputs may die out
# and be frozen between rounds, and else about what a usual fit takes.
SHORT_ROUND, LONG_ROUND = 4, 40
MISLEADING = 0.05  # of the loss; a working set that missed more may have let an output die
SMALL_MAP = 1024  # values
MOST_HALVINGS = 12  # of a step that raised the true objective
# Old lists vouch for few rows after a longer move, and with fewer rows for each column a search
# costs no more than their bound does.
SHORT_MOVE, ROWS_TO_SPARE_A_SEARCH = 0.05, 100


def _new_curvature(W: Array) -> Curvature:
    """For a small map, twice the usual memory is cheap, and jams less at the hinges' corners."""
    return Curvature(W, solvers.DEPTH * (2 if W.size <= SMALL_MAP else 1))


class Round(NamedTuple):
    """A descent on one working set."""

    point: Array
    n_iterations: int
    promised: float  # the fall of the objective, by the working set
    status: str  # as a `Solution`'s, or "left" at the edge of the trust region


class Pass:
    """The problem with its targets fixed, in whitened variables of the fastest safe type."""

    def __init__(
        self,
        whitening: Whitening,
        targets: Array,
        start: Array,
        stopping: Stopping,
        penalty: Penalty | None = None,
        may_freeze: bool = False,
    ) -> None:
        self.penalty, self.may_freeze = penalty, may_freeze
        self.whitening, self.targets, self.stopping = whitening, targets, stopping
        self.frozen = np.empty((len(start), 0))  # outputs that are no longer variables
        W = whitening.to_variable(start)
        if may_freeze and (narrowing := outputs.without_dead_outputs(W)):
            _, W, self.frozen = narrowing
        # float32 must also resolve neighbours that are far from the centre.
        Z = self._embedded(W)
        near = pairwise.listed(Z, targets, active_threads()).mean()
        dtype = stopping.dtype if near * len(Z) > 1e-7 * np.vdot(Z, Z) else np.float64
        self.features = Features(self.whitening.values.astype(dtype, copy=False))
        self.start: Array = W.astype(dtype)
        self.quadratic: list[Rows] = []  # the penalty's matrix and origin, in these variables
        if penalty is not None:
            parts = whitening.to_quadratic(penalty.stiffness, penalty.origin)
            self.quadratic = [part.astype(dtype) for part in parts]

    def with_fixed_impostors(self, impostors: Array, weights: Array, loss: Loss) -> Solution:
        """Minimize over the given triplets."""
        graph = fixed_graph(self.targets, impostors, weights)
        steps = solvers.lbfgs(self._objective(graph, loss), self.start)
        W, history, status = solvers.descend(steps, self.stopping.showing(self._map))
        exact = graph.evaluate(self._embedded(W), loss, active_threads())
        history[-1] = exact + self._penalty_at(W)
        return Solution(self._map(W), history, status)

    def with_all_impostors(self, search: ImpostorSearch) -> Solution:
        """Minimize over all triplets, in rounds that each end with an exact search.

        A working set holds only near the map that it was found for. So a round ends when it leaves
        a trust region, which grows while the working set keeps its promises.
        """
        W, radius, status, may_revive = self.start, FIRST_RADIUS, "", True
        violations = self._find(search, W)
        history, curvature = [violations.value], _new_curvature(W)
        while not status:
            model = self._objective(search.working_set(violations), search.loss)
            found = self._round(model, W, curvature, radius, len(history) - 1, may_revive)
            del model  # before the next working set takes its memory
            W, violations = self._step(search, W, violations, found)
            gained, slack = history[-1] - violations.value, self._slack(violations.value)
            history += [history[-1]] * found.n_iterations
            history[-1] = violations.value
            missed = found.promised - gained
            may_revive = missed > MISLEADING * violations.value
            if found.status == "stopped" or (found.status == "converged" and abs(missed) <= slack):
                status = found.status
            elif len(history) > self.stopping.max_iter:
                status = "max_iter"
            elif gained <= 0 or (violations.sampled and gained <= slack):
                status = "converged"  # what is left is rounding, or the sample's noise
            elif gained > 0.75 * found.promised:
                radius = min(2 * radius, WIDEST_RADIUS)
            elif gained < 0.4 * found.promised:
                radius /= 2
            if status == "converged" and (wider := outputs.thawed(W, self.frozen)):
                W, self.frozen = wider
                violations, curvature = self._find(search, W), _new_curvature(W)
                radius, status = FIRST_RADIUS, ""
            elif self.may_freeze and not status and len(history) > 4 * SHORT_ROUND:
                W, violations, curvature = self._narrowed(search, W, violations, curvature)
                history[-1] = violations.value
        if self.frozen.size:
            whole = self._embedded(np.hstack([W, self.frozen]))
            history[-1] = search.find(whole, n_leading=W.shape[1]).value
        return Solution(self._map(W), history, status)

    def _objective(self, graph: TripletGraph, loss: Loss) -> Objective:
        triplets = TripletObjective(self.features, graph, loss)
        return penalized(triplets, *self.quadratic) if self.quadratic else triplets

    def _penalty_at(self, W: Array) -> float:
        return 0.0 if self.penalty is None else self.penalty(self._map(W))[0]

    def _slack(self, value: float) -> float:
        """How far a working set's last value may be from the true one, for the pass to end."""
        return solvers.WINDOW * self.stopping.tol * value

    def _find(self, search: ImpostorSearch, W: Array) -> Violations:
        found = search.find(self._embedded(W))
        return found._replace(value=found.value + self._penalty_at(W))

    def _embedded(self, W: Array) -> Array:
        return embed(self.whitening.values, W.astype(np.float64, copy=False))

    def _map(self, W: Array) -> Array:
        return self.whitening.to_map(np.hstack([W, self.frozen]))

    def _narrowed(
        self, search: ImpostorSearch, W: Array, violations: Violations, curvature: Curvature
    ) -> tuple[Array, Violations, Curvature]:
        """Freeze the outputs that have died out, if they are many and that does no harm."""
        narrowing = outputs.without_dead_outputs(W)
        if narrowing is None:
            return W, violations, curvature
        found = search.find(self._embedded(narrowing.variables))
        if found.value > violations.value:
            return W, violations, curvature
        self.frozen = np.hstack([self.frozen, narrowing.frozen])
        return narrowing.variables, found, curvature.projected(narrowing.axes)

    def _round(
        self,
        model: Objective,
        W: Array,
        curvature: Curvature,
        radius: float,
        done: int,
        may_revive: bool,
    ) -> Round:
        """Descend from W after so many iterations, and leave some for another round."""
        rest = self.stopping.after(done).showing(self._map)
        may_narrow = self.may_freeze and W.shape[1] >= outputs.NARROWING_FROM
        length = min(max(done, SHORT_ROUND if may_narrow else LONG_ROUND), rest.max_iter // 2)
        limit = replace(rest, max_iter=min(max(length, SHORT_ROUND), rest.max_iter))
        start = outputs.revived(W) if may_revive and length >= LONG_ROUND else W
        steps = LBFGS(model, start, curvature, radius * math.sqrt(inner(W, W)))
        point, values, status = solvers.descend(steps, limit)
        promised = (values[0] if start is W else model(W)[0]) - values[-1]
        status = "left" if status == "converged" and steps.has_left else status
        return Round(point, len(values) - 1, max(promised, 0.0), status)

    def _step(
        self, search: ImpostorSearch, W: Array, violations: Violations, descent: Round
    ) -> tuple[Array, Violations]:
        """Go as far towards a round's point as lowers the true objective.

        If the round converged and kept its promise, the pass is over and needs no new lists.
        """
        trial, before = descent.point, violations.value
        if not descent.promised:
            return W, violations
        value = self._near(search, W, violations, trial) if descent.status == "converged" else None
        if value and value < before and abs(before - value - descent.promised) < self._slack(value):
            return trial, violations._replace(value=value)
        # A sample's mistake does not shrink with the step, as a missing impostor's does.
        for _ in range(3 if violations.sampled else MOST_HALVINGS):
            found = self._find(search, trial)
            if found.value < violations.value:
                return trial, found
            trial = W + (trial - W) / 2
        return W, violations

    def _near(
        self, search: ImpostorSearch, W: Array, violations: Violations, moved: Array
    ) -> float | None:
        """The true objective after a short move, if that costs less than a search."""
        W, moved = W.astype(np.float64), moved.astype(np.float64)
        is_short = inner(moved - W, moved - W) < SHORT_MOVE**2 * inner(W, W)
        if not is_short or len(violations.counts) < ROWS_TO_SPARE_A_SEARCH * len(W):
            return None
        floors = violations.floors(self.whitening.values, W, moved)
        value = search.value_from(violations, floors, self._embedded(moved))
        return value and value + self._penalty_at(moved)
