"""The indexed rows, in batches, and the search among them."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self, TypeAlias

import numpy as np

from fastml._model.stored import Shape, Stored
from fastml._numerics.checks import finite_result
from fastml._numerics.groups import group_means, merge
from fastml._numerics.scaling import stacked
from fastml._numerics.search.index import Index
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows

Indexer: TypeAlias = Callable[[Array], Index]

ADDING = threading.Lock()  # held from reading a model's batches to replacing them
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=ADDING.acquire, after_in_parent=ADDING.release, after_in_child=ADDING.release
    )


class Voters(NamedTuple):
    """Some of a batch's rows, each of which may stand for others."""

    rows: Array
    targets: Array
    weights: Array
    stand_in: Array  # for each of the batch's rows, the row that votes for it, or -1
    searcher: Index


@dataclass(eq=False)
class RowBatch(
    Stored, tag="indexed rows", fields=("points", "targets", "weights", "groups", "estimates")
):
    """Embedded rows with their class codes (n,) or values (n, t). Equal rows share a group.

    They are searched as "all" rows, as those "weighted" above 0, or as "distinct" ones.
    """

    points: Annotated[
        Rows, Shape("n", "d")
    ]  # sparse only as another library's transformer made them
    targets: Array
    weights: Annotated[Array | None, Shape("n")] = None
    groups: Annotated[Array | None, Shape("n", below="n")] = None
    estimates: Array | None = None  # of each row's target, by a fit that did not see it

    def __post_init__(self) -> None:
        self._voters: dict[str, Voters] = {}

    def __len__(self) -> int:
        return self.points.shape[0]

    @property
    def row_weights(self) -> Array:
        """The weights, which are 1 unless given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def typical_weight(self) -> float:
        """The median of those above 0."""
        return float(np.median(self.row_weights[self.row_weights > 0]))

    def most_classes(self) -> int:
        """The most classes that one row occurs with. Each must have a voice."""
        if self.groups is None or self.targets.dtype.kind != "i":
            return 1
        groups, classes = (each[self.row_weights > 0] for each in (self.groups, self.targets))
        return int(np.bincount(groups[merge(groups, classes).first]).max())

    def as_new_rows(self, left_out: list[Array] | None) -> Rows:
        """The points, with some rows' last columns as a fit without their targets gives them."""
        if left_out is None:
            return self.points
        (rows, columns), points = left_out, self.points.copy()
        points[rows, -columns.shape[1] :] = columns
        return points

    def voters(self, kind: str, indexer: Indexer) -> Voters:
        """The rows of one kind, indexed on first use."""
        if kind == "weighted" and self.weights is None:
            kind = "all"
        if kind not in self._voters:
            rows, targets, weights, stand_in = (
                self._merged() if kind == "distinct" else self._kept(kind)
            )
            points = self.points if kind == "all" else self.points[rows]
            self._voters[kind] = Voters(rows, targets, weights, stand_in, indexer(points))
        return self._voters[kind]

    def _kept(self, kind: str) -> tuple[Array, Array, Array, Array]:
        weights, everyone = self.row_weights, np.arange(len(self))
        stand_in = everyone if kind == "all" else np.where(weights > 0, everyone, -1)
        rows = stand_in[stand_in >= 0]
        return rows, self.targets[rows], weights[rows], stand_in

    def _merged(self) -> tuple[Array, Array, Array, Array]:
        """One voter for each group's mean value, or for each of its classes."""
        kept, targets, weights, stand_in = self._kept("weighted")
        groups, of_classes = (
            kept if self.groups is None else self.groups[kept],
            targets.dtype.kind == "i",
        )
        first, voter = merge(groups, targets) if of_classes else merge(groups)
        totals = np.bincount(voter, weights)
        means = targets[first] if of_classes else group_means(targets, weights, voter)
        stand_in[kept] = kept[first][voter]
        # Groups are sorted along a line, and a search that nears its query step by step is slow.
        order = np.random.default_rng(0).permutation(len(first))
        return kept[first][order], means[order], totals[order], stand_in

    def joined(self, later: Self) -> Self:
        """These rows, and then another batch's."""
        assert self.groups is not None and later.groups is not None
        estimates = [each for each in (self.estimates, later.estimates) if each is not None]
        return type(self)(
            stacked([self.points, later.points]),
            np.concatenate([self.targets, later.targets]),
            np.concatenate([self.row_weights, later.row_weights]),
            np.concatenate([self.groups, later.groups + self.groups.max() + 1]),
            np.vstack(estimates) if estimates else None,
        )

    def recoded(self, codes: Array) -> Self:
        """These rows and their indexes, with class c now called codes[c]."""
        batch = replace(self, targets=codes[self.targets])
        for kind, voters in self._voters.items():
            batch._voters[kind] = voters._replace(targets=codes[voters.targets])
        return batch

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.weights is not None and (self.weights.min() < 0 or not self.weights.any()):
            raise ValueError("its weights are negative, or all zero")


def appended(batches: list[RowBatch], new: RowBatch) -> list[RowBatch]:
    """The batches and one more. Those after the first stay few, by merging as a counter carries."""
    batches = [*batches, new]
    while len(batches) > 2 and len(batches[-2]) < 2 * len(batches[-1]):
        batches[-2:] = [batches[-2].joined(batches[-1])]
    return batches


class BatchSearch:
    """The rows of one kind in all batches, numbered in the order in which they came."""

    def __init__(self, batches: list[RowBatch], kind: str, indexer: Indexer) -> None:
        self.batches, self.voters = batches, [batch.voters(kind, indexer) for batch in batches]
        self.starts = [sum(map(len, batches[:place])) for place in range(len(batches))]

    def __len__(self) -> int:
        return sum(len(voters.rows) for voters in self.voters)

    def nearest(self, queries: Array, k: int) -> Neighbors:
        """The k nearest, or all if there are fewer."""
        parts = []
        for start, voters in zip(self.starts, self.voters, strict=True):
            distances, found = voters.searcher.query(queries, min(k, len(voters.rows)))
            rows, targets, weights = (part[found] for part in voters[:3])
            parts.append(Neighbors(finite_result(distances), start + rows, targets, weights))
        if len(parts) == 1:
            return parts[0]
        near = Neighbors(*map(np.hstack, zip(*parts, strict=True)))
        return near.picked(np.argsort(near.distances, axis=1, kind="stable")[:, :k])

    def within(self, queries: Rows, radius: float) -> tuple[Array, Array, Array]:
        """Each pair of a query and a row within the radius: query, row and distance."""
        parts = []
        for start, voters in zip(self.starts, self.voters, strict=True):
            distances, found, offsets = voters.searcher.query_radius(queries, radius)
            asking = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
            parts.append((asking, start + voters.rows[found], distances))
        asking, rows, distances = map(np.concatenate, zip(*parts, strict=True))
        return asking, rows, distances

    def nearest_others(self, place: int, rows: slice, queries: Array, k: int) -> Neighbors:
        """The k nearest to some rows of the batch at `place`, each without itself."""
        near, batch = self.nearest(queries, k + 1), self.batches[place]
        stand_in = self.voters[place].stand_in[rows, None]
        is_own = (near.rows == self.starts[place] + stand_in) & (stand_in >= 0)
        own_weight = is_own * (1.0 if batch.weights is None else batch.weights[rows, None])
        left = near.weights - own_weight
        is_gone, targets = is_own & (left <= 1e-9 * near.weights), near.targets
        if targets.dtype.kind == "f":  # take the row out of its group's mean
            pull = own_weight / np.where(is_own & ~is_gone, left, np.inf)
            targets = targets + pull[:, :, None] * (targets - batch.targets[rows, None])
        others = near._replace(targets=targets, weights=left.clip(0))
        n_others = max(near.rows.shape[1] - 1, 1)
        return others.picked(np.argsort(is_gone, axis=1, kind="stable")[:, :n_others])
