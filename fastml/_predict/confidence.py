"""What held-out rows say of a query: how unusual it is, and how far off its prediction may be."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from fastml._columns.blocks import Projected
from fastml._columns.reader import TableReader
from fastml._model.stored import Reads, Shape, Stored
from fastml._numerics.checks import is_count
from fastml._numerics.parameters import NON_NEGATIVE, number
from fastml._numerics.scaling import dense
from fastml._predict.calibration import HeldOut
from fastml._predict.rows import RowBatch
from fastml._predict.votes import Vote
from fastml._tasks.splits import MOST_HELD
from fastml._tasks.voting import Neighbors
from fastml._typing import Array, Rows

N_WITNESSES = 16  # neighbours, whose disagreement is steady enough and still the query's own
# Of an interval's width, the share that follows the neighbours' disagreement.
_LOCAL_SHARES = (0.15, 0.4, 0.65, 0.9)
_USUAL_COVERAGES = np.array([0.8, 0.9, 0.95])
_ROWS_FOR_SCALE = 1000  # whose mean gap is steady to about a percent
_TAIL = 0.02  # of a column's values at each end, so that a few outliers do not set its range
_CELLS_FOR_RANGES, _FEWEST_FOR_RANGES = 2**18, 200


class Judges(NamedTuple):
    """Some of the held-out rows. A held-out example may stand for several copies."""

    rows: Array
    places: Array  # of their examples, among the held ones
    weights: Array

    @classmethod
    def of(cls, held: HeldOut, batch: RowBatch) -> Self:
        """As many as are worth asking."""
        assert batch.examples is not None
        place = np.full(len(held.task) + 1, -1)  # the last is for rows with no example
        place[held.rows] = np.arange(len(held.rows))
        rows = np.flatnonzero(place[batch.examples] >= 0)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_HELD])
        return cls(rows, place[batch.examples[rows]], batch.row_weights[rows])

    @classmethod
    def of_later(cls, held: HeldOut, batch: RowBatch) -> Self:
        """One row for each example that a forward split held out."""
        assert held.later is not None
        rows = _origins(held, batch)[held.later.rows]
        return cls(rows, np.arange(len(rows)), held.task.weights[held.later.rows])

    def ranked(self, scores: Array) -> Array:
        """Their scores in rising order, each repeated as often as its weight deserves."""
        order = np.argsort(scores, kind="stable")
        shares = np.cumsum(self.weights[order]) / self.weights.sum()
        return scores[order][shares.searchsorted((np.arange(len(order)) + 0.5) / len(order))]


@dataclass(eq=False)
class Intervals(Stored, tag="intervals", fields=("scores", "local_shares", "usual_spreads")):
    """Conformal bounds: a prediction, give or take a quantile of the `scores` times a scale.

    The scale is local_share x the neighbours' spread + (1 - local_share) x the usual spread, and a
    score is a held-out row's error over its scale.
    """

    scores: Annotated[Array, Shape("n", "d")]
    local_shares: Annotated[Array, Shape("d")]
    usual_spreads: Annotated[Array, Shape("d")]

    @classmethod
    def of(cls, held: HeldOut, judges: Judges, batch: RowBatch, vote: Vote, k: int) -> Self:
        """From a regressor's held-out rows. Each output gets the scale that narrows it most."""
        assert held.units is not None and batch.groups is not None
        shift, unit, _ = held.units
        depth = min(vote.depth(k), len(held.task) - 1)
        # Where copies are held out apart, a new one would land right on the others.
        groups = batch.groups[_origins(held, batch)]
        n_apart = min(np.bincount(groups).max(), N_WITNESSES)
        near = held.task.neighbors(held.placements, max(depth, N_WITNESSES * n_apart))
        distances = np.where(groups[near.rows] == groups[held.rows, None], 0, near.distances)
        near = near._replace(distances=distances, targets=shift + unit * near.targets)
        near = near.picked(np.argsort(distances, axis=1, kind="stable"))
        voters = Neighbors(*(part[:, :depth] for part in near))
        guesses = vote(voters, held.estimates, k, np.ones((1, depth), bool), None)
        spreads = _spreads(_one_of_each(near, groups), guesses)[judges.places]
        errors = np.abs(batch.targets[judges.rows] - guesses[judges.places])
        usual = np.maximum(spreads.mean(axis=0), 1e-12 * unit)
        at = (_USUAL_COVERAGES * len(errors)).astype(int)
        scores, widths = [], []
        for share in _LOCAL_SHARES:
            scales = share * spreads + (1 - share) * usual
            scores.append(np.apply_along_axis(judges.ranked, 0, errors / scales))
            widths.append(scores[-1][at].sum(axis=0) * scales.mean(axis=0))
        best = np.argmin(widths, axis=0)
        chosen = np.take_along_axis(np.array(scores), best[None, None], axis=0)[0]
        return cls(chosen, np.array(_LOCAL_SHARES)[best], usual)

    def half_widths(self, near: Neighbors, predictions: Array, coverage: float) -> Array:
        """For each query and output. Too few held-out rows for the coverage give infinity."""
        local = self.local_shares * _spreads(near, predictions)
        scales = local + (1 - self.local_shares) * self.usual_spreads
        return _conformal_quantile(self.scores, coverage) * scales


def _conformal_quantile(rising: Array, coverage: float) -> Array:
    """For each column, the score that a new row's stays within with this chance."""
    rank = int(np.ceil((len(rising) + 1) * coverage - 1e-9))
    return rising[max(rank - 1, 0)] if rank <= len(rising) else np.full(rising.shape[1], np.inf)


def _one_of_each(near: Neighbors, groups: Array) -> Neighbors:
    """With only the first of each group of copies, which are one voter when a query comes."""
    order = np.argsort(own := groups[near.rows], axis=1, kind="stable")
    is_repeat = np.empty(own.shape, bool)
    rising = np.take_along_axis(own, order, 1)
    np.put_along_axis(is_repeat, order, np.diff(rising, axis=1, prepend=-1) == 0, 1)
    near = near._replace(weights=near.weights * ~is_repeat)
    return near.picked(np.argsort(is_repeat, axis=1, kind="stable")[:, :N_WITNESSES])


def _spreads(near: Neighbors, predictions: Array) -> Array:
    """How far the nearest few rows' targets are from a prediction, on average (n, t)."""
    is_present = (near.weights[:, :N_WITNESSES] > 0)[:, :, None]
    gaps = np.abs(near.targets[:, :N_WITNESSES] - predictions[:, None])
    return (gaps / np.maximum(is_present.sum(axis=1, keepdims=True), 1) * is_present).sum(axis=1)


@dataclass(eq=False)
class Ranges(Stored, tag="ranges", fields=("lows", "highs", "gauged", "usual_gaps")):
    """The usual cells, which a map may hide: it caps a far value, and fills in a missing one.

    Of sparse rows it knows only the greatest size in each, and a row with no value is all missing.
    """

    lows: Annotated[Array, Shape("w")]
    highs: Annotated[Array, Shape("w")]
    # The columns in which missing cells are counted; None for sparse rows.
    gauged: Annotated[Array | None, Shape(None, below="d")]
    usual_gaps: Annotated[float, number(lambda share: 0 <= share <= 1, "from 0 to 1")]

    @classmethod
    def of(cls, rows: Rows, reader: TableReader) -> Self:
        """From some training rows, as the reader gave them."""
        gauged = None if sparse.issparse(rows) else _gauged(reader)
        step = 1 + rows.shape[0] // max(_CELLS_FOR_RANGES // rows.shape[1], _FEWEST_FOR_RANGES)
        values, gaps = _values_and_gaps(rows[::step] if gauged is not None else rows, gauged)
        rising, last = np.sort(values, axis=0), np.maximum((values == values).sum(axis=0) - 1, 0)
        tail = (_TAIL * last).astype(int)
        places = np.array([tail, last - tail, 0 * last, last])
        ends = np.nan_to_num(np.take_along_axis(rising, places, axis=0)).astype(np.float64)
        lows, highs = np.where(ends[0] < ends[1], ends[:2], ends[2:])
        return cls(lows, highs, gauged, float(np.sort(gaps)[-1 - int(_TAIL * len(gaps))]))

    def excess(self, rows: Rows) -> Array:
        """0 for a usual row, and 1 or more for one that is stranger than any distance could say.

        That is a value two ranges beyond its column's, or half of the usual cells missing.
        """
        values, gaps = _values_and_gaps(rows, self.gauged)
        with np.errstate(over="ignore", invalid="ignore"):
            widths = np.where(self.highs > self.lows, self.highs - self.lows, np.inf)
            beyond = np.maximum(values - self.highs, self.lows - values) / widths - 1
        missing = (gaps - self.usual_gaps) / np.maximum(1 - gaps, 1e-9)
        return np.maximum(np.fmax.reduce(beyond, axis=1, initial=0), missing).clip(max=1e9)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if len(self.lows) != (1 if self.gauged is None else n_inputs):
            raise ValueError("its ranges do not match its columns")


def _gauged(reader: TableReader) -> Array:
    """Each input's first column in the matrix, which is NaN if missing unless it is learned."""
    learned = [
        b.position for b in reader.blocks if isinstance(b, Projected) and not b.fixed_categories
    ]
    inputs, firsts = np.unique(reader.sources, return_index=True)
    gauged = firsts[~np.isin(inputs, learned)]
    return gauged if len(gauged) else firsts


def _values_and_gaps(rows: Rows, gauged: Array | None) -> tuple[Array, Array]:
    if gauged is None:
        sizes = dense(abs(sparse.csr_array(rows)).max(axis=1)).reshape(-1, 1)
        return sizes, 1.0 * (sizes[:, 0] == 0)
    rows = dense(rows)
    return rows, np.isnan(rows[:, gauged]).mean(axis=1)


@dataclass(eq=False)
class Novelty(Stored, tag="novelty", fields=("remoteness", "unit", "ranges")):
    """The held-out rows' remoteness: the distance to the nearest row, plus `unit` x any excess."""

    remoteness: Annotated[Array, Shape(None)]
    unit: Annotated[float, NON_NEGATIVE]
    ranges: Ranges | None

    @classmethod
    def of(cls, distances: Array, judges: Judges, ranges: Ranges | None, rows: Rows) -> Self:
        """From the judges' distances, and their `rows` as the ranges read them."""
        blank = cls(distances, float(distances.max()) or 1.0, ranges)
        return replace(blank, remoteness=judges.ranked(blank._remoteness(distances, rows)))

    def _remoteness(self, distances: Array, rows: Rows) -> Array:
        return (
            distances if self.ranges is None else distances + self.unit * self.ranges.excess(rows)
        )

    def __call__(self, distances: Array, rows: Rows) -> Array:
        # Among categories many rows are equally far, and rounding must not rank them.
        remoteness = self._remoteness(distances, rows) * (1 - 1e-6)
        return self.remoteness.searchsorted(remoteness) / len(self.remoteness)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.ranges is not None:
            self.ranges.check(n_inputs)


@dataclass(eq=False)
class LaterRows(Stored, tag="later rows", fields=("column", "ends", "novelty", "errors")):
    """How a forward split's rows fared, for queries beyond the `ends` of the order's column."""

    column: int
    ends: Annotated[Array, Shape(2)]
    novelty: Annotated[Novelty, Reads()]
    errors: Array | None  # of real values: (n, t), rising

    @classmethod
    def of(
        cls, held: HeldOut, judges: Judges, batch: RowBatch, ranges: Ranges | None, rows: Rows
    ) -> Self:
        """From its judges, and their `rows` as the ranges read them."""
        later = held.later
        assert later is not None
        points, distances = batch.points[_origins(held, batch)], np.zeros(len(later.rows))
        for split in later.splits:
            if len(own := np.flatnonzero(np.isin(later.rows, split.held))):
                index = held.placements[0].indexer(points[split.fitted])
                distances[own] = index.query(points[later.rows[own]], 1)[0][:, 0]
        errors = None
        if held.units is not None:
            guesses = held.units.shift + held.units.scale * later.predictions
            errors = np.apply_along_axis(
                judges.ranked, 0, abs(batch.targets[judges.rows] - guesses)
            )
        novelty = Novelty.of(distances, judges, ranges, rows)
        return cls(later.order.column, later.order.ends, novelty, errors)

    def holds(self, rows: Array) -> Array:
        """Whether each of the reader's rows lies beyond the range."""
        return (rows[:, self.column] < self.ends[0]) | (rows[:, self.column] > self.ends[1])

    def half_widths(self, rows: Array, coverage: float) -> Array:
        """For each row and output; 0 inside the range."""
        assert self.errors is not None
        return np.where(self.holds(rows)[:, None], _conformal_quantile(self.errors, coverage), 0)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if not (is_count(self.column, 0) and self.column < n_inputs):
            raise ValueError("its order has a wrong column")


def nearest_distances(held: HeldOut, batch: RowBatch) -> Array:
    """From each held example to the nearest that it may see, on the scale of the batch's points.

    A trial fit has a scale of its own, which shows in the rows that both fits saw.
    """
    distances, trial = held.task.neighbors(held.placements, 1).distances[:, 0], held.placements[0]
    if held.were_seen or not len(trial.split.fitted):  # then there was no trial
        return distances
    seen = trial.split.fitted[:: 1 + len(trial.split.fitted) // _ROWS_FOR_SCALE]
    own, final = (
        trial.indexer(points).query(points, min(2, len(seen)))[0][:, -1].mean()
        for points in (trial.points[seen], batch.points[_origins(held, batch)[seen]])
    )
    return distances * (final / own if own else 1)


def _origins(held: HeldOut, batch: RowBatch) -> Array:
    """One of the batch's rows for each example."""
    assert batch.examples is not None
    origins, rows = np.empty(len(held.task), np.int64), np.flatnonzero(batch.examples >= 0)
    origins[batch.examples[rows]] = rows
    return origins
