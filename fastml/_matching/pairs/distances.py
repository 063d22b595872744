"""The distances of listed pairs: under a fit, and under fits that did not see them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from fastml._core.memory import pieces
from fastml._core.notices import silenced
from fastml._numerics import tables as columns
from fastml._numerics.checks import finite_result
from fastml._numerics.inputs import feature_names
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.learners import unfrozen
from fastml._tasks.splits import pair_folds
from fastml._tasks.tuples import Pairs, on_named_rows
from fastml._typing import Array, Rows

_QUANTILES = 21


def by_position(learner: Any) -> Any:
    """A view of a fitted learner that does not miss its column names, which pairs cannot have."""
    view = unfrozen(learner)._with()
    vars(view).pop("feature_names_in_", None)
    return view


def _reading(learner: Any, X: Any) -> Any:
    """A fitted learner that reads X by its columns' names if it has any, and else by position."""
    return unfrozen(learner) if feature_names(X) else by_position(learner)


def with_named_rows(X: Any, pairs: Pairs) -> tuple[Any, Pairs]:
    """The rows that pairs of some weight name, of any kind of table, and those pairs."""
    rows, pairs = on_named_rows(np.arange(X.shape[0]), pairs)
    return X if len(rows) == X.shape[0] else columns.take_rows(X, rows), pairs


def learned_distances(learner: Any, X: Any, ends: Array) -> Array:
    """Between the listed rows, a piece at a time. The table is read once, as a whole."""
    learner = _reading(learner, X)
    rows, metric = learner._check_rows(X), learner._map_
    parts = []
    for piece in pieces(len(ends), 1 if sparse.issparse(rows) else rows.shape[1]):
        points = (learner._apply(metric.transform, rows[each]) for each in ends[piece].T)
        with np.errstate(over="ignore", invalid="ignore"):
            parts.append(finite_result(metric.paired(*points)))
    return np.concatenate(parts).astype(np.float64)


def plain_distances(rows: Rows, ends: Array) -> Array:
    """Under a metric that has seen no pair: the sum of the gaps, each in its column's mean gap."""
    if sparse.issparse(rows):
        return np.ravel(abs(rows[ends[:, 0]] - rows[ends[:, 1]]).sum(axis=1))
    gaps = np.nan_to_num(abs(rows[ends[:, 0]] / 2 - rows[ends[:, 1]] / 2))
    usual = (gaps / len(gaps)).sum(axis=0)
    return (gaps / np.where(usual > 0, usual, 1)).sum(axis=1, dtype=np.float64)


def _folds(
    pairs: Pairs, n_rows: int, n_folds: int, rng: np.random.RandomState
) -> Iterator[tuple[Array, Array]]:
    """Masks of the pairs to fit on and to hold out, which share no row wherever that can be."""
    is_held = np.zeros(len(pairs), bool)
    for fitted, held in pair_folds(pairs, n_rows, n_folds, rng):
        is_held |= held
        yield fitted, held
    # If every pair of a kind shares a row with the rest, so will new ones. Hold out the pairs.
    numbers = np.unique(np.sort(pairs.indices, axis=1), axis=0, return_inverse=True)[1].ravel()
    for kind in (pairs.similar, ~pairs.similar):
        distinct = rng.permutation(np.unique(numbers[kind]))
        if len(distinct) > 1 and not is_held[kind].any():
            for some in np.array_split(distinct, min(n_folds, len(distinct))):
                held = kind & np.isin(numbers, some)
                yield ~held, held


def _reading_as(learner: Any, fitted: Any) -> Any:
    """The learner for a fold, whose few rows may not show what the whole table's did."""
    if not (isinstance(fitted, AutoMetric) and (blocks := fitted._reader_.blocks)):
        return learner
    shown = {
        parameter: getattr(fitted, parameter)
        or next(filter(None, (getattr(block, name, None) for block in blocks)), None)
        for parameter, name in (("decimal", "decimal"), ("date_order", "order"))
    }
    return clone(learner).set_params(column_types=fitted.column_types_, **shown)


def _translated(distances: Array, source: Array, target: Array) -> Array:
    """Distances on another scale, on which the quantiles of `source` are those of `target`."""
    levels = np.linspace(0, 1, _QUANTILES)
    knots, images = (np.append(0, np.quantile(sample, levels)) for sample in (source, target))
    return np.interp(distances, knots, images) * np.maximum(distances / (knots[-1] or 1), 1)


def held_out_distances(
    learner: Any, whole: Any, X: Any, pairs: Pairs, n_folds: int, rng: np.random.RandomState
) -> tuple[Array, Pairs]:
    """Distances like those that new pairs will have under the `whole` fit, and their pairs."""
    fitted_distances = learned_distances(whole, X, pairs.indices)
    if isinstance(learner, FrozenEstimator) or not learner.learns_from:
        return fitted_distances, pairs
    learner, distances, positions = _reading_as(learner, whole), [], [np.empty(0, int)]

    def note(found: Array, fitted: Array, held: Array) -> None:
        # Each fit has a scale of its own. The non-matches, which it hardly memorizes, show it.
        others = fitted & ~pairs.similar
        distances.append(_translated(found[held], found[others], fitted_distances[others]))
        positions.append(np.flatnonzero(held))

    for fitted, held in _folds(pairs, X.shape[0], n_folds, rng):
        with silenced():
            trial = clone(learner).fit(*with_named_rows(X, pairs.subset(fitted)))
            note(learned_distances(trial, X, pairs.indices), fitted, held)
    # No fit can spare the only pair of a kind. The plain metric has not seen it either.
    is_alone = ~np.isin(pairs.similar, pairs.similar[np.concatenate(positions)])
    if is_alone.any():
        rows = _reading(whole, X)._check_rows(X)
        note(plain_distances(rows, pairs.indices), ~pairs.similar, is_alone)
    # A match is held out more often than a non-match. Give each kind back its weight.
    listed = np.concatenate(positions)
    weights, similar = pairs.weights[listed], pairs.similar[listed]
    shortfall = np.bincount(pairs.similar, pairs.weights) / np.bincount(similar, weights)
    weights = weights * shortfall[similar.astype(int)]
    return np.concatenate(distances), Pairs(pairs.indices[listed], similar, weights)
