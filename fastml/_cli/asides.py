"""Rows among the data that are not data: more headings, notes and totals."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from fastml._columns.cells import as_text
from fastml._columns.numbers import is_number
from fastml._columns.strays import is_blank
from fastml._typing import Array

_MOST_SUBHEADINGS, _ROWS_FOR_LEVELS, _LABEL_COLUMNS, _FEWEST_TERMS = 3, 20, 3, 3
_TOTAL = re.compile(
    r"(?i)(?:.{0,40}[\W_])?(?:sub)?(?:totals?|totale|totaal|totalt|summe|gesamt|insgesamt)\W?"
    r"|sum|average|mean|overall|итого|合計|合计|总计"
).fullmatch


def count_subheadings(body: list[list[str]]) -> int:
    """How many of the first rows under a header give units, types or further names."""
    count = 0
    while count < min(_MOST_SUBHEADINGS, len(body) - 1) and _is_subheading(*body[count:]):
        count += 1
    return count


def _is_subheading(row: list[str], *others: list[str]) -> bool:
    """Whether it has words where no other row has: over numbers, or over a few common levels."""
    if any(map(is_number, row)):
        return False
    over_numbers, over_levels = 0, Counter[str]()
    for cell, column in zip(row, zip(*others, strict=True), strict=True):
        counts = Counter(filter(None, column))
        if cell in counts and not is_blank(cell):
            return False
        if counts and not is_blank(cell):
            if 2 * sum(n for text, n in counts.items() if is_number(text)) > counts.total():
                over_numbers += 1
            elif counts.total() >= max(_ROWS_FOR_LEVELS, 4 * len(counts)):
                over_levels[cell] += 1
    is_mixed = over_numbers > 0 and over_numbers + over_levels.total() > 1
    return is_mixed or max(over_levels.values(), default=0) > 2


def repeated_headers(cells: Array, is_filled: Array, header: int) -> Array:
    """Whether each row is the header, as before each of several sections, or a section's title."""
    named = np.flatnonzero(is_filled[header])
    rows = np.flatnonzero(cells[:, named[0]] == cells[header, named[0]])
    is_aside = np.zeros(len(cells), bool)
    if not all(map(is_number, cells[header, named])):
        is_aside[rows[(cells[rows[:, None], named] == cells[header, named]).all(axis=1)]] = True
    n_filled = is_filled.sum(axis=1)
    for row in np.flatnonzero(is_aside).tolist():
        while (row := row - 1) > header and n_filled[row] <= 1 < len(named) - 1:
            is_aside[row] = True
    return is_aside


def footnotes(cells: Array, is_filled: Array, is_data: Array) -> Array:
    """Whether each row is one of the last, and a lone text that is no value of its column."""
    is_note = np.zeros(len(cells), bool)
    rows = np.flatnonzero(is_data)
    full = rows[is_filled[rows].sum(axis=1) > 1]
    for row in rows[rows > full[-1]].tolist() if len(full) else []:
        column = cells[full[-_ROWS_FOR_LEVELS:], is_filled[row].argmax()]
        text = cells[row, is_filled[row].argmax()]
        if isinstance(text, str) and not (is_number(text) or is_blank(text) or text in column):
            most_spaces = max(as_text(cell).count(" ") for cell in column)
            is_apart = not is_filled[full[-1] : row].any(axis=1).all()
            is_note[row] = (
                is_apart or text.count(" ") > most_spaces + 1 or all(map(is_number, column))
            )
    return is_note


def totals(columns: Iterable[Array], numbers: list[Array]) -> Array:
    """Whether each row sums others up, given the table's columns and those that are `numbers`.

    Either its numbers are the sums of all others, or it is called a total, and is among the last
    rows or has the sums of the rows since the last such.
    """
    columns = list(columns)
    is_called = np.zeros(len(columns[0]), bool)
    for cells in columns[:_LABEL_COLUMNS]:
        texts = (
            [cell for cell in cells.tolist() if isinstance(cell, str)] if cells.dtype == "O" else []
        )
        for text in filter(_TOTAL, set(texts)):
            is_called |= cells == text
    is_total = np.logical_and.accumulate(is_called[::-1])[::-1].copy()
    # A level that other rows have too, such as a total loss, is no such label.
    if not numbers or is_total.all():
        return np.zeros_like(is_total)
    start, called = 0, np.flatnonzero(is_called & ~is_total)
    ends = np.cumsum(
        np.nan_to_num([values[: called.max(initial=0) + 1] for values in numbers]), axis=1
    )
    for row in called.tolist():
        before = ends[:, row - 1] - (ends[:, start - 1] if start else 0)
        own = ends[:, row] - ends[:, row - 1]
        is_total[row] = row > start + 1 and 2 * (np.isclose(own, before) & (own != 0)).sum() > len(
            own
        )
        start = row + 1
    if not is_total[called].all():
        is_total[:] = False
    votes, n_voters = np.zeros(len(is_total)), 0
    for values in numbers:
        values = np.where(is_total, 0, np.nan_to_num(values))
        if np.count_nonzero(values) > _FEWEST_TERMS:
            votes += np.isclose(2 * values, values.sum(), 1e-3, 0) & (values != 0)
            n_voters += 1
    return is_total | (votes > max(n_voters / 2, 1))
