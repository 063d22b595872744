"""Fitting a sample of very many rows, and finding its map's objective over them all."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._methods.fitting.problem import objective_record
from fastml._model.maps.map import Map
from fastml._numerics.blocks import Blocks
from fastml._numerics.optimize.solvers import Solution
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.population import Population
from fastml._numerics.search import streamed
from fastml._numerics.search.streamed import Queries, Space
from fastml._numerics.training import TrainingSet
from fastml._tasks.labels import Labels, check_class_sizes, training_set
from fastml._typing import Rows, Seed

ALL_FITTED = 20_000  # rows that `max_queries="auto"` fits whole, in a second or so


def draw_seed(random_state: Seed) -> int:
    """A seed for sampling. With no `random_state` it is fixed, so that a fit stays repeatable."""
    return 0 if random_state is None else int(check_random_state(random_state).randint(2**31 - 1))


def random_state_of(random_state: Seed) -> np.random.RandomState:
    """A generator for sampling. With no `random_state` its seed is fixed."""
    return check_random_state(0 if random_state is None else random_state)


def arrange(
    X: Rows, y: Labels, most: int | None, n_neighbors: int, random_state: Seed
) -> tuple[TrainingSet, Population | None]:
    """The rows to learn from and, if they are only a sample, the population."""
    if most is None or X.shape[0] <= most:
        return training_set(X[:] if isinstance(X, Blocks) else X, y, n_neighbors), None
    population = Population.of(Blocks.of(X), y.codes, y.weights, draw_seed(random_state))
    check_class_sizes(y.classes, population.codes[population.order], n_neighbors)
    sample = population.sample(most)
    sizes = np.bincount(sample.codes)
    if np.count_nonzero(sizes) < 2 or sizes.max() < 2:
        raise ValueError(
            f"A sample of {most:,} rows has one class, or no two rows of a class. "
            "Raise max_queries."
        )
    return sample, population if len(population) > most else None


def scaled_up(solution: Solution, share: float, objective: float) -> Solution:
    """A sample's history on the scale of a population, whose own objective ends it."""
    return solution._replace(history=[*(share * each for each in solution.history[:-1]), objective])


def population_record(
    solution: Solution, share: float, value: float, error: float
) -> dict[str, Any]:
    """The attributes that tell a population's objective, and the standard error of that."""
    return objective_record(scaled_up(solution, share, value)) | {"objective_error_": error}


def listed_triplets_objective(
    population: Population,
    fitted: Map,
    loss: Loss,
    *,
    space: Space,
    distance: str,
    counts: tuple[int, int],
) -> tuple[float, float]:
    """A map's loss over a population, and its standard error.

    A row has `counts` targets and impostors: the nearest of all rows, by `distance` in `space`.
    """
    rows = population.evaluated_rows()
    listed = streamed.neighbors(
        population, Queries.of(population, rows, space), space, *counts, distance
    )
    everyone, (targets, impostors) = streamed.with_neighbors(rows, *listed)
    points = streamed.gather(population, everyone, fitted.transform_in_float64)
    own, power = points[: len(rows)], 1 if loss.distance == "fisher" else 2
    near, far = (
        np.column_stack([fitted.paired(own, points[at]) for at in each[: len(rows)].T]) ** power
        for each in (targets, impostors)
    )
    far[impostors[: len(rows)] < 0] = np.inf
    push = np.maximum(near[:, :, None] + loss.margin - far[:, None], 0).sum(axis=2)
    terms = np.sum((loss.pull * near + loss.push * push) * (targets[: len(rows)] >= 0), axis=1)
    return population.total(terms * population.weights[rows])
