"""Keeping a learner from doing worse than no learning.

The paper's fit comes first. Given classes, it is kept unless its own rows show a sign of harm. Any
other is tried on held-out rows. If it loses there, so are the method's fallbacks, and the plain
metric is the floor.
"""

from dataclasses import replace
from enum import Enum
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core.notices import silenced
from fastml._methods.fitting.overfitting import (
    Agreement,
    Votes,
    can_memorize,
    is_wide,
    spaced_queries,
)
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Changes, Path, Trials, find_twins
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.scaler import Scaler
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.classes import Classes
from fastml._tasks.labels import Labels

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

PENALTIES = (100.0, 10.0, 1.0, 0.1)  # from all but the plain metric to all but the paper's


class Risk(Enum):
    """What a trial must show, for the paper's fit to be kept."""

    NONE = "no trial is needed"
    SOME = "it does as well as the plain metric"
    STRONG = "it does clearly better, since noise or near copies mislead held-out rows too"


def checked(method: "Method", problem: Problem, fit: Fit, survey: Survey) -> Fit:
    """The paper's fit if it is safe, and else a better one."""
    fit = method._refined(problem, fit)
    risk, adjustments = _risk(method, problem, fit, survey), fit.attributes["adjustments_"]
    if risk is Risk.NONE:
        return fit
    trials = Trials.of(method, problem.X, problem.y)
    if not trials.splits or trials.clears_floor(adjustments, risk is Risk.STRONG):
        return fit
    for path in method._fallbacks(trials):
        trials.follow(path)
    best = trials.best()
    return fit if best == adjustments else refit(method, problem, best, trials.plain)


def is_asked_to_choose(method: "Method") -> bool:
    """Whether the user wants the iterations or the penalty chosen on held-out rows."""
    return _stops_early(method) or method._setting("penalty") == "auto"


def choose_on_held_out_rows(method: "Method", problem: Problem) -> Fit:
    """The fit with the best penalty, if that is "auto", and with the best iterations, if asked."""
    trials, penalty = Trials.of(method, problem.X, problem.y), {}
    if method._setting("penalty") == "auto" and trials.splits:
        trials.follow({"penalty": value} for value in (*PENALTIES, 0.0))
        penalty = trials.best() or {"penalty": 0.0}
    if _stops_early(method) and trials.splits:
        trials.follow(fewer_iterations(method, trials, penalty))
        trials.follow(
            penalty | {"n_passes": count} for count in range(2, method._setting("n_passes") + 1)
        )
    fit = refit(method, problem, best := trials.best(), trials.plain)
    if method._setting("penalty") != "auto":
        return fit
    return fit.with_attributes(penalty_=np.inf if best is None else best["penalty"])


def refit(method: "Method", problem: Problem, changes: Changes, plain: Map | None = None) -> Fit:
    """A candidate's fit to all the rows."""
    adjustments = method._plain_settings() if changes is None else changes
    final = method._with(**adjustments)
    with silenced():
        fit = final._solve_plain(problem, plain) if changes is None else final._run(problem)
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
    return ({"n_passes": count} for count in range(1, method._setting("n_passes")))


def fewer_iterations(method: "Method", trials: Trials, changes: dict[str, Any]) -> Path:
    """One pass of 1, 2, 4 and more iterations, until more would change nothing."""
    for power in range(int(method.max_iter).bit_length() + 1):
        yield (budget := changes | one_pass(method) | {"max_iter": min(2**power, method.max_iter)})
        if trials.converges(budget):
            return


def _stops_early(method: "Method") -> bool:
    return method._setting("early_stopping") != "auto" and bool(method._setting("early_stopping"))


def _risk(method: "Method", problem: Problem, fit: Fit, survey: Survey) -> Risk:
    """What the fit's own rows say."""
    y, d, reads_features = problem.y, problem.X.shape[1], method._reads_features()
    if not isinstance(y, Labels):
        return Risk.SOME
    codes = y.codes[y.weights > 0]
    if can_memorize(codes, d if reads_features else 0):
        return Risk.SOME
    agreement = fit.agreement or _agreement(method, fit.map, survey, y)
    if (agreement.shows_twins or agreement.is_blind) and reads_features:
        task = Classes.of(y.codes[survey.numbers], y.weights[survey.numbers])
        if find_twins(survey.rows, task, method.standardize) is not None:
            return Risk.SOME  # a trial holds them out together
    if agreement.shows_twins:
        return Risk.STRONG
    is_rigid = isinstance(fit.map, LinearMap) and not is_wide(len(codes), d)
    if not agreement.is_suspect(method._freedom(fit.map) / len(codes), is_rigid):
        return Risk.NONE
    return Risk.STRONG if agreement.is_noisy() else Risk.SOME


def _agreement(method: "Method", fitted: Map, survey: Survey, y: Labels) -> Agreement:
    """What some of the fit's own rows say of it."""
    X, codes = survey.rows.astype(np.float64, copy=False), y.codes[survey.numbers]
    is_narrowed = method._setting("n_components") is not None
    plain = method._plain_map(TrainingSet.of(X, codes)) if is_narrowed else None
    plain_points = (plain or Scaler.for_setting(X, method.standardize)).transform(X)
    queries = spaced_queries(X)
    return Agreement(
        Votes.of(codes, plain_points, queries),
        Votes.of(codes, fitted.transform(X), queries, fitted.index),
    )
