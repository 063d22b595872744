"""The guard of the learners that iterate: fewer iterations, fewer passes or a penalty."""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any, ClassVar

import numpy as np

from fastml._methods.fitting.guard import Guarded
from fastml._methods.fitting.trials import Path, Trials
from fastml._model.maps.map import Map
from fastml._numerics.parameters import AUTO, BOOLEAN, Rule
from fastml._numerics.survey import Survey
from fastml._typing import Rows

_PENALTIES = (100.0, 10.0, 1.0, 0.1)


class EarlyStopping(Guarded):
    """An iterative learner, with `early_stopping` and perhaps `penalty="auto"`.

    A candidate is a few parameters to override, so any learner with `max_iter` can mix this in.
    """

    parameter_rules: ClassVar[Mapping[str, Rule]] = {"early_stopping": BOOLEAN | AUTO}
    early_stopping: bool | str
    max_iter: int
    converged_: bool
    n_iter_: int

    def _is_guarded(self) -> bool:
        # A start, a prior or a penalty of the user's own takes the plain metric's place.
        has_own = any(not isinstance(getattr(self, name, ""), str) for name in ("init", "prior"))
        is_steered = has_own or vars(self).get("penalty") or hasattr(self, "_map_")
        return self.early_stopping == "auto" and not is_steered

    def _was_cut_short(self) -> bool:
        if self.converged_:
            return False
        usual = signature(type(self)).parameters.get("max_iter")
        return self.n_iter_ < (
            self.max_iter if usual is None else max(self.max_iter, usual.default)
        )

    def _plain_changes(self) -> dict[str, Any]:
        changes = {"max_iter": 0} | self._one_pass()
        return changes | {"penalty": 0.0} if getattr(self, "penalty", 0) else changes

    def _one_pass(self) -> dict[str, Any]:
        return {"n_passes": 1} if getattr(self, "n_passes", 1) > 1 else {}

    def _remedies(self, trials: Trials) -> Iterator[Path]:
        if hasattr(self, "penalty"):
            yield ({"penalty": value} | self._one_pass() for value in _PENALTIES[:3])
        else:
            yield self._budgets(trials, self._one_pass())
        yield ({"n_passes": count} for count in range(1, getattr(self, "n_passes", 1)))

    def _budgets(self, trials: Trials, changes: dict[str, Any]) -> Path:
        """1, 2, 4 and more iterations, until more would change nothing."""
        for power in range(int(self.max_iter).bit_length() + 1):
            yield (budget := changes | {"max_iter": min(2**power, self.max_iter)})
            if trials.converges(budget):
                return

    def _learn_scaled(self, X: Rows, y: Any, survey: Survey) -> Map:
        picks_penalty = getattr(self, "penalty", None) == "auto"
        stops = self.early_stopping != "auto" and self.early_stopping
        if not (stops or picks_penalty):
            return super()._learn_scaled(X, y, survey)
        trials, penalty = Trials.of(self, X, y), {}
        if picks_penalty and trials.splits:
            trials.follow({"penalty": value} for value in (*_PENALTIES, 0.0))
            penalty = trials.best() or {"penalty": 0.0}
        if stops and trials.splits:
            trials.follow(self._budgets(trials, penalty | self._one_pass()))
            n_passes = getattr(self, "n_passes", 1)
            trials.follow(penalty | {"n_passes": count} for count in range(2, n_passes + 1))
        final, fitted = self._refit(X, y, best := trials.best(), trials.plain)
        self._take_fit_of(final)
        if picks_penalty:
            self.penalty_ = np.inf if best is None else best["penalty"]
        return fitted
