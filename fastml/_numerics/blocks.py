"""Rows that are read a block at a time: from memory, a mapped file, or a Dask array's workers."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._core.threads import threads
from fastml._numerics import inputs
from fastml._numerics.scaling import stacked
from fastml._typing import Array, Rows, Table

T = TypeVar("T")


def is_dask_array(X: Table) -> bool:
    """Whether X is a Dask array, without importing Dask."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "map_blocks")


def is_out_of_core(X: Table) -> bool:
    """Whether X is a matrix of numbers that may not fit in memory."""
    is_elsewhere = isinstance(X, np.memmap) or is_dask_array(X)
    return is_elsewhere and X.ndim == 2 and X.dtype.kind in "fiub" and 0 not in X.shape


class Blocks:
    """A matrix whose rows are checked, and made floats, as they are read."""

    def __init__(self, source: Rows) -> None:
        if is_dask_array(source):
            known = source.copy().compute_chunk_sizes() if np.isnan(source.shape).any() else source
            source = known.rechunk({1: -1})
        self.source, self.shape = source, source.shape
        self.prepare: Callable[[Rows], Rows] = _unchanged

    @classmethod
    def of(cls, X: Rows) -> "Blocks":
        """X in blocks, which it may be already."""
        return X if isinstance(X, Blocks) else cls(X)

    def through(self, prepare: Callable[[Rows], Rows]) -> "Blocks":
        """A view of the rows, with a function of each block in its place."""
        other = copy.copy(self)
        other.prepare = prepare
        return other

    def reduce(self, work: Callable[..., T], merge: Callable[[T, T], T], *by_row: Array) -> T:
        """Merge `work(block, first_row, *its parts of by_row)` over the blocks, in order.

        On a Dask array both run on the workers, so they must pickle.
        """
        work = functools.partial(_prepared, self.prepare, work)
        if not is_dask_array(self.source):
            n, d = self.shape
            width = 1 + self.source.nnz // n if sparse.issparse(self.source) else d
            results = (
                _visit(work, self.source[piece], piece.start, *(part[piece] for part in by_row))
                for piece in pieces(n, width)
            )
            return functools.reduce(merge, results)
        from dask import delayed

        shared, ends = delayed(work, traverse=False), np.cumsum([0, *self.source.chunks[0]])
        tasks = [
            delayed(_visit_chunk)(shared, merge, chunk, first, *(p[first:last] for p in by_row))
            for chunk, first, last in zip(
                self.source.to_delayed().ravel(), ends[:-1], ends[1:], strict=True
            )
            if last > first
        ]
        while len(tasks) > 1:  # as a tree, so that few results are held at once
            merged = [delayed(merge)(*pair) for pair in zip(tasks[::2], tasks[1::2], strict=False)]
            tasks = merged + tasks[2 * len(merged) :]
        return tasks[0].compute()

    def map(self, function: Callable[[Rows], Rows], rows: Array | None = None) -> Rows:
        """`function` of every row, or of the given rising rows, in one pass."""
        is_wanted = np.full(self.shape[0], rows is None)
        if rows is not None:
            is_wanted[rows] = True
        parts = self.reduce(functools.partial(_of_wanted, function), list.__add__, is_wanted)
        return stacked(parts)

    def __getitem__(self, rows: Array | slice) -> Rows:
        """Some rows in memory: a slice, or rising row numbers."""
        if is_dask_array(self.source):
            return self.map(_unchanged, np.arange(self.shape[0])[rows])
        return self.prepare(inputs.tidy(self.source[rows]))


def _prepared(
    prepare: Callable[[Rows], Rows], work: Callable[..., T], block: Rows, *rest: Any
) -> T:
    return work(prepare(block), *rest)


def _visit(work: Callable[..., T], block: Rows, first_row: int, *by_row: Array) -> T:
    return work(inputs.tidy(block, first_row), first_row, *by_row)


def _visit_chunk(
    work: Callable[..., T], merge: Callable[[T, T], T], chunk: Rows, first_row: int, *by_row: Array
) -> T:
    # Arrays that came over the network may be unaligned, and their copies are not.
    work, by_row = copy.deepcopy((work, by_row))
    with threads(None):
        results = (
            _visit(work, chunk[piece], int(first_row) + piece.start, *(p[piece] for p in by_row))
            for piece in pieces(*chunk.shape)
        )
        return functools.reduce(merge, results)


def _unchanged(block: Rows) -> Rows:
    return block


def _of_wanted(
    function: Callable[[Rows], Rows], block: Rows, first_row: int, is_wanted: Array
) -> list[Rows]:
    if not is_wanted.any():
        return []
    return [function(block if is_wanted.all() else block[np.flatnonzero(is_wanted)])]


def lazily(model: Any, method: str, X: Any, like: Array) -> Any:
    """A model's method of each block of a Dask array, as a Dask array of rows such as `like`."""
    from dask import delayed

    X = X.rechunk({1: -1})
    # One copy serves every block, and a later fit does not reach it.
    shared = delayed(copy.copy(model), traverse=False)
    return X.map_blocks(
        _call,
        shared,
        method,
        like[:0],
        chunks=(X.chunks[0], *((size,) for size in like.shape[1:])),
        drop_axis=[1] if like.ndim == 1 else [],
        meta=like[:0],
    )


def _call(block: Rows, model: Any, method: str, empty: Array) -> Array:
    return np.asarray(getattr(model, method)(block), empty.dtype) if block.shape[0] else empty
