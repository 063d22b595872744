"""The summary of a named learner's fit."""

import math
from typing import TYPE_CHECKING, Any

from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Changes, Trials
from fastml._model.summary import Summary, counted
from fastml._numerics.survey import Survey

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method


def summary_of(
    method: "Method", problem: Problem, survey: Survey, fit: Fit, trials: Trials | None
) -> Summary:
    """What was scaled, sampled, tried and kept."""
    scaling = "the columns are standardized" if method.standardize else "the columns are as given"
    lines = [["Read", counted(problem.X.shape[0], "row")], ["Scaled", scaling]]
    if survey.outliers is not None:
        columns = counted(len(survey.outliers.columns), "column")
        lines.append(["Scaled", f"outliers in {columns} were clipped for the fit"])
    if fit.n_sampled:
        lines.append(["Sampled", f"{fit.n_sampled:,} random rows"])
    for changes in [] if trials is None else list(trials.tried.values()):
        assert trials is not None
        scores, task = trials.known_score(changes), trials.task
        held = counted(len(scores.weights), f"held-out {task.item}")
        lines.append(["Tried", f"{_name(changes)}: {task.measure} {scores.value:.3f} on {held}"])
    adjustments: dict[str, Any] = fit.attributes.get("adjustments_", {})
    if (penalty := fit.attributes.get("penalty_")) is not None and method.penalty == "auto":
        adjustments = {"penalty": penalty}
    is_plain = penalty == math.inf or (adjustments and adjustments == method._plain_settings())
    return Summary([*lines, ["Kept", _name(None if is_plain else adjustments)]])


def _name(changes: Changes) -> str:
    if changes is None:
        return "no learning"
    return ", ".join(f"{name}={value!r}" for name, value in changes.items()) or "the method as set"
