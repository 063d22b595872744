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
# A first round's iterations: few if outputs may die out and be frozen between rounds, and else
# about what a usual fit takes.
SHORT_ROUND, LONG_ROUND = 4, 40
MISLEADING = 0.05  # of the loss; a working set that missed more may have let an output die
SMALL_MAP = 1024  # values
HALVINGS = 3  # of a step that raised the true objective, before a shorter round takes its place
# Old lists vouch for few rows after a longer move, and with fewer rows for each column a search
# costs no more than their bound does.
SHORT_MOVE, ROWS_TO_SPARE_A_SEARCH = 0.05, 100


def _length(W: Array) -> float:
    return math.sqrt(inner(W, W))


def _new_curvature(W: Array) -> Curvature:
    """For a small map, twice the usual memory is cheap, and jams less at the hinges' corners."""
    return Curvature(W, solvers.DEPTH * (2 if W.size <= SMALL_MAP else 1))


class Round(NamedTuple):
    """A descent on one working set."""

    point: Array
    n_iterations: int
    promised: float  # the fall of the objective, by the working set
    status: str  # as a `Solution`'s, or "left" at the edge of the trust region


class Trust(NamedTuple):
    """How far a round may rely on its working set."""

    radius: float
    n_iterations: int
    may_revive: bool = True

    def after(self, descent: Round, share: float, gained: float, value: float) -> "Trust":
        """The next round's, once a `share` of this one's step has lowered the objective."""
        radius, n_iterations = self.radius, self.n_iterations
        if share < 1 or gained < 0.4 * descent.promised:
            radius *= min(share or 0.5**HALVINGS, 0.5)
            n_iterations = max(n_iterations // 2, SHORT_ROUND)
        elif gained > 0.75 * descent.promised:
            radius = min(2 * radius, WIDEST_RADIUS)
            n_iterations = max(2 * descent.n_iterations, n_iterations)
        was_misled = share > 0 and descent.promised - gained > MISLEADING * value
        return Trust(radius, n_iterations, was_misled)


def _is_noise(descent: Round, gained: float, violations: Violations, slack: float) -> bool:
    """Whether what is left to gain is rounding, or the noise of a sample of the impostors."""
    if not descent.promised:  # unless a revival was cut short
        return descent.status == "converged"
    if violations.sampled and descent.status != "left":
        return gained <= slack and descent.promised <= MISLEADING * violations.value
    return gained <= 0 and descent.promised <= slack


class Pass:
    """The problem with its targets fixed, in whitened variables of the fastest safe type."""

    def __init__(
        self,
        whitening: Whitening,
        targets: Array,
        start: Array,
        stopping: Stopping,
        penalty: Penalty | None,
        may_freeze: bool,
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
        W, trust, status = self.start, self._first_trust(self.start), ""
        violations = self._find(search, W)
        history, curvature = [violations.value], _new_curvature(W)
        while not status:
            model = self._objective(search.working_set(violations), search.loss)
            descent = self._round(model, W, curvature, trust, len(history) - 1)
            del model  # before the next working set takes its memory
            W, violations, share = self._step(search, W, violations, descent)
            gained, slack = history[-1] - violations.value, self._slack(violations.value)
            history += [history[-1]] * descent.n_iterations
            history[-1] = violations.value
            trust = trust.after(descent, share, gained, violations.value)
            was_right = descent.status == "converged" and abs(descent.promised - gained) <= slack
            if descent.status == "stopped" or was_right:
                status = descent.status
            elif len(history) > self.stopping.max_iter:
                status = "max_iter"
            elif _is_noise(descent, gained, violations, slack):
                status = "converged"
            if status == "converged" and (wider := outputs.thawed(W, self.frozen)):
                W, self.frozen = wider
                violations, curvature = self._find(search, W), _new_curvature(W)
                trust, status = Trust(FIRST_RADIUS, 2 * SHORT_ROUND), ""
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

    def _first_trust(self, W: Array) -> Trust:
        may_narrow = self.may_freeze and W.shape[1] >= outputs.NARROWING_FROM
        return Trust(FIRST_RADIUS, SHORT_ROUND if may_narrow else LONG_ROUND)

    def _round(
        self, model: Objective, W: Array, curvature: Curvature, trust: Trust, done: int
    ) -> Round:
        """Descend from W after so many iterations, and leave some for another round."""
        rest = self.stopping.after(done).showing(self._map)
        length = max(min(trust.n_iterations, rest.max_iter // 2), SHORT_ROUND)
        limit = replace(rest, max_iter=min(length, rest.max_iter))
        # A revival must have the time to repay its cost.
        start = outputs.revived(W) if trust.may_revive and 2 * length >= LONG_ROUND else W
        steps = LBFGS(model, start, curvature, trust.radius * _length(W))
        point, values, status = solvers.descend(steps, limit)
        promised = (values[0] if start is W else model(W)[0]) - values[-1]
        status = "left" if status == "converged" and steps.has_left else status
        return Round(point, len(values) - 1, max(promised, 0.0), status)

    def _step(
        self, search: ImpostorSearch, W: Array, violations: Violations, descent: Round
    ) -> tuple[Array, Violations, float]:
        """Go as far towards a round's point as lowers the true objective, and say what share.

        If the round converged and kept its promise, the pass is over and needs no new lists.
        """
        trial, before = descent.point, violations.value
        if not descent.promised:
            return W, violations, 0.0
        value = self._near(search, W, violations, trial) if descent.status == "converged" else None
        if value and value < before and abs(before - value - descent.promised) < self._slack(value):
            return trial, violations._replace(value=value), 1.0
        for halvings in range(HALVINGS):
            found = self._find(search, trial)
            if found.value < before:
                return trial, found, 0.5**halvings
            trial = W + (trial - W) / 2
        return W, violations, 0.0

    def _near(
        self, search: ImpostorSearch, W: Array, violations: Violations, moved: Array
    ) -> float | None:
        """The true objective after a short move, if that costs less than a search."""
        W, moved = W.astype(np.float64), moved.astype(np.float64)
        is_short = _length(moved - W) < SHORT_MOVE * _length(W)
        if not is_short or len(violations.counts) < ROWS_TO_SPARE_A_SEARCH * len(W):
            return None
        floors = violations.floors(self.whitening.values, W, moved)
        value = search.value_from(violations, floors, self._embedded(moved))
        return value and value + self._penalty_at(moved)
