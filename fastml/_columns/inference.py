"""Deciding what a column holds."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fastml._columns import identifiers, strays
from fastml._columns.blocks import Block, Dates, Ignored, Levels, Numbers, Text, Vectors
from fastml._columns.cells import Column, as_text
from fastml._columns.dates import parse_moments
from fastml._columns.doubts import doubtful, quoted
from fastml._columns.levels import spellings
from fastml._columns.notation import Notation
from fastml._columns.numbers import parse_amounts
from fastml._columns.vectors import vector_width
from fastml._typing import Array

TYPES = ("number", "level", "text", "date", "ignore")
_SAMPLE, _LEAST_SHARE = 200, 0.25  # of the cells, to read the rest as the same type
_FEW_LEVELS, _MOST_LEVELS = 16, 64
_LONGEST_COUNT = 15  # digits; a float would round a longer code
_MOST_QUOTED = 3
_ORDER_NOTES = {"dmy": "the day comes first", "mdy": "the month comes first"}


class Finding(NamedTuple):
    """A column's block, before it has learned anything, and what the user should know."""

    block: Block
    notes: tuple[str, ...] = ()
    values: Array | None = None  # each row's number, or seconds


def infer(position: int, column: Column, declared: str | None, notation: Notation) -> Finding:
    """The reading that is `declared`, or else the one that the cells call for."""
    if declared == "ignore":
        return Finding(Ignored(position), ("left out, as asked",))
    if declared in ("level", "text"):
        return _as_levels(position, column, declared)
    if column.kind != "O":
        return _as_typed(position, column, declared, notation)
    if declared != "date" and (width := vector_width(column)):
        return Finding(Vectors(position, width))
    if not column.filled:
        return Finding(Ignored(position), ("left out: it is empty",))
    if declared is None and column.is_categorical:
        return _as_levels(position, column, None)
    found = None if declared == "date" else _as_numbers(position, column, declared, notation)
    if found is None and declared != "number":
        found = _as_dates(position, column, declared, notation)
    if found is None and declared:
        problem = f"is not a {declared}, nor is any other cell"
        raise doubtful(column, column.filled[0], problem, "type")
    return found or _as_levels(position, column, None)


def _as_typed(position: int, column: Column, declared: str | None, notation: Notation) -> Finding:
    is_date = declared == "date" or (declared is None and column.kind == "M")
    block = Dates(position, None) if is_date else Numbers(position)
    values = block.values(column, notation)
    if declared is None and np.isnan(values).all():
        return Finding(Ignored(position), ("left out: it is empty",))
    if declared is None and column.is_categorical:
        return _as_levels(position, column, None)
    if declared is None and column.kind in "fiu" and identifiers.counts_rows(column.name, values):
        return _identifier(position)
    return Finding(block, (), values)


def _identifier(position: int) -> Finding:
    return Finding(Ignored(position), ("left out: it is a row number or an id",))


def _as_numbers(
    position: int, column: Column, declared: str | None, notation: Notation
) -> Finding | None:
    cells = column.filled_cells
    if not declared and parse_amounts(cells[:_SAMPLE]).is_read.mean() < _LEAST_SHARE:
        return None
    amounts = parse_amounts(cells)
    is_read = amounts.is_read
    if not (is_read.any() if declared else strays.are_few(column, is_read) and not _are_codes(cells)):
        return None
    found, decimal = notation.numbers(column, amounts)
    largest = float(abs(found[amounts.has_unit]).max()) if amounts.unit == "%" else None
    words = strays.gap_words(column, is_read)
    block = Numbers(position, decimal, amounts.unit or None, largest, words, bool(declared))
    is_plain = is_read.all() and not amounts.unit and np.isfinite(found).all()
    values = column.spread(found) if is_plain else block.values(column, notation)
    if not (declared or amounts.unit) and identifiers.counts_rows(column.name, values):
        return _identifier(position)
    notes = _stray_notes(column, is_read)
    if amounts.unit:
        notes += ("12% is read as 0.12" if largest is not None else f"in {amounts.unit!r}",)
    return Finding(block, notes + ("with decimal commas",) * (decimal == ","), values)


def _are_codes(cells: list[Any]) -> bool:
    """Whether digits are a label, as a postcode's leading zero or a card's length shows."""
    digits = [cell for cell in cells if isinstance(cell, str) and cell.isdecimal()]
    return len(digits) > len(cells) / 2 and any(
        (len(cell) > 2 and cell[0] == "0") or len(cell) > _LONGEST_COUNT for cell in digits
    )


def _as_dates(
    position: int, column: Column, declared: str | None, notation: Notation
) -> Finding | None:
    cells = column.filled_cells
    if not declared and parse_moments(cells[:_SAMPLE]).is_read.mean() < _LEAST_SHARE:
        return None
    moments = parse_moments(cells)
    if declared and not moments.is_read.any() and parse_amounts(cells, "").is_read.all():
        block = Dates(position, None)
        return Finding(block, (), block.values(column, notation))
    if not (moments.is_read.any() if declared else strays.are_few(column, moments.is_read)):
        return None
    seconds, order = notation.dates(column, moments)
    block = Dates(position, None, (), order, strays.gap_words(column, moments.is_read), bool(declared))
    values = column.spread(seconds) if moments.is_read.all() else block.values(column, notation)
    notes = (_ORDER_NOTES[order],) if order in _ORDER_NOTES and moments.is_ambiguous.any() else ()
    return Finding(block, _stray_notes(column, moments.is_read) + notes, values)


def _stray_notes(column: Column, is_read: Array) -> tuple[str, ...]:
    unread = [column.filled[at] for at in np.flatnonzero(~is_read)]
    if not unread:
        return ()
    texts = sorted(quoted(column.cells[at]) for at in unread)
    listed = ", ".join(texts[:_MOST_QUOTED] + ["..."] * (len(texts) > _MOST_QUOTED))
    return (f"{listed} read as a gap, in {column.counts[unread].sum()} of its rows",)


def _as_levels(position: int, column: Column, declared: str | None) -> Finding:
    """Levels or text, with all of its levels, the commonest first."""
    counts: Counter[str] = Counter()
    notes: tuple[str, ...] = ()
    for cell, level, count in zip(column.cells, spellings(column), column.counts, strict=True):
        if level is not None:
            counts[level] += int(count)
            if not notes and level != as_text(cell):
                notes = (f"spellings such as {quoted(cell)} and {quoted(level)} are one level",)
    levels = sorted(counts, key=lambda level: (-counts[level], level))
    if not declared and identifiers.names_rows(column.name, levels, counts.total()):
        return _identifier(position)
    mostly_repeat = 2 * len(levels) <= counts.total()
    are_words = 2 * sum(" " not in level for level in levels) > len(levels)
    are_levels = len(levels) <= _FEW_LEVELS or (mostly_repeat and (are_words or len(levels) <= _MOST_LEVELS))
    kind = Levels if declared == "level" or (are_levels and not declared) else Text
    return Finding(kind(position, None, np.array(levels, object)), notes if kind is Levels else ())
