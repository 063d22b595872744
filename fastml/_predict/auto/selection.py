"""The default metric of encoded rows: a view of the columns, perhaps beside an estimate."""

import numpy as np

from fastml._model.summary import Log
from fastml._predict.auto.estimate import Estimate, EstimateFitter
from fastml._predict.auto.trials import ESTIMATE_WEIGHTS, Metric, MetricTrials, Selected, beside
from fastml._predict.auto.views import CANDIDATES
from fastml._predict.auto.views.feature_machine import MOST_OUTPUTS
from fastml._predict.auto.views.view import Problem, View, plain_view
from fastml._tasks.choice import select
from fastml._tasks.pairs import PairTask
from fastml._tasks.scores import is_clear_gain
from fastml._tasks.targets import Targets
from fastml._tasks.voting import vote

_ALWAYS_ESTIMATED = 8000  # rows. Of more, the anchors are a minority.
_VOTERS, _FAR_BEHIND = 20, 0.15  # in squared error
# Of the rows: about where the estimate loses as much on them as it gains on the rest.
_MOST_UNJUDGED = 0.05


def select_metric(
    problem: Problem, n_components: int | None, has_twins: bool, log: Log
) -> Selected:
    """Learn every view that suits, and any estimate, and keep what held-out rows favour."""
    plain, trials = plain_view(problem), MetricTrials(problem, None)
    if not plain.splits:
        return MetricTrials(problem, n_components).selected(Metric(plain), None)
    learned = _learned_views(plain, trials, log)
    # A query finds its twins, or a word that no pair holds, by the plain metric. A learned view
    # may have lost them.
    is_pairs = isinstance(problem.task, PairTask)
    needs_plain = has_twins or (is_pairs and problem.is_sparse)
    searched = [beside(plain, view, problem) for view in learned] if needs_plain else learned
    metrics = [Metric(view) for view in (plain, *searched)]
    if isinstance(problem.task, Targets) and problem.task.n_outputs <= MOST_OUTPUTS:
        log.step("estimate")
        choice = select(metrics, trials.score)
        scored = zip(learned, choice.scores[1:], strict=True)
        useful = [view for view, scores in scored if not choice.scores[0].beats(scores)]
        trials.estimate, may_join = _estimate(useful, choice.winner, trials)
        if may_join:  # a heavy estimate would hide a query's twins
            weights = list(ESTIMATE_WEIGHTS)[has_twins:]
            metrics[1:1] = [Metric(choice.winner.view, weight) for weight in weights]
    log.step("choice")
    if n_components is not None:
        trials.reduce_to(n_components)
    confidence = problem.task.confidence
    choice = select(metrics, trials.score, equally_safe=is_pairs, confidence=confidence)
    return trials.selected(choice.winner, choice)


def _learned_views(plain: View, trials: MetricTrials, log: Log) -> list[View]:
    """Each candidate's, unless it is slow and a sketch of it promises nothing."""
    problem, views = trials.problem, list[View]()
    for candidate in log.steps([each for each in CANDIDATES if each.suits(problem)], "views"):
        sketch = candidate.sketch(problem)
        if sketch is None or _promises(next(sketch.views(problem)), [plain, *views], trials):
            views += candidate.views(problem)
    return views


def _promises(sketch: View, others: list[View], trials: MetricTrials) -> bool:
    """Where the estimate sees most rows it will do most of the work, so a sketch must lead."""
    own = trials.score(Metric(sketch))
    best = max((trials.score(Metric(view)) for view in others), key=lambda each: each.value)
    if len(trials.problem.task) <= _ALWAYS_ESTIMATED:
        return is_clear_gain(own.measured - best.measured, own.weights, own.groups)
    return not is_clear_gain(best.measured - own.measured, own.weights, own.groups)


def _unjudged_share(task: Targets) -> float:
    """Of the rows, those whose class lies in one row or group, and so is never held out.

    An estimate is calibrated on held-out rows, and would learn that such classes do not occur.
    """
    if not task.n_classes:
        return 0.0
    classes = np.unique(np.column_stack([task.values, task.group_codes]), axis=0)[:, 0]
    return float(np.mean(np.bincount(classes)[task.values] == 1))


def _estimate(
    views: list[View], best: Metric, trials: MetricTrials
) -> tuple[Estimate | None, bool]:
    """The estimate, and whether it may join the metric as well as the prediction.

    Of many rows only some are anchors, and placing them all is slow. So a trial must show that it
    adds to their vote or, where it would serve a search, that it is not far behind.
    """
    if _unjudged_share(trials.problem.task) > _MOST_UNJUDGED:
        return None, False
    fitter, task = EstimateFitter(trials.problem), trials.problem.task
    terms, held, tried = fitter.terms(views), fitter.held, fitter.tried
    if len(task) <= _ALWAYS_ESTIMATED:
        return fitter.fit(terms), True
    near = task.neighbors(trials.placements(best), _VOTERS + 1)
    votes = vote(near, _VOTERS, "linear", task.n_classes)
    voted, guessed = votes[: len(tried)], fitter.trial_guesses(terms[:1])
    by_vote = task.judge(voted, tried)
    if _FAR_BEHIND * task.search_weight > max(by_vote.merit - task.judge(guessed, tried).merit, 0):
        return fitter.fit(terms), True
    if not task.judge((voted + guessed) / 2, tried).beats(by_vote):
        return None, False
    estimate = fitter.fit(terms)
    return estimate, task.judge(estimate.of(held), held).beats(task.judge(votes, held))
