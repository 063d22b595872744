"""One pass of LMNN: L-BFGS on a working set, judged by exact searches."""

from dataclasses import replace

import numpy as np

from fastml._core import pairwise
from fastml._core.graph import TripletGraph
from fastml._core.lbfgs import Curvature
from fastml._core.threads import active_threads
from fastml._methods.linear.problem import Penalty
from fastml._methods.lmnn import outputs
from fastml._methods.lmnn.impostors import ImpostorSearch, Violations
from fastml._methods.lmnn.whitening import Whitening
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.objective import Objective, TripletObjective
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss, fixed_graph
from fastml._numerics.products import Features, embed
from fastml._typing import Array

FIRST_ROUND = 4  # iterations before the second search
MOST_HALVINGS = 12  # of a step that raised the true objective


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

    def with_fixed_impostors(self, impostors: Array, weights: Array, loss: Loss) -> Solution:
        """Minimize over the given triplets."""
        graph = fixed_graph(self.targets, impostors, weights)
        steps = solvers.lbfgs(self._objective(graph, loss), self.start)
        W, history, status = solvers.descend(steps, self._limit(0, self.stopping.max_iter))
        exact = graph.evaluate(self._embedded(W), loss, active_threads())
        history[-1] = exact + self._penalty_at(W)
        return Solution(self._map(W), history, status)

    def with_all_impostors(self, search: ImpostorSearch) -> Solution:
        """Minimize over all triplets, in rounds that each end with an exact search.

        Like a trust region, a round grows longer while the working set keeps its promises.
        """
        W, length, status = self.start, FIRST_ROUND, ""
        violations = self._find(search, W)
        history, curvature = [violations.value], Curvature(W, solvers.DEPTH)
        while not status:
            model = self._objective(search.working_set(violations), search.loss)
            limit = self._limit(len(history) - 1, length)
            trial, values, outcome = solvers.descend(solvers.lbfgs(model, W, curvature), limit)
            del model  # before the next working set takes its memory
            W, violations = self._step(search, W, violations, trial, outcome == "converged")
            promised, gained = values[0] - values[-1], history[-1] - violations.value
            history += [history[-1]] * (len(values) - 1)
            history[-1] = violations.value
            slack = solvers.WINDOW * self.stopping.tol * violations.value
            if outcome == "stopped" or (outcome == "converged" and promised - gained <= slack):
                status = outcome
            elif len(history) > self.stopping.max_iter:
                status = "max_iter"
            elif gained <= 0 or (violations.sampled and gained <= slack):
                status = "converged"  # what is left is rounding, or the sample's noise
            elif gained > 0.75 * promised:
                length *= 2
            elif gained < 0.4 * promised:
                length = max(2, length // 2)
            if status == "converged" and (wider := outputs.thawed(W, self.frozen)):
                W, self.frozen = wider
                violations, curvature = self._find(search, W), Curvature(W, solvers.DEPTH)
                length, status = 2 * FIRST_ROUND, ""
            elif self.may_freeze and not status and len(history) > 4 * FIRST_ROUND:
                W, violations, curvature = self._narrowed(search, W, violations, curvature)
                history[-1] = violations.value
        if self.frozen.size:
            whole = self._embedded(np.hstack([W, self.frozen]))
            history[-1] = search.find(whole, n_leading=W.shape[1]).value
        return Solution(self._map(W), history, status)

    def _objective(self, graph: TripletGraph, loss: Loss) -> Objective:
        triplets, penalty = TripletObjective(self.features, graph, loss), self.penalty
        if penalty is None:
            return triplets

        def evaluate(W: Array) -> tuple[float, Array]:
            (value, gradient), (extra, by_map) = triplets(W), penalty(self._map(W))
            return value + extra, gradient + self.whitening.to_variable_gradient(by_map, W.dtype)

        return evaluate

    def _penalty_at(self, W: Array) -> float:
        return 0.0 if self.penalty is None else self.penalty(self._map(W))[0]

    def _find(
        self, search: ImpostorSearch, W: Array, earlier: Violations | None = None
    ) -> Violations:
        found = search.find(self._embedded(W), earlier=earlier)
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

    def _limit(self, done: int, length: int) -> Stopping:
        """The rule for up to `length` more iterations."""
        rest = self.stopping.after(done).showing(self._map)
        return replace(rest, max_iter=min(length, rest.max_iter))

    def _step(
        self, search: ImpostorSearch, W: Array, violations: Violations, trial: Array, is_last: bool
    ) -> tuple[Array, Violations]:
        """Go as far towards `trial` as lowers the true objective.

        After what may be the last round, old lists will do, though they reach less far.
        """
        # A sample's mistake does not shrink with the step, as a missing impostor's does.
        for _ in range(0 if trial is W else 3 if violations.sampled else MOST_HALVINGS):
            found = self._find(search, trial, violations.after(W, trial) if is_last else None)
            if found.value < violations.value:
                return trial, found
            trial = W + (trial - W) / 2
        return W, violations
