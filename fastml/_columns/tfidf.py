"""TF-IDF of tokens, and a stored linear map of it."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._columns.hashes import hashed_texts
from fastml._columns.tokens import Entries, Tokens
from fastml._core.text import LABEL_WEIGHT, PAIR_WEIGHT, WORD_WEIGHT, TextMap
from fastml._model.stored import Reads, Stored, expect
from fastml._typing import Array

_ROOM_FOR_RARE = 2**14  # tokens, up to which those that occur once count too


class FactoredTfidf(NamedTuple):
    """The matrix direct + words @ ngrams, which is ten times smaller in these factors."""

    direct: sparse.csr_array  # (cells, vocabulary)
    words: sparse.csr_array  # (cells, words)
    ngrams: sparse.csr_array  # (words, vocabulary)

    def times(self, matrix: Array) -> Array:
        """The product with a matrix that has a row for each token."""
        product = self.direct @ matrix
        if self.ngrams.nnz:
            product += self.words @ (self.ngrams @ matrix)
        return product

    def transposed_times(self, matrix: Array) -> Array:
        """The transpose's product with a matrix that has a row for each cell."""
        product = self.direct.T @ matrix
        if self.ngrams.nnz:
            product += self.ngrams.T @ (self.words.T @ matrix)
        return product


@dataclass(eq=False)
class Vocabulary(Stored, tag="vocabulary", fields=("keys", "idf")):
    """The rising hashes of the tokens that count, and their weights. The last is for all others."""

    keys: Array
    idf: Array

    @classmethod
    def of(cls, tokens: Tokens, counts: Array, most: int) -> Self:
        """The commonest tokens, in cells that stand for `counts` rows each."""
        _, word_numbers = np.unique(tokens.words.keys, return_inverse=True)
        word_counts = np.bincount(word_numbers, counts[tokens.words.rows])
        parts = [(tokens.words, counts), (tokens.ngrams, word_counts)]
        keys, totals = [], []
        for part, row_counts in [*parts, (tokens.labels, counts), (tokens.pairs, counts)]:
            distinct, numbers = np.unique(part.keys, return_inverse=True)
            total = np.bincount(numbers, row_counts[part.rows], len(distinct))
            keys.append(distinct)
            totals.append(total)
        key, total = np.concatenate(keys), np.concatenate(totals)
        n_kept = min(most, max(int(np.count_nonzero(total > 1)), _ROOM_FOR_RARE))
        kept = np.argsort(-total, kind="stable")[:n_kept]
        kept = kept[np.argsort(key[kept])]
        idf = 1 + np.log((1 + counts.sum()) / (1 + np.append(total[kept], 1))).clip(0)
        return cls(key[kept], idf.astype(np.float32))

    def features(self, tokens: Tokens) -> FactoredTfidf:
        """Each cell's vector. A word is a vector of its n-grams, and a text a sum of words."""
        n_cells = tokens.n_cells
        word_keys, word_numbers = np.unique(tokens.words.keys, return_inverse=True)
        word_places = self.places(word_keys)
        words = count_matrix(tokens.words.rows, word_numbers, (n_cells, len(word_keys)))
        weigh(words, self.idf[word_places])
        scales = _scale_rows(words)
        pairs = self._weighed(tokens.pairs, n_cells)
        ngrams = self._weighed(tokens.ngrams, len(word_keys))
        pairs.data *= np.repeat(PAIR_WEIGHT * scales, np.diff(pairs.indptr))
        _scale_rows(ngrams)
        themselves = count_matrix(np.arange(len(word_keys)), word_places, ngrams.shape)
        labels = count_matrix(
            tokens.labels.rows, self.places(tokens.labels.keys), pairs.shape
        ).sqrt()
        direct = pairs + np.float32(LABEL_WEIGHT) * labels
        return FactoredTfidf(
            direct[:, :-1], words, (ngrams + np.float32(WORD_WEIGHT) * themselves)[:, :-1]
        )

    def weights(self, keys: Array) -> Array:
        """The weights of some tokens."""
        return self.idf[self.places(keys)]

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit could have left these fields."""
        keys = self.keys
        if not (isinstance(keys, np.ndarray) and keys.dtype == np.int64 and keys.ndim == 1):
            raise ValueError("its vocabulary has the wrong type")
        expect("vocabulary", self.idf, len(keys) + 1)

    def places(self, keys: Array) -> Array:
        """Where some tokens are among the keys, or just after the last if they are not."""
        places = np.searchsorted(self.keys, keys)
        if len(self.keys):
            places[self.keys.take(places, mode="clip") != keys] = len(self.keys)
        return places

    def _weighed(self, entries: Entries, n_rows: int) -> sparse.csr_array:
        matrix = count_matrix(entries.rows, self.places(entries.keys), (n_rows, len(self.idf)))
        weigh(matrix, self.idf)
        return matrix


@dataclass(eq=False)
class TokenMap(Stored, tag="token map", fields=("vocabulary", "components")):
    """A linear map of TF-IDF, with a row of `components` for each token."""

    vocabulary: Annotated[Vocabulary, Reads()]
    components: Array

    @property
    def n_outputs(self) -> int:
        """The numbers that a cell becomes."""
        return self.components.shape[1]

    def of_places(self, places: Array) -> Array:
        """The numbers of cells that are each one token, at these places in the vocabulary."""
        weights = np.float32(LABEL_WEIGHT) * (places < len(self.components))
        return self.components.take(places, axis=0, mode="clip") * weights[..., None]

    def of_texts(self, texts: list[str]) -> Array:
        """The numbers of some folded texts."""
        parts = (
            each.astype("f4", "C", copy=False) for each in (self.vocabulary.idf, self.components)
        )
        return TextMap(self.vocabulary.keys, *parts)(texts, hashed_texts(texts))

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        expect("map of tokens", self.components, len(self.vocabulary.keys) or -1, None)


def count_matrix(
    rows: Array, columns: Array, shape: tuple[int, int], counts: Array | None = None
) -> sparse.csr_array:
    """How often each column occurs in each row. An entry counts once, unless it has `counts`."""
    data = np.ones(len(rows), np.float32) if counts is None else counts.astype(np.float32)
    places = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return sparse.csr_array((data, places), shape=shape)


def weigh(counts: sparse.csr_array, idf: Array) -> None:
    """Make counts TF-IDF, in place. The root keeps a repeated word from drowning the others."""
    np.sqrt(counts.data, out=counts.data)
    counts.data *= idf[counts.indices]


def row_lengths(matrix: sparse.csr_array) -> Array:
    """The Euclidean length of each row."""
    return np.sqrt(matrix.power(2) @ np.ones(matrix.shape[1], np.float32))


def _scale_rows(matrix: sparse.csr_array) -> Array:
    """Give each row that has entries a length of 1, and return the factors."""
    lengths = row_lengths(matrix)
    scales = 1 / np.where(lengths > 0, lengths, 1)
    matrix.data *= np.repeat(scales, np.diff(matrix.indptr))
    return scales
