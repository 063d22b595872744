"""Keeping a learner from doing worse than no learning.

The paper's fit comes first. A rough fit to half of a few rows then shows how such a fit serves the
other half. If that leaves any doubt, folds of more rows settle it. Where the fit loses to the plain
metric, the method's fallbacks are tried on those folds, and the plain metric is the floor.
"""

from collections.abc import Iterable
from dataclasses import replace
from inspect import signature
from itertools import chain, count
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastml._core.notices import silenced
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Changes, Trials, after_passes, rows_for_classmates
from fastml._tasks.classes import AnyVote
from fastml._tasks.selection import Scores, select

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

Path: TypeAlias = Iterable[dict[str, Any]]  # candidates that differ by steps

PENALTIES = (100.0, 10.0, 1.0, 0.1)  # from all but the plain metric to all but the paper's
# With clean labels more rows favour a learner, so a first trial takes these few, or a quarter.
_FIRST_TRIED, _MOST_TRIED = 800, 12_000
_FEWEST_HELD = 50  # items; fewer can all be right by luck, and then show no spread
_PATIENCE = 3  # steps of a path that bring nothing
# A fit is kept if its merit is surely within a point of the plain metric's or, after all the folds,
# ahead or likely within half. These were set on 360 fits to 12 sets, with up to 30% wrong labels.
_SURE, _POINT, _EASY = 0.975, 0.01, 0.95  # a confidence, a difference in merit, and an accuracy
_NOISY = 0.025  # of the labels; with 5% random, a fit that a trial favoured lost 4 points


def checked(method: "Method", problem: Problem, fit: Fit) -> tuple[Fit, Trials]:
    """The paper's fit if held-out rows show it to be safe, and else a better one."""
    if problem.arranged is not None:
        most = int(np.clip(len(problem.arranged) // 4, _FIRST_TRIED, _MOST_TRIED))
        # Half of a small class, or a few classes of many, would pose another problem.
        half = min(most, len(problem.arranged)) // 2
        if half >= max(rows_for_classmates(problem.arranged.codes), _FEWEST_HELD):
            trials = Trials.of(method, problem, most, n_folds=2)
            if trials.splits and not _is_noisy(trials) and _is_surely_safe(trials, {}, 1):
                return fit, trials
    trials = Trials.of(method, problem, _MOST_TRIED)
    if (best := safest(trials, {})) == {}:
        return fit, trials
    shorter = after_passes(fit, best["n_passes"]) if best and best.keys() == {"n_passes"} else None
    if shorter:
        return shorter.with_attributes(adjustments_=best), trials
    return refit(method, problem, best, trials), trials


def safest(trials: Trials, candidate: dict[str, Any]) -> Changes:
    """The candidate if it does as well as the plain metric, and else the best of its fallbacks."""
    if not trials.splits or _clears_floor(trials, candidate):
        return candidate
    paths = trials.method._fallbacks(trials)
    return best_of(trials, (map(candidate.__or__, path) for path in paths), candidate)


def _is_surely_safe(trials: Trials, candidate: dict[str, Any], n_splits: int) -> bool:
    own, plain = trials.score(candidate, n_splits), trials.score(None, n_splits)
    if len(own.merits) < _FEWEST_HELD:
        return False
    return own.beats(plain, _SURE, -_POINT) or _are_both_easy(own, plain, _POINT / 2)


def _is_noisy(trials: Trials) -> bool:
    """Among wrong labels, more rows favour the plain metric's vote, so a trial flatters a fit."""
    task, plain = trials.task, trials.plain._replace(split=trials.splits[0])
    return isinstance(task, AnyVote) and task.wrong_share(plain) > _NOISY


def _are_both_easy(own: Scores, plain: Scores, slack: float) -> bool:
    """Where both are nearly always right, few labels are wrong, and a row or two would decide."""
    return own.value >= max(_EASY, plain.value - slack) and not plain.beats(own, _SURE)


def _clears_floor(trials: Trials, candidate: dict[str, Any]) -> bool:
    if _is_noisy(trials):
        return trials.score(candidate).beats(trials.score(None), _SURE)
    for n_splits in range(1, len(trials.splits) + 1):
        if _is_surely_safe(trials, candidate, n_splits):
            return True
        own, plain = trials.score(candidate, n_splits), trials.score(None, n_splits)
        if plain.beats(own, _SURE) and plain.leads(own):
            return False
    is_level = own.beats(plain, by=-_POINT / 2) or _are_both_easy(own, plain, 1.5 * _POINT)
    # The measure may decide too: tuples that the plain metric mined give it any search's merit.
    is_ahead = own.merit >= plain.merit and own.value >= plain.value
    return is_level or is_ahead or own.leads(plain, _SURE)


def best_of(trials: Trials, paths: Iterable[Path], unchanged: dict[str, Any]) -> Changes:
    """The first candidate that none clearly beats, of those as accurate as the floor.

    That is the plain metric or, for a learner that cannot imitate it, the `unchanged` one. It wins
    a tie in merit, but not against a surely more accurate candidate.
    """
    floor: Changes = None if trials.method._can_be_plain(trials.rows) else unchanged
    tried = [floor]
    for path in paths if trials.splits else []:
        tried += select(chain([floor], path), trials.score, _PATIENCE).tried[1:]
    if len(tried) == 1:
        return floor
    least = trials.score(floor)
    sound = [each for each in tried if trials.score(each).value >= least.value]
    ahead = [each for each in sound if trials.score(each).leads(least, _SURE)]
    best = max([floor, *ahead], key=lambda each: trials.score(each).merit)
    # A distance that the user chose is left only for a sure gain.
    confidence = _SURE if best is None and trials.method._choices() else None
    sound.sort(key=lambda each: each != best)
    return select(sound, trials.score, confidence=confidence).winner


def is_asked_to_choose(method: "Method") -> bool:
    """Whether the user wants the iterations or the penalty chosen on held-out rows."""
    return method._has_guard and (method._stops_early or method._setting("penalty") == "auto")


def chosen(method: "Method", problem: Problem) -> tuple[Fit, Trials]:
    """The fit with the best of the settings that are left to held-out rows."""
    trials = Trials.of(method, problem, _MOST_TRIED)
    picks_penalty = method._setting("penalty") == "auto"
    choices = (
        [{"penalty": each} for each in (*PENALTIES, 0.0)] if picks_penalty else method._choices()
    )
    paths: list[Path] = [choices]
    if method._stops_early and trials.splits:
        settled = (best_of(trials, paths, choices[-1]) or choices[-1]) if choices else {}
        passes = range(2, method._setting("n_passes") + 1)
        paths.append(fewer_iterations(method, trials, settled, base=2))
        paths.append([settled | {"n_passes": n} for n in passes])
    best = best_of(trials, paths, choices[-1] if choices else {})
    fit = refit(method, problem, best, trials)
    if picks_penalty:
        fit = fit.with_attributes(penalty_=np.inf if best is None else best["penalty"])
    return fit, trials


def refit(method: "Method", problem: Problem, changes: Changes, trials: Trials) -> Fit:
    """A candidate's fit to all the rows."""
    adjustments = method._plain_settings() if changes is None else changes
    final = method._with(**adjustments)
    with silenced():
        if changes is None:
            rows = trials.rows if problem.arranged is None else problem.arranged
            fit = final._solve_plain(problem, method._plain_map(rows))
        else:
            fit = final._run(problem)
    return adjusted(fit, adjustments)


def adjusted(fit: Fit, adjustments: dict[str, Any]) -> Fit:
    """The fit, noted as the guard's."""
    if "max_iter" in adjustments:  # stopping short was the point
        fit = replace(fit, status="converged").with_attributes(converged_=True)
    return fit.with_attributes(adjustments_=adjustments)


def was_cut_short(method: "Method", fit: Fit) -> bool:
    """Whether the user stopped the fit, and so wants it as it is."""
    if fit.status == "converged":
        return False
    usual = signature(type(method)).parameters["max_iter"].default
    return fit.attributes["n_iter_"] < max(method.max_iter, usual)


def one_pass(method: "Method") -> dict[str, Any]:
    """The change to a single pass, if the method has more."""
    return {"n_passes": 1} if method._setting("n_passes") > 1 else {}


def fewer_passes(method: "Method") -> Path:
    """1, 2 and more passes, short of them all."""
    return ({"n_passes": n} for n in range(1, method._setting("n_passes")))


def fewer_iterations(method: "Method", trials: Trials, changes: dict[str, Any], base: int) -> Path:
    """One pass of 1, `base`, `base`^2 and more iterations, until more would change nothing."""
    for power in count():
        yield changes | one_pass(method) | {"max_iter": min(base**power, method.max_iter)}
        if trials.last_converged or base**power >= method.max_iter:
            return
