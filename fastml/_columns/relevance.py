"""Pruning the one-hot columns and calendar parts that have no bearing on the target.

Such columns only blur a metric.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from fastml._columns import calendar
from fastml._columns.blocks import Categorical, ColumnPart, Dates
from fastml._columns.projection import Training
from fastml._numerics.tables import OTHER_LEVEL
from fastml._typing import Array

# These bound the tests' cost, which is their product.
_MOST_ROWS, _MOST_COVARIATES, _MOST_TARGETS = 10_000, 64, 16
# Standard errors. Chance has a try with each covariate, so an interaction needs more.
_LEAST_EFFECT, _LEAST_INTERACTION = 2.2, 5.0
# Standard deviations, so that no outlier decides a test.
_FARTHEST = 3.0
# Of the rows, so that at most 50 categories are common.
_COMMON_SHARE = 0.02
# Three hours of a day, or half a season of a year.
_PHASE_BINS = 8


class Relevance:
    """Tests on what a linear fit to the `covariates` leaves of the target.

    Each of those is a column's position and some numbers (n,) that it gives.
    """

    def __init__(self, covariates: Iterable[tuple[int, Array]], training: Training) -> None:
        assert training.targets is not None
        self.rows = training.folds.order[:_MOST_ROWS]
        self.units, targets = training.folds.units[self.rows], training.targets[self.rows]
        targets = targets[:, np.argsort(-targets.var(axis=0), kind="stable")[:_MOST_TARGETS]]
        scaled = [
            (-1, np.zeros(len(targets))),
            *((at, _scaled(x[self.rows])) for at, x in covariates),
        ]
        X = np.column_stack([x for _, x in scaled])
        strengths = np.square(X.T @ targets).sum(axis=1)
        strongest = np.argsort(-strengths, kind="stable")[:_MOST_COVARIATES]
        X, self.positions = X[:, strongest], np.array([at for at, _ in scaled])[strongest]
        gram = X.T @ X + X.shape[1] * np.eye(X.shape[1])
        residuals = targets - X @ linalg.solve(gram, X.T @ targets, assume_a="pos")
        self.covariates, self.residuals = X, residuals - residuals.mean(axis=0)

    def has_effect(self, bins: Array, within: Array | None = None) -> bool:
        """Whether rows in one bin are alike in their target. A negative bin is none.

        The bins may be those `within` others, whose own effect is then set aside.
        """
        bins, residuals = bins[self.rows], self.residuals
        if within is not None:
            outer = np.unique(within[self.rows], return_inverse=True)[1]
            residuals = (
                residuals - (_members(outer) @ residuals)[outer] / np.bincount(outer)[outer, None]
            )
            bins = np.where(bins < 0, bins, bins * (outer.max() + 1) + outer)
        return _score(bins, self.units, residuals, np.ones((len(bins), 1))) > _LEAST_EFFECT

    def interacts(self, bins: Array, position: int) -> bool:
        """Whether rows in one bin are alike in how their target follows some other column."""
        others = self.covariates * (self.positions != position)
        return _score(bins[self.rows], self.units, self.residuals, others) > _LEAST_INTERACTION


def pruned(part: ColumnPart, relevance: Relevance) -> ColumnPart:
    """The part without idle calendar parts, or rare categories that the projection covers."""
    block, fixed = part.block, part.fixed
    if isinstance(block, Dates):
        bins = {name: _calendar_bins(fixed[:, 0], name) for name in block.parts}
        kept = {
            n
            for n in bins
            if relevance.has_effect(bins[n]) or relevance.interacts(bins[n], block.position)
        }
        # The weekday may only shift the rush hour.
        kept |= {n for n in bins for k in kept if relevance.has_effect(bins[n], within=bins[k])}
        return replace(block, parts=tuple(n for n in bins if n in kept)).of_seconds(fixed[:, 0])
    if isinstance(block, Categorical) and fixed.size:
        codes = as_bins(fixed[:, 0])
        if not relevance.interacts(codes, block.position):
            return _with_categories(part, are_common(codes, len(block.levels)))
    return part


def is_idle(part: ColumnPart, relevance: Relevance) -> bool:
    """Whether a categorical part has only one-hot columns, which show no bearing on the target."""
    if part.block.n_learned or not part.fixed.size:
        return False
    codes = as_bins(part.fixed[:, 0])
    return not (relevance.has_effect(codes) or relevance.interacts(codes, part.block.position))


def as_bins(codes: Array) -> Array:
    """Codes as integers, with -1 for a missing value."""
    return np.nan_to_num(codes, nan=-1).astype(int)


def are_common(bins: Array, n_categories: int) -> Array:
    """Whether each category has enough of these rows to keep its one-hot column."""
    return np.bincount(bins[bins >= 0], minlength=n_categories) >= _COMMON_SHARE * len(bins)


def _calendar_bins(seconds: Array, name: str) -> Array:
    n_bins = 1 if name == "weekday" else _PHASE_BINS
    return as_bins(calendar.place_in_cycle(seconds, name) * n_bins)


def _with_categories(part: ColumnPart, is_kept: Array) -> ColumnPart:
    """The part with only some of its categories."""
    assert isinstance(part.block, Categorical)
    kept = np.flatnonzero(is_kept)
    new_codes = np.full(len(is_kept) + 1, float(OTHER_LEVEL))
    new_codes[kept] = np.arange(len(kept))
    codes = np.where(np.isnan(part.fixed), np.nan, new_codes[as_bins(part.fixed)])
    block = replace(part.block, levels=part.block.levels[kept])
    return part._replace(block=block, fixed=codes[:, : int(len(kept) > 0)])


def _members(bins: Array) -> sparse.csr_array:
    inside = np.flatnonzero(bins >= 0)
    shape = bins.max(initial=0) + 1, len(bins)
    return sparse.csr_array((np.ones(len(inside)), (bins[inside], inside)), shape)


def _score(bins: Array, units: Array, residuals: Array, factors: Array) -> float:
    """The sum of products over pairs in one bin, in standard errors, for the best factor.

    Copies, and rows of one group, count as one row.
    """
    keys = units * (bins.max() + 2) + bins + 1
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    merging, members = _members(places), _members(bins[first])
    total, variance = np.zeros((2, factors.shape[1]))
    for residual in residuals.T:
        values = merging @ (residual[:, None] * factors)
        squares = np.square(values)
        sums = members @ squares
        total += (np.square(members @ values) - sums).sum(axis=0)
        variance += 2 * (np.square(sums) - members @ np.square(squares)).sum(axis=0)
    return float((total / np.sqrt(variance.clip(1e-12))).max())


def _scaled(values: Array) -> Array:
    known = values[~np.isnan(values)]
    if not len(known):
        return np.zeros(len(values))
    low, high = np.quantile(known, [0.02, 0.98], method="nearest")
    values = np.nan_to_num(values, nan=low).clip(low, high) / (max(-low, high) or 1)
    return ((values - values.mean()) / (values.std() or 1)).clip(-_FARTHEST, _FARTHEST)
