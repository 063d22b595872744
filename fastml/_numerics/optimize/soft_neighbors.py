"""NCA's objective: the expected number of rows that a soft nearest neighbour gets wrong.

A row that stands for w copies is picked w times as often, and picks its own copies too. Both come
from taking log(w) off its squared norm, which multiplies each of its exp(-D) by w.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml._core import pairwise, softmax
from fastml._core.collect import Impostors
from fastml._core.edges import EdgeGraph
from fastml._core.threads import active_threads
from fastml._numerics.optimize.softmax import FLOAT32_REACH
from fastml._numerics.population import Population
from fastml._numerics.products import Features
from fastml._numerics.scaling import squared_norms
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.distances import DistancesTo
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.packing import PackedRows, pack_columns
from fastml._numerics.search.scope import Scope
from fastml._numerics.search.streamed import Queries, Space, class_order
from fastml._typing import Array, Rows

# A pair this much farther than its row's nearest is lost in the rounding of a sum.
_NEGLIGIBLE: dict[type, float] = {np.float32: 15.0, np.float64: 34.0}
# Listing the pairs that matter pays if they are under this share of all, and this many a row.
_FEW_PAIRS, _MOST_PAIRS, _FEWEST_ROWS = 0.015, 200, 800


class Sums(NamedTuple):
    """For each row, the sums of exp(shift - D) over the other classes and over its own."""

    shift: Array
    sums: Array

    @classmethod
    def of_copies(cls, copies: Array) -> "Sums":
        """Before any other row is seen."""
        with np.errstate(divide="ignore"):
            return cls(-np.log(copies * (copies - 1)), np.outer(copies > 1, [0.0, 1.0]))

    def plus(self, other: "Sums") -> "Sums":
        """The sums over both sets of rows."""
        shift = np.minimum(self.shift, other.shift).clip(max=1e308)
        ours, theirs = (np.exp(shift - each.shift)[:, None] * each.sums for each in (self, other))
        return Sums(shift, ours + theirs)

    @property
    def missed(self) -> Array:
        """Each row's chance of picking another class."""
        return self.sums[:, 0] / self.sums.sum(axis=1)

    def slopes(self, copies: Array) -> Array:
        """The loss's derivative by D, over exp(shift - D): for another class, and the row's own."""
        return np.array([self.missed - 1, self.missed]) * (copies / self.sums.sum(axis=1))


def _packed(Z: Array, copies: Array) -> PackedRows:
    return PackedRows(Z, squared_norms(Z) - np.log(copies).astype(Z.dtype))


@dataclass
class SoftNeighborLoss:
    """The sum of 1 - p_i as a function of a float64 A, for rows sorted by class."""

    features: Features
    classes: ClassSearch
    allow_float32: bool
    copies: Array | None = None  # how many of the user's rows each one stands for
    # From the last listing of pairs: each row's nearest, and how many it listed.
    _nearest: Array | None = field(default=None, init=False)
    _counts: Array | None = field(default=None, init=False)

    def __call__(self, A: Array) -> tuple[float, Array]:
        dtype = np.float32 if self.allow_float32 else np.float64
        value, dZ = self._evaluate(A, dtype, with_gradient=True)
        return value, self.features.gather(dZ.astype(np.float64, copy=False))

    def exact_value(self, A: Array) -> float:
        """The loss alone, in float64."""
        return self._evaluate(A, np.float64, with_gradient=False)[0]

    def _evaluate(self, A: Array, dtype: type, with_gradient: bool) -> tuple[float, Array]:
        Z = self.features.embed(A)
        Z -= Z.mean(axis=0)
        copies = np.ones(len(Z)) if self.copies is None else self.copies
        pairs = self._near_pairs(Z, _NEGLIGIBLE[dtype] + np.log(copies.max()))
        if pairs is not None:
            return self._over_pairs(Z, copies, pairs)
        self._nearest = None
        if dtype is np.float32 and squared_norms(Z).max() < FLOAT32_REACH:
            Z = Z.astype(np.float32)
        rows, found = _packed(Z, copies), Sums.of_copies(copies)
        columns = pack_columns(rows)
        places = self.classes.start, self.classes.end, np.arange(len(Z), dtype=np.int64)
        softmax.add_sums(rows, columns, places, *found, active_threads())
        value = float(np.sum(copies * found.missed))
        if not with_gradient:
            return value, Z[:0]
        factors = found.slopes(copies).astype(Z.dtype)
        factors[np.abs(factors) < 1e-18] = 0  # or their products would be subnormal, and slow
        shift = found.shift.astype(Z.dtype)
        return value, softmax.forces(rows, columns, places, shift, factors, active_threads())

    def _near_pairs(self, Z: Array, reach: float) -> Array | None:
        """The pairs (i, j) within `reach` of i's nearest, in order of i; None if they are many."""
        n, most = len(Z), min(_FEW_PAIRS * len(Z), _MOST_PAIRS)
        if n < _FEWEST_ROWS or not squared_norms(Z).max() < 1e100:
            return None
        if self._nearest is None:
            trial = DistancesTo(Z)(np.ascontiguousarray(Z[:: n // 24]))
            if np.mean(trial < np.partition(trial, 1)[:, 1:2] + reach) * n > most:
                return None
            self._nearest = RowIndex(Z).among_themselves(1)[1]
            self._counts = np.full(n, int(2 * most))
        assert self._counts is not None
        # The earlier nearest row bounds the distance to today's.
        radii = pairwise.listed(Z, self._nearest, active_threads()) + reach
        search, room = DenseSearch(Z, None), 3 * self._counts + int(2 * most)
        everyone = Scope(np.zeros(n, np.int64), np.full(n, n, np.int64), inside=True)
        while True:
            offsets = np.append(0, np.cumsum(room, dtype=np.int64))
            # The weights are for the hinges, which are not used.
            near = Impostors(
                n,
                thresholds=radii,
                weights=radii,
                squared=False,
                reach=1.0,
                offsets=offsets,
                slots=np.empty(offsets[-1], np.int32),
            )
            search.search(near, None, everyone)
            _, counts, second, _ = near.finish(active_threads())
            if counts.mean() > 2 * most or counts.min() == 0:  # or `reach` was lost in rounding
                return None
            if np.all(counts <= room):
                break
            room = counts
        self._counts, first = counts, np.repeat(np.arange(n), counts)
        return np.column_stack([first, second]).astype(np.int64, copy=False)

    def _over_pairs(self, Z: Array, copies: Array, pairs: Array) -> tuple[float, Array]:
        n, (i, j), graph = len(Z), pairs.T, EdgeGraph(pairs, len(Z))
        squared, log_copies = graph.squared_lengths(Z, active_threads()), np.log(copies)
        starts = np.searchsorted(i, np.arange(n))
        is_nearest = np.flatnonzero(squared == np.minimum.reduceat(squared, starts)[i])
        self._nearest = np.empty((n, 1), np.int64)
        self._nearest[i[is_nearest], 0] = j[is_nearest]
        squared -= log_copies[i] + log_copies[j]
        own = Sums.of_copies(copies)
        shift = np.minimum(np.minimum.reduceat(squared, starts), own.shift)
        chances = np.exp(shift[i] - squared)
        cells = 2 * i + (self.classes.codes[i] == self.classes.codes[j])
        found = own.plus(Sums(shift, np.bincount(cells, chances, 2 * n).reshape(n, 2)))
        slopes = found.slopes(copies).T.ravel()[cells] * chances
        return float(np.sum(copies * found.missed)), graph.forces(Z, 2 * slopes, active_threads())


def population_loss(population: Population, space: Space) -> tuple[float, float]:
    """The loss of all the rows' float64 points, and its standard error."""
    queries = Queries.of(population, population.evaluated_rows(), space)
    copies = population.weights[queries.rows]
    work = partial(_sums_in_block, queries, copies, space)
    found = population.rows.reduce(work, Sums.plus, population.codes, population.weights)
    return population.total(copies * found.plus(Sums.of_copies(copies)).missed)


def _sums_in_block(
    queries: Queries,
    query_copies: Array,
    space: Space,
    block: Rows,
    first_row: int,
    codes: Array,
    copies: Array,
) -> Sums:
    found = Sums.of_copies(np.ones(len(queries.rows)))
    order = class_order(codes)
    if not len(order):
        return found
    place = np.full(len(codes) + 2, -1, np.int64)  # the ends are for rows of other blocks
    place[1 + order] = np.arange(len(order))
    places = (
        np.searchsorted(codes[order], queries.codes).astype(np.int64),
        np.searchsorted(codes[order], queries.codes, "right").astype(np.int64),
        place[np.clip(1 + queries.rows - first_row, 0, len(codes) + 1)],
    )
    centre = queries.points.mean(axis=0)
    rows = _packed(queries.points - centre, query_copies)
    columns = pack_columns(_packed(space(block[order]) - centre, copies[order]))
    softmax.add_sums(rows, columns, places, *found, active_threads())
    return found
