"""The default's candidates as whole metrics: placed, scored on held-out rows, and kept."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._model.maps.chained import ChainedMap
from fastml._model.maps.composite import StackedMap
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.estimate import GuidedMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._numerics.axes import leading_axes, mixed_axes
from fastml._numerics.scatter import leading
from fastml._predict.auto.estimate import Estimate
from fastml._predict.auto.views.view import PLAIN, Problem, View
from fastml._predict.auto.views.whitened import FEWEST_FOR_COSINE
from fastml._tasks.choice import Choice
from fastml._tasks.scores import Scores
from fastml._tasks.splits import Split
from fastml._tasks.task import Placement, cross_score
from fastml._typing import Array

_SAMPLE = 4000  # rows, that are enough for a mean, a spread and a few axes
_LEAST_SPREAD = 0.1  # predictions that hardly vary know nothing, and must not be magnified


class Selected(NamedTuple):
    """The chosen map of the encoded rows, and how held-out rows fared under it."""

    map: Map
    choice: "Choice[Metric] | None"  # None if nothing could be held out
    placements: list[Placement]
    estimate: Estimate | None
    # For the rows that the estimate can leave out, the last columns of their points if it did.
    left_out_columns: Array | None


def beside(plain: View, view: View, problem: Problem) -> View:
    """The two views side by side, with equal spreads."""
    X = problem.X[:_SAMPLE]

    def stacked(learned: Map) -> Map:
        members = [plain.final, learned]
        return StackedMap(members, np.array([1 / _spread(each.transform(X)) for each in members]))

    blind = [stacked(each) for each in view.blind]
    return View(f"{PLAIN} and {view.name}", view.splits, blind, lambda: stacked(view.final))


def _spread(points: Array) -> float:
    return float(np.sqrt(points[:_SAMPLE].var(axis=0, dtype=np.float64).sum())) or 1.0


def _centred(view: Map, points: Array) -> Map:
    """The view that gave these points, moved to the origin and scaled to a spread of 1."""
    factor = 1 / _spread(points)
    centre = factor * points[:_SAMPLE].mean(axis=0, dtype=np.float64)
    return StackedMap([view], np.array([factor]), centre)


@dataclass(eq=False)
class Metric:
    """A candidate: a view, any model's predictions as more columns, and any reduction of both."""

    problem: Problem
    view: View
    estimate: Estimate | None = None
    weight: float = 0.0  # the predictions' spread over the view's
    n_components: int | None = None

    @property
    def name(self) -> str:
        """For a summary."""
        return self.view.name + f", with kernel ridge at weight {self.weight:g}" * (self.weight > 0)

    @cached_property
    def scores(self) -> Scores:
        """Out of fold, by the task's own measure."""
        return cross_score(self._place, self.problem.task, self.view.splits, self.view.blind)

    def placements(self) -> list[Placement]:
        """For each split, the rows as they would lie had the fit not seen the held ones."""
        return list(map(self._place, self.view.splits, self.view.blind))

    def _place(self, split: Split, view: Map) -> Placement:
        points, queries, predictions = view.transform(self.problem.X), None, None
        points /= _spread(points)
        if self.estimate and self.weight:
            guided, predictions = self._guided(view, self.estimate), self.estimate.of(split.held)
            queries = guided.points(points[split.held], predictions)
            points = guided.points(points, self.estimate.of_all)
        if self.n_components is None:  # so a predictor can read the predictions themselves
            return Placement(split, points, queries, predictions=predictions)
        seen = self.problem.task.subset(split.fitted)[0]
        reduction = self._reduction(points[seen] if len(seen) else points)
        queries = None if queries is None else reduction.transform(queries)
        return Placement(split, reduction.transform(points), queries)

    def _guided(self, view: Map, estimate: Estimate) -> GuidedMap:
        if not self.weight:
            return GuidedMap(view, estimate.map, 0.0)
        spread = _spread(estimate.map.points(estimate.of_all[:_SAMPLE]))
        return GuidedMap(view, estimate.map, self.weight / max(spread, _LEAST_SPREAD))

    def _reduction(self, points: Array) -> Map:
        """To a few axes, with zeros for any that are missing."""
        k = self.n_components
        assert k is not None
        some = points[:_SAMPLE]
        centre = some.mean(axis=0, dtype=np.float64)
        keeps_lengths = self.problem.task.needs_lengths or k < FEWEST_FOR_COSINE
        by_cosine = not keeps_lengths and self.name != PLAIN
        if by_cosine and self.weight:
            axes = mixed_axes(some - centre, k)
        else:
            axes = leading_axes(some - centre, k)[0]
        axes = leading(axes, k).T.copy()
        if by_cosine:
            return CosineMap(axes, axes @ centre)
        return StackedMap([LinearMap(axes)], np.ones(1), axes @ centre)

    def selected(self, estimate: Estimate | None, choice: "Choice[Metric] | None") -> Selected:
        """The map to keep, whose points are small and so suit a float32 index.

        It carries the `estimate` for a predictor, even where that has no weight in the metric.
        """
        X, view, left_out = self.problem.X[:_SAMPLE], self.view.final, None
        fitted = centred = _centred(view, view.transform(X))
        if estimate:
            fitted = guided = self._guided(centred, estimate)
            if self.weight:
                left_out = guided.weight * estimate.map.points(estimate.left_out)
        if self.n_components is not None:
            reduction = self._reduction(fitted.transform(X))
            if estimate and left_out is not None:
                viewed = centred.transform(self.problem.X[estimate.rows])
                left_out = reduction.transform(np.hstack([viewed, left_out]))
            fitted = ChainedMap(fitted, reduction)
        return Selected(fitted, choice, self.placements(), estimate, left_out)
