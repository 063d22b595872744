"""A record as several views, each a TF-IDF vector of one kind of token, of length at most 1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._columns.tfidf import Vocabulary, row_lengths, weigh
from fastml._matching.records.fields import NOTHING_TO_COMPARE, Field
from fastml._matching.records.tokens import BIN_KINDS, KINDS, Cells
from fastml._model.stored import Reads, Stored, expect
from fastml._numerics.parameters import ABOVE_ZERO, FINITE, one_of
from fastml._typing import Array

WHOLE_ROW = -1  # the position of a view of all the text columns at once
_ROW_KINDS = ("spelling", "words", "codes")
# A match shares its own tokens. So a token in only two rows weighs as one that the fit never saw.
_FEWEST_ROWS = 2
_SHORT_ROWS = 0.1  # the share of the fit's rows that are too short to count in full


class ViewVectors(NamedTuple):
    """One view of some rows."""

    kind: str
    rows: sparse.csr_array  # whose columns are the places of their `tokens`
    tokens: Array
    lengths: Array  # before they were scaled, as a multiple of the fit's usual length

    def take(self, span: slice) -> "ViewVectors":
        """Some of the rows."""
        return self._replace(rows=self.rows[span], lengths=self.lengths[span])

    def over(self, tokens: Array) -> sparse.csr_array:
        """The rows with a column for each of some other rising tokens, and at least one."""
        if tokens is self.tokens:
            return self.rows
        places = np.searchsorted(tokens, self.tokens.astype(tokens.dtype)).astype(np.int32)
        is_shared = places < len(tokens)
        is_shared[is_shared] = tokens[places[is_shared]] == self.tokens[is_shared]
        is_kept = is_shared[self.rows.indices]
        starts = np.append(0, is_kept.cumsum())[self.rows.indptr].astype(np.int32)
        parts = self.rows.data[is_kept], places[self.rows.indices[is_kept]], starts
        return sparse.csr_array(parts, (len(self.lengths), max(len(tokens), 1)))


@dataclass(eq=False)
class TokenView(
    Stored, tag="record view", fields=("position", "kind", "vocabulary", "usual", "shortest")
):
    """A kind of token in one column, with the tokens' weights and their vectors' lengths.

    A vector under the `shortest` length stays short, so that two rows with little in them are not
    alike for agreeing on it.
    """

    position: int
    kind: Annotated[str, one_of(*KINDS)]
    vocabulary: Annotated[Vocabulary, Reads()]
    usual: Annotated[float, ABOVE_ZERO] = 1.0
    shortest: Annotated[float, FINITE] = 0.0

    @classmethod
    def of(cls, position: int, kind: str, counts: sparse.csr_array) -> Self:
        """The weights that these rows' tokens call for."""
        tokens, n_rows = np.unique(counts.indices, return_counts=True)
        is_common = (n_rows > _FEWEST_ROWS) & (kind not in BIN_KINDS)
        idf = np.log((counts.shape[0] + _FEWEST_ROWS) / np.append(n_rows[is_common], _FEWEST_ROWS))
        view = cls(position, kind, Vocabulary(tokens[is_common].astype(np.int64), idf.astype("f4")))
        lengths = view.vectors(counts).lengths
        short, view.usual = np.quantile(lengths[lengths > 0], [_SHORT_ROWS, 0.5]).tolist()
        view.shortest = short if position == WHOLE_ROW and kind != "codes" else 0.0
        return view

    def vectors(self, counts: sparse.csr_array) -> ViewVectors:
        """The vectors of rows with these counts of tokens."""
        tokens, places = np.unique(counts.indices, return_inverse=True)
        parts = counts.data.copy(), places.astype(np.int32), counts.indptr
        rows = sparse.csr_array(parts, (counts.shape[0], max(len(tokens), 1)))
        weigh(rows, self.vocabulary.weights(tokens))
        lengths = row_lengths(rows)
        rows.data /= np.maximum(lengths, self.shortest).repeat(np.diff(rows.indptr))
        return ViewVectors(self.kind, rows, tokens, lengths / np.float32(self.usual))

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.vocabulary.idf.min() <= 0:
            raise ValueError("it has a wrong view of a column")


@dataclass(eq=False)
class Encoding(Stored, tag="record encoding", fields=("fields", "views", "weights")):
    """The metric: a squared distance is the weighted sum of the views' own."""

    fields: Annotated[list[Field], Reads()]
    views: Annotated[list[TokenView], Reads()]
    weights: Array

    @classmethod
    def of(
        cls, fields: list[Field], tables: Sequence[list[Cells]]
    ) -> tuple[Self, list[ViewVectors]]:
        """The plain metric of these tables, before any pair is known, and their vectors."""
        views, vectors = [], []
        for position, kind, counts in _counts(fields, tables):
            if counts.nnz:
                views.append(TokenView.of(position, kind, counts))
                vectors.append(views[-1].vectors(counts))
        if not views:
            raise ValueError(NOTHING_TO_COMPARE)
        # Half is the text's spelling. The columns share the rest alike.
        columns = [view.position for view in views]
        weights = np.array([1 / columns.count(position) for position in columns])
        weights /= weights.sum()
        spelled = [at for at, view in enumerate(views) if view.kind == "spelling"]
        weights[spelled[-1:]] += 1
        return cls(fields, views, weights / weights.sum()), vectors

    @property
    def words(self) -> Array:
        """The hashes of the words that were common in the fit's text."""
        known = [view.vocabulary.keys for view in self.views if view.kind == "words"]
        return known[-1] if known else np.empty(0, np.int64)

    def vectors(self, table: list[Cells]) -> Iterator[ViewVectors]:
        """Each view of a table's rows, given its cells for each field."""
        views = {(view.position, view.kind): view for view in self.views}
        for position, kind, counts in _counts(self.fields, [table]):
            if (position, kind) in views:
                yield views[position, kind].vectors(counts)

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless a fit to `n_inputs` columns could have left these fields."""
        super().check(n_inputs)
        expect("weights of views", self.weights, len(self.views) or -1)
        listed = [(view.position, view.kind) for view in self.views]
        if listed != [key for key in _keys(self.fields) if key in listed] or not (
            self.weights.min() > 0 and len(set(listed)) == len(listed)
        ):
            raise ValueError("its views do not match its fields")


def _keys(fields: Sequence[Field]) -> list[tuple[int, str]]:
    """Every view's position and kind, in order."""
    keys = [(field.position, kind) for field in fields for kind in field.kinds]
    has_texts = sum(field.type == "text" for field in fields) > 1
    return keys + [(WHOLE_ROW, kind) for kind in _ROW_KINDS if has_texts]


def _counts(
    fields: Sequence[Field], tables: Sequence[list[Cells]]
) -> Iterator[tuple[int, str, sparse.csr_array]]:
    """Every view's position and kind, with the counts of its tokens in all the tables' rows."""
    totals: dict[str, sparse.csr_array] = {}
    for field, *cells in zip(fields, *tables, strict=True):
        for kind in field.kinds:
            parts = [each.counts(kind) for each in cells]
            counts = sparse.csr_array(sparse.vstack(parts, "csr")) if parts[1:] else parts[0]
            counts.sum_duplicates()  # or the sum would need an array of every hash
            if kind in _ROW_KINDS:
                totals[kind] = totals[kind] + counts if kind in totals else counts
            yield field.position, kind, counts
    for position, kind in _keys(fields):
        if position == WHOLE_ROW:
            yield position, kind, totals.pop(kind)
