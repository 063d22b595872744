"""Keeping a learner of classes from doing worse than no learning.

The paper's fit comes first, and is kept unless its own rows show a sign of harm. If they do, it is
tried on held-out rows. If it loses there, so are some remedies, and the plain metric is the floor.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from fastml._data.checks import is_count
from fastml._data.supervision import Labels
from fastml._data.survey import Survey
from fastml._data.training import TrainingSet
from fastml._learner.sampling import arrange, draw_seed
from fastml._learner.scaled import Scaled
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._maps.plain import plain_scaler
from fastml._maps.scaler import Scaler
from fastml._optimize.overfitting import Agreement, Votes, can_memorize, spaced_queries
from fastml._runtime.notices import silenced, warn
from fastml._select.choice import select
from fastml._select.scores import Scores, is_clear_gain
from fastml._select.splits import Split, held_rows
from fastml._supervision.targets import Classes
from fastml._supervision.task import Placement
from fastml._typing import Rows, Seed

# Parameters to override. None stands for the plain metric.
Changes: TypeAlias = dict[str, Any] | None
Path: TypeAlias = Iterable[dict[str, Any]]

_MOST_TRIED, _ENOUGH_HELD = 12_000, 800  # rows
_ENOUGH_IN_A_CLASS = 8
_VOTE_SIZES = (1, 7, 15)
_PATIENCE = 3


class Guarded(Scaled):
    """A subclass says when it is guarded, what its remedies are, and how it can be plain."""

    def _is_guarded(self) -> bool:
        """Whether the parameters leave it to the learner to keep itself safe."""
        raise NotImplementedError

    def _remedies(self, trials: "Trials") -> Iterator[Path]:
        """Paths of changes, each from near the plain metric towards the paper's."""
        raise NotImplementedError

    def _plain_changes(self) -> dict[str, Any]:
        """The parameters with which a fit learns nothing."""
        raise NotImplementedError

    def _plain_map(self, train: TrainingSet) -> Map | None:
        """No learning, in the form that the parameters ask for; None if it has no such form."""
        (n, d), asked = train.X.shape, getattr(self, "n_components", None)
        k = min(asked or n, d)
        scaler = plain_scaler(train.X, self.standardize, k)
        axes = np.eye(d) if scaler.mixing is None else scaler.mixing.T
        return LinearMap(axes * scaler.factors)

    def _learn_plain(self, X: Rows, y: Labels, plain: Map) -> Map:
        """The plain metric, with every attribute that any other fit has."""
        return self.learn_map(X, y)

    def _freedom(self, fitted: Any) -> float:
        """About how many numbers a fit has set."""
        return fitted.components.size / 2

    def _learn_scaled(self, X: Rows, y: Any, survey: Survey) -> Map:
        if not (isinstance(y, Labels) and self._is_guarded()):
            self.adjustments_: dict[str, Any] = {}
            return self.learn_map(X, y)
        kept = self._with(adjustments_={})
        with silenced() as notices:
            fitted = kept.learn_map(X, y)
        if not kept._was_cut_short():
            kept, fitted = self._checked(kept, fitted, X, y, survey)
        for message, category in notices:
            if kept.adjustments_ == {} or category is UserWarning:  # it is about the data
                warn(message, category)
        self._take_fit_of(kept)
        return fitted

    def _was_cut_short(self) -> bool:
        """Whether the user stopped the fit, and so wants it as it is."""
        return False

    def _checked(
        self, kept: Any, fitted: Map, X: Rows, y: Labels, survey: Survey
    ) -> tuple[Any, Map]:
        """A copy's fit and its map if they are safe, and else better ones."""
        codes, is_noisy = y.codes[y.weights > 0], False
        if not can_memorize(codes, self._width(X)):
            agreement = kept._agreement(fitted, survey, y)
            if not agreement.is_suspect(self._freedom(fitted) / len(codes)):
                return kept, fitted
            is_noisy = agreement.is_noisy()  # and so are the held-out labels that will judge
        trials = Trials(self, X, y)
        if not trials.splits or trials.clears_floor(kept.adjustments_, clearly=is_noisy):
            return kept, fitted
        for path in self._remedies(trials):
            trials.follow(path)
        if trials.best() == kept.adjustments_:
            return kept, fitted
        return self._refit(X, y, trials.best(), trials.plain)

    def _width(self, X: Rows) -> int:
        return X.shape[1] if self._reads_features() else 0

    def _agreement(self, fitted: Map, survey: Survey, y: Labels) -> Agreement:
        """What some of the fit's own rows say of it."""
        sample = TrainingSet.of(survey.rows, y.codes[survey.numbers])
        X, queries = sample.X.astype(np.float64, copy=False), spaced_queries(sample.X)
        is_narrowed = getattr(self, "n_components", None) is not None
        plain = self._plain_map(sample) if is_narrowed else None
        plain_points = (plain or Scaler.for_setting(X, self.standardize)).transform(X)
        return Agreement(
            Votes.of(sample.codes, plain_points, queries),
            Votes.of(sample.codes, fitted.transform(X), queries, fitted.index),
        )

    def _refit(self, X: Rows, y: Labels, changes: Changes, plain: Any = None) -> tuple[Any, Map]:
        """A copy's fit to all the rows, and its map."""
        adjustments = self._plain_changes() if changes is None else changes
        final = self._with(**adjustments, adjustments_=adjustments)
        with silenced():  # stopping short may be the point
            fitted = final._learn_plain(X, y, plain) if changes is None else final.learn_map(X, y)
        if "max_iter" in adjustments:
            final.__dict__["converged_"] = True
        return final, fitted


class Trials:
    """A learner's fits to some of the rows, judged by the rest."""

    def __init__(self, learner: Any, X: Rows, y: Labels) -> None:
        random_state = getattr(learner, "random_state", None)
        self.is_pairwise = get_tags(learner).input_tags.pairwise
        with silenced():
            train = _sample(X, y, None if self.is_pairwise else _MOST_TRIED, random_state)
        self.train, self.classes, seed = train, y.classes, draw_seed(random_state)
        self.learner, self.plain = quiet_clone(learner, seed), learner._plain_map(train)
        self.task = Classes.of(train.codes, train.weights)
        splits = self.task.splits(seed, enough=_ENOUGH_HELD)
        self.splits = [each for each in splits if np.bincount(train.codes[each.fitted]).max() > 1]
        # The safest comes first.
        self._tried: list[Changes] = [{} if self.plain is None else None]
        self._results: dict[str, tuple[Scores, bool]] = {}

    def clears_floor(self, changes: Changes, clearly: bool) -> bool:
        """Whether there is a plain metric, and a candidate does as well or `clearly` better."""
        if self.plain is None:
            return False
        scores, floor = self._score(changes), self._score(None)
        gains = scores.measured - floor.measured
        return is_clear_gain(gains, floor.weights) if clearly else scores.value >= floor.value

    def follow(self, path: Path) -> None:
        """Try some candidates, until a few in a row bring nothing."""
        self._tried += select(chain(self._tried[:1], path), self._score, _PATIENCE).tried[1:]

    def best(self) -> Changes:
        """The first candidate that none has clearly beaten, of those as accurate as the safest."""
        if not self.splits:
            return self._tried[0]
        floor = self._score(self._tried[0]).value
        sound = [each for each in self._tried if self._score(each).value >= floor]
        return select(sound, self._score).winner

    def converges(self, changes: Changes) -> bool:
        """Whether more iterations would change none of a candidate's fits."""
        return self._result(changes)[1]

    def _score(self, changes: Changes) -> Scores:
        return self._result(changes)[0]

    def _result(self, changes: Changes) -> tuple[Scores, bool]:
        if (key := repr(changes)) not in self._results:
            if changes is None:
                points, converged = self.plain.transform(self.train.X), [True]
                placements = [
                    Placement(each, points, None, self.plain.index) for each in self.splits
                ]
            else:
                fits = [self._fit(changes, split) for split in self.splits]
                placements, converged = [fit[0] for fit in fits], [fit[1] for fit in fits]
            self._results[key] = self._judge(placements), all(converged)
        return self._results[key]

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

    def _fit(self, changes: dict[str, Any], split: Split) -> tuple[Placement, bool]:
        train, rows, learner = self.train, split.fitted, self.learner._with(**changes)
        X = train.X[:, train.origin[rows]] if self.is_pairwise else train.X
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        for name in ("n_anchors", "n_components"):  # a count may need every row
            if hasattr(learner, "anchors") and is_count(count := getattr(learner, name)):
                setattr(learner, name, min(count, len(rows)))
        with silenced():
            y = Labels(self.classes, train.codes[rows], train.weights[rows])
            fitted = learner.learn_map(X[rows], y)
        placement = Placement(split, fitted.transform(X), indexer=fitted.index)
        return placement, getattr(learner, "converged_", True)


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
