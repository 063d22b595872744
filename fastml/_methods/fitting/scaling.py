"""Settling standardize="auto"."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastml._model.maps.scaler import Scaler
from fastml._numerics.search.index import index_of, without
from fastml._numerics.survey import SAME_UNIT, Survey
from fastml._tasks.labels import Labels
from fastml._tasks.selection import is_clear_gain
from fastml._tasks.tuples import Tuples
from fastml._typing import Array, Rows

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method

M = TypeVar("M", bound="Method")

_OTHER_UNIT = 3  # a column this much larger outweighs nine others in a squared distance
_SLIGHT_LEAD = 0.005  # of accuracy: too little to overrule the units
_NEIGHBORS, _QUERIES, _FEWEST_ROWS = 7, 400, 31  # a usual vote, and enough rows to judge it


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
    if X.shape[0] < _FEWEST_ROWS:
        return differ
    usual, other = (
        _classmates_among_nearest(Scaler.for_setting(X, each).transform(X), codes)
        for each in (differ, not differ)
    )
    return differ != is_clear_gain(other - usual - _SLIGHT_LEAD, np.ones(len(usual)))


def _classmates_among_nearest(points: Rows, codes: Array) -> Array:
    """For a few hundred rows, the share of their nearest others that are of their class."""
    queries = np.arange(0, len(codes), 1 + len(codes) // _QUERIES)
    found = without(queries, *index_of(points).query(points[queries], _NEIGHBORS + 1))[1]
    return (codes[found] == codes[queries, None]).mean(axis=1)


def _counted_rows(X: Rows, y: Any) -> Any:
    """Whether each row bears on the fit. Tuples that name too few rows leave them all in."""
    n, d = X.shape
    if not isinstance(y, Tuples):
        return np.ones(n, bool) if y is None else y.weights > 0
    is_named = np.bincount(y.indices[y.weights > 0].ravel(), minlength=n) > 0
    return is_named if is_named.sum() > d else np.ones(n, bool)
