"""LMNN on a sample of its terms.

Each row of the sample keeps its true targets, found exactly among all the rows. Its impostors are
the sample's other rows, each standing for its share of the population, so the sample's loss
estimates the true one. A pair then serves both of its rows, and the descent reads no other row.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastml._core import pairwise
from fastml._core.threads import active_threads
from fastml._methods.linear.problem import LinearProblem
from fastml._methods.lmnn.passes import LMNNSettings, Neighborhoods, Passes
from fastml._model.maps.linear import LinearMap
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.population import Population
from fastml._numerics.scaling import scale_columns
from fastml._numerics.search import streamed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.streamed import Queries, Space
from fastml._typing import Array, Rows

_FIRST_SAMPLE, _GROWTH = 5000, 3
_WORTH_GROWING = 0.015  # the share of its objective that the last larger sample must have gained
_LOOSEST_TOL = 3e-4  # finer than this, a descent fits the sample's noise


class SampledFit:
    """Passes over a growing sample. `prepare` makes the problem of some rows, from an L."""

    def __init__(
        self,
        population: Population,
        settings: LMNNSettings,
        prepare: partial[LinearProblem],
        max_queries: int,
    ) -> None:
        self.population, self.settings, self.prepare = population, settings, prepare
        self.max_queries, self.size = max_queries, min(_FIRST_SAMPLE, max_queries)
        # Where this pass picks its targets.
        self.space: Space = partial(scale_columns, factors=prepare.keywords["factors"])
        self.penalty_value = 0.0

    def run(self, stopping: Stopping) -> Solution:
        """The last descent, to an L, with its history on the population's scale."""
        stopping = replace(stopping, tol=max(stopping.tol, _LOOSEST_TOL))
        is_worth_growing = True
        for remaining in reversed(range(self.settings.n_passes)):
            # An earlier pass only picks the next one's targets, for which fewer rows serve.
            most = self.max_queries // _GROWTH if remaining else self.max_queries
            solution = self._descend(stopping)
            while is_worth_growing and self.size < most and solution.status != "stopped":
                self.size = min(_GROWTH * self.size, most)
                solution = self._descend(stopping)
                is_worth_growing = solution.history[-1] < (1 - _WORTH_GROWING) * solution.history[0]
            if not remaining or solution.status == "stopped":
                break
            self.space = LinearMap(solution.point).transform
        return solution

    def neighborhoods(self, rows: Array) -> Neighborhoods:
        """The targets and nearest impostors of these rows, by their numbers in the population."""
        population, settings = self.population, self.settings
        queries = Queries.of(population, rows, self.space)
        listed = streamed.neighbors(
            population, queries, self.space, settings.n_neighbors, settings.n_listed
        )
        everyone, (targets, impostors) = streamed.with_neighbors(rows, *listed)
        points = streamed.gather(population, everyone, self.space) if settings.n_listed else None
        weights = settings.weigh(population.weights[everyone], points, targets, impostors)
        return Neighborhoods(
            listed[0], weights[: len(rows)], listed[1][:, : settings.n_impostors or 0]
        )

    def _descend(self, stopping: Stopping) -> Solution:
        population, settings = self.population, self.settings
        rows = population.by_class(population.order[: self.size])
        found = self.neighborhoods(rows)
        everyone, (targets, impostors) = streamed.with_neighbors(
            rows, found.targets, found.impostors
        )
        weights = np.pad(found.weights, ((0, len(everyone) - len(rows)), (0, 0)))
        share = len(population) / len(rows)
        if not settings.n_impostors:
            settings = replace(
                settings, loss=settings.loss._replace(push=settings.loss.push * share)
            )
        rising, back = np.unique(everyone, return_inverse=True)
        problem = self.prepare(population.rows[rising][back], population.codes[everyone])
        descent = Passes(
            problem, ClassSearch(population.codes[rows], np.arange(len(rows))), settings
        )
        near = Neighborhoods(targets, weights, impostors)
        total_weight = population.weights[rows].sum()
        solution = problem.solve(partial(descent.run_pass, near, total_weight), stopping)
        self.prepare = partial(self.prepare, init=solution.point)
        self.penalty_value = share * descent.penalty(descent.point)[0] if descent.penalty else 0.0
        return solution._replace(history=[share * value for value in solution.history])

    def objective(self, L: Array, rows: Array, near: Neighborhoods) -> tuple[float, float]:
        """The population's objective, from these rows' exact terms, and its standard error."""
        population, loss, m = self.population, self.settings.loss, len(rows)
        space: Callable[[Rows], Array] = LinearMap(L).transform_in_float64
        everyone, listed = streamed.with_neighbors(rows, near.targets, near.impostors)
        Z = streamed.gather(population, everyone, space)
        to_targets, to_impostors = (
            pairwise.listed(Z, each, active_threads())[:m] for each in listed
        )
        thresholds = (to_targets + loss.margin) * (near.weights > 0)
        if self.settings.n_impostors:
            to_impostors[near.impostors < 0] = np.inf
            shortfalls = np.maximum(thresholds[:, :, None] - to_impostors[:, None], 0)
            hinges = np.sum(near.weights * np.sum(shortfalls ** (1 + loss.squared), axis=2), axis=1)
        else:
            hinges = streamed.hinge_sums(
                population,
                Queries(rows, population.codes[rows], Z[:m]),
                space,
                thresholds=thresholds,
                weights=near.weights,
                squared=loss.squared,
            )
        pulls = np.sum(near.weights * to_targets, axis=1)
        value, error = population.total(loss.pull * pulls + loss.push * hinges)
        return value + self.penalty_value, error
