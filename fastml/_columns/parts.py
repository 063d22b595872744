"""A column during a fit: its block so far, and its columns of the training matrix."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._columns import calendar
from fastml._columns.blocks import Block, Dates, Levels, Projected, Text
from fastml._columns.cells import Column
from fastml._columns.inference import Finding
from fastml._columns.notation import Notation
from fastml._columns.projection import Training, fit_projection
from fastml._columns.relevance import Relevance
from fastml._data.columns import OTHER_LEVEL
from fastml._typing import Array

FEWEST_FLAGS = 16
_MANY_LEVELS, _COMMON_SHARE = 64, 0.02
_PHASE_BINS = 8


class Part(NamedTuple):
    """`contents` and `codes` are as `Projected.split` gives them, if there is a map to learn."""

    block: Block
    fixed: Array
    learned: Array
    contents: Array | None = None
    codes: Array | None = None


def first_part(
    column: Column, finding: Finding, notation: Notation, most_flags: int, is_supervised: bool
) -> Part:
    """All that needs no target."""
    block, values, nothing = finding.block, finding.values, np.empty((len(column), 0))
    if isinstance(block, Levels):
        fixed, contents, codes = block.split(column, notation)
        counts = _level_counts(block, fixed)
        # Among many levels, one that occurs once is more like an id than a kind of row.
        least = 2 if isinstance(block, Text) or len(counts) > FEWEST_FLAGS else 1
        is_kept = (counts >= least) & (np.arange(len(counts)) < most_flags)
        is_many = len(counts) > min(most_flags, _MANY_LEVELS)
        learns = isinstance(block, Text) or (is_supervised and is_many)
        block, fixed = _with_levels(block, fixed, is_kept)
    elif values is None:
        return Part(block, block.read(column, notation), nothing)
    elif isinstance(block, Dates):
        block = replace(block, parts=tuple(calendar.recurring_parts(values)))
        fixed, contents, codes = block.split_seconds(values)
        learns = is_supervised and bool(block.parts)
    else:
        return Part(block, values[:, None], nothing)
    return Part(block, fixed, nothing, contents, codes) if learns else Part(block, fixed, nothing)


def with_projection(part: Part, training: Training, keeps_axes: bool) -> Part:
    """The part with its learned map. Text that says nothing of the target has none, unless told."""
    block, _, _, contents, codes = part
    assert isinstance(block, Projected) and contents is not None and codes is not None
    projection, rows, outputs = fit_projection(
        lambda cells: block.tokens(contents[cells]),
        codes,
        training,
        axes="never" if not isinstance(block, Text) else "always" if keeps_axes else "if telling",
    )
    fitted = replace(block, projection=projection)
    learned = np.empty((len(codes), outputs.shape[1]))
    learned[rows] = outputs
    if len(unseen := np.setdiff1d(np.arange(len(codes)), rows)):
        cells, places = np.unique(codes[unseen], return_inverse=True)
        learned[unseen] = fitted.project(contents[cells])[places]
    return part._replace(block=fitted, learned=learned)


def pruned(part: Part, relevance: Relevance) -> Part:
    """Without the calendar's idle parts, or the rare levels' flags if the projection will do."""
    block, fixed = part.block, part.fixed
    if isinstance(block, Dates):
        bins = {name: _calendar_bins(fixed[:, 0], name) for name in block.parts}
        kept = (n for n in bins if relevance.has_effect(bins[n]) or relevance.interacts(bins[n]))
        block = replace(block, parts=tuple(kept))
        return part._replace(block=block, fixed=block.split_seconds(fixed[:, 0])[0])
    if isinstance(block, Levels) and fixed.size and not relevance.interacts(_bins(fixed[:, 0])):
        is_common = _level_counts(block, fixed) >= _COMMON_SHARE * len(fixed)
        block, fixed = _with_levels(block, fixed, is_common)
    return part._replace(block=block, fixed=fixed)


def _bins(codes: Array) -> Array:
    return np.nan_to_num(codes, nan=-1).astype(int)


def _calendar_bins(seconds: Array, name: str) -> Array:
    return _bins(calendar.calendar_part(seconds, name)[:, 0] * (1 if name == "weekday" else _PHASE_BINS))


def _level_counts(block: Levels, fixed: Array) -> Array:
    codes = _bins(fixed.ravel())
    return np.bincount(codes[codes >= 0], minlength=len(block.levels))


def _with_levels(block: Levels, fixed: Array, is_kept: Array) -> tuple[Levels, Array]:
    """The block with only some of its levels, sorted, and the rows' codes among those."""
    kept = np.flatnonzero(is_kept)
    kept = kept[np.argsort(block.levels[kept])]
    new_codes = np.full(len(is_kept) + 1, float(OTHER_LEVEL))
    new_codes[kept] = np.arange(len(kept))
    codes = np.where(np.isnan(fixed), np.nan, new_codes[_bins(fixed)])
    return replace(block, levels=block.levels[kept]), codes[:, : int(len(kept) > 0)]
