"""Exact search by inner product, among documents that are read a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from fastml._core.collect import Nearest
from fastml._core.memory import pieces, require_memory
from fastml._core.search import WIDE, least
from fastml._core.threads import active_threads
from fastml._numerics import inputs
from fastml._numerics.checks import as_floats, check_values, magnitude
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense, scale_rows, squared_norms
from fastml._numerics.search.sweep import Sweep
from fastml._numerics.turns import check_array
from fastml._typing import Array, Rows, Table

_BLOCK = 4096  # documents: a few MiB at the usual widths
# From some queries, k, and the worst cost that each may keep, to a block's costs and numbers.
_Least: TypeAlias = Callable[[Rows, int, Array], tuple[Array, Array]]


def read_vectors(name: str, X: Table) -> Rows:
    """Finite dense or CSR rows in memory. float16 becomes float32."""
    if type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
        check_values(name, rows := as_floats(name, X))  # the rest takes longer than one query
        return rows
    X = inputs.in_memory(X)
    inputs.check_structure(X)
    options = inputs.ARRAY_OPTIONS | {"dtype": [np.float64, np.float32, np.float16]}
    if (X := X if sparse.issparse(X) else np.asarray(X)).ndim != 2:
        raise ValueError(f"{name} must have one vector in each row, but its shape is {X.shape}.")
    rows = check_array(X, input_name=name, **options)
    check_values(name, rows if sparse.issparse(rows) else (rows := as_floats(name, rows)))
    return inputs.tidy(rows)


@dataclass(frozen=True)
class Corpus:
    """Documents as an index would hold them: after any `transform`, and with some replaced."""

    source: Rows
    transform: Callable[[Array], Array] | None = None
    replaced: tuple[Array, Array] | None = None  # rising numbers, and their vectors

    @classmethod
    def of(cls, documents: Table, width: int) -> Self:
        """What a user passed, for queries of this width. A mapped file stays where it is."""
        is_mapped = isinstance(documents, np.memmap) and documents.dtype.kind in "fiub"
        if is_mapped and documents.ndim == 2 and documents.size:
            for numbers, block in cls(documents)._blocks():
                check_values("documents", block, first_row=numbers[0])
        else:
            documents = read_vectors("documents", documents)
        if documents.shape[1] != width:
            raise ValueError(
                f"The queries have {width} columns, but the documents have {documents.shape[1]}. "
                "Embed both with the same model."
            )
        return cls(documents)

    def __len__(self) -> int:
        return self.source.shape[0]

    def through(self, transform: Callable[[Array], Array]) -> Self:
        """The user's documents under a map."""
        return replace(self, transform=transform, replaced=None)

    def __getitem__(self, which: Array | slice) -> Rows:
        """Some documents, before any is replaced."""
        rows = self.source[which]
        rows = rows if sparse.issparse(rows) else as_floats("documents", rows)
        return rows if self.transform is None else self.transform(rows)

    def _blocks(self) -> Iterator[tuple[Array, Rows]]:
        for first in range(0, len(self), _BLOCK):
            block = self[first : first + _BLOCK]
            if self.replaced is not None:
                numbers, vectors = self.replaced
                inside = slice(*np.searchsorted(numbers, [first, first + _BLOCK]))
                block = block.copy()
                block[numbers[inside] - first] = vectors[inside]
            yield first + np.arange(block.shape[0], dtype=np.int64), block

    def gathered(self) -> Array:
        """All the documents, in memory."""
        like = self[:1]
        advice = "Lower n_components, or leave the documents as they are with reindex=False."
        require_memory(len(self) * like.nbytes, f"Holding {len(self):,} documents", advice)
        documents = np.empty((len(self), like.shape[1]), like.dtype)
        for numbers, block in self._blocks():
            documents[numbers] = block
        return documents

    def search(self, queries: Rows, k: int) -> Array:
        """Each query's k documents of greatest inner product. Ties go to the earlier."""
        m, k = queries.shape[0], min(k, len(self))
        require_memory(16.0 * m * k, f"Ranking {k:,} documents for {m:,} queries", "Lower k.")
        queries, sample = _levelled(queries), self[:64]
        is_bounded = queries.shape[1] >= WIDE and not any(map(sparse.issparse, (queries, sample)))
        if is_bounded:
            queries = _as_long_as(queries, sample)
        costs, found = np.full((m, k), np.inf), np.full((m, k), -1)
        for numbers, block in self._blocks():
            queries = queries.astype(np.result_type(queries.dtype, block.dtype), copy=False)
            least_of = (_by_bounds if is_bounded else _by_products)(block, numbers, queries.dtype)
            for piece in pieces(m, 12 * k + (0 if is_bounded else _BLOCK)):
                new_costs, new = least_of(queries[piece], min(k, len(numbers)), costs[piece, -1])
                both = np.hstack([costs[piece], new_costs]), np.hstack([found[piece], new])
                order = np.argsort(both[0], axis=1, kind="stable")[:, :k]
                costs[piece], found[piece] = (np.take_along_axis(each, order, 1) for each in both)
        return found


def _by_bounds(block: Array, numbers: Array, _: np.dtype) -> _Least:
    sweep = Sweep(np.ascontiguousarray(block), "product")

    def least_of(queries: Array, k: int, worst: Array) -> tuple[Array, Array]:
        nearest = Nearest(len(queries), len(numbers), k, numbers, worst)
        sweep.search(nearest, np.ascontiguousarray(queries), None)
        return nearest.finish(active_threads())

    return least_of


def _by_products(block: Rows, numbers: Array, dtype: np.dtype) -> _Least:
    columns = -block.T.astype(dtype)
    columns = columns.tocsr() if sparse.issparse(block) else np.ascontiguousarray(columns)
    return lambda queries, k, _: least(_product(queries, columns), numbers, k, active_threads())


def _levelled(queries: Rows) -> Rows:
    """Each row times a power of two, which rounds nothing and lets no doubled product overflow."""
    if not magnitude(queries):
        return queries
    wide = queries.astype(np.float64)
    exponents = np.frexp(np.asarray(abs(wide).sum(axis=1)).ravel())[1].clip(-1000, 1000)
    return scale_rows(queries, np.ldexp(0.5, -exponents))


def _as_long_as(queries: Array, documents: Array) -> Array:
    """Each query times the power of two that brings it nearest the documents, for close bounds."""
    size = magnitude(documents)
    if not 2.0**-20 < size < 2.0**20:  # beyond that, a product might overflow or vanish
        return queries
    typical = np.mean(squared_norms(documents), dtype=np.float64)
    ratios = typical / squared_norms(queries).clip(2.0**-60)
    return scale_rows(queries, np.exp2(np.round(np.log2(ratios) / 2)))


def _product(rows: Rows, columns: Rows) -> Array:
    if sparse.issparse(columns):
        return np.ascontiguousarray(dense(rows @ columns))
    return embed(rows, columns)
