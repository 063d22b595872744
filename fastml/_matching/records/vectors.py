"""A table as it is searched: its views side by side, with a list of rows for each token."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core import inverted
from fastml._core.collect import Nearest
from fastml._core.memory import pieces
from fastml._core.threads import active_threads
from fastml._matching.records.encoding import ViewVectors
from fastml._matching.records.verdicts import RowKeys
from fastml._typing import Array

_BUDGET = 2**14  # the entries of the lists that one query may read
_SPARE = 24  # rows that are measured in full, beyond twice those that are wanted


class GroupedRows:
    """Some CSR matrices with no negative value, side by side. Each is a group of columns."""

    def __init__(self, parts: list[sparse.csr_array]) -> None:
        if sum(part.nnz for part in parts) >= 2**31:
            raise ValueError("A table may have at most two billion tokens. Pass fewer rows.")
        self.rows = rows = sparse.csr_array(sparse.hstack(parts, "csr", np.float32))
        rows.indices, rows.indptr = (np.asarray(p, np.int32) for p in (rows.indices, rows.indptr))
        self.widths = [part.shape[1] for part in parts]
        self.groups = np.arange(len(parts), dtype=np.int32).repeat(self.widths)

    @cached_property
    def by_column(self) -> sparse.csr_array:
        """The rows that use each column."""
        return self.rows.T.tocsr()

    def products(self, others: "GroupedRows", ends: Array) -> Array:
        """(m, groups): the product in each group, for pairs of a row here and one of `others`."""
        return inverted.grouped_products(
            self.rows,
            others.rows,
            np.ascontiguousarray(ends, np.int64),
            groups=self.groups,
            n_groups=len(self.widths),
            n_threads=active_threads(),
        )

    def greatest(self, others: "GroupedRows", asked: Array, weights: Array, k: int) -> Array:
        """Pairs of each asked row and the k `others` of the greatest weighted product, in order.

        A column that many rows use would make the work quadratic. So a query reads only its rarest
        columns, up to a budget, and the leaders by those are measured in full. A row is not paired
        with itself, nor with one that shares nothing with it.
        """
        n_rows = others.rows.shape[0]
        width, found = min(2 * k + _SPARE, n_rows), [np.empty((0, 2), np.int64)]
        column_weights = (weights / weights.max()).astype(np.float32).repeat(self.widths)
        for piece in pieces(len(asked), width * len(self.widths)):
            some = np.ascontiguousarray(asked[piece], np.int64)
            leaders = Nearest(len(some), n_rows, width)
            inverted.shortlist(
                leaders,
                self.rows,
                others.by_column,
                asked=some,
                weights=column_weights,
                budget=_BUDGET,
                n_threads=active_threads(),
            )
            listed = leaders.finish(active_threads())[1]
            ends = np.column_stack([some.repeat(width), listed.ravel()])
            is_pair = (ends[:, 1] >= 0) & ((ends[:, 0] != ends[:, 1]) | (others is not self))
            totals = np.zeros(len(ends))
            totals[is_pair] = (self.products(others, ends[is_pair]) * weights).sum(axis=1)
            order = np.argsort(-totals.reshape(-1, width), axis=1, kind="stable")[:, :k]
            best = (order + width * np.arange(len(some))[:, None]).ravel()
            found.append(ends[best[is_pair[best]]])
        return np.concatenate(found)


class Values(NamedTuple):
    """A column's cells, by their hashes."""

    keys: Array  # distinct and rising, with 0 for a missing cell
    counts: Array

    def counts_of(self, keys: Array) -> Array:
        """How many rows hold each of some keys."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.counts[places] * (self.keys[places] == keys)


class Vectors:
    """One table, given its views, its cells' hashes (rows, fields), and the words that matter.

    Only tokens that two rows may share are kept: those of the table that it is to be compared
    `against`, or those that recur if it `is_alone`.
    """

    def __init__(
        self,
        views: Iterable[ViewVectors],
        cells: Array,
        words: Array,
        against: "Vectors | None" = None,
        is_alone: bool = False,
    ) -> None:
        self.cells, self.words, self.tokens, parts, lengths = cells, words, list[Array](), [], []
        self.word_rows = sparse.csr_array((len(cells), max(len(words), 1)))
        for at, view in enumerate(views):
            if view.kind == "words":  # the last is of all the text
                self.word_rows = view.over(words)
            tokens = against.tokens[at] if against else view.tokens
            if is_alone:
                tokens = tokens[np.bincount(view.rows.indices, minlength=len(tokens)) > 1]
            self.tokens.append(tokens)
            parts.append(view.over(tokens))
            lengths.append(view.lengths)
        self.rows, self.lengths = GroupedRows(parts), np.column_stack(lengths)
        self.values = [Values(*np.unique(keys, return_counts=True)) for keys in cells.T]
        self.keys = RowKeys(cells)
