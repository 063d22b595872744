"""Exact searches of a few rows among a whole population, a block at a time.

A `space` takes checked rows to the points that are compared. The queries are points already,
sorted by class.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._core.collect import Impostors
from fastml._core.threads import active_threads
from fastml._numerics.population import Population
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.index import index_of
from fastml._numerics.search.scope import Scope
from fastml._typing import Array, Rows

Space: TypeAlias = Callable[[Rows], Rows]
Found: TypeAlias = tuple[Array, Array]  # distances and row numbers, nearest first


class Queries(NamedTuple):
    """Some of a population's rows, sorted by class: their numbers, classes and points."""

    rows: Array
    codes: Array
    points: Rows

    @classmethod
    def of(cls, population: Population, rows: Array, space: Space) -> "Queries":
        """Read these rows' points."""
        return cls(rows, population.codes[rows], gather(population, rows, space))


def gather(population: Population, rows: Array, space: Space) -> Rows:
    """The points of these rows, in their order."""
    rising, back = np.unique(rows, return_inverse=True)
    return population.rows.map(space, rising)[back]


def with_neighbors(rows: Array, *listed: Array) -> tuple[Array, list[Array]]:
    """These rows and then the others that they list, with each list as positions among those.

    The lists are padded with -1 for the added rows, which list nothing.
    """
    named = np.concatenate([each.ravel() for each in listed])
    everyone = np.append(rows, np.setdiff1d(named[named >= 0], rows))
    place = np.full(everyone.max() + 2, -1, np.int64)  # the last is for -1
    place[everyone] = np.arange(len(everyone))
    padding = ((0, len(everyone) - len(rows)), (0, 0))
    return everyone, [np.pad(place[each], padding, constant_values=-1) for each in listed]


def neighbors(
    population: Population,
    queries: Queries,
    space: Space,
    n_targets: int,
    n_impostors: int,
    distance: str = "sqeuclidean",
) -> tuple[Array, Array]:
    """Each query's nearest rows in its class and in the others; -1 where there are too few."""
    work = partial(_neighbors_in_block, queries, space, distance, (n_targets + 1, n_impostors))
    (_, classmates), (_, impostors) = population.rows.reduce(work, _nearer, population.codes)
    others = np.argsort(classmates == queries.rows[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(classmates, others, 1), impostors


def hinge_sums(
    population: Population,
    queries: Queries,
    space: Space,
    *,
    thresholds: Array,
    weights: Array,
    squared: bool,
) -> Array:
    """For each query, the weighted shortfalls from its thresholds of all other classes' rows."""
    work = partial(_hinges_in_block, queries, space, thresholds, weights, squared)
    return population.rows.reduce(work, np.add, population.codes)


def class_order(codes: Array) -> Array:
    """A block's rows in order of class, without those that have none."""
    order = np.argsort(codes, kind="stable")
    return order[np.count_nonzero(codes < 0) :].astype(np.int64, copy=False)


def _neighbors_in_block(
    queries: Queries,
    space: Space,
    distance: str,
    counts: tuple[int, int],
    block: Rows,
    first_row: int,
    codes: Array,
) -> list[Found]:
    order, m = class_order(codes), len(queries.rows)
    if not len(order):
        return [(np.full((m, k), np.inf), np.full((m, k), -1, np.int64)) for k in counts]
    index = index_of(space(block[order]), distance, codes=codes[order], ids=first_row + order)
    search = partial(index.query_by_class, queries.points, queries.codes)
    impostors = search(counts[1], same_class=False)
    return [search(counts[0], same_class=True), impostors]


def _nearer(earlier: list[Found], later: list[Found]) -> list[Found]:
    merged = []
    for first, second in zip(earlier, later, strict=True):
        distances, rows = (np.hstack(pair) for pair in zip(first, second, strict=True))
        best = np.argsort(distances, axis=1, kind="stable")[:, : first[0].shape[1]]
        merged.append((np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)))
    return merged


def _hinges_in_block(
    queries: Queries,
    space: Space,
    thresholds: Array,
    weights: Array,
    squared: bool,
    block: Rows,
    first_row: int,
    codes: Array,
) -> Array:
    order, m = class_order(codes), len(queries.rows)
    if not len(order):
        return np.zeros(m)
    impostors = Impostors(
        len(order),
        thresholds=thresholds,
        weights=weights,
        squared=squared,
        reach=1.0,
        offsets=np.zeros(m + 1, np.int64),  # it lists none
        slots=np.empty(0, np.int32),
    )
    others = Scope.of(codes[order], queries.codes, inside=False)
    DenseSearch(space(block[order]), codes[order], order).search(impostors, queries.points, others)
    return impostors.finish(active_threads())[0]
