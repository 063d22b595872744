"""A predictor's fit: its learner, its indexed rows, and held-out rows for its vote."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, get_tags

from fastml._core.notices import silenced
from fastml._numerics.blocks import is_dask_array, is_out_of_core
from fastml._predict import anchors, learners
from fastml._predict.auto.default import DefaultFit
from fastml._predict.auto.metric import AutoMetric, fit_metric
from fastml._predict.calibration import HeldOut
from fastml._predict.rows import RowBatch
from fastml._tasks import duplicates
from fastml._tasks.duplicates import Examples, distinct_rows
from fastml._tasks.splits import Split
from fastml._tasks.targets import Targets
from fastml._tasks.task import Placement
from fastml._typing import Array, Rows, Table

# Fewer rows can spare none, and more are too many for a learner to memorize.
_FEWEST_FOR_TRIAL, _MOST_FOR_TRIAL = 60, 3000
# Fewer copies of a row say too little to set against the model.
_MANY_COPIES = 4
_SLOW = 4  # with this many rows for each anchor, estimating them all is slow
_COPY_RADIUS, _ROWS_FOR_EXTENT = 1e-4, 100  # of the points' extent


class FitArguments(NamedTuple):
    """What `fit` was given, and the task that it was read as."""

    X: Table
    y: Any
    sample_weight: Array | None
    groups: Any
    task: Targets


class Fitted(NamedTuple):
    """The indexed rows, and what is known of how new ones will fare among them."""

    batch: RowBatch
    held: HeldOut | None
    left_out: list[Array] | None = None  # some rows' numbers, and their last columns as new rows


def fit_with_default(metric: AutoMetric, given: FitArguments) -> Fitted:
    """The default's own held-out rows serve the vote too, and its rows are not read again."""
    fit = fit_metric(metric, given.X, given.y, given.sample_weight, given.groups)
    sample, rows, as_read, found = fit
    examples, blend, selected = found.examples, found.selected.blend, found.selected
    assert examples is not None
    # The rows' own estimates serve only `predict(None)`, which does without them if they are slow.
    keeps = blend is not None and (
        selected.left_out_columns is not None or len(blend.rows) > len(given.task) / _SLOW
    )
    if len(sample) == len(given.task):  # as a query is read, so that a near copy finds its original
        located = learners.locate_rows(metric, rows if as_read is None else as_read, keeps)
        copies = examples.copies
    else:
        located, copies = learners.locate(metric, given.X, keeps), None
    batch = new_batch(located, given.task.values, given.sample_weight, copies)
    batch.anchors = anchors.anchor_rows(found.map, rows, sample)
    batch.examples = np.full(len(batch), -1)
    batch.examples[sample] = examples.position
    _silence_outliers(batch, given.task)
    cross_fitted = None if as_read is None else learners.locate_rows(metric, rows, keeps)
    left_out = _leave_out(batch, sample, found, cross_fitted)
    if not (found.judged_by_vote and examples.task.target == given.task.target):
        as_new = batch.as_new_rows(left_out)
        return Fitted(batch, held_out_rows(None, given, batch, batch.points, as_new), left_out)
    placements = selected.placements
    if as_read is not None:  # indexed rows show their targets, so they agree more than a trial's
        origin, as_new = sample[examples.origin], batch.as_new_rows(left_out)
        placements = _among(batch.points[origin], as_new[origin], [p.split for p in placements])
    held = HeldOut(examples.task, placements, found.units, has_duplicates=found.has_duplicates)
    if blend is not None:
        held = held._replace(estimates=blend.of(held.rows), later=found.later)
    return Fitted(batch, held, left_out)


def _among(points: Rows, as_new: Rows, splits: list[Split]) -> list[Placement]:
    return [Placement(split, points, as_new[split.held]) for split in splits]


def _leave_out(
    batch: RowBatch, sample: Array, found: DefaultFit, cross_fitted: learners.Located | None
) -> list[Array] | None:
    """Give the sample's rows the estimates that they would have had, unseen by the fit.

    Returns the numbers of those whose points would differ too, and the last columns of those.
    """
    blend, columns = found.selected.blend, found.selected.left_out_columns
    points = None if cross_fitted is None else cross_fitted.points.astype(batch.points.dtype)
    if blend is not None and batch.estimates is not None and found.examples is not None:
        if cross_fitted is not None:
            batch.estimates[sample] = cross_fitted.estimates
        own, places = found.left_out_rows()
        batch.estimates[sample[own]] = blend.left_out[places]
        if columns is not None:
            if points is None:
                return [sample[own], columns[places].astype(batch.points.dtype)]
            points[own, -columns.shape[1] :] = columns[places]
    return None if points is None else [sample, points]


def fit_with(learner: Any, given: FitArguments, needs_held: bool, may_try: bool) -> Fitted:
    """Any other learner, which `may_try` a second fit without some rows."""
    learners.fit_learner(learner, given.X, given.y, given.sample_weight, given.groups)
    located = learners.locate(learner, given.X, False)
    batch = new_batch(located, given.task.values, given.sample_weight)
    if not needs_held:
        return Fitted(batch, None)
    _silence_outliers(batch, given.task)
    index = learners.metric_of(learner, batch.points.shape[1]).index
    held = held_out_rows(learner if may_try else None, given, batch, located.rows, batch.points)
    return Fitted(batch, held.searched_by(index))


def _silence_outliers(batch: RowBatch, task: Targets) -> None:
    """A search still finds them, but they have no vote."""
    if len(outliers := task.outliers(lambda: batch.points)):
        batch.weights = task.without_rows(outliers).weights


def new_batch(
    located: learners.Located, targets: Array, weights: Array | None, copies: Array | None = None
) -> RowBatch:
    """Some rows to index. Their `copies` are found, unless they are known."""
    points, estimates, rows = located
    if points.shape[0] != len(targets):
        raise ValueError(f"The learner made {points.shape[0]} points of {len(targets)} rows.")
    copies = distinct_rows(rows) if copies is None else np.unique(copies, return_inverse=True)[1]
    estimates = None if estimates is None else estimates.astype(points.dtype)
    return RowBatch(points, targets, weights, copies, estimates)


def held_out_rows(
    learner: Any, given: FitArguments, batch: RowBatch, rows: Rows, as_new: Rows
) -> HeldOut:
    """The distinct rows, under the fitted metric or under a trial fit of a `learner`.

    It merges, in the batch too, rows that differ only by a jitter.
    """
    assert batch.groups is not None
    task, units = replace(given.task, weights=batch.row_weights).standardized()
    examples = Examples.of(batch.groups[:, None].astype(float), task, seed=0)
    origin = examples.origin
    if not np.isnan(rows.sum()):
        near = duplicates.NearestOthers(rows[origin])
        if (originals := duplicates.jittered_originals(near, examples.task.strata)) is not None:
            examples = examples.merged_into(originals)
            origin = examples.origin
            batch.groups = np.unique(examples.copies, return_inverse=True)[1]
    task, batch.examples = examples.task, examples.position
    splits = task.splits(0, enough=0)
    if splits and learner is not None and _is_worth_a_trial(learner, given, len(task)):
        seen = origin[splits[0].fitted]
        try:
            with silenced():
                trial = learners.quiet_clone(learner)
                y = _safe_indexing(given.y, seen)
                weights = task.weights[splits[0].fitted]
                learners.fit_learner(trial, _safe_indexing(given.X, seen), y, weights, None)
                out_of_fold = learners.locate(trial, _safe_indexing(given.X, origin), False).points
            return HeldOut(task, [Placement(splits[0]._replace(open=False), out_of_fold)], units)
        except (ValueError, IndexError):  # a setting, such as a count of anchors, needs every row
            pass
    splits = task.pooled(task.splits(0, enough=min(len(task), 1500)))
    placements = _among(batch.points[origin], as_new[origin], splits)
    return HeldOut(task, placements, units, were_seen=True)


def _is_worth_a_trial(learner: Any, given: FitArguments, n_rows: int) -> bool:
    """Whether it learns from targets, and from so few that it can memorize them."""
    inner = learners.innermost(learner, frozen=False)
    if inner is None or not inner.learns_from or get_tags(learner).input_tags.pairwise:
        return False
    is_elsewhere = is_dask_array(given.X) or is_out_of_core(given.X)
    return _FEWEST_FOR_TRIAL <= n_rows <= _MOST_FOR_TRIAL and not is_elsewhere


def copy_trust(batch: RowBatch, metric: Any) -> tuple[float, float]:
    """How near a copy is, or 0 if no row has many; and what one copy weighs."""
    assert batch.groups is not None
    weights = batch.row_weights
    present = weights[weights > 0]
    weight = float(max(present.min(), np.median(present) / _MANY_COPIES))
    if np.bincount(batch.groups, weights).max() <= _MANY_COPIES * weight:
        return 0.0, weight
    first = np.unique(np.where(weights > 0, batch.groups, -1), return_index=True)[1]
    first = first[weights[first] > 0]
    sample = batch.points[first[:: 1 + len(first) // _ROWS_FOR_EXTENT]]
    farthest = metric.index(sample).query(sample, sample.shape[0])[0][:, -1]
    return float(_COPY_RADIUS * np.median(farthest)), weight
