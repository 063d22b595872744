"""Generated lists of people, in which a thing has any number of rows."""

import numpy as np
import pandas as pd

from bench.records_data import KINDS, recorded


def people(
    n_rows: int, largest: int, seed: int, placeholders: float = 0.02
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table with households, placeholders and typing errors, and each row's person.

    The share of people with n rows falls as 1 / n^2, up to the `largest`.
    """
    rng, sizes = np.random.default_rng(seed), np.arange(1, largest + 1)
    counts = rng.choice(sizes, n_rows, p=sizes**-2.0 / (sizes**-2.0).sum())
    persons = rng.permutation(np.arange(n_rows).repeat(counts)[:n_rows])
    table = recorded(rng, KINDS["people"](rng, persons.max() + 1), persons)
    table.loc[rng.random(n_rows) < placeholders, ["surname", "street"]] = "unknown"
    return table, persons


def some_matches(things: np.ndarray, n: int, seed: int) -> np.ndarray:
    """So many random ones of all the pairs of rows of one thing."""
    rng, order, sizes = np.random.default_rng(seed), np.argsort(things), np.bincount(things)
    chosen = rng.choice(len(sizes), n, p=sizes * (sizes - 1) / (sizes @ (sizes - 1)))
    places = np.array([rng.choice(size, 2, replace=False) for size in sizes[chosen]])
    return order[(sizes.cumsum() - sizes)[chosen, None] + places]


def n_pairs(*labels: np.ndarray) -> int:
    """How many pairs of rows agree in all of some labels."""
    sizes = np.unique(np.column_stack(labels), axis=0, return_counts=True)[1]
    return int(sizes @ (sizes - 1)) // 2


def pairwise_f1(found: np.ndarray, things: np.ndarray) -> float:
    """The F1 in percent of the pairs within some clusters."""
    return 200 * n_pairs(found, things) / (n_pairs(found) + n_pairs(things))
