"""Rows among the data that are not data: more headings, notes and totals."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fastml._columns.cells import Column, is_blank
from fastml._columns.numbers import is_currency, is_number
from fastml._typing import Array

# Bounds that keep data from being taken for an aside: the rows of units or types under a header,
# the rows that show a column's values, and a sum's terms.
_MOST_SUBHEADINGS, _ROWS_FOR_CATEGORIES, _FEWEST_TERMS = 3, 20, 3
# Four words make a sentence; and a total may differ from its rounded terms by this share.
_SPACES_IN_A_SENTENCE, _ROUNDING = 3, 2e-3
_TOTAL = (
    r"(?i)^\s*(?:(?:.{0,40}[\W_])?(?:sub)?"
    r"(?:totals?|totale|totaal|totalt|summe|gesamt|insgesamt)\W?"
    r"|sum|average|mean|overall|итого|合計|合计|总计)\s*$"
)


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
    over_numbers, over_categories, n_words = 0, Counter[str](), 0
    for cell, column in zip(row, zip(*others, strict=True), strict=True):
        if is_blank(cell) and not any(sign in "%°" or is_currency(sign) for sign in cell):
            continue
        counts, n_words = Counter(filter(None, column)), n_words + 1
        if cell in counts:
            return False
        if 2 * sum(n for text, n in counts.items() if is_number(text)) > counts.total():
            over_numbers += 1
        elif counts.total() >= max(_ROWS_FOR_CATEGORIES, 4 * len(counts)):
            over_categories[cell] += 1
    is_mixed = over_numbers > 0 and over_numbers + over_categories.total() > 1
    are_units = over_numbers == n_words > 0 and len(row) > 1
    return is_mixed or are_units or max(over_categories.values(), default=0) > 2


def repeated_headers(columns: Sequence[Column], n_filled: Array, headings: list[str]) -> Array:
    """Whether each row is the header, as before each of several sections, or a section's title."""
    named = [(column, text) for column, text in zip(columns, headings, strict=False) if text]
    is_aside = np.zeros(len(n_filled), bool)
    if len(named) < 2 or all(is_number(text) for _, text in named):
        return is_aside
    rows = np.flatnonzero(named[0][0].equals(named[0][1]))
    for column, text in named[1:]:
        some = slice(rows[0], rows[0] + 1) if len(rows) == 1 else rows
        rows = rows[column.take(some).equals(text)] if len(rows) else rows
    is_aside[rows] = True
    for row in rows.tolist() if len(named) > 2 else []:
        while (row := row - 1) >= 0 and n_filled[row] <= 1:
            is_aside[row] = True
    return is_aside


def footnotes(texts: Callable[[Array], list[list[str]]], n_filled: Array) -> Array:
    """Whether each row is one of the last, and a lone text that is no value of its column."""
    is_note, full = np.zeros(len(n_filled), bool), np.flatnonzero(n_filled > 1)
    if not len(full) or not len(last := full[-1] + np.flatnonzero(n_filled[full[-1] :] == 1)):
        return is_note
    columns = list(zip(*texts(full[-_ROWS_FOR_CATEGORIES:]), strict=True))
    for row, cells in zip(last, texts(last), strict=True):
        text, column = max(zip(cells, columns, strict=True))
        if not (is_number(text) or is_blank(text) or text in column):
            most_spaces = max(cell.count(" ") for cell in column)
            is_remark = most_spaces < _SPACES_IN_A_SENTENCE and (
                text.count(" ") > most_spaces + 1 or text.startswith(("*", "#")) or ": " in text
            )
            is_note[row] = is_remark or all(map(is_number, column))
    return is_note


def totals(labels: Sequence[Column], numbers: list[Array]) -> Array:
    """Whether each row sums others up, given the columns that may say so, and `numbers`.

    Either its numbers are the sums of all others, or it is called a total, and is among the last
    rows or has the sums of the rows since the last such.
    """
    if not numbers:
        return np.zeros(0, bool)
    counts = np.zeros(len(numbers[0]), int)  # of the rows that have the same word for a total
    for column in labels:
        if len(rows := np.flatnonzero(column.matches(_TOTAL))):
            some = column.take(rows)
            counts[rows] += some.counts[some.codes]
    is_called, is_named_once = counts > 0, counts == 1
    is_total = np.logical_and.accumulate(is_named_once[::-1])[::-1].copy()
    if is_total.all():
        return np.zeros_like(is_total)
    if len(called := np.flatnonzero(is_called & ~is_total)):
        # Unless all of them add up, the word is a category, such as a total loss.
        is_total[called] = True
        is_total &= _are_subtotals(called, np.nan_to_num(np.column_stack(numbers)))
    votes, n_voters = np.zeros(len(is_total), np.int32), 0
    for values in numbers:
        is_term = (values == values) & (values != 0) & ~is_total
        if np.count_nonzero(is_term) > _FEWEST_TERMS:  # the sum of the others is half of all
            low, high = np.sort(values.sum(where=is_term) / (2 + np.array([-1, 1]) * _ROUNDING))
            votes[is_term & (values >= low) & (values <= high)] += 1
            n_voters += 1
    return is_total | (votes > max(n_voters / 2, 1))


def _are_subtotals(rows: Array, numbers: Array) -> bool:
    """Whether each of these rows has the sums of the rows since the last, in most columns."""
    starts = np.append(0, rows[:-1] + 1)
    before = np.vstack([0 * numbers[0], numbers.cumsum(axis=0)])
    own, sums = numbers[rows], before[rows] - before[starts]
    matches = ((own != 0) & (abs(own - sums) <= _ROUNDING * abs(own))).mean(axis=1)
    return bool(((matches > 0.5) & (rows > starts + 1)).all())
