"""Dividing rows or tuples into those that a candidate is fitted to and those that judge it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml._numerics.groups import linked_groups
from fastml._tasks.tuples import Pairs
from fastml._typing import Array

MOST_HELD = 2000  # more rows would not change a choice
_FEWEST_LATER = 12  # rows on each side of a forward split
_MOST_GIVEN = 20  # of a user's splits
# Each round costs a fit for every fold.
_MOST_ROUNDS = 3
_ENOUGH = 300  # held-out pairs of a kind, beyond which another round is not worth its fits


class Split(NamedTuple):
    """Rising row numbers to fit, and to judge by.

    In an `open` split, a held row may also be predicted from held rows of other groups, as in
    leave-one-out. A user's splitter allows no such thing: those rows may lie in its future.
    """

    fitted: Array
    held: Array
    open: bool = True


NO_SPLIT = Split(np.empty(0, np.int64), np.empty(0, np.int64))


def deal_groups(order: Array, n_folds: int) -> Array:
    """Each group's fold, when they are dealt in this order like cards."""
    return np.argsort(order) % n_folds


def deal_tuples(ends: Array, order: Array, n_folds: int) -> Iterator[tuple[Array, Array]]:
    """Deal the groups that some tuples (m, size) name, and give two masks for each fold.

    They show the tuples that name no group in it, which a fit may see; and the members in it.
    """
    folds = deal_groups(order, n_folds)[ends]
    for fold in range(n_folds):
        inside = folds == fold
        yield ~inside.any(axis=1), inside


def first_splits(splits: Iterable[Split], enough: int) -> list[Split]:
    """As few as hold out `enough` items. One with an empty side is passed over."""
    taken: list[Split] = []
    for split in splits:
        if len(split.held) and len(split.fitted):
            taken.append(split)
            if sum(len(each.held) for each in taken) >= enough:
                break
    return taken


def deal(strata: Array, groups: Array, n_folds: int, enough: int, seed: int) -> list[Split]:
    """As few folds as hold out `enough` rows. Groups stay whole, and each stratum is shared out.

    A stratum that lies in a single group cannot be judged, so its rows are always fitted.
    """
    rng, groups = np.random.default_rng(seed), np.unique(groups, return_inverse=True)[1]
    some_group = np.zeros(strata.max() + 1, np.int64)
    some_group[strata] = groups
    can_judge = (np.bincount(strata, groups != some_group[strata]) > 0)[strata]
    stratum_of = np.zeros(groups.max() + 1, np.int64)
    _, first, kind = np.unique(strata, return_index=True, return_inverse=True)
    stratum_of[groups] = first[kind]  # so that the strata's names decide nothing
    order = np.lexsort((rng.random(len(stratum_of)), stratum_of))
    folds = deal_groups(order, n_folds)[groups]

    def split(fold: int) -> Split:
        held = np.sort(rng.permutation(np.flatnonzero((folds == fold) & can_judge))[:MOST_HELD])
        return Split(np.flatnonzero(~np.isin(groups, groups[held])), held)

    return first_splits(map(split, range(n_folds)), enough)


def forward_splits(times: Array) -> list[Split]:
    """The last quarter of the rows and the one before, each held out from all earlier rows.

    One period would not do: a drift may happen to go on through it. Few rows give fewer splits.
    """
    distinct, counts = np.unique(times, return_counts=True)
    earlier, splits, end = (np.cumsum(counts) - counts) / len(times), [], np.inf
    for share in 0.75, 0.5:
        start = distinct[np.abs(earlier - share).argmin()]
        fitted = np.flatnonzero(times < start)
        held = np.flatnonzero((start <= times) & (times < end))
        if min(len(fitted), len(held)) >= _FEWEST_LATER:
            splits.append(Split(fitted, held[: MOST_HELD // 2], open=False))
            end = start
    return splits


def given_splits(pairs: Iterable[tuple[Array, Array]], n_rows: int) -> list[Split]:
    """The last few of a splitter's, which under a time order have the most rows to fit."""
    rows = np.arange(n_rows)
    last = deque(pairs, _MOST_GIVEN)
    return [Split(rows[fitted], rows[held], open=False) for fitted, held in reversed(last)]


def renumbered(splits: Sequence[Split], position: Array) -> list[Split]:
    """Splits of rows that were merged or dropped (-1). No row is held twice, or on both sides."""
    kept, judged = [], np.array([-1])
    for split in splits:
        held = np.setdiff1d(position[split.held], judged)
        fitted = np.setdiff1d(position[split.fitted], np.append(position[split.held], -1))
        if len(held) and len(fitted):
            kept.append(Split(fitted, held, split.open))
            judged = np.append(judged, held)
    return kept


def held_rows(splits: Sequence[Split]) -> Array:
    """The rows that the splits judge, in their order."""
    return np.concatenate([split.held for split in splits])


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
            held = np.asarray(inside.all(axis=1))
            if held.any() and all(fitted[kind].any() for kind in kinds):
                seen |= held
                yield fitted, held
        if all(seen[kind].sum() >= min(_ENOUGH, kind.sum()) for kind in kinds):
            return
