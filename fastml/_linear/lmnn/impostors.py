"""LMNN's loss over all triplets, and the working set that stands for them."""

from typing import NamedTuple

import numpy as np

from fastml._core import pairwise
from fastml._core.collect import Impostors
from fastml._core.graph import TripletGraph
from fastml._optimize.triplets import Loss
from fastml._runtime.threads import active_threads
from fastml._search.classes import ClassSearch
from fastml._search.dense import DenseSearch
from fastml._search.index import RowIndex
from fastml._search.scope import Scope
from fastml._typing import Array

REACH = 1.25  # the working set reaches this multiple of each row's squared radius
LEAST_SLOTS = 16  # a row's share of the working set, however tight the budget


class Violations(NamedTuple):
    """One exact search: the true loss, and the impostors that it found."""

    value: float
    counts: Array
    kept: Array  # row i's are kept[starts[i]:starts[i + 1]]
    starts: Array

    @property
    def sampled(self) -> bool:
        """Whether more than a few of the impostors found had to be left out."""
        return bool(len(self.kept) < 0.9 * self.counts.sum())


class ImpostorSearch:
    """Exact searches for the rows that violate a margin, or nearly do.

    About `budget` impostors are kept. A row with more than its share keeps a uniform sample,
    each standing for several; the loss that a search reports still counts them all. Rows beyond
    those of `classes` are only targets.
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
        lengths = pairwise.listed(Z, self.targets, active_threads())
        m = len(self.demand)
        weights, Z = self.weights[:m], Z[:m]
        thresholds = (lengths[:m] + self.loss.margin) * (weights > 0)
        shares = LEAST_SLOTS + self.demand * (self.budget / self.demand.sum())
        offsets = np.append(0, np.cumsum(np.minimum(shares, self.others).astype(np.int64)))
        impostors = Impostors(
            m,
            thresholds=thresholds,
            weights=weights,
            squared=self.loss.squared,
            reach=REACH,
            offsets=offsets,
            slots=self.slots,
        )
        classes = self.classes
        others = Scope(classes.start, classes.end, inside=False)
        DenseSearch(Z, classes.codes, classes.ranks, n_leading=n_leading).search(
            impostors, None, others
        )
        hinge, counts, kept, starts = impostors.finish(active_threads())
        self.demand = counts + (counts.mean() + 1) / 4
        value = self.loss.pull * np.vdot(self.weights, lengths) + self.loss.push * hinge.sum()
        return Violations(float(value), counts, kept, starts)

    def working_set(self, violations: Violations) -> TripletGraph:
        """The triplets that a search found."""
        n_kept = np.diff(violations.starts)
        by_row = [violations.starts[:-1], n_kept, violations.counts / np.maximum(n_kept, 1)]
        if n_added := len(self.targets) - len(n_kept):
            by_row = [np.pad(each, (0, n_added)) for each in by_row]
        return TripletGraph(self.targets, self.weights, violations.kept, *by_row)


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
    others = RowIndex(np.ascontiguousarray(Z[:n:every]), codes=classes.codes[::every])
    far = others.query_by_class(Z[rows], classes.codes[rows], 64, same_class=False)[0] ** 2
    gaps = (far[:, None, :] - lengths[rows, :, None])[targets[rows] >= 0]
    gaps = np.sort(gaps[(gaps > 0) & (gaps < np.inf)])
    enough = np.searchsorted(every * loss.push * np.cumsum(gaps), loss.pull * lengths[rows].sum())
    gap = gaps[min(enough, len(gaps) - 1)] if len(gaps) else typical
    return float(np.sqrt(loss.margin / max(gap, 1e-3 * typical)))
