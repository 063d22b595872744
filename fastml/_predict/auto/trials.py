"""The default's candidates as whole metrics: placed, scored on held-out rows, and kept."""

from dataclasses import dataclass, field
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
from fastml._tasks.splits import Split, held_rows
from fastml._tasks.targets import Amounts
from fastml._tasks.task import Placement
from fastml._typing import Array

ESTIMATE_WEIGHTS = {"a heavy": 3.0, "a light": 0.5}  # its spread over the view's
_SAMPLE = 4000


class Metric(NamedTuple):
    """A candidate: a view, and the name of the estimate's weight beside it."""

    view: View
    weight: str | None = None

    @property
    def name(self) -> str:
        """For a summary."""
        return self.view.name + (f", beside {self.weight} estimate" if self.weight else "")


class Selected(NamedTuple):
    """The chosen map of the encoded rows, and how held-out rows fared under it."""

    map: Map
    choice: Choice[Metric] | None  # None if nothing could be held out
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


def _centred(view: Map, points: Array) -> StackedMap:
    """The view that gave these points, moved to the origin and scaled to a spread of 1."""
    factor = 1 / _spread(points)
    centre = factor * points[:_SAMPLE].mean(axis=0, dtype=np.float64)
    return StackedMap([view], np.array([factor]), centre)


@dataclass
class MetricTrials:
    """Places the rows under each candidate as they would be, had it not seen the held ones."""

    problem: Problem
    n_components: int | None
    estimate: Estimate | None = None
    _scores: dict[Metric, Scores] = field(default_factory=dict)

    def reduce_to(self, n_components: int) -> None:
        """From now on, judge the points' leading axes."""
        self.n_components, self._scores = n_components, {}

    @cached_property
    def _estimates(self) -> Array:
        assert self.estimate is not None
        return self.estimate.map.estimates(self.problem.X)

    @cached_property
    def _unit(self) -> float:
        """An estimate that hardly varies knows nothing, and must not be magnified."""
        assert self.estimate is not None
        return max(_spread(self.estimate.map.points(self._estimates[:_SAMPLE])), 0.1)

    def _guided(self, view: Map, metric: Metric) -> GuidedMap | None:
        if self.estimate is None:
            return None
        weight = ESTIMATE_WEIGHTS[metric.weight] / self._unit if metric.weight else 0.0
        return GuidedMap(view, self.estimate.map, weight)

    def placements(self, metric: Metric) -> list[Placement]:
        """One for each split."""
        sides = zip(metric.view.splits, metric.view.blind, strict=True)
        return [self._placement(metric, split, view) for split, view in sides]

    def _placement(self, metric: Metric, split: Split, view: Map) -> Placement:
        points, queries = view.transform(self.problem.X), None
        points /= _spread(points)
        if metric.weight and self.estimate and (guided := self._guided(view, metric)):
            queries = guided.points(points[split.held], self.estimate.of(split.held))
            points = guided.points(points, self._estimates)
        if self.n_components is None:
            return Placement(split, points, queries)
        seen = self.problem.task.subset(split.fitted)[0]
        reduction = self._reduction(metric, points[seen] if len(seen) else points)
        queries = None if queries is None else reduction.transform(queries)
        return Placement(split, reduction.transform(points), queries)

    def score(self, metric: Metric) -> Scores:
        """By the task's own measure."""
        if metric not in self._scores:
            known = []  # a predictor can read the estimate itself
            if metric.weight and self.estimate and self.n_components is None:
                known = [self.estimate.of(np.sort(held_rows(metric.view.splits)))]
            self._scores[metric] = self.problem.task.score(self.placements(metric), *known)
        return self._scores[metric]

    def _reduction(self, metric: Metric, points: Array) -> Map:
        """To a few axes, with zeros for any that are missing."""
        k = self.n_components
        assert k is not None
        some = points[:_SAMPLE]
        centre = some.mean(axis=0, dtype=np.float64)
        keeps_lengths = isinstance(self.problem.task, Amounts) or k < FEWEST_FOR_COSINE
        by_cosine = not keeps_lengths and metric.name != PLAIN
        if by_cosine and metric.weight:
            axes = mixed_axes(some - centre, k)
        else:
            axes = leading_axes(some - centre, k)[0]
        axes = leading(axes, k).T.copy()
        if by_cosine:
            return CosineMap(axes, axes @ centre)
        return StackedMap([LinearMap(axes)], np.ones(1), axes @ centre)

    def selected(self, metric: Metric, choice: Choice[Metric] | None) -> Selected:
        """With the map to keep, whose points are small and so suit a float32 index."""
        X, view, left_out = self.problem.X[:_SAMPLE], metric.view.final, None
        fitted: Map = _centred(view, view.transform(X))
        if self.estimate and (guided := self._guided(fitted, metric)):
            fitted = guided
            if metric.weight:
                left_out = guided.weight * self.estimate.map.points(self.estimate.left_out)
        if self.n_components is not None:
            points = fitted.transform(X)
            reduction = self._reduction(metric, points)
            if self.estimate and left_out is not None and guided:
                viewed = guided.view.transform(self.problem.X[self.estimate.rows])
                left_out = reduction.transform(np.hstack([viewed, left_out]))
            fitted = ChainedMap(fitted, reduction)
        return Selected(fitted, choice, self.placements(metric), self.estimate, left_out)
