"""One search among all of a model's batches, whose results are the rows' positions."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastml._core.search import with_gaps
from fastml._numerics.checks import finite_result
from fastml._numerics.search.index import Index
from fastml._predict.rows import SLOT, Indexer, RowBatch, Voters
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows


class ListedVoters(NamedTuple):
    """A batch's voters, in the order in which they win a tie."""

    rows: Array
    targets: Array
    weights: Array


class BatchSearch:
    """The rows of one kind. `where`, a flag for each position, may limit "all" rows to some."""

    def __init__(
        self, batches: list[RowBatch], kind: str, indexer: Indexer, where: Array | None
    ) -> None:
        self.batches, self.kind = batches, kind
        self.starts = list(accumulate(map(len, batches[:-1]), initial=0))
        self._parts: list[tuple[RowBatch, int, Voters]] = []
        for batch, start in zip(batches, self.starts, strict=True):
            if len(batch):
                voters = batch.voters(kind, indexer)
                if where is not None:
                    voters = _limited(batch, voters, where[start : start + len(batch)])
                self._parts += [(batch, start, voters)] * bool(voters.size)

    def __len__(self) -> int:
        return sum(voters.size for _, _, voters in self._parts)

    @property
    def voters(self) -> list[ListedVoters]:
        """Those of each batch, which must be compact."""
        found, listed = {id(batch): voters for batch, _, voters in self._parts}, []
        for batch in self.batches:
            if (voters := found.get(id(batch))) is None:
                listed.append(ListedVoters(np.empty(0, int), batch.targets[:0], np.empty(0)))
                continue
            rows = (
                np.arange(len(batch)) if voters.is_voter is None else voters.is_voter.nonzero()[0]
            )
            if self.kind == "distinct":
                rows = np.sort(batch.cast_ballots()[rows]) & SLOT
            listed.append(ListedVoters(rows, voters.targets[rows], voters.weights[rows]))
        return listed

    def nearest(self, queries: Array, k: int) -> Neighbors:
        """The k nearest, or all if there are fewer."""
        parts = []
        for batch, start, voters in self._parts:
            wanted = min(k, voters.size)
            distances, found = _index(voters, queries, wanted).query(queries, wanted)
            slots = found & SLOT
            finite_result(distances)
            # A removed row may still vote for its copies, and must count among its own batch.
            rows = start + np.minimum(batch.positions(slots), len(batch) - 1)
            parts.append(Neighbors(distances, rows, voters.targets[slots], voters.weights[slots]))
        if len(parts) == 1:
            return parts[0]
        near = Neighbors(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
        return near.picked(np.argsort(near.distances, axis=1, kind="stable")[:, :k])

    def within(self, queries: Rows, radius: float) -> tuple[Array, Array, Array]:
        """Each pair of a query and a row within the radius: query, row and distance."""
        parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
        for batch, start, voters in self._parts:
            distances, found, offsets = _index(voters, queries, 1).query_radius(queries, radius)
            asking = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
            parts.append((asking, start + batch.positions(found & SLOT), distances))
        asking, rows, distances = map(np.concatenate, zip(*parts, strict=True))
        return asking, rows, distances

    def nearest_others(self, place: int, rows: slice, queries: Array, k: int) -> Neighbors:
        """The k nearest to some rows of the compact batch at `place`, each without itself."""
        near, batch = self.nearest(queries, k + 1), self.batches[place]
        if self.kind == "distinct":  # a ballot of -1 names no row
            stand_in = batch.cast_ballots()[rows, None] & SLOT
        else:
            stand_in = np.arange(rows.start, rows.stop)[:, None]
        is_own = near.rows == self.starts[place] + stand_in
        own_weight = is_own * batch.row_weights[rows, None]
        left = near.weights - own_weight
        is_gone, targets = is_own & (left <= 1e-9 * near.weights), near.targets
        if targets.dtype.kind == "f":  # take the row out of its group's mean
            pull = own_weight / np.where(is_own & ~is_gone, left, np.inf)
            targets = targets + pull[:, :, None] * (targets - batch.targets[rows, None])
        others = near._replace(targets=targets, weights=left.clip(0))
        n_others = max(near.rows.shape[1] - 1, 1)
        return others.picked(np.argsort(is_gone, axis=1, kind="stable")[:, :n_others])


def _limited(batch: RowBatch, voters: Voters, where: Array) -> Voters:
    allowed = np.ascontiguousarray(where)
    if len(batch.removed):
        allowed = with_gaps(allowed.view(np.uint8), batch.removed)
    if batch.absent is not None:
        allowed = allowed & ~batch.absent
    return voters._replace(allowed=allowed, size=int(np.count_nonzero(allowed)))


def _index(voters: Voters, queries: Rows, k: int) -> Index:
    if voters.allowed is None:
        return voters.searcher
    return voters.searcher.among(voters.allowed, voters.size, queries.shape[0], k)
