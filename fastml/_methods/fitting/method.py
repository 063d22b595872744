"""The fit that every named learner runs, and what each tells it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._core.notices import warn
from fastml._methods.fitting import growth, guard
from fastml._methods.fitting.guard import Path
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.progress import stopping_rule
from fastml._methods.fitting.report import summary_of
from fastml._methods.fitting.sampling import ALL_FITTED, arrange
from fastml._methods.fitting.scaling import settle_scaling, should_standardize
from fastml._methods.fitting.trials import Trials
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.plain import plain_scaler
from fastml._model.maps.scaler import Scaler
from fastml._model.stored import expect_part
from fastml._model.summary import Summarized, Summary
from fastml._numerics.optimize.solvers import Lazy
from fastml._numerics.parameters import AUTO, BOOLEAN, CALLABLE, COUNT, NON_NEGATIVE, NONE, SIZE
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._tasks.splits import NO_SPLIT
from fastml._tasks.task import Placement
from fastml._typing import Rows, Seed
from fastml.base import Learner

_ROWS_FOR_CENTRE = 128  # a rough centre keeps float32's digits as well as an exact one
# A method that lacks one of these parameters acts as if it had this value.
_IF_ABSENT = {
    "n_components": None,
    "n_neighbors": 0,
    "n_passes": 1,
    "penalty": 0.0,
    "init": "auto",
    "prior": "identity",
    "early_stopping": "auto",
    "random_state": None,
}


def fit_method(method: "Method", X: Rows, y: Any, earlier: Any) -> Fit:
    """Scale the columns, solve the paper's problem, check the result, and centre it."""
    method, X, survey = settle_scaling(method, X, y)
    return fit_scaled(method, Problem(X, y, method._resumable(earlier)), survey)


def fit_scaled(method: "Method", problem: Problem, survey: Survey) -> Fit:
    """`fit_method`, once `standardize` is True or False."""
    problem, trials = method._arranged(problem), None
    is_guarded = method._has_guard and method._is_guarded(problem)
    if (is_guarded and method._choices()) or guard.is_asked_to_choose(method):
        fit, trials = guard.chosen(method, problem)
    elif problem.population is not None and growth.applies(method, problem.y):
        fit, trials = growth.grown(method, problem)
    else:
        fit = method._run(problem)
        fit = fit.with_attributes(adjustments_={}) if method._has_guard else fit
        if is_guarded and not guard.was_cut_short(method, fit):
            fit, trials = guard.checked(method, problem, fit)
    if problem.population is not None and fit.describe is not None:
        fit = fit.with_attributes(**fit.describe(problem.population))
    summary = summary_of(method, problem, survey, fit, trials)
    return centred(fit, survey).with_attributes(_summary_=summary, _blur_=survey.blur)


def centred(fit: Fit, survey: Survey) -> Fit:
    """The fit, with a typical row's point near 0."""
    if fit.is_centred:
        return fit
    return replace(fit, map=fit.map.centred_on(survey.rows[:_ROWS_FOR_CENTRE]), is_centred=True)


class Method(Summarized, Learner):
    """A named learner. A subclass writes `_solve`: its paper, and nothing else.

    The other hooks suit a linear map that a solver descends to. None may set anything on `self`,
    since a candidate is a shallow copy with other parameters.
    """

    parameter_rules = {
        "standardize": BOOLEAN | AUTO,
        "early_stopping": BOOLEAN | AUTO,
        "max_queries": AUTO | COUNT | NONE,
        "max_iter": SIZE,
        "tol": NON_NEGATIVE,
        "warm_start": BOOLEAN,
        "callback": CALLABLE | NONE,
        "verbose": BOOLEAN | SIZE,
    }
    _stored: ClassVar[Mapping[str, str]] = {
        "map": "_map_",
        "summary": "_summary_",
        "blur": "_blur_",
    }
    _summary_ = Summary([["Kept", "a fit that left no record"]])  # as earlier releases' did
    _has_guard: ClassVar[bool] = True
    _grows_samples: ClassVar[bool] = False  # or else it samples in a way of its own, if at all
    _auto_queries: ClassVar[int] = 100_000  # so that a fit stays under a gigabyte
    _patience = 1.0  # see `Stopping`
    standardize: Any
    max_queries: Any
    max_iter: int
    tol: float
    callback: Callable[[int, float], Any] | None
    verbose: bool | int
    n_components: Any
    n_neighbors: int
    n_passes: int
    penalty: Any
    early_stopping: bool | str
    random_state: Seed

    def learn_map(self, X: Rows, y: Any) -> Map:
        earlier = self._with() if hasattr(self, "_map_") else None
        return self._keep(self._fit_rows(X, y, earlier))

    def _fit_rows(self, X: Rows, y: Any, earlier: Any) -> Fit:
        return fit_method(self, X, y, earlier)

    def _check_state(self) -> None:
        super()._check_state()
        expect_part("summary", self._summary_, Summary, 0)
        NON_NEGATIVE.check("blur", self._blur_)

    def _setting(self, name: str) -> Any:
        """A parameter that not every method has."""
        return vars(self).get(name, _IF_ABSENT[name])

    def _keep(self, fit: Fit) -> Map:
        """Take a fit's attributes, warn if it did not converge, and return its map."""
        self.__dict__.pop("_stream_", None)  # a stream goes on only if this fit carries it
        self.__dict__.update(fit.attributes)
        if fit.status != "converged" and not fit.attributes.get("adjustments_"):
            asked = fit.status == "stopped"
            warn(
                f"{type(self).__name__} stopped after {fit.attributes['n_iter_']} iterations, "
                "before converging, because "
                + ("its callback asked it to." if asked else "max_iter was reached."),
                ConvergenceWarning,
            )
        return fit.map

    # The paper

    def _solve(self, problem: Problem) -> Fit:
        raise NotImplementedError

    def _run(self, problem: Problem) -> Fit:
        """`_solve`, under the user's rule for stopping if it has a solver."""
        with stopping_rule(self) if hasattr(self, "max_iter") else nullcontext() as stopping:
            fit = self._solve(replace(problem, stopping=stopping or problem.stopping))
        return fit if problem.population is None else replace(fit, n_sampled=len(problem.train))

    def _observe(self, iteration: int, components: Lazy) -> None:
        """Called after each iteration, for an adapter whose callback wants the map."""

    def _resumable(self, earlier: Any) -> Any:
        """The earlier fit, or None if a warm start cannot go on from it."""
        return earlier

    # The rows

    def _reads_features(self) -> bool:
        """Whether the columns are features, and not similarities or counts to take as they are."""
        return True

    def _should_scale(self, survey: Survey, y: Any) -> Any:
        """What standardize="auto" stands for."""
        return should_standardize(survey, y)

    def _most_queries(self) -> int | None:
        return self._auto_queries if self.max_queries == "auto" else self.max_queries

    def _arranged(self, problem: Problem) -> Problem:
        """The problem with labelled rows in order: at most `max_queries`, if it has that."""
        if not (self._has_guard and isinstance(problem.y, Labels)):
            return problem
        most = self._most_queries() if hasattr(self, "max_queries") else None
        most = ALL_FITTED if growth.applies(self, problem.y) else most
        counts = most, self._setting("n_neighbors")
        train, population = arrange(problem.X, problem.y, *counts, self._setting("random_state"))
        return replace(problem, arranged=train, population=population)

    def _for_rows(self, n_rows: int) -> Self:
        """The method, with no count that needs more rows than a trial has."""
        return self

    # The guard

    @property
    def _stops_early(self) -> bool:
        """Whether `early_stopping` is True, and not "auto"."""
        return self._setting("early_stopping") != "auto" and bool(self._setting("early_stopping"))

    def _is_guarded(self, problem: Problem) -> bool:
        """Whether the parameters leave it to the learner to keep itself safe."""
        # A start, a prior or a penalty of the user's own takes the plain metric's place.
        has_own = any(not isinstance(self._setting(name), str) for name in ("init", "prior"))
        return self._setting("early_stopping") == "auto" and not (
            has_own or self._setting("penalty") or problem.earlier
        )

    def _choices(self) -> list[dict[str, Any]]:
        """Settings among which held-out rows always choose, the safest first."""
        return []

    def _fallbacks(self, trials: Trials) -> Iterator[Path]:
        """Paths of changes, each from near the plain metric towards the paper's."""
        yield guard.fewer_iterations(self, trials, {}, base=4)
        yield guard.fewer_passes(self)

    def _refinements(self) -> list[dict[str, Any]]:
        """Changes that very many rows may favour, to try in turn on their first sample."""
        return []

    def _plain_settings(self) -> dict[str, Any]:
        """The parameters with which a fit learns nothing."""
        no_penalty = {"penalty": 0.0} if self._setting("penalty") else {}
        return {"max_iter": 0} | guard.one_pass(self) | no_penalty

    def _can_be_plain(self, train: TrainingSet) -> bool:
        """Whether the parameters allow a map that imitates the plain metric."""
        return True

    def _plain_placement(self, X: Rows, train: TrainingSet) -> Placement:
        """Some rows under the plain metric."""
        is_whole = self._setting("n_components") in (None, "auto")
        plain = (
            Scaler.for_setting(train.X, self.standardize) if is_whole else self._plain_map(train)
        )
        return Placement(NO_SPLIT, plain.transform(X))

    def _plain_map(self, train: TrainingSet) -> Map:
        """No learning, in the form that the parameters ask for."""
        n, d = train.X.shape
        scaler = plain_scaler(train.X, self.standardize, min(self._setting("n_components") or n, d))
        axes = np.eye(d) if scaler.mixing is None else scaler.mixing.T
        return LinearMap(axes * scaler.factors)

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        """The plain metric, with every attribute that any other fit has."""
        start = self._with(_map_=plain)  # so that the objective is that of the plain metric
        return replace(self._run(replace(problem, earlier=start)), map=plain)
