"""Fitting and applying whatever was given as the `learner`."""

from copy import deepcopy
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fastml._core.memory import pieces
from fastml._core.notices import warn
from fastml._methods.chi2_lmnn import Chi2LMNN
from fastml._model.maps.chained import IdentityMap
from fastml._model.maps.map import Map
from fastml._model.maps.objects import Objects
from fastml._numerics.blocks import is_dask_array, is_out_of_core
from fastml._numerics.checks import as_floats, finite_result
from fastml._numerics.inputs import tidy
from fastml._numerics.scaling import stacked
from fastml._predict.auto.metric import AutoMetric
from fastml._typing import Array, Rows, Table
from fastml.base import Learner

_MOST_CELLS_LOADED = 2**24  # 128 MB in float64


class Located(NamedTuple):
    """Some rows under a fitted learner."""

    points: Rows
    estimates: Array | None
    rows: Rows  # as numbers, by which copies are told


def is_learner(value: Any) -> bool:
    """Whether it is one of fastml's learners, one wrapped, or any transformer."""
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    return innermost(value) is not None or hasattr(value, "transform")


def unfrozen(learner: Any) -> Any:
    """What a FrozenEstimator holds; anything else as it is."""
    return learner.estimator if isinstance(learner, FrozenEstimator) else learner


def innermost(learner: Any, frozen: bool = True) -> Learner | None:
    """The fastml learner that gives the points, through pipelines and, if asked, frozen ones."""
    if isinstance(learner, FrozenEstimator) and frozen:
        return innermost(learner.estimator)
    if isinstance(learner, Pipeline) and learner.steps:
        return innermost(learner[-1], frozen)
    return learner if isinstance(learner, Learner) else None


def metric_of(learner: Any, width: int) -> Map:
    """What measures and searches among a fitted learner's points."""
    inner = innermost(learner)
    return IdentityMap(width) if inner is None else inner._map_


def locate(learner: Any, X: Table, estimates: bool) -> Located:
    """The rows under a fitted learner, and any `estimates`. Many in a file come in blocks."""
    if not (is_out_of_core(X) and X.shape[0] * X.shape[1] > _MOST_CELLS_LOADED):
        return _locate(learner, X, estimates)
    if is_dask_array(X):
        from dask import compute, delayed

        shared, blocks = delayed(learner, traverse=False), X.rechunk({1: -1}).to_delayed().ravel()
        parts = compute(*(delayed(_locate_block)(shared, block, estimates) for block in blocks))
    else:
        parts = [_locate_block(learner, X[piece], estimates) for piece in pieces(*X.shape)]
    points, found = zip(*filter(None, parts), strict=True)
    joined = stacked(points)
    return Located(joined, None if found[0] is None else np.vstack(found), joined)


def _locate_block(learner: Any, block: Array, estimates: bool) -> tuple[Array, Array | None] | None:
    return _locate(learner, block, estimates)[:2] if len(block) else None


def _locate(learner: Any, X: Table, estimates: bool) -> Located:
    if innermost(learner) is None:
        with np.errstate(over="ignore", invalid="ignore"):
            output = learner.transform(X)
            if sparse.issparse(output):
                points = tidy(output)
            else:  # it may be X itself
                points = finite_result(as_floats("The learner's output", output)).copy()
        return Located(points, None, points)
    if isinstance(learner, FrozenEstimator):
        return _locate(learner.estimator, X, estimates)
    if isinstance(learner, Pipeline):
        for _, step in learner.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return _locate(learner[-1], X, estimates)
    return locate_rows(learner, learner._check_rows(X), estimates)


def locate_rows(learner: Learner, rows: Rows, estimates: bool) -> Located:
    """Rows that the learner has checked, under its map; and any `estimates`."""
    if not estimates:
        points = learner._apply(learner._map_.transform, rows)
        return Located(points, None, points if isinstance(rows, Objects) else rows)
    points, found = learner._locate(rows)
    return Located(points, found, rows)


def unfitted(learner: Any, earlier: Any, settings: dict[str, Any]) -> Any:
    """The copy to fit, with those of a predictor's `settings` that it has left at their defaults.

    One with `warm_start` goes on from the `earlier` copy, or else from itself.
    """
    if isinstance(learner, FrozenEstimator):
        return learner
    fresh = AutoMetric() if learner is None else clone(learner)
    if isinstance(fresh, Pipeline):
        fitted = dict(earlier.steps) if isinstance(earlier, Pipeline) else {}
        for at, (name, step) in enumerate(learner.steps):
            if hasattr(step, "get_params"):  # and so is not "passthrough"
                fresh.steps[at] = name, unfitted(step, fitted.get(name), settings)
        return fresh
    if getattr(fresh, "warm_start", False):
        start = earlier if type(earlier) is type(fresh) else learner
        fresh = deepcopy(start).set_params(**fresh.get_params(deep=False))
    names = {"random_state"} | ({"verbose"} if isinstance(fresh, Learner) else set())
    declared = signature(type(fresh)).parameters
    for name in declared.keys() & (settings if isinstance(fresh, AutoMetric) else names):
        own, default = getattr(fresh, name), declared[name].default
        is_unset = type(own) is type(default) and own == default
        if is_unset and name in settings and (own is None or name != "random_state"):
            fresh.set_params(**{name: settings[name]})
    return fresh


def quiet_clone(learner: Any) -> Any:
    """A copy for a trial fit: fresh, seeded and silent, in any nested estimator too."""
    quiet = {"callback": None, "verbose": False, "warm_start": False, "random_state": 0}
    trial = clone(learner)
    last_names = {name: name.rpartition("__")[2] for name in trial.get_params()}
    return trial.set_params(**{n: quiet[last] for n, last in last_names.items() if last in quiet})


def _holds_chi2(value: Any) -> bool:
    """Whether some part of it is the one transformer whose output is not Euclidean."""
    if isinstance(value, list | tuple):
        return any(map(_holds_chi2, value))
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    return isinstance(value, Chi2LMNN) or _holds_chi2([*value.get_params(deep=False).values()])


def fit_arguments(estimator: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that its `fit` takes and has not declined; for a pipeline, by step."""
    if isinstance(estimator, Pipeline):
        return {
            f"{name}__{key}": value
            for name, step in estimator.steps
            for key, value in fit_arguments(step, given).items()
        }
    taken = (
        key for key in given if hasattr(estimator, "fit") and has_fit_parameter(estimator, key)
    )
    requests = getattr(getattr(get_routing_for_object(estimator), "fit", None), "requests", {})
    return {k: given[k] for k in taken if given[k] is not None and requests.get(k) is not False}


def fit_learner(learner: Any, X: Table, y: Any, weights: Array | None, groups: Any) -> None:
    """Fit it in place, with the weights and the groups wherever they are taken."""
    if innermost(learner) is None and _holds_chi2(learner):
        warn(
            f"Distances after this {type(learner).__name__} are Euclidean, not those that its "
            "Chi2LMNN learned. To keep them, give it by itself, frozen, or last in a pipeline."
        )
    if not isinstance(learner, FrozenEstimator):
        with config_context(enable_metadata_routing=False):
            learner.fit(
                X, y, **fit_arguments(learner, {"sample_weight": weights, "groups": groups})
            )
