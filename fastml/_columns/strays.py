"""Cells that are unlike the rest of a column of numbers or dates."""

import re

import numpy as np

from fastml._columns.cells import Column, as_text
from fastml._typing import Array

has_digit = re.compile(r"\d").search
is_blank = re.compile(
    r"(?i)[\W_]*+(?:n\W?[ad]|nan|null|nil|none|missing|unknown|not available)?[\W_]{0,3}"
    r"|#[\w/]{3,7}[!?]"
).fullmatch
_FEW_VALUES, _RARE_SHARE = 12, 0.02
_FEW_WORDS, _STRAY_SHARE = 3, 0.1


def are_few(column: Column, is_read: Array) -> bool:
    """Whether the filled cells that are not read are exceptions, and not what the column is for."""
    if is_read.all() or not is_read.any():
        return bool(is_read.any())
    strays = np.array(column.filled)[~is_read]
    texts = [as_text(column.cells[at]) for at in strays]
    n_worded, n_values = sum(not is_blank(text) for text in texts), len(is_read)
    is_rare = column.counts[strays].sum() <= _RARE_SHARE * len(column)
    if n_values <= min(_FEW_VALUES, len(column) / 2) and not is_rare:  # 0, 1, 2 and 3+ are levels
        return not n_worded and len(texts) == 1
    if any(map(has_digit, texts)):
        return n_worded <= max(1, _STRAY_SHARE * n_values) and n_worded < is_read.sum()
    return n_worded <= max(_FEW_WORDS, _STRAY_SHARE * n_values) and n_worded < is_read.sum()


def gap_words(column: Column, is_read: Array) -> tuple[str, ...]:
    """The texts with no digit among the cells that are not read."""
    texts = (as_text(column.cells[column.filled[at]]) for at in np.flatnonzero(~is_read))
    return tuple(sorted(text for text in texts if not has_digit(text)))
