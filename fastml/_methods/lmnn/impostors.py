"""LMNN's loss over all triplets, and the working set that stands for them."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml._core import pairwise, search
from fastml._core.collect import Impostors
from fastml._core.graph import TripletGraph
from fastml._core.threads import active_threads
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.scope import Scope
from fastml._typing import Array

REACH = 1.25  # the working set reaches this multiple of each row's squared radius
LEAST_SLOTS = 16  # a row's share of the working set, however tight the budget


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

    def after(self, W: Array, moved: Array) -> "Violations | None":
        """The lists that still hold once the map W has moved, if any may be of use.

        With W = moved T, no squared distance has fallen below 1 / |T|^2 of what it was.
        """
        if len(self.counts) < 200 * len(W) or W.shape[0] != W.shape[1]:
            return None  # the bound would cost too much beside a search, or there is none
        T, singular = linalg.lapack.dgesv(moved.astype(np.float64), W.astype(np.float64))[2:]
        if singular or not np.abs(T).max() < 2:
            return None
        stretch = max(float(np.linalg.norm(T, 2)), 1.0)
        return self._replace(complete=self.complete * (0.999 / stretch**2))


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

    def find(
        self, Z: Array, n_leading: int | None = None, earlier: Violations | None = None
    ) -> Violations:
        """Search float64 embedded rows, whose columns after `n_leading` are known to be small.

        A row needs no search if its `earlier` list is still complete within its margins.
        """
        lengths = pairwise.listed(Z, self.targets, active_threads())
        m, weights = len(Z), self.weights
        thresholds = (lengths + self.loss.margin) * (weights > 0)
        shares = LEAST_SLOTS + self.demand * (self.budget / self.demand.sum())
        offsets = np.append(0, np.cumsum(np.minimum(shares, self.others).astype(np.int64)))
        radii = reduce(np.maximum, thresholds.T)
        known = np.zeros(m)  # the reach of each list that serves again
        if earlier is not None:
            known = np.minimum(earlier.complete, REACH * radii) * (earlier.complete >= radii)
        impostors = Impostors(
            m,
            thresholds=thresholds,
            weights=weights,
            squared=self.loss.squared,
            reach=REACH * (known == 0),
            offsets=offsets,
            slots=self.slots,
        )
        classes = self.classes
        others = Scope(classes.start, classes.end, inside=False)
        DenseSearch(Z, classes.codes, classes.ranks, n_leading=n_leading).search(
            impostors, None, others
        )
        if earlier is not None:
            search.offer_listed(impostors, Z, known, earlier.kept, earlier.starts, active_threads())
        hinge, counts, kept, starts = impostors.finish(active_threads())
        self.demand = counts + (counts.mean() + 1) / 4
        value = self.loss.pull * np.vdot(self.weights, lengths) + self.loss.push * hinge.sum()
        complete = np.where(known > 0, known, REACH * radii) * (counts == starts[1:] - starts[:-1])
        return Violations(float(value), counts, kept, starts, complete)

    def working_set(self, violations: Violations) -> TripletGraph:
        """The triplets that a search found."""
        stands_for = violations.counts / np.maximum(np.diff(violations.starts), 1)
        lists = violations.kept, violations.starts, stands_for
        return TripletGraph(self.targets, self.weights, *lists)


def balanced_scale(Z: Array, classes: ClassSearch, targets: Array, loss: Loss) -> float:
    """About the factor on Z that minimizes the plain-hinge loss, from a sample of the rows.

    Scaling squared distances by s, the loss has slope pull sum(D_ij) - push sum(g), over the
    triplets whose gap g = D_il - D_ij is under margin / s.
    """
    lengths = pairwise.listed(Z, targets, active_threads())
    typical = lengths[targets >= 0].mean() or np.var(Z, axis=0).sum() or 1.0
    n = len(classes.codes)
    rows = np.arange(0, n, 1 + n // max(48, n // 128))
    every = 1 + n // 8192
    others = RowIndex(np.ascontiguousarray(Z[::every]), codes=classes.codes[::every])
    far = others.query_by_class(Z[rows], classes.codes[rows], 64, same_class=False)[0] ** 2
    gaps = (far[:, None, :] - lengths[rows, :, None])[targets[rows] >= 0]
    gaps = np.sort(gaps[(gaps > 0) & (gaps < np.inf)])
    enough = np.searchsorted(every * loss.push * np.cumsum(gaps), loss.pull * lengths[rows].sum())
    gap = gaps[min(enough, len(gaps) - 1)] if len(gaps) else typical
    return float(np.sqrt(loss.margin / max(gap, 1e-3 * typical)))
