"""Settling standardize="auto"."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastml._methods.fitting.overfitting import Votes, leads, spaced_queries
from fastml._model.maps.scaler import Scaler
from fastml._numerics.survey import SAME_UNIT, Survey
from fastml._tasks.labels import Labels
from fastml._tasks.tuples import Tuples
from fastml._typing import Rows

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

M = TypeVar("M", bound="Method")

_OTHER_UNIT = 3  # a column this much larger outweighs nine others in a squared distance
_SLIGHT_LEAD = 0.005  # of accuracy: too little to overrule the units


def settle_scaling(method: M, X: Rows, y: Any) -> tuple[M, Rows, Survey]:
    """The method with `standardize` settled, the rows for it to fit, and a sample of them."""
    survey = Survey.of(X, _counted_rows(X, y))
    if method.standardize != "auto":
        return method, X, survey
    if not method._reads_features():
        return method._with(standardize=False), X, survey
    return method._with(standardize=method._should_scale(survey, y)), survey.mended(X), survey


def should_standardize(survey: Survey, y: Any) -> bool:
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


def _counted_rows(X: Rows, y: Any) -> Any:
    """Whether each row bears on the fit. Tuples that name too few rows leave them all in."""
    n, d = X.shape
    if not isinstance(y, Tuples):
        return np.ones(n, bool) if y is None else y.weights > 0
    is_named = np.bincount(y.indices[y.weights > 0].ravel(), minlength=n) > 0
    return is_named if is_named.sum() > d else np.ones(n, bool)
