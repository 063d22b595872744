"""The default metric of encoded rows: a view of the columns, perhaps beside an estimate."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._auto.axes import leading_axes, mixed_axes
from fastml._auto.estimate import Estimate, Estimator
from fastml._auto.summary import Log
from fastml._auto.views import CANDIDATES
from fastml._auto.views.feature_machine import MOST_OUTPUTS
from fastml._auto.views.view import PLAIN, Problem, View, plain_view
from fastml._auto.views.whitened import FEWEST_FOR_COSINE
from fastml._linear.scatter import leading
from fastml._maps.chained import ChainedMap
from fastml._maps.composite import StackedMap
from fastml._maps.cosine import CosineMap
from fastml._maps.estimate import GuidedMap
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._select.choice import Choice, select
from fastml._select.scores import Scores
from fastml._select.splits import Split, held_rows
from fastml._supervision.targets import Amounts, Targets
from fastml._supervision.task import Placement
from fastml._supervision.voting import vote
from fastml._typing import Array

_ESTIMATE_WEIGHTS = {"a heavy": 3.0, "a light": 0.5}  # its spread over the view's
_ALWAYS_ESTIMATED = 8000  # rows. Of more, the anchors are a minority.
_SAMPLE = 4000
_VOTERS, _FAR_BEHIND = 20, 0.15  # in squared error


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


def select_metric(
    problem: Problem, n_components: int | None, has_twins: bool, log: Log
) -> Selected:
    """Learn every view that suits, and any estimate, and keep what held-out rows favour."""
    plain, trials = plain_view(problem), _Trials(problem, None)
    if not plain.splits:
        return _Trials(problem, n_components).selected(Metric(plain), None)
    views = [plain]
    for candidate in log.steps([each for each in CANDIDATES if each.suits(problem)], "views"):
        if (sketch := candidate.sketch(problem)) is not None:
            leader = select(map(Metric, views), trials.score).winner
            rough = (trials.score(Metric(view)).value for view in sketch.views(problem))
            if max(rough) < trials.score(leader).value:
                continue
        views += candidate.views(problem)
    # A query finds its twins by the plain metric, which a learned view may have lost.
    metrics = [
        Metric(_beside(plain, v, problem) if has_twins and v is not plain else v) for v in views
    ]
    choice = select(metrics, trials.score)
    if isinstance(problem.task, Targets) and problem.task.n_outputs <= MOST_OUTPUTS:
        log.step("estimate")
        useful = [
            view
            for view, scores in zip(views, choice.scores, strict=True)
            if not choice.scores[0].beats(scores)
        ]
        if trials.add_estimate(useful, choice.winner):
            log.step("choice")
            guided = [Metric(choice.winner.view, weight) for weight in _ESTIMATE_WEIGHTS]
            metrics[1:1] = guided
    if n_components is not None:
        trials.reduce_to(n_components)
    choice = select(metrics, trials.score)
    return trials.selected(choice.winner, choice)


def _beside(plain: View, view: View, problem: Problem) -> View:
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
class _Trials:
    """Places the rows under each candidate as they would be, had it not seen the held ones."""

    problem: Problem
    n_components: int | None
    estimate: Estimate | None = None
    _scores: dict[Metric, Scores] = field(default_factory=dict)

    def reduce_to(self, n_components: int) -> None:
        """From now on, judge the points' leading axes."""
        self.n_components, self._scores = n_components, {}

    def add_estimate(self, views: list[View], best: Metric) -> bool:
        """Fit it, and say whether it may join the metric.

        Of many rows only some are anchors, and placing them all is slow. So a trial must show that
        it adds to their vote or, where it would serve a search, that it is not far behind.
        """
        estimator, task = Estimator(self.problem), self.problem.task
        terms, held, tried = estimator.terms(views), estimator.held, estimator.tried
        if len(task) <= _ALWAYS_ESTIMATED:
            self.estimate = estimator.fit(terms)
            return True
        near = task.neighbors(self.placements(best), _VOTERS + 1)
        voted, guessed = (
            vote(near, _VOTERS, "linear", task.n_classes),
            estimator.trial_guesses(terms[:1]),
        )
        some = voted[: len(tried)]
        by_vote, by_guess, by_both = (
            task.judge(each, tried) for each in (some, guessed, (some + guessed) / 2)
        )
        allowed = _FAR_BEHIND * task.search_weight
        serves_search = allowed > max(by_vote.merit - by_guess.merit, 0)
        if not (serves_search or by_both.beats(by_vote)):
            return False
        self.estimate = estimator.fit(terms)
        return serves_search or task.judge(self.estimate.of(held), held).beats(
            task.judge(voted, held)
        )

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
        weight = _ESTIMATE_WEIGHTS[metric.weight] / self._unit if metric.weight else 0.0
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
        reduction = self._reduction(
            metric, points[self.problem.task.subset(split.fitted)[0]], points
        )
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

    def _reduction(self, metric: Metric, known: Array, points: Array) -> Map:
        """To a few axes, with zeros for any that are missing."""
        k = self.n_components
        assert k is not None
        some = (known if len(known) else points)[:_SAMPLE]
        centre = some.mean(axis=0, dtype=np.float64)
        is_learned = metric.weight or metric.view.name != PLAIN
        by_cosine = (
            is_learned and k >= FEWEST_FOR_COSINE and not isinstance(self.problem.task, Amounts)
        )
        centred = some - centre
        axes = (
            mixed_axes(centred, k) if by_cosine and metric.weight else leading_axes(centred, k)[0]
        )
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
            reduction = self._reduction(metric, points, points)
            if self.estimate and left_out is not None and guided:
                viewed = guided.view.transform(self.problem.X[self.estimate.rows])
                left_out = reduction.transform(np.hstack([viewed, left_out]))
            fitted = ChainedMap(fitted, reduction)
        return Selected(fitted, choice, self.placements(metric), self.estimate, left_out)
