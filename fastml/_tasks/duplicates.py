"""Rows that are not independent of others: copied, jittered, interpolated, or from one subject.

A held-out row with such a duplicate in the fit is not new, and rewards a model that memorizes.
Each detector returns a group number for each row, by which `Examples` merges the rows or a split
keeps them together. Near duplicates are first sought among a few rows, so a table that has none
pays little.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from fastml._core.memory import pieces
from fastml._numerics.checks import magnitude
from fastml._numerics.groups import group_means, linked_groups, merge
from fastml._numerics.scaling import dense
from fastml._numerics.search.index import index_of, without
from fastml._numerics.training import TrainingSet
from fastml._tasks.selection import is_clear_gain
from fastml._tasks.targets import Targets
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows

# So many rows measure a chance of a tenth to about a hundredth.
_ROWS_FOR_CHANCE, _CHANCE_OF_A_COPY = 500, 0.1
_MOST_SETTINGS = 50  # of a fraction that is set, such as a dose
# Copies are dealt into more examples where the distinct rows are too few to judge by.
_FEWEST_EXAMPLES, _MOST_HANDS = 200, 8
# Neighbours that reach past a subject's own rows, and the rows that first look for each kind.
_DEPTH, _DEEPEST, _TRIAL_ROWS = 64, 256, 128
# Of the distance to a query's farther neighbours. Other questions on its topic lie beyond this.
_COPY = 0.5
_JITTER = 1e-3  # of the distance to the next row that is no copy
_RARELY_SO_NEAR = 0.08  # rows expected within a near duplicate's distance, for each that is there
_COMMON = 0.25  # of the rows
# A small vote, which duplicates would decide; rounds that each may halve the number of clusters;
# and room for the duplicates that the first rows did not show.
_VOTERS, _MOST_JOINS, _MARGIN = 5, 6, 1.3
_FLATTERY = 2.5  # the error of a vote without near duplicates, over that with them
# A few columns show a segment; a cosine off by more than rounding shows none.
_LINE_COLUMNS, _OFF_LINE, _MOST_ROUNDS = 32, 1e-8, 4


def distinct_rows(X: Rows, weights: Array | None = None) -> Array:
    """For each row, a number that only its copies share; -1 for a weight of 0.

    The numbers follow the rows' content, and not their order or their columns' units.
    """
    if not sparse.issparse(X) and np.isnan(magnitude(X)):  # a missing value equals another
        gaps = np.isnan(X)
        X = np.hstack([np.where(gaps, 0, X), gaps[:, gaps.any(axis=0)]], dtype=X.dtype)
    codes = np.zeros(X.shape[0], np.int64)
    return TrainingSet.of(X, codes, weights, always_merge=True).position


@dataclass
class Examples:
    """Rows in a random order, with copies merged: a held-out row must not find itself."""

    X: Rows
    task: Targets
    origin: Array  # for each example, one of the user's rows
    position: Array  # for each of the user's rows, its example, or -1
    copies: Array  # and a number that it shares with its copies, or -1
    holds_out_copies: bool = False

    @classmethod
    def of(cls, X: Rows, task: Targets, seed: int, may_hold_out_copies: bool = False) -> Self:
        """Merge and shuffle some rows. Their order as given decides nothing.

        Where chance makes copies, as among a few levels, a new copy of a known row is the usual
        query. A row's copies are then dealt into a few examples, which are held out apart.
        """
        copies = distinct_rows(X, task.weights)
        kept, rng = np.flatnonzero(copies >= 0), np.random.default_rng(seed)
        groups, n_distinct = copies[kept], copies.max() + 1
        # Classes are numbered by their rows too, so that their names decide nothing.
        marks = np.bincount(task.strata[kept], np.sin(groups) * task.weights[kept]).round(9)
        strata = np.argsort(np.argsort(marks, kind="stable"))[task.strata[kept]]
        deals = may_hold_out_copies and task.groups is None and n_distinct < len(kept)
        if deals := deals and _chance_makes_copies(X, copies, seed):
            n_hands = int(np.clip(_FEWEST_EXAMPLES // n_distinct, 2, _MOST_HANDS))
            targets = [strata] if task.n_classes else task.values[kept].T
            order = np.lexsort((task.weights[kept], *targets, groups))
            order = order[np.lexsort((rng.random(len(order)), groups[order]))]
            groups = groups * n_hands + np.argsort(order) % n_hands
        if task.groups is None:
            first, example = merge(groups, strata)
        else:
            first, example = merge(groups, task.groups[kept], strata)
            groups = task.groups[kept]
        order = rng.permutation(len(first))
        position, first = np.full(len(copies), -1), first[order]
        position[kept] = np.argsort(order)[example]
        origin, merged = kept[first], task.merged(position, groups[first])
        return cls(X[origin], merged, origin, position, copies, deals)

    def __len__(self) -> int:
        return len(self.task)

    def merged_into(self, originals: Array) -> Self:
        """Each example merged into its original, of which it then counts as a copy."""
        kept, example = np.unique(originals, return_inverse=True)
        position = np.where(self.position < 0, -1, example[self.position])
        task = self.task.merged(example, self.task.group_codes[kept])
        copies = np.where(position < 0, -1, self.copies[self.origin[kept]][position])
        return type(self)(self.X[kept], task, self.origin[kept], position, copies)


def _chance_makes_copies(X: Rows, copies: Array, seed: int) -> bool:
    """Whether rows made of cells from different rows are often in the table too."""
    if sparse.issparse(X):
        return False
    numbers, first = np.unique(copies, return_index=True)
    distinct = X[first[numbers >= 0]]
    measured = np.sort(distinct[:, (distinct % 1 > 0).any(axis=0)], axis=0)
    n_values = np.count_nonzero(np.diff(measured, axis=0) > 0, axis=0)
    if n_values.max(initial=0) > max(_MOST_SETTINGS, len(distinct) / 2):
        return False  # a measurement that tells the rows apart does not recur by chance
    drawn = np.random.default_rng(seed).integers(len(distinct), size=(_ROWS_FOR_CHANCE, X.shape[1]))
    made = np.take_along_axis(distinct, drawn, axis=0)
    known = np.isin(_as_bytes(made), _as_bytes(distinct))
    return bool(known.mean() > _CHANCE_OF_A_COPY)


def _as_bytes(X: Array) -> Array:
    return np.add(X, 0, order="C").view(np.dtype((np.void, X[0].nbytes))).ravel()  # -0 + 0 is 0


class NearestOthers:
    """Shuffled rows' nearest others."""

    def __init__(self, points: Rows) -> None:
        self.points, self.n = points, points.shape[0]
        self.search = index_of(points).query

    @cached_property
    def trial(self) -> tuple[Array, Array]:
        """Those of the first few rows."""
        return self.of(np.arange(min(self.n, _TRIAL_ROWS)))

    def of(self, rows: Array, depth: int = _DEPTH) -> tuple[Array, Array]:
        """Distances and row numbers."""
        return without(rows, *self.search(self.points[rows], min(depth + 1, self.n)))

    def everywhere(self) -> Iterator[tuple[Array, Array, Array]]:
        """A few rows at a time, with their distances and neighbours."""
        for piece in pieces(self.n, 4 * _DEPTH):
            rows = np.arange(piece.start, piece.stop)
            yield rows, *self.of(rows)


def _linked(links: list[tuple[Array, Array]], n: int) -> Array:
    return linked_groups(np.vstack([np.column_stack(ends) for ends in links]), n)


def jittered_originals(near: NearestOthers, strata: Array) -> Array | None:
    """For each row, the first of its class that differs by a mere jitter; None if that is rare."""

    def are_copies(distances: Array) -> Array:
        ends_here = distances[:, :-1] < _JITTER * distances[:, 1:]
        return np.logical_or.accumulate(ends_here[:, ::-1], axis=1)[:, ::-1]

    if are_copies(near.trial[0])[:, :1].sum() < _COMMON * len(near.trial[0]):
        return None
    links = []
    for rows, distances, found in near.everywhere():
        at, rank = np.nonzero(are_copies(distances))
        links.append((rows[at], found[at, rank]))
    first, copies = merge(_linked(links, near.n), strata)
    return first[copies]


def interpolated_originals(near: NearestOthers, X: Rows, strata: Array) -> Array | None:
    """For each row, itself or an end of the segment on which it lies, as after SMOTE.

    X holds the rows as given, since any bend in their scaling would hide the segments.
    """
    if sparse.issparse(X):
        used, counts = np.unique(X.indices, return_counts=True)
        X = dense(X[:, used[np.argsort(-counts, kind="stable")[:_LINE_COLUMNS]]])
    some = X[:_TRIAL_ROWS]
    n_steps = np.count_nonzero(np.diff(np.sort(some, axis=0), axis=0) > 0, axis=0)
    columns = np.argsort(-n_steps * ~np.isnan(some).any(axis=0), kind="stable")[:_LINE_COLUMNS]
    cells = np.nan_to_num(X[:, columns].astype(np.float64))
    cells /= np.abs(cells).max(axis=0).clip(1e-300)
    cells /= cells.std(axis=0).clip(1e-12)
    rows = np.arange(len(near.trial[1]))
    is_made = _between(cells, rows, near.trial[1]) != rows
    originals = np.arange(near.n)
    for stratum in np.flatnonzero(np.bincount(strata[rows], is_made) > 2):
        left = np.flatnonzero(strata == stratum)
        for _ in range(_MOST_ROUNDS):  # each thins the crowd that hid a segment's far end
            ends = np.concatenate(
                [
                    _between(cells, left[at], left[found])
                    for at, _, found in NearestOthers(near.points[left]).everywhere()
                ]
            )
            originals[left], left = ends, left[ends == left]
    for _ in range(near.n.bit_length()):  # an end may lie on a longer segment
        originals = originals[originals]
    return originals if (originals != np.arange(near.n)).any() else None


def _between(cells: Array, rows: Array, found: Array) -> Array:
    """For each row, a neighbour from which it lies on the way to another; or else itself."""
    ends = rows.copy()
    for piece in pieces(len(rows) * (found.shape[1] > 1), found.shape[1] ** 2):
        steps = cells[found[piece]] - cells[rows[piece], None]
        lengths = np.linalg.norm(steps, axis=2)
        directions = steps / lengths.clip(1e-300)[:, :, None]
        cosines = directions @ directions.transpose(0, 2, 1)
        at = np.arange(len(steps))
        first, second = np.divmod(cosines.reshape(len(at), -1).argmin(axis=1), found.shape[1])
        is_made = cosines[at, first, second] < _OFF_LINE - 1
        # Rows also line up along one or two columns, on a grid, or where all lie on one line.
        is_made &= np.count_nonzero(steps[at, first], axis=1) > 2
        share = lengths[at, first] / (lengths[at, first] + lengths[at, second]).clip(1e-300)
        multiples = share[:, None] * np.arange(1, 13)
        is_made &= np.abs(multiples - multiples.round()).min(axis=1) > 1e-5
        is_made &= np.median(np.abs(cosines[at, first]), axis=1) < 1 - _OFF_LINE
        # Always towards the same end of a segment, so that no two rows point to each other.
        end = np.where(steps[at, first].sum(axis=1) > 0, first, second)
        ends[piece] = np.where(is_made, found[piece][at, end], rows[piece])
    return ends


def subject_groups(near: NearestOthers, task: Targets) -> Array | None:
    """Groups in which tight clusters are whole; None unless they flatter held-out rows.

    Among independent rows in m dimensions, the number within a distance r grows as r^m. A near
    duplicate is far nearer than that law, fitted to a row's farther neighbours, leads one to
    expect. Rows that merely share their levels look like near duplicates too, but they flatter far
    less.
    """
    # A quarter of the rows rule out most tables, even if they are held to half the share.
    for n_rows, least_share in (_TRIAL_ROWS // 4, _COMMON), (_TRIAL_ROWS, 2 * _COMMON):
        rows = np.arange(min(near.n, n_rows))
        distances, found = near.of(rows, int(np.clip(near.n // 6, _DEPTH, _DEEPEST)))
        is_apart = task.group_codes[found] != task.group_codes[rows, None]
        farthest = (distances * (_are_rarely_so_near(distances) & is_apart)).max(axis=1, initial=0)
        if np.mean(farthest > 0) < least_share:
            return None
    radius = _MARGIN * float(np.quantile(farthest[farthest > 0], 0.9))
    voters = Neighbors(distances, found, task.values[found], task.capped_weights[found])
    others = voters.picked(np.argsort(distances < radius, axis=1, kind="stable"))
    seen, unseen = (task.judge_vote(each, _VOTERS, "linear", rows) for each in (voters, others))
    if not is_clear_gain(_FLATTERY * seen.merits - unseen.merits, seen.weights):
        return None
    clusters = _clusters(near.points, task.group_codes, radius)
    # A cluster that is much of its class is no subject, but what there is to learn.
    is_large = np.bincount(clusters)[clusters] > _COMMON * np.bincount(task.strata)[task.strata]
    return clusters if is_large.mean() <= _COMMON else None


def paraphrase_groups(queries: Array, grades: sparse.csr_array, groups: Array) -> Array:
    """The `groups`, joined where near copies of a query share a document, if such are common."""
    first = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])
    near, grades = NearestOthers(queries[first]), grades[first]

    def links(rows: Array, distances: Array, found: Array) -> tuple[Array, Array]:
        is_near = _are_rarely_so_near(distances) & (distances < _COPY * distances[:, -1:])
        at, rank = np.nonzero(is_near)
        own, other = rows[at], found[at, rank]
        is_shared = np.ravel(grades[own].multiply(grades[other]).sum(axis=1)) > 0
        return own[is_shared], other[is_shared]

    rows = np.arange(min(near.n, _TRIAL_ROWS))
    if near.n < 2 or len(np.unique(links(rows, *near.trial)[0])) < _COMMON * len(rows):
        return groups
    joined = _linked([links(*each) for each in near.everywhere()], near.n)
    return joined[np.argsort(groups[first])][groups]


def _are_rarely_so_near(distances: Array) -> Array:
    depth = distances.shape[1]
    if depth < 4 * _VOTERS or not distances[:, depth // 2 - 1].all():
        return np.zeros(distances.shape, bool)
    growth = np.median(np.log(distances[:, -1] / distances[:, depth // 2 - 1]))
    expected = depth * (distances / distances[:, -1:]) ** (np.log(2) / max(growth, 1e-3))
    return expected < _RARELY_SO_NEAR * np.arange(1, depth + 1)


def _clusters(points: Rows, groups: Array, radius: float) -> Array:
    """Join each group to the nearest, while their centres are within the radius.

    Centres have less noise than rows, so they tell subjects apart where rows would chain them.
    The radius shrinks with that noise, but more slowly: a subject in two groups is the worse fault.
    """
    clusters = np.unique(groups, return_inverse=True)[1]
    for _ in range(_MOST_JOINS):
        centres = group_means(points, np.ones(len(clusters)), clusters)
        distances, found = index_of(centres).among_themselves(1)
        noise = 1 / np.bincount(clusters)
        reach = radius * ((noise + noise[found[:, 0]]) / 2) ** 0.25
        if not len(close := np.flatnonzero(distances[:, 0] < reach)):
            break
        clusters = _linked([(close, found[close, 0])], len(found))[clusters]
    return clusters
