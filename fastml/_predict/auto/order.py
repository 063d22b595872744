"""A column that puts the rows in order, and the model for rows beyond its range.

Inside its range, a date, a year or a counter may tell much that it cannot tell of later rows. Only
a forward split, which fits the earlier rows and holds out the last, shows what carries over.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._columns import identifiers
from fastml._columns.blocks import Dates, Numbers
from fastml._columns.reader import TableReader
from fastml._model.maps.columns import ColumnEncoder
from fastml._model.maps.estimate import LaterEstimate
from fastml._predict.auto.blend import BlendFitter
from fastml._predict.auto.forest import FIRST_TREES
from fastml._predict.auto.ridge import ROUGH
from fastml._predict.auto.views import feature_machine
from fastml._predict.auto.views.feature_machine import MOST_OUTPUTS
from fastml._predict.auto.views.view import ViewProblem
from fastml._tasks.selection import Scores, select
from fastml._tasks.splits import Split, forward_splits
from fastml._typing import Array, Rows

WITHOUT, _BY_CYCLES = "without it", "by its calendar alone"
_AT_LAST_LEVEL, _BY_TREND = "as the nearest known ones", "by its trend"
_PROBES = 40  # rows, which clear nearly every column
_FEWEST_YEARS, _FEWEST_STEPS = 4, 8  # distinct values; fewer are kinds of row, and no clock
_IN_STEP = 0.95  # the correlation of two columns that tell one time
_PERIODS = 8  # of the later rows. Those of one period err together, and so count as one.
_TREES, _ANCHORS = 24, 3000  # a second model gets about half of the first one's time
_LEAST_IMPORTANCE = 0.01  # under which the first model may serve later rows too
_SURE = 0.99  # that the other columns tell something
_FADE = 0.01  # of the range: what held yesterday mostly holds today


class Order(NamedTuple):
    """Columns of a table's matrix: the one that orders the rows, and those that go with it."""

    name: Any
    column: int
    ends: Array  # its least and greatest value
    clocks: Array  # it, and any that are in step with it
    cycles: Array  # their weekdays and the like
    learned: Array  # what was learned of particular days, which has seen later rows' targets
    is_date: bool
    is_row_number: bool  # with no gaps, so that no new row lies between two known ones


def find_order(X: Rows, reader: TableReader, names: Sequence[Any]) -> Order | None:
    """Of several, one that rises with the rows comes first, then a date, and then the latest."""
    if sparse.issparse(X) or not (found := sorted(_clocks(X, reader, names), reverse=True)):
        return None
    (_, is_date, _, column), others = found[0], np.array([each[-1] for each in found])
    filled = np.where(np.isnan(X[:, others]), [each[2] for each in found], X[:, others])
    filled = filled / np.abs(filled).max(axis=0)
    clocks = others[np.abs(np.atleast_2d(np.corrcoef(filled.T))[0]) > _IN_STEP]
    sources, cycles, learned = reader.sources, list[int](), list[int]()
    for clock in clocks:
        block, own = reader.block(sources[clock]), np.flatnonzero(sources == sources[clock])
        cycles.extend(own[1 : len(own) - block.n_learned])
        learned.extend(own[len(own) - block.n_learned :])
    name, values = names[sources[column]], X[:, column]
    is_gapless = X.shape[1] > 1 and bool((np.diff(np.sort(values)) == 1).all())
    is_row_number = is_gapless and not is_date and identifiers.counts_rows(name, values)
    parts = clocks, np.array(cycles, int), np.array(learned, int)
    ends = np.array([np.nanmin(values), np.nanmax(values)], np.float64)
    return Order(name, column, ends, *parts, is_date, is_row_number)


def _clocks(
    X: Array, reader: TableReader, names: Sequence[Any]
) -> Iterator[tuple[bool, bool, float, int]]:
    """Each column that may order the rows, as (rises, is a date, median, position)."""
    some, sources = X[:: 1 + len(X) // _PROBES], reader.sources
    are_distinct = (np.diff(np.sort(some, axis=0), axis=0) != 0).all(axis=0)
    are_years = ~((some < identifiers.YEARS[0]) | (some > identifiers.YEARS[1])).any(axis=0)
    is_suspect = (are_distinct | are_years) & ~(some % 1 > 0).any(axis=0)
    is_suspect |= (some[1:] >= some[:-1]).all(axis=0) & (some[-1] > some[0])
    dates = [block.position for block in reader.blocks if isinstance(block, Dates)]
    is_suspect[sources.searchsorted(dates)] = True
    for at in np.flatnonzero(is_suspect).tolist():
        block, values = reader.block(sources[at]), X[:, at][~np.isnan(X[:, at])]
        if not isinstance(block, Numbers | Dates) or sources.searchsorted(sources[at]) != at:
            continue
        if len(distinct := np.unique(values)) < _FEWEST_YEARS:
            continue
        rises = len(distinct) >= _FEWEST_STEPS and bool((values[1:] >= values[:-1]).all())
        is_date = isinstance(block, Dates) or identifiers.are_years(distinct)
        if rises or is_date or identifiers.counts_in_steps(names[sources[at]], values):
            yield rises, is_date, float(np.median(values)), at


class Later(NamedTuple):
    """How later rows are predicted, and how the held-out ones fared."""

    order: Order
    splits: list[Split]
    estimate: LaterEstimate | None  # None if the model of all rows serves
    scores: Scores
    rows: Array  # the held-out examples
    predictions: Array  # for those, from the earlier rows
    may_vote: bool = True  # a later row's neighbours are the last rows, and may mislead it


@dataclass
class ForwardTrial:
    """Whether later rows are best predicted without the order, by its cycles, or by all of it."""

    problem: ViewProblem  # with the forward split, unless it `is_sorted`
    sources: Array  # the matrix's column behind each of the problem's
    order: Order
    column: int  # the order's, in the problem
    # Rows that were sorted by their target and then numbered have no future to learn from.
    is_sorted: bool

    @classmethod
    def of(cls, problem: ViewProblem, encoder: Any, order: Order | None) -> "ForwardTrial | None":
        """None unless there is an order, a target to predict, and no `cv` of the user's.

        It keeps the `problem`'s own line from following the order beyond its range.
        """
        task = problem.task.known_targets
        if order is None or task is None or task.given_splits or task.n_outputs > MOST_OUTPUTS:
            return None
        if not (isinstance(encoder, ColumnEncoder) and problem.splits()):
            return None
        column = int(encoder.numbers.searchsorted(order.column))
        if not (splits := forward_splits(times := problem.X[:, column])):
            return None
        is_sorted = not order.is_date and identifiers.sorts(times, task.compact_matrix())
        task = task if is_sorted else replace(task, given_splits=splits)
        problem.levelled = np.flatnonzero(np.isin(encoder.sources, order.clocks)).tolist()
        forward = ViewProblem(problem.X, task, problem.seed, knee=problem.knee)
        return cls(forward, encoder.sources, order, column, is_sorted)

    @cached_property
    def choice(self) -> str:
        """The least use of the order that no other clearly beats."""

        def score(how: str) -> Scores:
            fitter = self._fitter(how, FIRST_TREES)
            terms = fitter.terms([])[: int(not fitter.is_table)]
            return self._scores(fitter.trial_guesses(terms), fitter.tried)

        if self.is_sorted:
            return WITHOUT
        cycles = [_BY_CYCLES] * bool(len(self.order.cycles))
        trend = [_BY_TREND] * (not self.problem.task.n_classes)  # which takes a line
        return select([WITHOUT, *cycles, _AT_LAST_LEVEL, *trend], score).winner

    def later(self, importances: Array) -> Later:
        """How to predict later rows, given each column's share in the model of all rows."""
        order, times = self.order, self.problem.X[:, self.column]
        importance = importances[np.r_[order.clocks, order.cycles, order.learned]].sum()
        is_large = len(times) > _ANCHORS  # so that the first model has the more anchors
        if importance < _LEAST_IMPORTANCE or (is_large and self.choice == _AT_LAST_LEVEL):
            fitter = self._fitter(_AT_LAST_LEVEL, FIRST_TREES)
            guesses = fitter.trial_guesses(fitter.terms([])[:1])
            scores = self._scores(guesses, fitter.tried)
            return Later(order, fitter.splits, None, scores, fitter.tried, guesses)
        fitter, machine = self._fitter(self.choice, _TREES), feature_machine.CANDIDATE
        views = list(machine.views(fitter.problem)) if machine.suits(fitter.problem) else []
        terms = [term for term in fitter.terms(views) if term.kernel == ROUGH]
        blend, rows = fitter.fit(terms), fitter.held
        guesses = blend.of(rows)
        found = Later(order, fitter.splits, None, self._scores(guesses, rows), rows, guesses)
        if self.is_sorted and not found.scores.beats(self.problem.task.baseline(rows), _SURE):
            return found  # the order is all that tells the target
        ends = np.array([times.min(), times.max()], np.float64)
        fade = float(np.ptp(ends)) * (1 / len(times) if self.is_sorted else _FADE)
        kept = 1.0 * self._kept(self.choice)
        estimate = LaterEstimate(self.column, ends, fade, kept, blend.map)
        return found._replace(estimate=estimate, may_vote=self.choice == _AT_LAST_LEVEL)

    def _kept(self, how: str) -> Array:
        clocks, cycles, learned = self.order.clocks, self.order.cycles, self.order.learned
        dropped = {WITHOUT: [clocks, cycles], _BY_CYCLES: [clocks]}.get(how, [])
        return ~np.isin(self.sources, np.concatenate([learned, *dropped]))

    def _fitter(self, how: str, n_trees: int) -> BlendFitter:
        whole = self.problem
        own = ViewProblem(whole.X * self._kept(how), whole.task, whole.seed, knee=whole.knee)
        if how == _AT_LAST_LEVEL:
            own.levelled = np.flatnonzero(np.isin(self.sources, self.order.clocks)).tolist()
        return BlendFitter(own, _ANCHORS, n_trees)

    def _scores(self, predictions: Array, rows: Array) -> Scores:
        """Each split is judged apart, or R² would take credit for the drift between them."""
        task, times = self.problem.task, self.problem.X[rows, self.column]
        if self.is_sorted:
            return task.judge(predictions, rows)
        masks = filter(np.any, (np.isin(rows, split.held) for split in task.given_splits))
        parts = [(task.judge(predictions[own], rows[own]), times[own]) for own in masks]
        scores = Scores.joined(each for each, _ in parts)
        ranks = np.argsort(np.argsort(np.concatenate([own for _, own in parts]), kind="stable"))
        return scores._replace(groups=ranks * _PERIODS // len(rows))
