"""The ways to cut a cell into tokens. Stored models hold their hashes, so none may change."""

import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml._columns.ambiguity import check_length
from fastml._columns.cells import Column
from fastml._columns.dates import DAY
from fastml._columns.hashes import hashed_texts, mixed
from fastml._columns.tfidf import count_matrix
from fastml._columns.tokens import Entries, batches, ngram_entries, word_entries
from fastml._typing import Array

# The most columns that 32-bit indices reach.
N_HASHES = 2**31 - 1
TEXT_KINDS = ("spelling", "words", "codes", "whole")
# In units of a column's spread, each six times finer than the last.
BIN_WIDTHS = {"roughly": 1.0, "nearly": 1 / 6, "very nearly": 1 / 36}
# In units of the gap that known matches keep within.
LEARNED_WIDTHS = {"closely": 16.0, "very closely": 4.0}
BIN_KINDS = (*BIN_WIDTHS, *LEARNED_WIDTHS)
KINDS = (*TEXT_KINDS, *BIN_KINDS, "value", "digits")


class _Signs(dict[int, Any]):
    """For `str.translate`: drops accents, and replaces punctuation and symbols."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement

    def __missing__(self, code: int) -> int | str:
        is_sign = unicodedata.category(chr(code))[0] in "PS"
        self[code] = "" if 0x300 <= code < 0x370 else self.replacement if is_sign else code
        return self[code]


_SPACED, _JOINED = _Signs(" "), _Signs("")


class TextCells:
    """A column's distinct cells as folded text, in which a missing one is empty, as the last is."""

    def __init__(self, column: Column) -> None:
        check_length(column)
        self.codes, self.texts = column.codes, [""] * (len(column.cells) + 1)
        for at in column.filled:
            text = unicodedata.normalize("NFKD", column.keys[at])
            self.texts[at] = text if text.translate(_SPACED).strip() else ""  # such as a dash

    @cached_property
    def keys(self) -> Array:
        """The hash of each distinct cell, or 0 if it is missing."""
        return hashed_texts(self.texts) * np.array(list(map(bool, self.texts)))

    @cached_property
    def _joined(self) -> list[str]:
        """Without signs, so that PS-LX350 is pslx350."""
        return [text.translate(_JOINED) for text in self.texts]

    def counts(self, kind: str) -> sparse.csr_array:
        """(rows, N_HASHES): how often each token of a kind occurs in each row."""
        if kind == "whole":
            filled = np.flatnonzero(self.keys)
            found = _matrix(Entries(filled, self.keys[filled]), len(self.texts))
        elif kind == "words":
            found = _counted([text.translate(_SPACED) for text in self.texts], word_entries)
        elif kind == "codes":
            codes = (filter(_has_digit, text.split()) for text in self._joined)
            found = _counted(list(map(" ".join, codes)), word_entries)
        else:
            found = _counted(
                list(map(_padded, self._joined)), partial(ngram_entries, lengths=[3], salt=0)
            )
        return found[self.codes]


class NumberCells:
    """A column's distinct numbers or seconds, of which the last is missing, and the fit's scale."""

    def __init__(
        self, values: Array, centre: float, spread: float, tolerance: float, are_dates: bool
    ) -> None:
        self.values, codes = np.unique(np.append(values + 0.0, np.nan), return_inverse=True)
        self.codes, self.centre, self.spread, self.are_dates = codes[:-1], centre, spread, are_dates
        self.widths = BIN_WIDTHS | {kind: n * tolerance for kind, n in LEARNED_WIDTHS.items()}

    @property
    def keys(self) -> Array:
        """The hash of each distinct cell, or 0 if it is missing."""
        return mixed(self.values.view(np.int64), 1) * ~np.isnan(self.values)

    @property
    def places(self) -> Array:
        """Each distinct value in units of the spread, on a scale that is logarithmic far out."""
        with np.errstate(over="ignore"):
            return np.arcsinh(((self.values - self.centre) / self.spread).clip(-1e300, 1e300))

    def counts(self, kind: str) -> sparse.csr_array:
        """(rows, N_HASHES): how often each token of a kind occurs in each row."""
        if kind in self.widths:
            return self._bins(self.widths[kind])[self.codes]
        if kind == "value":
            texts = ["" if value != value else f"{value:.15g}" for value in self.values.tolist()]
            return _counted(texts, _wholes)[self.codes]
        return _counted(list(self._digits()), word_entries)[self.codes]

    def _digits(self) -> Iterator[str]:
        """Words that survive a slip: a date's parts, or a number's digits two by two."""
        for value in self.values.tolist():
            if not abs(value) < 1e18:
                yield ""
            elif self.are_dates:
                year, month, day = str(np.datetime64(int(value // DAY), "D")).rsplit("-", 2)
                yield f"y{year.strip('-')} m{month} d{day} s{min(month, day)}{max(month, day)}"
            else:
                digits = f"{abs(value):.0f}"[::-1]
                yield " ".join(f"{at}x{digits[at : at + 2]}" for at in range(len(digits)))

    def _bins(self, width: float) -> sparse.csr_array:
        """Each value is shared by two neighbouring bins, which widen away from the centre."""
        rows = np.flatnonzero(~np.isnan(self.values))
        lower, share = np.divmod(self.places[rows] / width, 1)
        keys = np.append(lower, lower + 1).astype(np.int64)
        entries = Entries(np.tile(rows, 2), keys)
        return _matrix(entries, len(self.values), np.append(1 - share, share))


Cells = TextCells | NumberCells


def _has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def _padded(text: str) -> str:
    return f" {''.join(text.split())} " if text else ""


def _wholes(texts: list[str]) -> Entries:
    rows = np.flatnonzero([bool(text) for text in texts])
    return Entries(rows, hashed_texts([texts[row] for row in rows.tolist()]))


def _counted(texts: list[str], tokens: Callable[[list[str]], Entries]) -> sparse.csr_array:
    parts = [_matrix(tokens(texts[batch]), len(texts[batch])) for batch in batches(texts)]
    return sparse.csr_array(sparse.vstack(parts, format="csr"))


def _matrix(entries: Entries, n_rows: int, counts: Array | None = None) -> sparse.csr_array:
    matrix = count_matrix(entries.rows, entries.keys % N_HASHES, (n_rows, N_HASHES), counts)
    matrix.eliminate_zeros()
    return matrix
