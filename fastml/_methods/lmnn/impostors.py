"""LMNN's loss over all triplets, and the working set that stands for them."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml._core import pairwise
from fastml._core.collect import Impostors
from fastml._core.graph import TripletGraph
from fastml._core.threads import active_threads
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.products import embed
from fastml._numerics.scaling import squared_norms
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.scope import Scope
from fastml._typing import Array

REACH = 1.25  # the working set reaches this multiple of each row's squared radius
LEAST_SLOTS = 16  # a row's share of the working set, however tight the budget
_SHRINKAGE = 1.1  # the part of REACH that a move may use up; the rest is for radii that grow
# The rows that set a start's scale are compared with at most so many, of which the nearest count.
_MOST_COLUMNS, _NEAREST = 2048, 64


class Violations(NamedTuple):
    """One exact search: the true loss, and the impostors that it found."""

    value: float
    counts: Array
    kept: Array  # row i's are kept[starts[i]:starts[i + 1]]
    starts: Array
    complete: Array  # for each row, a squared distance under which every impostor was kept

    @property
    def sampled(self) -> bool:
        """Whether more than a few of the impostors found had to be left out."""
        return bool(len(self.kept) < 0.9 * self.counts.sum())

    def floors(self, values: Array, W: Array, moved: Array) -> Array:
        """Bounds like `complete` for the rows under `moved`, from a search of them under W.

        With N N' the positive part of W W' - s moved moved', any difference v of rows has
        |v W|^2 <= s |v moved|^2 + |v N|^2. N is small, since it lies along outputs that are dying.
        """
        squares, axes = np.linalg.eigh(W @ W.T - _SHRINKAGE * moved @ moved.T)
        N = np.ascontiguousarray(axes[:, squares > 0] * np.sqrt(squares[squares > 0]))
        lengths = np.sqrt(squared_norms(embed(values, N)))
        return (self.complete - (lengths + lengths.max()) ** 2) * (0.999 / _SHRINKAGE)


class ImpostorSearch:
    """Exact searches for the rows that violate a margin, or nearly do.

    About `budget` impostors are kept. A row with more than its share keeps a uniform sample,
    each standing for several; the loss that a search reports still counts them all.
    """

    def __init__(
        self, classes: ClassSearch, targets: Array, weights: Array, loss: Loss, budget: int
    ) -> None:
        self.classes, self.targets, self.weights, self.loss = classes, targets, weights, loss
        self.budget = budget
        self.others = len(classes.codes) - (classes.end - classes.start)
        self.demand = np.ones(len(classes.codes))
        # Every search uses the same memory: its few impostors would touch every page of new memory.
        most = min(budget + (LEAST_SLOTS + 1) * len(self.demand), self.others.sum())
        self.slots = np.empty(most, np.int32)

    def find(self, Z: Array, n_leading: int | None = None) -> Violations:
        """Search float64 embedded rows, whose columns after `n_leading` are known to be small."""
        lengths, thresholds, radii = self._margins(Z)
        shares = LEAST_SLOTS + self.demand * (self.budget / self.demand.sum())
        offsets = np.zeros(len(Z) + 1, np.int64)
        np.minimum(shares, self.others).astype(np.int64).cumsum(out=offsets[1:])
        hinge, counts, kept, starts = self._search(Z, None, thresholds, REACH, offsets, n_leading)
        self.demand = counts + (counts.sum() / len(Z) + 1) / 4
        value = self.loss.pull * np.vdot(self.weights, lengths) + self.loss.push * hinge.sum()
        complete = REACH * radii * (counts == starts[1:] - starts[:-1])
        return Violations(float(value), counts, kept, starts, complete)

    def value_from(self, earlier: Violations, floors: Array, Z: Array) -> float | None:
        """The true loss from earlier lists, where row i's unlisted rows are beyond floors[i].

        Only the rows whose margins reach past that are searched. None says that those are many.
        """
        _, thresholds, radii = self._margins(Z)
        is_known = (radii <= floors) | (radii == 0)
        if 4 * len(rest := np.flatnonzero(~is_known)) > len(Z):
            return None
        known = self._graph(earlier, is_known.astype(np.float64))
        value = known.evaluate(Z, self.loss, active_threads())
        if len(rest):
            no_slots = np.zeros(len(rest) + 1, np.int64)
            value += self.loss.push * self._search(Z, rest, thresholds, 1.0, no_slots)[0].sum()
        return float(value)

    def working_set(self, violations: Violations) -> TripletGraph:
        """The triplets that a search found."""
        n_kept = violations.starts[1:] - violations.starts[:-1]
        return self._graph(violations, violations.counts / np.maximum(n_kept, 1))

    def _graph(self, violations: Violations, shares: Array) -> TripletGraph:
        return TripletGraph(self.targets, self.weights, violations.kept, violations.starts, shares)

    def _margins(self, Z: Array) -> tuple[Array, Array, Array]:
        """The squared distances to the targets, where their margins end, and each row's last."""
        lengths = pairwise.listed(Z, self.targets, active_threads())
        thresholds = (lengths + self.loss.margin) * (self.weights > 0)
        return lengths, thresholds, reduce(np.maximum, thresholds.T)

    def _search(
        self,
        Z: Array,
        rows: Array | None,
        thresholds: Array,
        reach: float,
        offsets: Array,
        n_leading: int | None = None,
    ) -> tuple[Array, Array, Array, Array]:
        """What `Impostors` collects for some rows, or for all."""
        classes, own = self.classes, slice(None) if rows is None else rows
        impostors = Impostors(
            len(Z),
            thresholds=thresholds[own],
            weights=self.weights[own],
            squared=self.loss.squared,
            reach=reach,
            offsets=offsets,
            slots=self.slots,
        )
        others = Scope(classes.start[own], classes.end[own], inside=False)
        engine = DenseSearch(Z, classes.codes, classes.ranks, n_leading=n_leading)
        engine.search(impostors, None if rows is None else Z[rows], others)
        return impostors.finish(active_threads())


def balanced_scale(Z: Array, classes: ClassSearch, targets: Array, loss: Loss) -> float:
    """About the factor on Z that minimizes the plain-hinge loss, from a sample of the rows.

    Scaling squared distances by s, the loss has slope pull sum(D_ij) - push sum(g), over the
    triplets whose gap g = D_il - D_ij is under margin / s.
    """
    lengths = pairwise.listed(Z, targets, active_threads())
    typical = lengths[targets >= 0].mean() or np.var(Z, axis=0).sum() or 1.0
    n = len(classes.codes)
    rows = np.arange(0, n, 1 + n // max(48, n // 128))
    every = 1 + n // _MOST_COLUMNS
    others = np.ascontiguousarray(Z[::every])
    far = embed(-2 * Z[rows], np.ascontiguousarray(others.T))
    far += squared_norms(others)
    far[classes.codes[rows, None] == classes.codes[::every]] = np.inf
    far.partition(min(_NEAREST, len(others)) - 1, axis=1)
    far = far[:, :_NEAREST] + squared_norms(Z[rows])[:, None]
    gaps = (far[:, None, :] - lengths[rows, :, None])[targets[rows] >= 0]
    gaps = np.sort(gaps[(gaps > 1e-9 * typical) & (gaps < np.inf)])
    enough = np.searchsorted(every * loss.push * np.cumsum(gaps), loss.pull * lengths[rows].sum())
    gap = gaps[min(enough, len(gaps) - 1)] if len(gaps) else typical
    return float(np.sqrt(loss.margin / max(gap, 1e-3 * typical)))
