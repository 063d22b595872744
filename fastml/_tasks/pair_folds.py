"""Splitting pairs so that no row is on both sides."""

from collections.abc import Iterator

import numpy as np

from fastml._numerics.groups import linked_groups as linked_groups
from fastml._tasks.splits import deal_tuples
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

# Each round costs a fit for every fold.
_MOST_ROUNDS = 3
_ENOUGH = 300  # held-out pairs of a kind, beyond which another round is not worth its fits


def _most_in_one(groups: Array, ends: Array) -> int:
    return int(np.bincount(groups[ends[:, 0]]).max(initial=0))


def pair_folds(
    pairs: Pairs, n_rows: int, n_folds: int, rng: np.random.RandomState
) -> Iterator[tuple[Array, Array]]:
    """Masks of the pairs to fit on and to hold out. Both kinds of pair are in every first mask.

    Rows joined by a chain of matches are one thing. Things are dealt into folds or, if there
    are too few to go round, rows are. A pair with one row in the fold and one outside belongs to
    neither side. Most non-matches are such, so a small set is dealt again, up to three times.
    """
    matches = pairs.indices[pairs.similar]
    things, clusters = linked_groups(matches, n_rows), linked_groups(pairs.indices, n_rows)
    # If the pairs fall apart into small clusters, dealing those loses no pair.
    if _most_in_one(clusters, pairs.indices) * n_folds <= len(pairs):
        things = clusters
    elif 1.5 * n_folds * _most_in_one(things, matches) > len(matches):
        things = np.arange(n_rows)
    ends, seen = things[pairs.indices], np.zeros(len(pairs), bool)
    sizes = np.bincount(ends[pairs.similar, 0], minlength=things.max() + 1)
    kinds = pairs.similar, ~pairs.similar
    for _ in range(_MOST_ROUNDS):
        # Dealt in about the order of their matches, so that each fold gets its share.
        order = np.argsort(-sizes * rng.uniform(1, 2, len(sizes)) - rng.uniform(size=len(sizes)))
        for fitted, inside in deal_tuples(ends, order, n_folds):
            held = inside.all(axis=1)
            if held.any() and all(fitted[kind].any() for kind in kinds):
                seen |= held
                yield fitted, held
        if all(seen[kind].sum() >= min(_ENOUGH, kind.sum()) for kind in kinds):
            return
