"""From the evidence of pairs to things, each of which has any number of rows.

The unknown is the partition of the rows. Two groups of rows are one thing with the odds

    exp(the mean of log(m / u) over the pairs across them) x prior(their sizes).

A mean, so that one look-alike cannot chain two groups. Groups that may join the same third one
compete for it by belief propagation, and expectation-maximization fits the prior to the tables at
hand. Sure groups are merged, round by round. What is left in doubt keeps its probability.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml._core.memory import pieces, require_memory
from fastml._matching.records.evidence import Evidence
from fastml._matching.records.sizes import SizePrior
from fastml._matching.records.tables import Tables
from fastml._numerics.groups import linked_groups
from fastml._typing import Array

SURE = 0.95  # the probability from which a merge is no longer questioned
_NEGLIGIBLE = -9.0  # evidence, less the log of a table's rows, of a pair that takes no part
# Evidence beyond these says no more, and would swamp a mean.
_WEAKEST, _STRONGEST = -15.0, 40.0
_MOST_LOG_ODDS = 30.0  # so that float64 can take one term back out of a sum of odds
# Each round about halves the number of groups that a thing is in, so few fits need 20.
_MOST_ROUNDS, _MOST_STEPS, _TOLERANCE = 100, 40, 5e-3
# Pairs that stand for all those across two groups: so many for each row of the smaller, or at most.
_PAIRS_A_ROW, _MOST_PAIRS = 8, 128
_SHARED = 0.5  # of the variance of a pair's evidence, which all pairs of its two things share
_RIVALS = 4  # that a group weighs while it is still growing
_LAG = 4.0  # a merge waits while either group has one with so much more evidence
_SCOUTS = 4  # rows that search beyond their group
_BYTES_A_PAIR = 100  # a rough count, for a pair that is listed
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly, modulo 1


class Groups:
    """The rows of some groups, by side."""

    def __init__(self, tables: Tables, labels: Array, wanted: Array) -> None:
        is_wanted = np.zeros(len(labels), bool)
        is_wanted[wanted] = True
        rows, n_sides = np.flatnonzero(is_wanted[labels]), 2 - tables.is_single
        self.labels = np.flatnonzero(is_wanted)
        sides = (rows >= tables.sizes[0]).astype(int)
        cells = np.searchsorted(self.labels, labels[rows]) * n_sides + sides
        self.rows = rows[np.argsort(cells, kind="stable")]
        counts = np.bincount(cells, minlength=n_sides * len(self.labels))
        self.sizes = counts.reshape(-1, n_sides)
        self.starts = (counts.cumsum() - counts).reshape(-1, n_sides)
        self.totals = self.sizes.sum(axis=1)

    def across(self, first: Array, second: Array, most: Array | None = None) -> tuple[Array, Array]:
        """The pairs of one group's left rows and another's right rows, for each two groups.

        Beside each pair is its groups' position in `first` and `second`. Of more than `most`
        pairs, so many are taken evenly.
        """
        height, width = self.sizes[first, 0], self.sizes[second, -1]
        counts = height * width if most is None else np.minimum(height * width, most)
        owners, steps = _ranges(counts)
        height, width, counts = height[owners], width[owners], counts[owners]
        is_whole = counts == height * width
        down = np.where(is_whole, steps // width, (2 * steps + 1) * height // (2 * counts))
        along = np.where(is_whole, steps % width, (steps + 1) * _GOLDEN % 1 * width)
        places = self.starts[first, 0][owners] + down, self.starts[second, -1][owners] + along
        return self.rows[np.column_stack(places).astype(np.int64)], owners


class Links(NamedTuple):
    """Pairs of groups that may be one thing."""

    groups: Groups
    ends: Array  # (m, 2), among the groups, in rising order
    evidence: Array
    chances: Array


class Things:
    """The rows of one table or two, in groups that are surely one thing each.

    Rows are numbered through both tables, and a group is labelled by its first row.
    """

    def __init__(
        self,
        tables: Tables,
        evidence: Evidence,
        weights: Array,
        candidates: Array,
        verdicts: Sequence[Array],
        k: int,
    ) -> None:
        """`candidates` pair rows with their k nearest. `verdicts` are (matches, non-matches)."""
        self.tables, self.weights, self._evidence = tables, weights, partial(evidence.of, tables)
        self.prior = SizePrior(tables.sizes[tables.is_single :], evidence.rates)
        self.strong = -np.inf if evidence.strong is None else evidence.strong
        self.labels = np.arange(tables.n_rows)
        self.confidence = np.ones(tables.n_rows)  # that each row is in its group rightly
        self.together, self.apart = (ends + tables.offsets for ends in verdicts)
        self.near, self.near_evidence = np.empty((0, 2), np.int64), np.empty(0)
        # The evidence between groups, by rising numbers of their pairs, for as long as both last.
        self._weighed = np.empty(0, np.int64), np.empty(0)
        self._has_searched = np.zeros(tables.n_rows, bool)
        self._meet(candidates + tables.offsets)
        # A row is in a crowd if most of its list would match it in a thing as large as the fit's.
        self.crowd_odds = np.log(evidence.rates.max() / max(evidence.n_rows, *tables.sizes))
        likely = self.near[self.near_evidence + self.crowd_odds > 0]
        self.is_crowded = 2 * np.bincount(likely.ravel(), minlength=tables.n_rows) > k
        self._join(self.together)
        self.grow(SURE)
        for _ in range(_MOST_ROUNDS):
            if not self._search_beyond(k):
                break
            self.grow(SURE)
        self._reconsider()

    def grow(self, least: float) -> None:
        """Merge groups that are one thing with at least this probability, until none is left."""
        is_hasty = True
        for _ in range(_MOST_ROUNDS):
            self.links, is_whole = self._linked(is_hasty)
            if not self._merge(self.links, least):
                if is_whole:
                    return
                is_hasty = False
        self.links = self._linked(False)[0]

    def chances(self, rows: Array) -> Array:
        """The probability that the two rows of each pair are one thing."""
        groups, ends, _, chances = self.links
        numbers = self._numbers(self.labels[rows])
        found = _looked_up(self._numbers(groups.labels[ends]), chances, numbers)
        is_inside = self.labels[rows[:, 0]] == self.labels[rows[:, 1]]
        found[is_inside] = self.confidence[rows[is_inside]].min(axis=1)
        found[np.isin(numbers, self._numbers(self.labels[self.apart])) & ~is_inside] = 0
        # No search linked the other groups, so their rows are hardly more than strangers.
        if not self.tables.is_single:  # rows of one side can only meet through the other
            is_left = rows < self.tables.sizes[0]
            found[np.isnan(found) & (is_left[:, 0] == is_left[:, 1])] = 0
        others = np.flatnonzero(np.isnan(found))
        evidence = self._evidence(rows[others] - self.tables.offsets)
        odds = evidence - np.log(max(self.tables.sizes))
        found[others] = special.expit(np.minimum(odds, _NEGLIGIBLE))
        for chance, verdicts in enumerate([self.apart, self.together]):
            found[np.isin(self._numbers(rows), self._numbers(verdicts))] = chance
        return found

    def likely_pairs(self, least: float) -> tuple[Array, Array]:
        """The pairs within groups, or across groups with this probability; and their chances."""
        groups, ends, _, chances = self.links
        ends, whole = ends[chances >= least], np.flatnonzero(groups.totals > 1)
        turned = ends[:0] if self.tables.is_single else ends[:, ::-1]
        first, second = np.vstack([whole.repeat(2).reshape(-1, 2), ends, turned]).T
        n_pairs = int(groups.sizes[first, 0] @ groups.sizes[second, -1])
        require_memory(_BYTES_A_PAIR * n_pairs, f"Listing {n_pairs:,} pairs", "Use cluster.")
        rows, owners = groups.across(first, second)
        rows = np.sort(rows[(owners >= len(whole)) | (rows[:, 0] < rows[:, 1])], axis=1)
        return rows, self.chances(rows)

    def _are_crowded(self, groups: Groups) -> Array:
        crowded = np.add.reduceat(self.is_crowded[groups.rows], groups.starts[:, 0], dtype=int)
        return 2 * crowded > groups.totals

    def _reconsider(self) -> None:
        """Judge each row of a crowded group by the whole of it, and not by the part that it met."""
        groups, tables = self.links.groups, self.tables
        wanted = np.flatnonzero(self._are_crowded(groups) & (groups.totals > 2))
        for side in range(2 - tables.is_single):
            owners, steps = _ranges(groups.sizes[wanted, side])
            own = wanted[owners]
            rows = groups.rows[groups.starts[own, side] + steps]
            width = groups.sizes[own, -1 - side, None]
            along = (np.arange(_PAIRS_A_ROW) + 0.5) / _PAIRS_A_ROW * (width - tables.is_single)
            along = (along.astype(int) + tables.is_single * (steps[:, None] + 1)) % width
            others = groups.rows[groups.starts[own, -1 - side, None] + along]
            ends = np.column_stack([rows.repeat(_PAIRS_A_ROW), others.ravel()])[:, :: 1 - 2 * side]
            evidence = self._evidence(ends - tables.offsets).clip(_WEAKEST, _STRONGEST)
            odds = self._pooled(evidence.reshape(-1, _PAIRS_A_ROW).mean(axis=1), 0.5)
            prior = np.maximum(np.log(groups.totals[own] / tables.n_rows), self.crowd_odds)
            self.confidence[rows] = special.expit(odds + prior)

    def _numbers(self, ends: Array) -> Array:
        return np.minimum(*ends.T) * len(self.labels) + np.maximum(*ends.T)

    def _pairs(self, numbers: Array) -> Array:
        return np.column_stack(np.divmod(numbers, len(self.labels)))

    def _meet(self, rows: Array) -> None:
        """Note those of some pairs that could match."""
        evidence = self._evidence(rows - self.tables.offsets)
        counts = evidence > _NEGLIGIBLE + np.log(max(self.tables.sizes))
        evidence = np.append(self.near_evidence, evidence[counts])
        order = np.argsort(-evidence, kind="stable")
        self.near, self.near_evidence = np.vstack([self.near, rows[counts]])[order], evidence[order]

    def _search_beyond(self, k: int) -> bool:
        """Search past each group that may have filled its rows' lists. Say if there was any."""
        groups, found = self.links.groups, []
        for side, others in enumerate(groups.sizes.T[::-1]):
            due = np.flatnonzero((2 * others > k) & ~self._has_searched[groups.labels])
            counts = np.minimum(groups.sizes[due, side], _SCOUTS)
            owners, steps = _ranges(counts)
            places = steps * groups.sizes[due, side][owners] // counts[owners]
            scouts = groups.rows[groups.starts[due, side][owners] + places]
            depths = 2 ** np.ceil(np.log2(others[due][owners] + k)).astype(int)
            for depth in np.unique(depths):
                asked = scouts[depths == depth] - self.tables.offsets[side]
                ends = self.tables.nearest(self.weights, int(depth), side, asked)
                found.append(ends[:, :: 1 - 2 * side] + self.tables.offsets)
        self._has_searched[groups.labels] = True
        if found:
            rows = np.vstack(found)
            self._meet(rows[self.labels[rows[:, 0]] != self.labels[rows[:, 1]]])
        return bool(found)

    def _linked(self, is_hasty: bool) -> tuple[Links, bool]:
        """The groups' links, and whether those are all. In haste, only each group's first few."""
        is_open = self.labels[self.near[:, 0]] != self.labels[self.near[:, 1]]
        self.near, self.near_evidence = self.near[is_open], self.near_evidence[is_open]
        numbers, ranks = np.unique(self._numbers(self.labels[self.near]), return_index=True)
        ends = self._pairs(numbers)
        is_kept = _places(ends, -ranks).min(axis=1) < _RIVALS if is_hasty else ranks >= 0
        ends, merged = ends[is_kept], self.labels[self.labels != np.arange(len(self.labels))]
        groups = Groups(self.tables, self.labels, np.append(ends, merged))
        ends = np.searchsorted(groups.labels, ends)
        evidence, is_whole = self._between(groups, ends), bool(is_kept.all())
        return Links(groups, ends, evidence, self._shared(groups, ends, evidence)), is_whole

    def _between(self, groups: Groups, ends: Array) -> Array:
        """The mean evidence across each two groups; NaN if they are rows of one of two tables."""
        numbers = self._numbers(groups.labels[ends])
        evidence = _looked_up(*self._weighed, numbers)
        new = np.flatnonzero(np.isnan(evidence))
        for piece in pieces(len(new), _MOST_PAIRS):
            evidence[new[piece]] = self._mean_evidence(groups, ends[new[piece]])
        distinct, first = np.unique(np.append(self._weighed[0], numbers[new]), return_index=True)
        self._weighed = distinct, np.append(self._weighed[1], evidence[new])[first]
        evidence[np.isin(numbers, self._numbers(self.labels[self.apart]))] = -np.inf
        return evidence

    def _mean_evidence(self, groups: Groups, ends: Array) -> Array:
        most = np.minimum(_PAIRS_A_ROW * groups.totals[ends].min(axis=1), _MOST_PAIRS)
        sums, counts = np.zeros((2, len(ends)))
        for first, second in [ends.T, ends.T[::-1]][: 2 - self.tables.is_single]:
            rows, owners = groups.across(first, second, most)
            evidence = self._evidence(rows - self.tables.offsets).clip(_WEAKEST, _STRONGEST)
            sums += np.bincount(owners, evidence, len(ends))
            counts += np.bincount(owners, minlength=len(ends))
        means = np.divide(sums, counts, out=np.full(len(ends), np.nan), where=counts > 0)
        return self._pooled(means, (1 / groups.totals[ends]).mean(axis=1))

    def _pooled(self, means: Array, spread: Array | float) -> Array:
        """A mean of evidence says more than one pair does, as the rows' own noise averages out."""
        even = max(self.crowd_odds, -np.log(max(self.tables.sizes)))
        return (means + even) / (_SHARED + (1 - _SHARED) * spread) - even

    def _shared(self, groups: Groups, ends: Array, evidence: Array) -> Array:
        """The links' probabilities, given that they compete. The prior is fitted meanwhile.

        If A has joined B, its odds with C change by a factor, its *room* for both. With P the
        product of 1 + room x odds over A's other links, a link's odds are multiplied by
        P / (1 + (P - 1) / room): by 1 if A is free, and by the room if it is surely taken.
        """
        sizes, prior, n_groups = groups.sizes, self.prior, len(groups.sizes)
        # A group's room is judged by its two best links: are those one thing too?
        places, (best, next_best) = _places(ends, evidence), np.zeros((2, n_groups), np.int64)
        next_evidence, is_second = np.full(n_groups, -np.inf), places == 1
        best[ends[places == 0]] = ends[:, ::-1][places == 0]
        next_best[ends[is_second]] = ends[:, ::-1][is_second]
        next_evidence[ends[is_second]] = evidence[np.nonzero(is_second)[0]]
        torn = np.flatnonzero(next_evidence > -np.inf)
        best, next_best = best[torn], next_best[torn]
        mutual = self._between(groups, np.column_stack([best, next_best]))
        share = groups.totals[best] / (groups.totals[best] + groups.totals[torn])
        change = np.nan_to_num(share * (mutual - next_evidence[torn]), neginf=-np.inf)
        mutual = np.nan_to_num(mutual, nan=-np.inf, neginf=-np.inf)
        floors = np.where(self._are_crowded(groups), self.crowd_odds, -np.inf)

        def joining(first: Array, second: Array, more: Array | int = 0) -> Callable[[], Array]:
            floor = np.minimum(floors[first], floors[second])
            return prior.joining(sizes[first] + more, sizes[second], floor)

        alone, as_well = joining(torn, next_best), joining(torn, next_best, sizes[best])
        rivals, linked = joining(best, next_best), joining(*ends.T)
        own, other = ends.T.ravel(), ends.T[::-1].ravel()
        room, factors, chances = np.ones(n_groups), np.ones(ends.T.shape), np.zeros(len(ends))
        # Until it is merged, a further partner counts towards the sizes only on strong evidence.
        # Otherwise a product's variants, say, would raise the prior that admits them.
        is_first = (places.T.ravel() == 0) & (groups.totals[own] == 1)
        is_counted = is_first | (np.tile(evidence, 2) >= self.strong)
        for _ in range(_MOST_STEPS):
            room[torn] = np.exp((change + as_well() - alone()).clip(-2 * _MOST_LOG_ODDS, 0))
            room[torn] = np.maximum(room[torn], special.expit(mutual + rivals()))
            odds = np.exp(np.minimum(evidence + linked(), _MOST_LOG_ODDS))
            offered = (odds * factors[::-1]).ravel()
            pulls = np.log1p(room[own] * offered)
            totals = np.bincount(own, pulls, n_groups)
            rest = np.maximum(totals[own] - pulls, 0)
            found = room[own] / (room[own] * np.exp(-rest) - np.expm1(-rest))
            factors = np.sqrt(factors * found.reshape(2, -1))  # damped
            odds *= factors[0] * factors[1]
            earlier, chances = chances, odds / (1 + odds)
            both = np.tile(chances, 2) * is_counted
            gains = [np.bincount(own, both * side[other], n_groups) for side in sizes.T]
            any_link = -np.expm1(-totals)
            prior.refit(
                sizes, any_link / (any_link + room * np.exp(-totals)), np.column_stack(gains)
            )
            if abs(chances - earlier).max(initial=0) < _TOLERANCE:
                break
        return chances

    def _merge(self, links: Links, least: float) -> bool:
        """Merge some likely links that have no bearing on one another. Say if there was any."""
        # In a crowd no one pair can be sure. Its rows are judged later, by the whole of it.
        groups = links.groups
        is_crowded = self._are_crowded(groups)[links.ends].all(axis=1)
        is_likely = links.chances >= np.where(is_crowded, min(least, 0.5), least)
        ends, evidence, chances = (part[is_likely] for part in links[1:])
        if not len(ends):
            return False
        best, totals = np.full(len(groups.totals), -np.inf), groups.totals[ends]
        np.maximum.at(best, ends.ravel(), evidence.repeat(2))
        # Any number of small groups may join a large one at once, unless a verdict binds them.
        is_bound = np.isin(groups.labels, self.labels[self.apart])
        is_joining = (_places(ends, evidence) == 0) & (2 * totals <= totals[:, ::-1])
        is_joining &= ~is_bound[ends]
        is_chosen, is_taken = is_joining.any(axis=1), np.zeros(len(best), bool)
        is_taken[ends[is_joining]] = True
        # The others pair off.
        waiting = np.flatnonzero(evidence >= best[ends].max(axis=1) - _LAG)
        for _ in range(_RIVALS):
            waiting = waiting[~is_taken[ends[waiting]].any(axis=1)]
            mutual = waiting[_places(ends[waiting], evidence[waiting]).max(axis=1) == 0]
            is_chosen[mutual] = is_taken[ends[mutual]] = True
        is_smaller = (totals <= totals[:, ::-1]) & is_chosen[:, None]
        confidence = np.ones(len(best))
        np.minimum.at(confidence, ends[is_smaller], chances[np.nonzero(is_smaller)[0]])
        self.confidence[groups.rows] = np.minimum(
            self.confidence[groups.rows], confidence.repeat(groups.totals)
        )
        self._join(groups.labels[ends[is_chosen]])
        return True

    def _join(self, ends: Array) -> None:
        """Make one group of each two, which are given by their labels."""
        if not len(ends):
            return
        labels, places = np.unique(ends, return_inverse=True)
        joined = linked_groups(places.reshape(-1, 2), len(labels))
        renamed, is_changed = np.arange(len(self.labels)), np.zeros(len(self.labels), bool)
        renamed[labels] = labels[np.unique(joined, return_index=True)[1]][joined]
        self.labels, is_changed[labels], self._has_searched[labels] = renamed[self.labels], 1, 0
        numbers, evidence = self._weighed
        lasts = ~is_changed[self._pairs(numbers)].any(axis=1)
        self._weighed = numbers[lasts], evidence[lasts]


def _ranges(counts: Array) -> tuple[Array, Array]:
    """Each position i repeated counts[i] times, and beside it 0, 1 and so on."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _places(ends: Array, merits: Array) -> Array:
    """(m, 2): each link's place among those of either end, from 0 for the greatest merit."""
    order = np.argsort(-merits, kind="stable")
    listed = ends[order].ravel()
    by_end, places = np.argsort(listed, kind="stable"), np.empty(ends.shape, np.int64)
    places[order[by_end // 2], by_end % 2] = _ranges(np.bincount(listed))[1]
    return places


def _looked_up(keys: Array, values: Array, wanted: Array) -> Array:
    """The values of some of the rising keys, and NaN for others."""
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[places] == wanted, np.append(values, 0)[places], np.nan)
