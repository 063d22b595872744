"""The default metric of encoded rows: a view of the columns, perhaps beside an estimate."""

from dataclasses import replace
from operator import attrgetter

from fastml._model.summary import Log
from fastml._predict.auto.estimate import Estimate, EstimateFitter
from fastml._predict.auto.trials import Metric, Selected, beside
from fastml._predict.auto.views import CANDIDATES
from fastml._predict.auto.views.feature_machine import MOST_OUTPUTS
from fastml._predict.auto.views.view import Problem, View, plain_view
from fastml._tasks.choice import select
from fastml._tasks.scores import is_clear_gain

_WEIGHTS = (3.0, 0.5)  # of the predictions' columns: enough to lead the view, or to follow it
_ALWAYS_ESTIMATED = 8000  # rows. Of more, the anchors are a minority.
_VOTERS, _FAR_BEHIND = 20, 0.15  # in squared error
# Of the rows: about where the estimate loses as much on them as it gains on the rest.
_MOST_UNJUDGED = 0.05


def select_metric(
    problem: Problem, n_components: int | None, has_twins: bool, log: Log
) -> Selected:
    """Learn every view that suits, and any estimate, and keep what held-out rows favour."""
    task, plain, score = problem.task, Metric(problem, plain_view(problem)), attrgetter("scores")
    if not plain.view.splits:
        return replace(plain, n_components=n_components).selected(None, None)
    searched = learned = _learned(plain, log)
    # A query finds its near duplicates, or a word that no pair holds, by the plain metric. A
    # learned view may have lost them.
    if has_twins or (task.known_pairs is not None and problem.is_sparse):
        searched = [Metric(problem, beside(plain.view, each.view, problem)) for each in learned]
    metrics, estimate = [plain, *searched], None
    if task.known_targets is not None and task.n_outputs <= MOST_OUTPUTS:
        log.step("kernel ridge")
        best = select(metrics, score).winner
        tried = zip(learned, searched, strict=True)
        useful = [own.view for own, each in tried if not plain.scores.beats(each.scores)]
        estimate, may_join = _estimate(useful, best)
        if may_join:  # the greater weight would hide a query's near duplicates
            weights = _WEIGHTS[1:] if has_twins else _WEIGHTS
            metrics[1:1] = [Metric(problem, best.view, estimate, weight) for weight in weights]
    log.step("choice")
    if n_components is not None:
        metrics = [replace(each, n_components=n_components) for each in metrics]
    choice = select(metrics, score, equally_safe=task.equally_safe, confidence=task.confidence)
    return choice.winner.selected(estimate, choice)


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
    if len(sketch.problem.task) <= _ALWAYS_ESTIMATED:
        return is_clear_gain(own.measured - best.measured, own.weights, own.groups)
    return not is_clear_gain(best.measured - own.measured, own.weights, own.groups)


def _estimate(views: list[View], best: Metric) -> tuple[Estimate | None, bool]:
    """The estimate, and whether it may join the metric as well as the prediction.

    Of many rows only some are anchors, and placing them all is slow. So a trial must show that it
    adds to their vote or, where it would serve a search, that it is not far behind.
    """
    task = best.problem.task
    if task.unjudged_share > _MOST_UNJUDGED:  # its calibration would learn that they do not occur
        return None, False
    fitter = EstimateFitter(best.problem)
    terms, held, tried = fitter.terms(views), fitter.held, fitter.tried
    if len(task) <= _ALWAYS_ESTIMATED:
        return fitter.fit(terms), True
    near = task.neighbors(best.placements(), _VOTERS + 1)
    votes = near.vote(_VOTERS, "linear", task.n_classes)
    voted, guessed = votes[: len(tried)], fitter.trial_guesses(terms[:1])
    by_vote = task.judge(voted, tried)
    if _FAR_BEHIND * task.search_weight > max(by_vote.merit - task.judge(guessed, tried).merit, 0):
        return fitter.fit(terms), True
    if not task.judge((voted + guessed) / 2, tried).beats(by_vote):
        return None, False
    estimate = fitter.fit(terms)
    return estimate, task.judge(estimate.of(held), held).beats(task.judge(votes, held))
