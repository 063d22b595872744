"""LMNN's objective over all the rows, for a map that was fitted to a sample of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastml._core import pairwise
from fastml._core.threads import active_threads
from fastml._model.maps.linear import LinearMap
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.population import Population
from fastml._numerics.search import streamed
from fastml._numerics.search.streamed import Queries, Space
from fastml._typing import Array, Rows

# From the rows' weights, points, targets and nearest impostors to the targets' weights.
Weigh: TypeAlias = Callable[[Array, Rows, Array, Array], Array]


class Neighborhoods(NamedTuple):
    """Each row's targets, their weights, and its nearest rows of other classes."""

    targets: Array
    weights: Array
    impostors: Array


def neighborhoods_among(
    population: Population, rows: Array, space: Space, counts: tuple[int, int], weigh: Weigh
) -> Neighborhoods:
    """So many targets and impostors of these rows in `space`, by their numbers among all."""
    listed = streamed.neighbors(population, Queries.of(population, rows, space), space, *counts)
    everyone, (targets, impostors) = streamed.with_neighbors(rows, *listed)
    points = streamed.gather(population, everyone, space) if counts[1] else None
    weights = weigh(population.weights[everyone], points, targets, impostors)
    return Neighborhoods(listed[0], weights[: len(rows)], listed[1])


def population_objective(
    population: Population,
    rows: Array,
    near: Neighborhoods,
    L: Array,
    loss: Loss,
    n_impostors: int | None,
) -> tuple[float, float]:
    """The objective of all the rows, from these rows' exact terms, and its standard error."""
    space, m = LinearMap(L).transform_in_float64, len(rows)
    impostors = near.impostors[:, : n_impostors or 0]
    everyone, listed = streamed.with_neighbors(rows, near.targets, impostors)
    Z = streamed.gather(population, everyone, space)
    to_targets, to_impostors = (pairwise.listed(Z, each, active_threads())[:m] for each in listed)
    thresholds = (to_targets + loss.margin) * (near.weights > 0)
    if n_impostors:
        to_impostors[impostors < 0] = np.inf
        shortfalls = np.maximum(thresholds[:, :, None] - to_impostors[:, None], 0)
        hinges = np.sum(near.weights * np.sum(shortfalls ** (1 + loss.squared), axis=2), axis=1)
    else:
        hinges = streamed.hinge_sums(
            population,
            Queries(rows, population.codes[rows], Z[:m]),
            space,
            thresholds=thresholds,
            weights=near.weights,
            squared=loss.squared,
        )
    pulls = np.sum(near.weights * to_targets, axis=1)
    return population.total(loss.pull * pulls + loss.push * hinges)
