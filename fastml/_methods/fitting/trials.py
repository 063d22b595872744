"""A learner's fits to part of its supervision, judged by the rest."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from fastml._core.notices import silenced
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.sampling import arrange, draw_seed
from fastml._model.maps.map import Map
from fastml._model.maps.scaler import Scaler
from fastml._numerics.blocks import Blocks
from fastml._numerics.training import TrainingSet
from fastml._tasks.classes import Classes
from fastml._tasks.comparisons import Comparisons
from fastml._tasks.duplicates import NearestOthers, subject_groups
from fastml._tasks.labels import Labels, Values
from fastml._tasks.pairs import PairTask
from fastml._tasks.selection import Scores, is_clear_gain, select
from fastml._tasks.splits import Split, held_rows
from fastml._tasks.targets import RealValues, Targets
from fastml._tasks.task import Placement, Task
from fastml._tasks.tuples import Pairs, Tuples
from fastml._typing import Array, Rows, Seed

# Parameters to override. None stands for the plain metric.
Changes: TypeAlias = dict[str, Any] | None
Path: TypeAlias = Iterable[dict[str, Any]]

_MOST_TRIED, _ENOUGH_HELD = 12_000, 800  # rows
_ENOUGH_IN_A_CLASS = 8
_VOTE_SIZES = (1, 7, 15)
_PATIENCE = 3
_HARMLESS, _EASY = 0.005, 0.95  # of accuracy or R²


class Trials:
    """The candidates tried so far. A subclass splits and judges one kind of supervision."""

    def __init__(self, learner: Any, X: Rows, plain: Map | None, splits: list[Split]) -> None:
        self.learner, self.X, self.plain, self.splits = learner, X, plain, splits
        # The safest comes first.
        self._tried: list[Changes] = [{} if plain is None else None]
        self._results: dict[str, tuple[Scores, bool]] = {}

    @staticmethod
    def of(learner: Any, X: Rows, y: Labels | Values | Tuples) -> "Trials":
        """The trials that suit y."""
        seed = draw_seed(learner._setting("random_state"))
        quiet = quiet_clone(learner, seed)
        with silenced():
            if isinstance(y, Labels):
                return ClassTrials(quiet, X, y, seed)
            if isinstance(y, Values):
                return ValueTrials(quiet, X, y, seed)
            return TupleTrials(quiet, X, y, seed)

    def _fit(self, learner: Any, split: Split) -> tuple[Fit, Rows]:
        """A fit of what the split leaves to fit, and all the rows in the form that it reads."""
        raise NotImplementedError

    def _judge(self, placements: list[Placement]) -> Scores:
        raise NotImplementedError

    def clears_floor(self, changes: Changes, clearly: bool) -> bool:
        """Whether there is a plain metric, and a candidate is level or `clearly` better."""
        if self.plain is None:
            return False
        if clearly:
            return self._leads(changes, None)
        # Where both are nearly always right, one or two rows would otherwise decide.
        is_level = self._score(changes).value > max(self._score(None).value - _HARMLESS, _EASY)
        return is_level or self._is_sound(changes, None)

    def _leads(self, changes: Changes, other: Changes) -> bool:
        first, second = self._score(changes), self._score(other)
        return is_clear_gain(first.measured - second.measured, first.weights, first.groups)

    def _is_sound(self, changes: Changes, floor: Changes) -> bool:
        return self._score(changes).value >= self._score(floor).value

    def follow(self, path: Path) -> None:
        """Try some candidates, until a few in a row bring nothing."""
        self._tried += select(chain(self._tried[:1], path), self._score, _PATIENCE).tried[1:]

    def best(self) -> Changes:
        """The first candidate that none has clearly beaten, of those as accurate as the safest."""
        if not self.splits:
            return self._tried[0]
        sound = [each for each in self._tried if self._is_sound(each, self._tried[0])]
        return select(sound, self._score).winner

    def converges(self, changes: Changes) -> bool:
        """Whether more iterations would change none of a candidate's fits."""
        return self._result(changes)[1]

    def _score(self, changes: Changes) -> Scores:
        return self._result(changes)[0]

    def _result(self, changes: Changes) -> tuple[Scores, bool]:
        if (key := repr(changes)) not in self._results:
            placements, converged = self._placed(changes)
            self._results[key] = self._judge(placements), converged
        return self._results[key]

    def _placed(self, changes: Changes) -> tuple[list[Placement], bool]:
        if changes is None:
            assert self.plain is not None
            points = self.plain.transform(self.X)
            return [Placement(each, points, None, self.plain.index) for each in self.splits], True
        placements, converged = [], True
        for split in self.splits:
            with silenced():
                fit, X = self._fit(self.learner._with(**changes), split)
            placements.append(Placement(split, fit.map.transform(X), indexer=fit.map.index))
            converged &= fit.status == "converged"
        return placements, converged


class ClassTrials(Trials):
    """Held-out rows' neighbours vote on their classes."""

    def __init__(self, learner: Any, X: Rows, y: Labels, seed: int) -> None:
        self.is_pairwise = get_tags(learner).input_tags.pairwise
        train = _sample(X, y, None if self.is_pairwise else _MOST_TRIED, seed)
        self.train, self.classes = train, y.classes
        self.task = Classes.of(train.codes, train.weights)
        if learner._reads_features():
            self.task.groups = find_twins(train.X, self.task, learner.standardize)
        splits = self.task.splits(seed, enough=_ENOUGH_HELD)
        splits = [each for each in splits if np.bincount(train.codes[each.fitted]).max() > 1]
        super().__init__(learner, train.X, learner._plain_map(train), splits)

    def _fit(self, learner: Any, split: Split) -> tuple[Fit, Rows]:
        train, rows = self.train, split.fitted
        X = train.X[:, train.origin[rows]] if self.is_pairwise else train.X
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        y = Labels(self.classes, train.codes[rows], train.weights[rows])
        return learner._for_rows(len(rows))._run(Problem(X[rows], y)), X

    def _judge(self, placements: list[Placement]) -> Scores:
        """By the mean accuracy of small and large votes, since the user may take any.

        The share of classmates among the nearest few tells close candidates apart.
        """
        held, codes = np.sort(held_rows(self.splits)), self.train.codes
        n_mates = max(int(np.median(np.bincount(codes)[codes])) - 1, 1)
        sizes = np.minimum(_VOTE_SIZES, 2 * n_mates - 1)
        near = self.task.neighbors(placements, sizes[-1] + 1)
        by_size = [self.task.judge_vote(near, size, "linear", held) for size in sizes]
        accuracy = np.mean([each.measured for each in by_size], axis=0)
        share = (near.targets[:, : min(n_mates, sizes[1])] == codes[held, None]).mean(axis=1)
        return by_size[0]._replace(merits=accuracy + share / 3, measured=accuracy)


class ValueTrials(Trials):
    """Held-out rows' neighbours predict their values."""

    def __init__(self, learner: Any, X: Rows, y: Values, seed: int) -> None:
        levels, codes = np.unique(y.values, return_inverse=True)
        train = TrainingSet.of(X, codes, always_merge=True)
        drawn = np.random.default_rng(seed).permutation(len(train))[:_MOST_TRIED]
        train = train.subset(np.sort(drawn))
        self.values = levels[train.codes]
        self.task = RealValues(self.values[:, None], train.weights).standardized()[0]
        self.task.groups = find_twins(train.X, self.task, learner.standardize)
        splits = self.task.splits(seed, enough=_ENOUGH_HELD)
        splits = [each for each in splits if np.ptp(train.codes[each.fitted])]
        super().__init__(learner, train.X, learner._plain_map(train), splits)

    def _fit(self, learner: Any, split: Split) -> tuple[Fit, Rows]:
        y = Values(self.values[split.fitted], np.ones(len(split.fitted)))
        return learner._run(Problem(self.X[split.fitted], y)), self.X

    def _judge(self, placements: list[Placement]) -> Scores:
        return self.task.score(placements)


class TupleTrials(Trials):
    """The tuples that name some held-out rows judge a fit to the others."""

    def __init__(self, learner: Any, X: Rows, y: Tuples, seed: int) -> None:
        X, n = X[:] if isinstance(X, Blocks) else X, X.shape[0]
        self.tuples = y = y.subset(y.weights > 0)
        self.task: Task = Comparisons(y, n)
        if isinstance(y, Pairs):
            scaled = Scaler.for_setting(X, learner.standardize).transform(X)
            self.task = PairTask(y, n, "rows").judged_on(scaled)
        splits = self.task.splits(seed, enough=_ENOUGH_HELD)
        if isinstance(y, Pairs):  # a learner may need both kinds
            splits = [each for each in splits if y.similar[each.fitted].all() == y.similar.all()]
        plain = learner._plain_map(TrainingSet.of(X, np.zeros(n, np.int64)))
        super().__init__(learner, X, plain, splits)

    def _fit(self, learner: Any, split: Split) -> tuple[Fit, Rows]:
        return learner._run(Problem(self.X, self.tuples.subset(split.fitted))), self.X

    def _judge(self, placements: list[Placement]) -> Scores:
        return self.task.score(placements)

    def _is_sound(self, changes: Changes, floor: Changes) -> bool:
        # The tuples decide first: if the plain metric mined them, it wins any search for them.
        if self._leads(changes, floor):
            return True
        return not (self._leads(floor, changes) or self._score(floor).beats(self._score(changes)))


def find_twins(X: Rows, task: Targets, standardize: bool) -> Array | None:
    """Groups that keep near copies together, if such copies would flatter held-out rows."""
    order = np.random.default_rng(0).permutation(len(task))
    points = Scaler.for_setting(X, standardize).transform(X[order].astype(np.float64))
    groups = subject_groups(NearestOthers(points), task.subset(order)[1])
    return None if groups is None else groups[np.argsort(order)]


def _sample(X: Rows, y: Labels, most: int | None, random_state: Seed) -> TrainingSet:
    """Random rows or, if they would have too few classmates, the rows of random classes."""
    train, population = arrange(X, y, most, 0, random_state)
    if population is None or np.median(np.bincount(train.codes)[train.codes]) >= _ENOUGH_IN_A_CLASS:
        return train
    codes = population.codes[population.order]
    shuffled = codes[np.sort(np.unique(codes, return_index=True)[1])]
    count = np.searchsorted(np.cumsum(np.bincount(codes)[shuffled]), len(train))
    weights = y.weights * np.isin(y.codes, shuffled[: max(count, 2)])
    return arrange(X, replace(y, weights=weights), most, 0, random_state)[0]


def quiet_clone(learner: Any, seed: int) -> Any:
    """A copy for trial fits: fresh, seeded and silent, in any nested estimator too."""
    quiet = {"callback": None, "verbose": False, "warm_start": False, "random_state": seed}
    trial = clone(learner)
    last_names = {name: name.rpartition("__")[2] for name in trial.get_params()}
    return trial.set_params(**{n: quiet[last] for n, last in last_names.items() if last in quiet})
