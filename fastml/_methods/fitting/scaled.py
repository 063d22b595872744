"""What the named learners do around a fit: scale the columns, and centre the outputs."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._methods.fitting.overfitting import Votes, leads, spaced_queries
from fastml._model.maps.map import Map
from fastml._model.maps.scaler import Scaler
from fastml._model.storage.state import is_fitted_name
from fastml._numerics.parameters import AUTO, BOOLEAN, Rule
from fastml._numerics.survey import SAME_UNIT, Survey
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Tuples
from fastml._typing import Rows
from fastml.base import Learner

_ROWS_FOR_CENTRE = 128
_OTHER_UNIT = 3
_SLIGHT_LEAD = 0.005


class Scaled(Learner):
    """A learner with `standardize`. By the time of `learn_map`, that is True or False."""

    parameter_rules: ClassVar[Mapping[str, Rule]] = {"standardize": BOOLEAN | AUTO}
    standardize: Any

    def _learn(self, X: Rows, y: Any) -> Map:
        learner, X, survey = self._settle(X, y)
        fitted = learner._learn_scaled(X, y, survey)
        self._take_fit_of(learner)
        return self._centred(fitted, survey)

    def _settle(self, X: Rows, y: Any) -> tuple[Self, Rows, Survey]:
        """A learner that knows whether to scale, the rows for it to fit, and a sample of them."""
        survey = self._survey(X, y)
        if self.standardize != "auto":
            return self, X, survey
        if not self._reads_features():
            return self._with(standardize=False), X, survey
        return self._with(standardize=self._should_scale(survey, y)), survey.mended(X), survey

    def _learn_scaled(self, X: Rows, y: Any, survey: Survey) -> Map:
        """`learn_map`, with any choice of settings around it."""
        return self.learn_map(X, y)

    def _centred(self, fitted: Map, survey: Survey) -> Map:
        return fitted.centred_on(survey.rows[:_ROWS_FOR_CENTRE])

    def _reads_features(self) -> bool:
        """Whether the columns are features, and not similarities or counts to take as they are."""
        return True

    def _survey(self, X: Rows, y: Any) -> Survey:
        n = X.shape[0]
        if not isinstance(y, Tuples):
            return Survey.of(X, np.ones(n, bool) if y is None else y.weights > 0)
        is_named = np.bincount(y.indices[y.weights > 0].ravel(), minlength=n) > 0
        return Survey.of(X, is_named if is_named.sum() > X.shape[1] else np.ones(n, bool))

    def _should_scale(self, survey: Survey, y: Any) -> Any:
        """Yes if the units plainly differ, unless the classes' neighbours clearly say otherwise.

        Among principal components, for one, the large columns do matter more.
        """
        differ = bool(survey.unit_ratio > _OTHER_UNIT)
        if survey.unit_ratio < SAME_UNIT or not isinstance(y, Labels):
            return differ
        X, codes = survey.rows.astype(np.float64, copy=False), y.codes[survey.numbers]
        scalers = (Scaler.for_setting(X, each) for each in (False, True))
        queries = spaced_queries(X)
        raw, scaled = (Votes.of(codes, each.transform(X), queries).share for each in scalers)
        return not leads(raw, scaled, _SLIGHT_LEAD) if differ else leads(scaled, raw, _SLIGHT_LEAD)

    def _take_fit_of(self, other: Learner) -> None:
        """Replace the fitted attributes with a copy's."""
        own = {name: value for name, value in vars(self).items() if not is_fitted_name(name)}
        self.__dict__ = own | {k: v for k, v in vars(other).items() if is_fitted_name(k)}
