"""A learner's fits to part of its supervision, judged by the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastml._core.notices import silenced
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import draw_seed
from fastml._model.maps.scaler import Scaler
from fastml._numerics.blocks import Blocks
from fastml._numerics.optimize.solvers import looser_tol
from fastml._numerics.training import TrainingSet
from fastml._tasks.classes import AnyVote
from fastml._tasks.comparisons import Comparisons
from fastml._tasks.duplicates import NearestOthers, subject_groups
from fastml._tasks.labels import Labels, Values
from fastml._tasks.pairs import PairTask
from fastml._tasks.selection import Scores
from fastml._tasks.splits import NO_SPLIT, Split
from fastml._tasks.targets import RealValues, Targets
from fastml._tasks.task import Placement, Task
from fastml._tasks.tuples import Pairs
from fastml._typing import Array, Rows

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

# Parameters to override. None stands for the plain metric.
Changes: TypeAlias = dict[str, Any] | None

_ENOUGH_HELD = 800  # rows, which tell a difference of about a point
_ENOUGH_IN_A_CLASS = 8  # rows, for a held one to find some targets
_LOOSER = 20  # of `tol`, for a trial: late iterations hardly move a neighbour


class _Effort(NamedTuple):
    most_rows: int
    n_folds: int
    seed: int

    def splits(self, task: Task) -> list[Split]:
        """Of two halves, only one is held out, and it searches the other alone."""
        if self.n_folds > 2:
            return task.splits(self.seed, self.n_folds, _ENOUGH_HELD)
        return [each._replace(open=False) for each in task.splits(self.seed, 2, enough=1)]


@dataclass
class Trials:
    """Some splits, and each candidate's fits to them, made when first needed and then kept."""

    method: "Method"
    rows: TrainingSet
    X: Rows  # the rows that the task numbers
    task: Task
    splits: list[Split]
    problem_of: Callable[["Method", Split], Problem]
    _fits: dict[tuple[str, int], Fit] = field(default_factory=dict)
    _scores: dict[tuple[str, int], Scores] = field(default_factory=dict)
    _converged: dict[tuple[str, int], bool] = field(default_factory=dict)
    tried: dict[str, Changes] = field(default_factory=dict)
    last_converged: bool = False  # whether the candidate that was scored last did, on every split

    @classmethod
    def of(cls, method: "Method", problem: Problem, most_rows: int, n_folds: int = 4) -> "Trials":
        """Quiet and rough fits to at most so many rows, on the splits that suit y."""
        seed = draw_seed(method._setting("random_state"))
        rough = method._with(callback=None, verbose=False, random_state=seed)
        if hasattr(method, "tol"):
            rough.tol = looser_tol(method.tol, _LOOSER)
        kinds = {Labels: _of_classes, Values: _of_values}
        return kinds.get(type(problem.y), _of_tuples)(
            rough, problem, _Effort(most_rows, n_folds, seed)
        )

    @cached_property
    def plain(self) -> Placement:
        """The rows with no learning."""
        return self.method._plain_placement(self.X, self.rows)

    def score(self, changes: Changes, n_splits: int | None = None) -> Scores:
        """A candidate's scores on the first so many splits, or on all."""
        self.tried[repr(changes)] = changes
        splits = range(n_splits or len(self.splits))
        parts = [self._score(changes, at) for at in splits]
        if changes is not None:
            self.last_converged = all(self._converged[repr(changes), at] for at in splits)
        return Scores.joined(parts)

    def known_score(self, changes: Changes) -> Scores:
        """Its scores on the splits that it has been tried on."""
        return self.score(changes, sum(key == repr(changes) for key, _ in self._scores))

    def fit(self, changes: dict[str, Any], at: int = 0) -> Fit:
        """A candidate's fit to one split."""
        if (key := (repr(changes), at)) not in self._fits:
            if not (fit := self._from_more_passes(changes, at)):
                candidate = self.method._with(**changes)
                problem = self.problem_of(candidate, self.splits[at])
                with silenced():
                    fit = candidate._for_rows(problem.X.shape[0])._run(problem)
            self._fits[key] = fit
        return self._fits[key]

    def _from_more_passes(self, changes: dict[str, Any], at: int) -> Fit | None:
        """The candidate as a stage of one that was tried, if it differs only by fewer passes."""
        others = {name: value for name, value in changes.items() if name != "n_passes"}
        first = self._fits.get((repr(others), 0))
        if "n_passes" not in changes or first is None or not first.with_fewer_passes:
            return None
        return after_passes(self.fit(others, at), changes["n_passes"])

    def _score(self, changes: Changes, at: int) -> Scores:
        if (key := (repr(changes), at)) not in self._scores:
            if changes is None:
                placement = self.plain._replace(split=self.splits[at])
            else:
                fit, split = self.fit(changes, at), self.splits[at]
                placement = Placement(split, fit.map.transform(self.X), None, fit.map.index)
                self._converged[key] = fit.status == "converged"
                if len(self.splits) > 1 and not fit.with_fewer_passes:  # of no further use
                    del self._fits[key]
            self._scores[key] = self.task.score([placement])
        return self._scores[key]


def after_passes(fit: Fit, n_passes: int) -> Fit | None:
    """The fit as so many passes left it, if it ran more."""
    is_longer = n_passes <= len(fit.with_fewer_passes)
    return fit.with_fewer_passes[n_passes - 1]() if is_longer else None


def _of_classes(method: "Method", problem: Problem, effort: _Effort) -> Trials:
    train = problem.train
    if problem.population is not None and not method._grows_samples:  # its steps draw on them all
        train = problem.population.sample(effort.most_rows)
    train = _trial_rows(train, effort.most_rows, np.random.default_rng(effort.seed))
    task = AnyVote.of(train.codes, train.weights)
    if method._reads_features():
        task.groups = _near_duplicates(train.X, task, method.standardize)
    splits = effort.splits(task)
    splits = [each for each in splits if np.bincount(train.codes[each.fitted]).max() > 1]

    def problem_of(candidate: "Method", split: Split) -> Problem:
        rows = train.subset(split.fitted)
        y = replace(problem.y, codes=rows.codes, weights=rows.weights)
        return Problem(rows.X, y, arranged=rows)

    return Trials(method, train, train.X, task, splits, problem_of)


def _of_values(method: "Method", problem: Problem, effort: _Effort) -> Trials:
    distinct, codes = np.unique(problem.y.values, return_inverse=True)
    train = TrainingSet.of(problem.X, codes, always_merge=True)
    train = train.subset(
        np.sort(np.random.default_rng(effort.seed).permutation(len(train))[: effort.most_rows])
    )
    values = distinct[train.codes]
    task = RealValues(values[:, None], train.weights).standardized()[0]
    task.groups = _near_duplicates(train.X, task, method.standardize)
    splits = [each for each in effort.splits(task) if np.ptp(values[each.fitted])]

    def problem_of(candidate: "Method", split: Split) -> Problem:
        return Problem(
            train.X[split.fitted], Values(values[split.fitted], np.ones(len(split.fitted)))
        )

    return Trials(method, train, train.X, task, splits, problem_of)


def _of_tuples(method: "Method", problem: Problem, effort: _Effort) -> Trials:
    """Tuples cost little beside their rows, so all of them are used."""
    X, y = problem.X[:] if isinstance(problem.X, Blocks) else problem.X, problem.y
    n, y = X.shape[0], y.subset(y.weights > 0)
    task: Task = Comparisons(y, n)
    if isinstance(y, Pairs):
        scaled = Scaler.for_setting(X, method.standardize).transform(X)
        task = PairTask(y, n, "rows").judged_on(scaled)
    splits = effort.splits(task)
    if isinstance(y, Pairs):  # a learner may need both kinds
        splits = [each for each in splits if y.similar[each.fitted].all() == y.similar.all()]

    def problem_of(candidate: "Method", split: Split) -> Problem:
        return Problem(X, y.subset(split.fitted))

    trials = Trials(method, TrainingSet.of(X, np.zeros(n, np.int64)), X, task, splits, problem_of)
    if sparse.issparse(X):  # these tasks measure dense points
        trials.plain = Placement(NO_SPLIT, method._plain_map(trials.rows).transform(X))
    return trials


def _trial_rows(train: TrainingSet, most: int, rng: np.random.Generator) -> TrainingSet:
    """Random rows or, if they would have too few classmates, the rows of random classes."""
    if len(train) <= most:
        return train
    order = rng.permutation(len(train))
    if rows_for_classmates(train.codes) > most:
        _, first, kind = np.unique(train.codes[order], return_index=True, return_inverse=True)
        order = order[np.argsort(first[kind], kind="stable")]
    return train.subset(np.sort(order[:most]))


def rows_for_classmates(codes: Array) -> int:
    """The size of a random sample in which a usual row has enough others of its class."""
    return int(len(codes) * _ENOUGH_IN_A_CLASS / np.median(np.bincount(codes)[codes]))


def _near_duplicates(X: Rows, task: Targets, standardize: bool) -> Array | None:
    """Groups that keep near duplicates together, if those would flatter held-out rows."""
    order = np.random.default_rng(0).permutation(len(task))
    points = Scaler.for_setting(X, standardize).transform(X[order].astype(np.float64))
    groups = subject_groups(NearestOthers(points), task.subset(order)[1])
    return None if groups is None else groups[np.argsort(order)]
