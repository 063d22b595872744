"""Keeping cells out of a model and its graph: which are secret, and the hashes in their place."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastml._columns.blocks import ANSWERS, Categorical
from fastml._columns.cells import MISSING_TEXTS, Column, folded, is_blank, is_numeral
from fastml._columns.hashes import concealed, graph_hashes, is_concealed
from fastml._typing import Array

_FEWEST_READABLE = 5  # rows. A rarer cell could name a person.


def is_secret(text: str, n_rows: int) -> bool:
    """Whether a text that so many rows hold must not be stored."""
    return n_rows < _FEWEST_READABLE and not is_blank(text)


def concealing(block: Categorical, column: Column, codes: Array, is_idle: bool) -> Categorical:
    """The plan with hashes for its rare categories, or for all if the column is of no use.

    `codes` has each row's category.
    """
    texts = block.levels.tolist()
    counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(texts)) * (not is_idle)
    n_alike = Counter(keys := list(map(folded, texts)))  # Aa and AA need a hash each
    levels = [
        concealed(key if n_alike[key] == 1 else text) if is_secret(text, count) else text
        for text, key, count in zip(texts, keys, counts, strict=True)
    ]
    block = replace(block, levels=np.array(levels, object))
    if type(block) is not Categorical or not block.categories:  # no graph will read it
        return block
    return with_aliases(block, [*column.texts, *(c for c in column.written[0] if type(c) is str)])


def readable_spellings(block: Categorical) -> list[str]:
    """Those that a graph may hold as text: of the common categories, and of a missing value."""
    common = [text for text in block.levels.tolist() if not is_concealed(text)]
    others = [] if block.spellings is None else block.spellings.tolist()
    return sorted(_likely([*common, *others, *ANSWERS[0], *ANSWERS[1]]) | MISSING_TEXTS | {" "})


def resolved(block: Categorical, texts: list[str]) -> Array:
    """(n, 2): each text's code, or NaN if it is missing, and the place of its token."""
    column = Column("", np.array(texts, object))
    part = block.with_contents(column, block.codes(column)[column.codes])
    assert part.contents is not None
    places = block.places(part.contents)[part.codes] if block.projection else np.zeros(len(texts))
    return np.column_stack([part.fixed, places])


def with_aliases(block: Categorical, cells: Iterable[str]) -> Categorical:
    """The block with these cells' spellings, for a graph: as hashes, but for common categories."""
    seen = sorted({text for cell in cells for text in (cell, cell.strip())})
    common = {folded(text) for text in block.levels.tolist() if not is_concealed(text)}
    others = [text for text in seen if folded(text) in common and text not in block.levels]
    block = replace(block, spellings=np.array(others, object))
    texts = sorted(_likely(seen).difference(readable_spellings(block)))
    codes, places = resolved(block, texts).T
    is_known = (codes >= 0) | ((places < block.n_tokens) & ~np.isnan(codes))
    aliases = np.column_stack([graph_hashes(texts), np.nan_to_num([codes, places]).T.astype("i8")])
    return replace(block, aliases=np.unique(aliases[is_known], axis=0))


def _likely(texts: Iterable[str]) -> set[str]:
    """The texts; each in other cases; and a whole number as a float is printed."""
    cases = str, str.lower, str.upper, str.title, folded
    likely = {case(text) for text in texts for case in cases}
    return likely | {f"{folded(t)}.0" for t in likely if is_numeral(t) and "." not in folded(t)}
