"""Fitting very many rows: a sample that grows while held-out rows gain."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._methods.fitting import guard
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import ALL_FITTED
from fastml._methods.fitting.trials import Trials, rows_for_classmates
from fastml._tasks.classes import AnyVote
from fastml._tasks.labels import Labels
from fastml._tasks.selection import is_clear_gain
from fastml._tasks.splits import Split

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

_FIRST_SAMPLE, _GROWTH = 4000, 3  # the earlier fits then cost at most half as much as the last
_HELD = 4000  # rows, which tell a difference of about half a point
_LEAST_GAIN = 0.005  # of accuracy; gains dwindle, so a smaller one ends the growth


def applies(method: "Method", y: Labels) -> bool:
    """Whether the sample's size is left to the learner, and small samples could teach anything."""
    is_free = method._grows_samples and method.max_queries == "auto" and method._most_queries()
    return bool(is_free and y.codes.size > ALL_FITTED > 2 * rows_for_classmates(y.codes))


def _sample_sizes(method: "Method", population: Any) -> list[int]:
    size = max(_FIRST_SAMPLE, rows_for_classmates(population.codes[population.order]))
    sizes, most = [], min(method._auto_queries, len(population) - _HELD)
    while 1.5 * size < most:
        sizes.append(size)
        size *= _GROWTH
    return [*sizes, most]


def grown(method: "Method", problem: Problem) -> tuple[Fit, Trials]:
    """The fit to the best of some samples. The rows that choose it also serve the guard."""
    sizes = _sample_sizes(method, problem.population)
    trials, best = _trials(method, problem), {"max_queries": sizes[0]}
    for change in method._refinements() if method._is_guarded(problem) else ():
        if not trials.score(best).beats(trials.score(best | change)):  # it gains as rows are added
            best = best | change
    for size in sizes[1:]:
        if guard.was_cut_short(method, trials.fit(best)):
            break
        larger = best | {"max_queries": size}
        before, after = trials.score(best), trials.score(larger)
        best = larger if after.value > before.value else best
        if not is_clear_gain(after.measured - before.measured - _LEAST_GAIN, after.weights):
            break
    is_guarded = method._is_guarded(problem) and not guard.was_cut_short(method, trials.fit(best))
    if (safe := guard.safest(trials, best) if is_guarded else best) is None:
        sampled = trials.problem_of(method._with(**best), trials.splits[0])
        return guard.refit(method, sampled, None, trials), trials
    adjustments = {name: value for name, value in safe.items() if name != "max_queries"}
    return guard.adjusted(trials.fit(safe), adjustments), trials


def _trials(method: "Method", problem: Problem) -> Trials:
    """Whole fits, judged by the last rows of the population as they search among its first."""
    population: Any = problem.population
    searched = population.order[: min(ALL_FITTED, len(population) - _HELD)]
    rows = population.subset(np.append(searched, population.order[-_HELD:]))
    is_held = ~np.isin(rows.origin, searched)
    split = Split(np.flatnonzero(~is_held), np.flatnonzero(is_held), open=False)

    def problem_of(candidate: "Method", split: Split) -> Problem:
        return replace(problem, arranged=population.sample(candidate.max_queries))

    return Trials(method, rows, rows.X, AnyVote.of(rows.codes, rows.weights), [split], problem_of)
