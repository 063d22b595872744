"""Which of a column's possible parts join the matrix: flags for levels, and the calendar."""

from dataclasses import replace

import numpy as np

from fastml._columns import calendar
from fastml._columns.blocks import Dates, Ignored, LevelNames, Levels, Names, Part, Text
from fastml._columns.cells import Column
from fastml._columns.inference import FEW_LEVELS, Finding
from fastml._columns.notation import Notation
from fastml._columns.relevance import Relevance
from fastml._numerics.tables import OTHER_LEVEL
from fastml._typing import Array

_MANY_LEVELS, _COMMON_SHARE = 64, 0.02
_RARE, _LONGEST_NAME, _NAMES_SHARE = 4, 4, 0.25  # rows, words, and a share of the rows
_PHASE_BINS = 8


def first_part(
    column: Column, finding: Finding, notation: Notation, most_flags: int, is_supervised: bool
) -> Part:
    """All that needs no target. It has `contents` only if a map of them should be learned."""
    block, values = finding.block, finding.values
    if isinstance(block, Levels) and not is_supervised and _holds_names(column, finding):
        return _as_names(block, column, most_flags).read(column, notation)
    if isinstance(block, Levels):
        block = replace(block, levels=np.sort(block.levels[:most_flags]))
        if not isinstance(block, Text):
            block.spellings = _as_typed(column)
        part = block.read(column, notation)
        is_many = finding.n_levels > min(most_flags, _MANY_LEVELS)
        learns = isinstance(block, Text) or (is_supervised and is_many)
        return block.with_contents(column, part.fixed) if learns else part
    if values is None or isinstance(block, Ignored):
        return block.read(column, notation)
    if isinstance(block, Dates):
        recurring = tuple(calendar.recurring_parts(values))
        part = replace(block, parts=recurring).of_seconds(values)
        return part if is_supervised and recurring else part.settled()
    return Part(block, values.reshape(len(values), -1))


def _as_typed(column: Column) -> Array:
    """The distinct texts of the filled cells, also with any spaces that they had around them."""
    texts = {column.texts[at] for at in column.filled}
    raw = {cell for cell in column.data.tolist() if type(cell) is str}
    return np.array(sorted(texts | {cell for cell in raw if cell.strip() in texts}), object)


def _holds_names(column: Column, finding: Finding) -> bool:
    """Whether its cells are short, and recur, but so seldom that new rows will bring others."""
    if finding.n_levels <= FEW_LEVELS:
        return False
    counts = column.counts[column.filled]
    n_words = np.mean([column.keys[at].count(" ") + 1 for at in column.filled])
    rare, recurring = counts[counts <= _RARE].sum(), counts[counts > 1].sum()
    return bool(n_words <= _LONGEST_NAME and min(rare, recurring) >= _NAMES_SHARE * counts.sum())


def _as_names(block: Levels, column: Column, most_flags: int) -> Names:
    """Only the common names keep a flag."""
    codes = _bins(block.codes(column)[column.codes])
    counts = np.bincount(codes[codes >= 0], minlength=len(block.levels))
    common = block.levels[counts >= _COMMON_SHARE * len(column)][:most_flags]
    return (Names if isinstance(block, Text) else LevelNames)(block.position, None, np.sort(common))


def pruned(part: Part, relevance: Relevance) -> Part:
    """Without the calendar's idle parts, or the rare levels' flags if the projection will do."""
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
    if isinstance(block, Levels) and fixed.size:
        codes = _bins(fixed[:, 0])
        if not relevance.interacts(codes, block.position):
            counts = np.bincount(codes[codes >= 0], minlength=len(block.levels))
            return _with_levels(part, counts >= _COMMON_SHARE * len(codes))
    return part


def _bins(codes: Array) -> Array:
    return np.nan_to_num(codes, nan=-1).astype(int)


def _calendar_bins(seconds: Array, name: str) -> Array:
    n_bins = 1 if name == "weekday" else _PHASE_BINS
    return _bins(calendar.calendar_part(seconds, name)[:, 0] * n_bins)


def _with_levels(part: Part, is_kept: Array) -> Part:
    """The part with only some of its levels."""
    assert isinstance(part.block, Levels)
    kept = np.flatnonzero(is_kept)
    new_codes = np.full(len(is_kept) + 1, float(OTHER_LEVEL))
    new_codes[kept] = np.arange(len(kept))
    codes = np.where(np.isnan(part.fixed), np.nan, new_codes[_bins(part.fixed)])
    block = replace(part.block, levels=part.block.levels[kept])
    return part._replace(block=block, fixed=codes[:, : int(len(kept) > 0)])
