"""Cells as hashed tokens: the whole cell, its words, pairs of words, and pieces of each word."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml._columns.hashes import hashed_texts, mixed
from fastml._core import text
from fastml._typing import Array

# Stored models hold these hashes, so nothing here may change under their tags.
_NGRAM_LENGTHS = 3, 4
# Unrelated names have a product of about 1 / sqrt(32).
SIGNATURE_WIDTH = 32
_BATCH = 2**20  # characters


class Entries(NamedTuple):
    """Which token occurs in which row."""

    rows: Array
    keys: Array


_NO_ENTRIES = Entries(np.empty(0, np.int32), np.empty(0, np.int64))


class Tokens(NamedTuple):
    """The tokens of some cells."""

    n_cells: int
    labels: Entries  # tokens of a cell as a whole
    words: Entries = _NO_ENTRIES
    pairs: Entries = _NO_ENTRIES
    ngrams: Entries = _NO_ENTRIES  # whose rows are the distinct words, in the order of their keys

    @property
    def size(self) -> int:
        """How many entries there are."""
        return sum(len(part.keys) for part in self[1:])


def sizes(contents: Sequence[str] | Array) -> Array:
    """The characters in each text, with a space after it. A date counts as a short text."""
    are_texts = len(contents) and isinstance(contents[0], str)
    return 1 + np.fromiter(map(len, contents), int) if are_texts else np.full(len(contents), 10)


def batches(texts: Sequence[str] | Array) -> Iterator[slice]:
    """Runs of texts whose temporary arrays take some tens of megabytes."""
    ends = np.cumsum(sizes(texts)) // _BATCH
    starts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(texts)]
    return map(slice, starts[:-1], starts[1:])


def category_tokens(texts: Sequence[str]) -> Tokens:
    """One token for each text. The empty text's stands for a missing value."""
    return Tokens(len(texts), Entries(np.arange(len(texts)), hashed_texts(texts)))


def text_tokens(texts: Sequence[str]) -> Tokens:
    """All four kinds of token, of texts that are folded already."""
    found, spelling = [], dict[int, str]()
    for batch in batches(texts):
        rows, keys = text.words(list(texts[batch]), spelling)
        found.append(Entries(batch.start + rows, keys))
    rows, keys = words = _together(found)
    follows = rows[1:] == rows[:-1]
    pairs = Entries(rows[1:][follows], mixed(mixed(keys[:-1], keys[1:])[follows], text.PAIR))
    ngrams = ngram_entries(
        [f" {spelling[key]} " for key in sorted(spelling)], _NGRAM_LENGTHS, text.NGRAM
    )
    return category_tokens(texts)._replace(words=words, pairs=pairs, ngrams=ngrams)


def word_entries(texts: Sequence[str]) -> Entries:
    """The words alone, of one batch of texts."""
    return Entries(*text.words(list(texts)))


def ngram_entries(texts: Sequence[str], lengths: Sequence[int], salt: int) -> Entries:
    """The runs of so many characters within each text. The `salt` starts each run's hash."""
    found = []
    for batch in batches(texts):
        codes = np.frombuffer("".join(texts[batch]).encode("utf-32-le", "replace"), "<u4")
        rows = np.arange(batch.start, batch.stop, dtype=np.int32).repeat(sizes(texts[batch]) - 1)
        keys = mixed(codes, salt)
        for last in range(1, max(lengths)):
            keys = mixed(keys[:-1], codes[last:])
            if last + 1 in lengths:
                is_inside = rows[:-last] == rows[last:]
                found.append(Entries(rows[last:][is_inside], keys[is_inside]))
    return _together(found)


def signatures(texts: Array) -> Array:
    """Unit vectors whose products are about the share of words in common; 0 for an empty text."""
    sums = np.zeros((len(texts), SIGNATURE_WIDTH))
    for batch in batches(texts):
        rows, keys = word_entries(texts[batch].tolist())
        for bit in range(SIGNATURE_WIDTH):
            sums[batch, bit] = np.bincount(rows, 2 * (keys >> bit & 1) - 1, len(texts[batch]))
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1)


def _together(parts: list[Entries]) -> Entries:
    return Entries(*map(np.concatenate, zip(_NO_ENTRIES, *parts, strict=True)))
