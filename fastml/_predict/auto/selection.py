"""The default metric of encoded rows: a view of the columns, perhaps with a model's predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fastml._model.maps.chained import ChainedMap
from fastml._model.maps.composite import StackedMap
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.estimate import GuidedMap
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.summary import Log
from fastml._numerics.axes import leading_axes, mixed_axes
from fastml._numerics.scatter import leading
from fastml._predict.auto.blend import Blend, BlendFitter
from fastml._predict.auto.views import CANDIDATES
from fastml._predict.auto.views.feature_machine import MOST_OUTPUTS
from fastml._predict.auto.views.view import PLAIN, View, ViewProblem, plain_view
from fastml._predict.auto.views.whitened import FEWEST_FOR_COSINE
from fastml._tasks.selection import Choice, Scores, is_clear_gain, select
from fastml._tasks.splits import Split
from fastml._tasks.task import Placement, cross_score
from fastml._typing import Array

_SAMPLE = 4000  # rows, that are enough for a mean, a spread and a few axes
_LEAST_SPREAD = 0.1  # predictions that hardly vary know nothing, and must not be magnified
_WEIGHTS = (3.0, 0.5)  # of the predictions' columns: enough to lead the view, or to follow it
_ALWAYS_BLENDED = 8000  # rows. Of more, the anchors are a minority.
_VOTERS, _FAR_BEHIND = 20, 0.15  # in squared error
# Of the rows: about where the blend loses as much on them as it gains on the rest.
_MOST_UNJUDGED = 0.05
_MOST_LONE_CLASSES = 0.1  # of the classes, so that a long tail of labels counts
_NEGLIGIBLE = 0.02  # of the squared error of a guess that reads no column


class Selected(NamedTuple):
    """The chosen map of the encoded rows, and how held-out rows fared under it."""

    map: Map
    choice: "Choice[Metric] | None"  # None if nothing could be held out
    placements: list[Placement]
    blend: Blend | None
    # For the rows that the blend can leave out, the last columns of their points if it did.
    left_out_columns: Array | None


def beside(plain: View, view: View, problem: ViewProblem) -> View:
    """The two views side by side, with equal spreads."""
    X = problem.X[:_SAMPLE]

    def stacked(learned: Map) -> Map:
        members = [plain.final, learned]
        return StackedMap(members, np.array([1 / _spread(each.transform(X)) for each in members]))

    out_of_fold = [stacked(each) for each in view.out_of_fold]
    return View(f"{PLAIN} and {view.name}", view.splits, out_of_fold, lambda: stacked(view.final))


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

    problem: ViewProblem
    view: View
    blend: Blend | None = None
    weight: float = 0.0  # the predictions' spread over the view's
    n_components: int | None = None

    @property
    def name(self) -> str:
        """For a summary."""
        return self.view.name + f", with the model's predictions at weight {self.weight:g}" * (
            self.weight > 0
        )

    @cached_property
    def scores(self) -> Scores:
        """Out of fold, by the task's own measure."""
        return cross_score(self._place, self.problem.task, self.view.splits, self.view.out_of_fold)

    def placements(self) -> list[Placement]:
        """For each split, the rows as they would lie had the fit not seen the held ones."""
        return list(map(self._place, self.view.splits, self.view.out_of_fold))

    def _place(self, split: Split, view: Map) -> Placement:
        points, queries, predictions = view.transform(self.problem.X), None, None
        points /= _spread(points)
        if self.blend and self.weight:
            guided, predictions = self._guided(view, self.blend), self.blend.of(split.held)
            queries = guided.points(points[split.held], predictions)
            points = guided.points(points, self.blend.of_all)
        if self.n_components is None:  # so a predictor can read the predictions themselves
            return Placement(split, points, queries, predictions=predictions)
        seen = self.problem.task.subset(split.fitted)[0]
        reduction = self._reduction(points[seen] if len(seen) else points)
        queries = None if queries is None else reduction.transform(queries)
        return Placement(split, reduction.transform(points), queries)

    def _guided(self, view: Map, blend: Blend) -> GuidedMap:
        if not self.weight:
            return GuidedMap(view, blend.map, 0.0)
        spread = _spread(blend.map.points(blend.of_all[:_SAMPLE]))
        return GuidedMap(view, blend.map, self.weight / max(spread, _LEAST_SPREAD))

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

    def selected(self, blend: Blend | None, choice: "Choice[Metric] | None") -> Selected:
        """The map to keep, whose points are small and so suit a float32 index.

        It carries the `blend` for a predictor, even where that has no weight in the metric.
        """
        X, view, left_out = self.problem.X[:_SAMPLE], self.view.final, None
        fitted = centred = _centred(view, view.transform(X))
        if blend:
            fitted = guided = self._guided(centred, blend)
            if self.weight:
                left_out = guided.weight * blend.map.points(blend.left_out)
        if self.n_components is not None:
            reduction = self._reduction(fitted.transform(X))
            if blend and left_out is not None:
                viewed = centred.transform(self.problem.X[blend.rows])
                left_out = reduction.transform(np.hstack([viewed, left_out]))
            fitted = ChainedMap(fitted, reduction)
        return Selected(fitted, choice, self.placements(), blend, left_out)


def select_metric(
    problem: ViewProblem, n_components: int | None, has_duplicates: bool, log: Log
) -> Selected:
    """Learn every view that suits, and any blend, and keep what held-out rows favour."""
    task, plain, score = problem.task, Metric(problem, plain_view(problem)), attrgetter("scores")
    if not plain.view.splits:
        return replace(plain, n_components=n_components).selected(None, None)
    searched = learned = _learned(plain, log)
    # A query finds its near duplicates, the one row of its class, or a word that no pair holds, by
    # the plain metric. A learned view may have lost them.
    has_lone = task.lone_share_of_classes > _MOST_LONE_CLASSES
    if has_duplicates or has_lone or (task.known_pairs is not None and problem.is_sparse):
        searched = [Metric(problem, beside(plain.view, each.view, problem)) for each in learned]
    metrics, blend = [plain, *searched], None
    if task.known_targets is not None and task.n_outputs <= MOST_OUTPUTS:
        log.step("model")
        best = select(metrics, score).winner
        tried = zip(learned, searched, strict=True)
        useful = [own.view for own, each in tried if not plain.scores.beats(each.scores)]
        blend, may_join = _blend(useful, best)
        if may_join and not has_lone:  # the greater weight would hide a query's near duplicates
            weights = _WEIGHTS[1:] if has_duplicates else _WEIGHTS
            metrics[1:1] = [Metric(problem, best.view, blend, weight) for weight in weights]
    log.step("choice")
    if n_components is not None:
        metrics = [replace(each, n_components=n_components) for each in metrics]
    choice = select(metrics, score, equally_safe=task.equally_safe, confidence=task.confidence)
    if n_components is None and _is_level(choice, plain):
        choice.position = 0
    return choice.winner.selected(blend, choice)


def _is_level(choice: Choice[Metric], plain: Metric) -> bool:
    """Whether the plain metric serves the classes as well. It then also serves any added later."""
    if (classes := plain.problem.task.known_targets) is None or not classes.n_classes:
        return False
    best = choice.winner.scores
    least = _NEGLIGIBLE * (1 - np.sum(classes.mean(classes.weights) ** 2))
    return best.merit - plain.scores.merit < least and not best.leads(plain.scores)


def _learned(plain: Metric, log: Log) -> list[Metric]:
    """Each candidate's views, unless it is slow and a sketch of it promises nothing."""
    problem, metrics = plain.problem, list[Metric]()
    for candidate in log.steps([each for each in CANDIDATES if each.suits(problem)], "views"):
        sketch = candidate.sketch(problem)
        if not sketch or _promises(Metric(problem, next(sketch.views(problem))), [plain, *metrics]):
            metrics += [Metric(problem, view) for view in candidate.views(problem)]
    return metrics


def _promises(sketch: Metric, others: list[Metric]) -> bool:
    """Where kernel ridge sees most rows it will do most of the work, so a sketch must lead."""
    own, best = sketch.scores, max((each.scores for each in others), key=attrgetter("value"))
    if len(sketch.problem.task) <= _ALWAYS_BLENDED:
        return is_clear_gain(own.measured - best.measured, own.weights, own.groups)
    return not is_clear_gain(best.measured - own.measured, own.weights, own.groups)


def _blend(views: list[View], best: Metric) -> tuple[Blend | None, bool]:
    """The blend, and whether it may join the metric as well as the prediction.

    Of many rows only some are anchors, and placing them all is slow. So a trial must show that it
    adds to their vote or, where it would serve a search, that it is not far behind.
    """
    task = best.problem.task
    if task.unjudged_share > _MOST_UNJUDGED:  # its calibration would learn that they do not occur
        return None, False
    fitter = BlendFitter(best.problem)
    terms, held, tried = fitter.terms(views), fitter.held, fitter.tried
    if len(task) <= _ALWAYS_BLENDED:
        return fitter.fit(terms), True
    near = task.neighbors(best.placements(), _VOTERS + 1)
    votes = near.vote(_VOTERS, "linear", task.n_classes)
    voted, guessed = votes[: len(tried)], fitter.trial_guesses(terms[:1])
    by_vote = task.judge(voted, tried)
    if _FAR_BEHIND * task.search_weight > max(by_vote.merit - task.judge(guessed, tried).merit, 0):
        return fitter.fit(terms), True
    adds = task.judge((voted + guessed) / 2, tried).beats(by_vote)
    if not (adds or fitter.quick_fits):
        return None, False
    blend = fitter.fit(terms if adds else [])  # a line and a forest are quick, and fitted already
    return blend, task.judge(blend.of(held), held).beats(task.judge(votes, held))
