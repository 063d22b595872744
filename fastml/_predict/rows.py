"""The indexed rows, in batches: the fit's first, and then those that were added.

A batch never changes, so that queries need no lock. A removed row keeps its slot until its batch is
compacted, and searches pass over it. A row's position counts only the rows that remain.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self, TypeAlias

import numpy as np

from fastml._model.stored import Shape, Stored
from fastml._numerics.groups import group_means, merge
from fastml._numerics.scaling import squared_norms, stacked
from fastml._numerics.search import prepared
from fastml._numerics.search.index import Index, RowIndex
from fastml._predict import ids
from fastml._typing import Array, Rows

Indexer: TypeAlias = Callable[[Array], Index]

SLOT = 2**32 - 1  # the bits of a ballot that name its voter's slot; the higher ones break ties
_PER_ROW = ("points", "targets", "weights", "groups", "estimates", "ids", "absent", "ballots")
# Added rows are merged up to this many values, where a copy costs about as much as another search.
_SMALL = 2**19
# From this many values on, rounding the points and storing their index save tens of megabytes.
_LARGE = 2**21
# Of the distance to a row's nearest other: what rounding to float32 may add, in a sample of rows.
_MOST_ROUNDING, _PROBES, _PROBED_NEIGHBORS = 1e-4, 256, 8


class Voters(NamedTuple):
    """The rows of a batch that a search may find. Each may stand for its copies."""

    searcher: Index  # whose results have a slot in their low bits
    allowed: Array | None  # among the index's rows, unless all are
    size: int  # how many there are
    targets: Array  # by slot
    weights: Array
    is_voter: Array | None  # by slot, unless all are


@dataclass(eq=False)
class RowBatch(Stored, tag="indexed rows", fields=(*_PER_ROW, "search")):
    """Embedded rows with their class codes (n,) or values (n, t). Equal rows share a group.

    They are searched as "all" rows, as those "weighted" above 0, or as "distinct" ones.
    """

    points: Annotated[Rows, Shape("n", "d")]  # sparse only from another library's transformer
    targets: Array
    weights: Annotated[Array | None, Shape("n")] = None
    groups: Annotated[Array | None, Shape("n", below="n")] = None
    estimates: Array | None = None  # of each row's target, by a fit that did not see it
    ids: Array | None = None  # None in every batch while rows go by their positions
    absent: Array | None = None  # whether the user gave the row a weight of 0
    ballots: Array | None = None  # each row's voter among the distinct rows, or -1
    search: dict[str, Any] | None = None  # what the index would have to build

    def __post_init__(self) -> None:
        self.removed = np.empty(0, np.int64)  # rising slots
        # A fit leaves here each row's example in its held-out task, or -1, and each anchor's row.
        self.examples: Array | None = None
        self.anchors: Array | None = None
        self._voters: dict[str, Voters] = {}
        self._built: dict[str, Any] = {}  # what stays true when rows are removed or recoded

    def __len__(self) -> int:
        return self.n_slots - len(self.removed)

    @property
    def n_slots(self) -> int:
        """The rows, with any that have been removed."""
        return self.points.shape[0]

    @cached_property
    def remains(self) -> Array:
        """Whether each slot's row is still there."""
        remains = np.ones(self.n_slots, bool)
        remains[self.removed] = False
        return remains

    @cached_property
    def decoded_ids(self) -> Array:
        """The ids by slot, as their user gave them."""
        assert self.ids is not None
        return ids.decoded(self.ids)

    def remaining(self, values: Array) -> Array:
        """Some values by slot, for the rows that are still there."""
        return values[self.remains] if len(self.removed) else values

    def positions(self, slots: Array) -> Array:
        """Where some rows are among those that remain."""
        return slots - self.removed.searchsorted(slots) if len(self.removed) else slots

    def slots(self, positions: Array) -> Array:
        """Where the rows at some positions are held."""
        before = self.removed - np.arange(len(self.removed))
        return positions + before.searchsorted(positions, side="right")

    @property
    def row_weights(self) -> Array:
        """The weights by slot, which are 1 unless given, and 0 once removed."""
        weights = np.broadcast_to(1.0, self.n_slots) if self.weights is None else self.weights
        return weights * self.remains if len(self.removed) else weights

    @cached_property
    def typical_weight(self) -> float:
        """The median of those above 0, or 0 if there are none."""
        if self.weights is None:
            return float(len(self) > 0)
        weights = self.remaining(self.weights)
        return float(np.median(weights[weights > 0])) if weights.any() else 0.0

    @cached_property
    def has_voters(self) -> bool:
        """Whether any row that remains has a weight."""
        return len(self) > 0 if self.weights is None else bool(self.row_weights.any())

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

    def _once(self, name: str, build: Callable[[], Any]) -> Any:
        if name not in self._built:
            self._built[name] = build()
        return self._built[name]

    def index(self, indexer: Indexer) -> Index:
        """The search among all the slots, which is set up on first use."""

        def build() -> Index:
            index = indexer(self.points)
            if self.search and prepared.is_usable(self.search) and isinstance(index, RowIndex):
                prepared.adopt(index, self.search)
            return index

        return self._once("index", build)

    def voters(self, kind: str, indexer: Indexer) -> Voters:
        """The rows of one kind."""
        if kind not in self._voters:
            found = self._distinct(indexer) if kind == "distinct" else self._kept(kind, indexer)
            self._voters[kind] = found
        return self._voters[kind]

    def _kept(self, kind: str, indexer: Indexer) -> Voters:
        is_kept = self.remains
        if kind == "weighted" and self.weights is not None:
            is_kept = is_kept & (self.weights > 0)
        elif self.absent is not None:
            is_kept = is_kept & ~self.absent
        count = int(np.count_nonzero(is_kept))
        allowed = is_kept if count < self.n_slots else None
        weights = np.broadcast_to(1.0, self.n_slots) if self.weights is None else self.weights
        return Voters(self.index(indexer), allowed, count, self.targets, weights, allowed)

    def cast_ballots(self) -> Array:
        """Each row's voter: the first row of its group, and of its class if it has one."""
        return self._once("ballots", self._new_ballots) if self.ballots is None else self.ballots

    def _new_ballots(self) -> Array:
        kept = np.arange(self.n_slots) if self.weights is None else np.flatnonzero(self.weights)
        ballots = np.full(self.n_slots, -1, np.int64)
        if len(kept):
            groups = kept if self.groups is None else self.groups[kept]
            of_classes = self.targets.dtype.kind == "i"
            first, voter = merge(groups, self.targets[kept]) if of_classes else merge(groups)
            # Groups are sorted along a line, which would favour one side in a tie.
            turns = np.argsort(np.random.default_rng(0).permutation(len(first))).astype(np.int64)
            ballots[kept] = (turns << 32 | kept[first])[voter]
        return ballots

    def _index_of_voters(self, indexer: Indexer) -> tuple[Index, Array | None, Array, bool]:
        """An index, its rows' slots unless it has all, who votes, and whether any is a copy."""
        ballots, index = self.cast_ballots(), self.index(indexer)
        is_voter = ballots.astype(np.uint32) == np.arange(self.n_slots, dtype=np.uint32)
        count = np.count_nonzero(is_voter)
        has_copies = bool(count < np.count_nonzero(ballots >= 0))
        if isinstance(index, RowIndex) and (2 * count > self.n_slots or not count):
            return index.with_ids(ballots), None, is_voter, has_copies
        slots = np.sort(ballots[is_voter]) & SLOT
        own = _Renamed(indexer(self.points[slots]) if count else index, slots)
        return own, slots, is_voter, has_copies

    def _distinct(self, indexer: Indexer) -> Voters:
        """One voter for each group's mean value, or for each of its classes."""
        index, slots, is_voter, has_copies = self._once(
            "voters", lambda: self._index_of_voters(indexer)
        )
        everyone = self.voters("weighted", indexer)
        targets, weights = everyone.targets, everyone.weights
        if has_copies:  # a removed row's slot goes on voting for any copies that remain
            kept = np.flatnonzero(own := self.row_weights)
            voter = self.cast_ballots()[kept] & SLOT
            weights = np.bincount(voter, own[kept], self.n_slots)
            is_voter = weights > 0
            if targets.dtype.kind == "f" and len(kept):
                targets = group_means(targets[kept], own[kept], voter)
        elif len(self.removed):
            is_voter = is_voter & self.remains
        allowed = is_voter if slots is None else is_voter[slots]
        count = int(np.count_nonzero(allowed))
        return Voters(
            index, allowed if count < len(allowed) else None, count, targets, weights, is_voter
        )

    def changed(self, **attributes: Any) -> Self:
        """These rows and their indexes, with some other attributes."""
        batch = copy(self)
        vars(batch).update(attributes)
        if "ids" in attributes:
            vars(batch).pop("decoded_ids", None)
        if attributes.keys() & {"removed", "targets"}:
            batch._voters = {}
            for cached in "remains", "typical_weight", "has_voters":
                vars(batch).pop(cached, None)
        return batch

    def without(self, slots: Array) -> Self:
        """The batch, less the rows in some rising slots."""
        removed = np.insert(self.removed, self.removed.searchsorted(slots), slots)
        return self.changed(removed=removed) if len(slots) else self

    def compacted(self) -> Self:
        """The rows that remain, with no trace of the others."""
        if not len(self.removed):
            return self
        kept = np.flatnonzero(self.remains)
        parts: dict[str, Any] = {name: getattr(self, name) for name in _PER_ROW}
        parts["ballots"] = self.cast_ballots()
        left: list[Any] = [part if part is None else part[kept] for part in parts.values()]
        batch = type(self)(*left)
        if batch.groups is not None:
            batch.groups = np.unique(batch.groups, return_inverse=True)[1]
        assert batch.ballots is not None
        voting = np.flatnonzero(batch.ballots >= 0)  # each keeps its turn in a tie
        first, voter = merge(batch.ballots[voting])
        batch.ballots[voting] = batch.ballots[voting] & ~SLOT | voting[first][voter]
        return batch

    def joined(self, later: Self) -> Self:
        """These rows, and then another batch's."""
        first, later = self.compacted(), later.compacted()
        assert first.groups is not None and later.groups is not None

        def both(name: str, default: Any = None) -> Array | None:
            parts = [getattr(each, name) for each in (first, later)]
            if parts[0] is None and parts[1] is None:
                return None
            filled = [
                np.full(len(each), default) if part is None else part
                for each, part in zip((first, later), parts, strict=True)
            ]
            return np.concatenate(ids.alike(filled) if name == "ids" else filled)

        return type(self)(
            stacked([first.points, later.points]),
            np.concatenate([first.targets, later.targets]),
            both("weights", 1.0),
            np.concatenate([first.groups, later.groups + first.groups.max(initial=-1) + 1]),
            both("estimates"),
            both("ids"),
            both("absent", False),
        )

    @property
    def is_large(self) -> bool:
        """Whether it has many dense points."""
        return isinstance(self.points, np.ndarray) and self.points.size >= _LARGE

    def narrowed(self, indexer: Indexer) -> Self:
        """A large batch in float32, if that leaves a sample of its rows their neighbours."""
        if not (self.is_large and self.points.dtype == np.float64):
            return self
        index, probes = indexer(self.points), self.points[:: 1 + self.n_slots // _PROBES].copy()
        if not (isinstance(index, RowIndex) and index.distance == "sqeuclidean"):
            return self
        distances = index.query(probes, _PROBED_NEIGHBORS)[0]
        gaps = np.where(distances > 0, distances, np.inf).min(axis=1)
        with np.errstate(over="ignore"):
            errors = 2.0**-24 * np.sqrt(squared_norms(probes)) + 1e-30
            points = self.points.astype(np.float32)
        is_kept = (errors < _MOST_ROUNDING * gaps).all() and np.isfinite(gaps).any()
        return replace(self, points=points) if is_kept and np.isfinite(points).all() else self

    def for_file(self, indexer: Indexer, is_distinct: bool) -> Self:
        """A large batch with what its first query would otherwise build."""
        if not (self.is_large and isinstance(index := self.index(indexer), RowIndex)):
            return self
        search = self.search
        if not prepared.is_usable(search):
            search = self._once("search", lambda: prepared.prepared(index))
        return self.changed(search=search, ballots=self.cast_ballots() if is_distinct else None)

    def to_fields(self) -> dict[str, Any]:
        assert not len(self.removed), "a batch is compacted before it is stored"
        return super().to_fields()

    def check(self, n_inputs: int) -> None:
        n = self.n_slots
        if self.points.shape != (0, n_inputs):  # as after the removal of every fitted row
            super().check(n_inputs)
        if self.weights is not None and self.weights.min(initial=0) < 0:
            raise ValueError("its weights are negative")
        for name, kinds in ("ids", "iS"), ("absent", "b"), ("ballots", "i"):
            part = getattr(self, name)
            if part is not None and (part.shape != (n,) or part.dtype.kind not in kinds):
                raise ValueError(f"its rows' {name} have the wrong shape or type")
        if n and self.ballots is not None:
            is_sound = self.ballots.take(self.ballots & SLOT, mode="clip") == self.ballots
            is_sound &= self.ballots.astype(np.uint32) < n
            if self.ballots.dtype != np.int64 or (is_sound != (self.row_weights > 0)).any():
                raise ValueError("its rows vote through rows that do not")


@dataclass
class _Renamed:
    """An index of some of a batch's rows, whose results are those rows' slots."""

    inner: Index
    slots: Array

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        distances, found = self.inner.query(queries, k)
        return distances, self.slots[found]

    def query_radius(self, queries: Array, radius: float) -> tuple[Array, Array, Array]:
        distances, found, offsets = self.inner.query_radius(queries, radius)
        return distances, self.slots[found], offsets

    def among(self, allowed: Array, count: int, n_queries: int, k: int) -> Self:
        return replace(self, inner=self.inner.among(allowed, count, n_queries, k))


def appended(batches: list[RowBatch], new: RowBatch, indexer: Indexer) -> list[RowBatch]:
    """The batches and one more. Those after the first stay few, by merging as a counter carries."""
    batches, few = [*batches, new], _SMALL // new.points.shape[1]
    while len(batches) > 2 and len(batches[-2]) < max(2 * len(batches[-1]), few):
        batches[-2:] = [batches[-2].joined(batches[-1])]
    return [*batches[:-1], batches[-1].narrowed(indexer)]
