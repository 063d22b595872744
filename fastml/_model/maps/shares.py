"""Each input column's share of the distance between two rows.

Walk from one row to the other, changing one column at a time. A step earns what it adds to
(d(start, here)^2 - d(end, here)^2) / 2, so the steps add up to the squared distance. Their means
over all orders of the columns are Shapley's values. Under a linear map L, or any that is a sum of
the columns' own effects, every order gives the same: column j earns v_j (L'L v)_j of a step v.
Otherwise a few orders serve, each also in reverse, which is exact for effects of two columns.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces, require_memory
from fastml._model.maps.map import Map
from fastml._numerics.scaling import dense
from fastml._typing import Array, Rows

# Each order of the columns maps one row for each column, so wide tables get fewer orders.
_MOST_ORDERS, _ORDERS_TIMES_COLUMNS = 8, 128


def distance_shares(
    A: Rows, B: Rows, sources: Array, n_columns: int, place: Callable[[Rows], Rows], metric: Map
) -> Array:
    """Shares (n, n_columns) that sum to 1, or to 0 where the distance is 0.

    `sources` has the input column behind each column of A and B, `place` gives rows' points, and
    `metric` measures between those. A column that brings a pair nearer gets no share.
    """
    n = A.shape[0]
    if n != B.shape[0]:
        raise ValueError(f"X has {n} rows and Y has {B.shape[0]}, so they do not pair up.")
    require_memory(8.0 * n * n_columns, f"Explaining {n:,} pairs", "Pass fewer rows at a time.")
    form = sparse.csr_array if sparse.issparse(A) and sparse.issparse(B) else dense
    A, B = form(A.astype(np.float64)), form(B.astype(np.float64))
    shares = np.zeros((n, n_columns))
    for piece in pieces(n, max(n_columns, len(sources), metric.n_outputs)):
        _add_steps(shares[piece], A[piece], B[piece], sources, place, metric)
    totals = shares.clip(0, out=shares).sum(axis=1, keepdims=True)
    return np.divide(shares, totals, out=shares, where=totals > 0)


def _add_steps(
    earned: Array, A: Rows, B: Rows, sources: Array, place: Callable[[Rows], Rows], metric: Map
) -> None:
    starts, ends = dense(place(A)), dense(place(B))
    lengths = metric.paired(starts, ends)
    pairs, columns = _differences(A, B, sources, earned.shape[1])
    pairs, columns = pairs[lengths[pairs] > 0], columns[lengths[pairs] > 0]
    width = max(metric.n_outputs, A.shape[1] if isinstance(A, np.ndarray) else A.nnz // len(earned))
    for ranks in _orders(earned.shape[1]):
        order = np.lexsort((ranks[columns], pairs))
        pair, column, progress = pairs[order], columns[order], np.empty(len(order))
        for steps in pieces(len(order), width):
            own = pair[steps]
            here = dense(place(_mixed(A[own], B[own], ranks[sources], ranks[column[steps]])))
            gone, left = (metric.paired(end[own], here) / lengths[own] for end in (starts, ends))
            progress[steps] = (gone**2 - left**2) / 2
        is_first = np.diff(pair, prepend=-1) > 0
        earned[pair, column] += progress - np.where(is_first, -0.5, np.roll(progress, 1))


def _differences(A: Rows, B: Rows, sources: Array, n_columns: int) -> tuple[Array, Array]:
    """The pairs and input columns whose cells differ. Two missing values are equal."""
    differ = A != B if sparse.issparse(A) else (A != B) & ~(np.isnan(A) & np.isnan(B))
    pairs, places = differ.nonzero()
    return np.divmod(np.unique(pairs.astype(np.int64) * n_columns + sources[places]), n_columns)


def _orders(n_columns: int) -> Iterator[Array]:
    """Each column's turn: in some rotations of one fixed shuffle, forwards and backwards."""
    count = min(n_columns, _MOST_ORDERS, max(_ORDERS_TIMES_COLUMNS // n_columns, 1))
    shuffled = np.random.default_rng(0).permutation(n_columns)
    for start in np.arange(count) * n_columns // count:
        yield (ranks := (shuffled + start) % n_columns)
        yield -ranks


def _mixed(A: Rows, B: Rows, ranks: Array, turns: Array) -> Rows:
    """Row i of A, with B's cells in the columns whose rank is up to turns[i]."""
    if isinstance(A, np.ndarray):
        return np.where(ranks <= turns[:, None], B, A)

    def part(X: Rows, is_changed: bool) -> Rows:
        is_kept = (ranks[X.indices] <= np.repeat(turns, np.diff(X.indptr))) == is_changed
        return sparse.csr_array((X.data * is_kept, X.indices, X.indptr), X.shape)

    return part(A, False) + part(B, True)
