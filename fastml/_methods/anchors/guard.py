"""How the anchor learners guard themselves: by other anchors, or the plain metric's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._core.memory import require_memory
from fastml._methods.anchors.fit import AnchorFit
from fastml._methods.anchors.learner import WEAK_PULL, AnchorLearner
from fastml._methods.anchors.placement import AUTO_ANCHORS, AnchoredRows
from fastml._methods.fitting.overfitting import Agreement, leads
from fastml._methods.fitting.trials import Changes, Path
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.map import Map
from fastml._model.maps.plain import plain_anchor_map
from fastml._model.maps.similarity import GivenColumns
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.survey import Survey
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels
from fastml._typing import Rows

_FINER = 0.3  # times the width and the margin
_FREEDOM_OF_AN_ANCHOR = 5  # its similarities are smooth, so most of its column of L is not free
_MOST_PLAIN_AXES, _MOST_PLAIN_VALUES = 1024, 2**24


class GuardedAnchorLearner(AnchorLearner):
    """The signs come from the `Agreement` that every fit measures anyway."""

    def _plain_map(self, train: TrainingSet) -> Map | None:
        choice, d = self._choice(), train.X.shape[1]
        is_asked = self.early_stopping != "auto"
        if choice.is_given and (is_asked or (self._is_free() and d <= _MOST_PLAIN_AXES)):
            require_memory(8 * d * d, "The plain metric's components", "Set early_stopping=False.")
            return AnchorMap(None, GivenColumns(np.arange(d)), np.eye(d), self._distance)
        if choice.is_given or not (is_asked or self._is_free(but_for_components=True)):
            return None
        k = None
        if self.n_components != "auto":
            k = max(self._count_components(train, self._count_anchors(train)), 2)
        n_rows = min(len(train.position), self._most_queries() or len(train.position))
        most = int(np.clip(_MOST_PLAIN_VALUES // max(n_rows, 4 * d), 16, _MOST_PLAIN_AXES))
        return plain_anchor_map(train.X, self.standardize, self._distance, most, k)

    def _is_guarded(self) -> bool:
        return super()._is_guarded() and not callable(self.similarity)

    def _is_free(self, but_for_components: bool = False) -> bool:
        """Whether the user has left the anchors and the map's shape to the learner."""
        is_drawn = isinstance(self.anchors, str) and self.anchors == "random"
        has_own = not is_drawn or self.n_anchors != "auto" or self._choice().is_users_own
        return not has_own and (but_for_components or self.n_components == "auto")

    def _can_move_anchors(self) -> bool:
        return self.similarity == "gaussian" and self._is_free(but_for_components=True)

    def _freedom(self, fitted: Any) -> float:
        return _FREEDOM_OF_AN_ANCHOR * len(fitted.similarity)

    def _agreement(self, fitted: Map, survey: Survey, y: Labels) -> Agreement:
        return self._last_agreement

    def _remedies(self, trials: Any) -> Iterator[Path]:
        # Rows that are their own anchors can be memorized. A class's mean averages its noise away.
        n_classes = len(trials.classes)
        if self._can_move_anchors() and self.n_components == "auto" and n_classes <= AUTO_ANCHORS:
            means = {"anchors": "classes", "n_anchors": n_classes, "n_components": n_classes}
            means |= {"max_iter": 1} | self._one_pass()
            yield (means | {"bandwidth": self.bandwidth * share} for share in (0.3, 0.1, 0.03))
        yield from super()._remedies(trials)

    def _checked(
        self, kept: Any, fitted: Map, X: Rows, y: Labels, survey: Survey
    ) -> tuple[Any, Map]:
        # Many rows lie closer together than the usual width and margin can resolve. They are
        # too many to memorize, so they can judge a finer fit themselves.
        agreement, freedom = kept._last_agreement, self._freedom(fitted) / X.shape[0]
        if self._can_move_anchors() and agreement.is_too_coarse(freedom):
            finer = {"bandwidth": _FINER * self.bandwidth, "anchors": "classes"}
            if self._distance != "sqeuclidean":
                finer["margin"] = self.margin * _FINER ** (1 if self._distance == "fisher" else 2)
                finer["pull_weight"] = min(
                    getattr(kept, "pull_weight_", self.pull_weight), WEAK_PULL
                )
            rival, rival_map = self._refit(X, y, finer)
            new, old = (np.add(*each._last_agreement.learned[:2]) for each in (rival, kept))
            if leads(new, old):
                kept, fitted = rival, rival_map
        return super()._checked(kept, fitted, X, y, survey)

    def _learn(self, X: Rows, y: Any) -> Map:
        earlier = getattr(self, "_map_", None)
        if getattr(self, "adjustments_", None) or not isinstance(earlier, AnchorMap):
            self.__dict__.pop("_map_", None)  # a warm start cannot go on with other anchors
        fitted = super()._learn(X, y)
        self.__dict__.pop("_last_agreement", None)
        return fitted

    def _refit(self, X: Rows, y: Labels, changes: Changes, plain: Any = None) -> tuple[Any, Map]:
        final, fitted = super()._refit(X, y, changes, plain)
        if self.pull_weight == "auto":
            final.__dict__.setdefault("pull_weight_", final._settings(Stopping(0, 0)).loss.pull)
        return final, fitted

    def _learn_plain(self, X: Rows, y: Labels, plain: Any) -> Map:
        train, population = self._arrange(X, y)
        rows = AnchoredRows(train, plain.scaler, plain.scale(train.X), plain.similarity.anchors)
        fit = AnchorFit(rows, self._choice(), plain.similarity, self._settings(Stopping(0, 0)))
        result = fit.run(fit.start_from(plain.components))
        solution, value, self.objective_error_ = fit.objective(result, population)
        self._record(solution, value)
        return plain
