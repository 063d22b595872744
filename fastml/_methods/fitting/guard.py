"""Keeping a learner from doing worse than no learning.

The paper's fit comes first. Given classes, it is kept unless its own rows show a sign of harm. Any
other is tried on held-out rows. If it loses there, so are some remedies, and the plain metric is
the floor.
"""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np

from fastml._core.notices import silenced, warn
from fastml._methods.fitting.overfitting import (
    Agreement,
    Votes,
    can_memorize,
    is_wide,
    spaced_queries,
)
from fastml._methods.fitting.scaled import Scaled
from fastml._methods.fitting.trials import Changes, Path, Trials, find_twins
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.plain import plain_scaler
from fastml._model.maps.scaler import Scaler
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._tasks.targets import Classes
from fastml._typing import Rows


class Risk(Enum):
    """What a trial must show, for the paper's fit to be kept."""

    NONE = "no trial is needed"
    SOME = "it does as well as the plain metric"
    STRONG = "it does clearly better, since noise or near copies mislead held-out rows too"


class Guarded(Scaled):
    """A subclass says when it is guarded, what its remedies are, and how it can be plain."""

    def _is_guarded(self) -> bool:
        """Whether the parameters leave it to the learner to keep itself safe."""
        raise NotImplementedError

    def _remedies(self, trials: Trials) -> Iterator[Path]:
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

    def _learn_plain(self, X: Rows, y: Any, plain: Map) -> Map:
        """The plain metric, with every attribute that any other fit has."""
        fitted = self.learn_map(X, y)
        return fitted if isinstance(y, Labels) else plain

    def _freedom(self, fitted: Any) -> float:
        """About how many numbers a fit has set."""
        return fitted.components.size / 2

    def _learn_scaled(self, X: Rows, y: Any, survey: Survey) -> Map:
        if not self._is_guarded():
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

    def _checked(self, kept: Any, fitted: Map, X: Rows, y: Any, survey: Survey) -> tuple[Any, Map]:
        """A copy's fit and its map if they are safe, and else better ones."""
        risk = kept._risk(fitted, X, y, survey)
        if risk is Risk.NONE:
            return kept, fitted
        trials = Trials.of(self, X, y)
        if not trials.splits or trials.clears_floor(kept.adjustments_, risk is Risk.STRONG):
            return kept, fitted
        for path in self._remedies(trials):
            trials.follow(path)
        if trials.best() == kept.adjustments_:
            return kept, fitted
        return self._refit(X, y, trials.best(), trials.plain)

    def _risk(self, fitted: Map, X: Rows, y: Any, survey: Survey) -> Risk:
        """What the fit's own rows say."""
        if not isinstance(y, Labels):
            return Risk.SOME
        codes = y.codes[y.weights > 0]
        if can_memorize(codes, self._width(X)):
            return Risk.SOME
        agreement = self._agreement(fitted, survey, y)
        if (agreement.shows_twins or agreement.is_blind) and self._has_twins(survey, y):
            return Risk.SOME  # a trial holds them out together
        if agreement.shows_twins:
            return Risk.STRONG
        is_rigid = isinstance(fitted, LinearMap) and not is_wide(len(codes), X.shape[1])
        if not agreement.is_suspect(self._freedom(fitted) / len(codes), is_rigid):
            return Risk.NONE
        return Risk.STRONG if agreement.is_noisy() else Risk.SOME

    def _has_twins(self, survey: Survey, y: Labels) -> bool:
        if not self._reads_features():
            return False
        task = Classes.of(y.codes[survey.numbers], y.weights[survey.numbers])
        return find_twins(survey.rows, task, self.standardize) is not None

    def _width(self, X: Rows) -> int:
        return X.shape[1] if self._reads_features() else 0

    def _agreement(self, fitted: Map, survey: Survey, y: Labels) -> Agreement:
        """What some of the fit's own rows say of it."""
        X, codes = survey.rows.astype(np.float64, copy=False), y.codes[survey.numbers]
        is_narrowed = getattr(self, "n_components", None) is not None
        plain = self._plain_map(TrainingSet.of(X, codes)) if is_narrowed else None
        plain_points = (plain or Scaler.for_setting(X, self.standardize)).transform(X)
        queries = spaced_queries(X)
        return Agreement(
            Votes.of(codes, plain_points, queries),
            Votes.of(codes, fitted.transform(X), queries, fitted.index),
        )

    def _refit(self, X: Rows, y: Any, changes: Changes, plain: Any = None) -> tuple[Any, Map]:
        """A copy's fit to all the rows, and its map."""
        adjustments = self._plain_changes() if changes is None else changes
        final = self._with(**adjustments, adjustments_=adjustments)
        with silenced():  # stopping short may be the point
            fitted = final._learn_plain(X, y, plain) if changes is None else final.learn_map(X, y)
        if "max_iter" in adjustments:
            final.__dict__["converged_"] = True
        return final, fitted
