"""Rows among the data that are not data: more headings, notes and totals."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np

from fastml._columns.cells import as_text, is_blank
from fastml._columns.numbers import is_number
from fastml._typing import Array

# Bounds that keep data from being taken for an aside: the rows of units or types under a header,
# the rows that show a column's values, the first columns, which may say Total, and a sum's terms.
_MOST_SUBHEADINGS, _ROWS_FOR_CATEGORIES, _LABEL_COLUMNS, _FEWEST_TERMS = 3, 20, 3, 3
# Four words make a sentence; and a total may differ from its rounded terms by this share.
_SPACES_IN_A_SENTENCE, _ROUNDING = 3, 2e-3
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
    """Whether it has words where no other row has: over numbers, or over common categories."""
    if any(map(is_number, row)):
        return False
    over_numbers, over_categories = 0, Counter[str]()
    for cell, column in zip(row, zip(*others, strict=True), strict=True):
        counts = Counter(filter(None, column))
        if cell in counts and not is_blank(cell):
            return False
        if counts and not is_blank(cell):
            if 2 * sum(n for text, n in counts.items() if is_number(text)) > counts.total():
                over_numbers += 1
            elif counts.total() >= max(_ROWS_FOR_CATEGORIES, 4 * len(counts)):
                over_categories[cell] += 1
    is_mixed = over_numbers > 0 and over_numbers + over_categories.total() > 1
    return is_mixed or max(over_categories.values(), default=0) > 2


def repeated_headers(cells: Array, is_filled: Array, header: int) -> Array:
    """Whether each row is the header, as before each of several sections, or a section's title."""
    named = np.flatnonzero(is_filled[header])
    rows = np.flatnonzero(cells[:, named[0]] == cells[header, named[0]])
    is_aside = np.zeros(len(cells), bool)
    if len(named) > 1 and not all(map(is_number, cells[header, named])):
        is_aside[rows[(cells[rows[:, None], named] == cells[header, named]).all(axis=1)]] = True
    n_filled = is_filled.sum(axis=1)
    for row in np.flatnonzero(is_aside).tolist():
        while (row := row - 1) > header and n_filled[row] <= 1 < len(named) - 1:
            is_aside[row] = True
    return is_aside


def footnotes(cells: Array, is_filled: Array, is_data: Array) -> Array:
    """Whether each row is one of the last, and a lone text that is no value of its column."""
    is_note, rows = np.zeros(len(cells), bool), np.flatnonzero(is_data)
    full = rows[is_filled[rows].sum(axis=1) > 1][-_ROWS_FOR_CATEGORIES:]
    for row in rows[rows > full[-1]].tolist() if len(full) else []:
        at = is_filled[row].argmax()
        text, column = cells[row, at], cells[full, at]
        if isinstance(text, str) and not (is_number(text) or is_blank(text) or text in column):
            most_spaces = max(as_text(cell).count(" ") for cell in column)
            is_remark = most_spaces < _SPACES_IN_A_SENTENCE and (
                text.count(" ") > most_spaces + 1 or text.startswith(("*", "#")) or ": " in text
            )
            is_note[row] = is_remark or all(map(is_number, column))
    return is_note


def totals(columns: Iterable[Array], numbers: list[Array]) -> Array:
    """Whether each row sums others up, given the table's columns and those that are `numbers`.

    Either its numbers are the sums of all others, or it is called a total, and is among the last
    rows or has the sums of the rows since the last such.
    """
    is_called, is_named_once = _called_totals(list(islice(columns, _LABEL_COLUMNS)))
    is_total = np.logical_and.accumulate(is_named_once[::-1])[::-1].copy()
    if not numbers or is_total.all():
        return np.zeros_like(is_total)
    if len(called := np.flatnonzero(is_called & ~is_total)):
        # Unless all of them add up, the word is a category, such as a total loss.
        is_total[called] = True
        is_total &= _are_subtotals(called, np.nan_to_num(np.column_stack(numbers)))
    votes, n_voters = np.zeros(len(is_total)), 0
    for values in numbers:
        values = np.where(is_total, 0, np.nan_to_num(values))
        if np.count_nonzero(values) > _FEWEST_TERMS:
            votes += _add_up(values, values.sum() - values)
            n_voters += 1
    return is_total | (votes > max(n_voters / 2, 1))


def _called_totals(columns: list[Array]) -> tuple[Array, Array]:
    """Whether each row has such a label, and whether it has one that no other row has."""
    counts = np.zeros(len(columns[0]), int)
    for cells in columns:
        texts = [cell if isinstance(cell, str) else "" for cell in cells.tolist()]
        if labels := {text: n for text, n in Counter(texts).items() if _TOTAL(text)}:
            counts += [labels.get(text, 0) for text in texts]
    return counts > 0, counts == 1


def _are_subtotals(rows: Array, numbers: Array) -> bool:
    """Whether each of these rows has the sums of the rows since the last, in most columns."""
    starts = np.append(0, rows[:-1] + 1)
    before = np.vstack([0 * numbers[0], numbers.cumsum(axis=0)])
    matches = _add_up(numbers[rows], before[rows] - before[starts]).mean(axis=1)
    return bool(((matches > 0.5) & (rows > starts + 1)).all())


def _add_up(values: Array, sums: Array) -> Array:
    return (values != 0) & (abs(values - sums) <= _ROUNDING * abs(values))
