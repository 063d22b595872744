"""Choosing the contrastive penalty, and when to stop, on held-out rows or classes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from fastml._methods.contrastive.matches import Matches, Partners
from fastml._methods.contrastive.problem import ContrastiveProblem, ContrastiveSettings
from fastml._methods.contrastive.wide import Sketch
from fastml._methods.linear.principal import Principal
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.scaling import stacked
from fastml._tasks.selection import Scores, penalty_path, select
from fastml._tasks.splits import Split
from fastml._tasks.task import Placement, cross_score
from fastml._typing import Array, Rows

# A setting and each split's A, or None for the plain metric.
Candidate: TypeAlias = tuple[float | None, Sequence[Array | None]]

USUAL_PENALTY = {"rows": 3.0, "classes": 30.0}  # for a stream, which holds nothing out
_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3)  # half a decade apart
_MOST_QUERIES = 20_000  # more would slow the choice, and not change it


class PenaltySearch:
    """Fits to what a few splits let them see, judged by the rest."""

    def __init__(
        self,
        X: Rows,
        matches: Matches,
        others: list[Rows],
        settings: ContrastiveSettings,
        generalize: str,
    ) -> None:
        """`others` holds any more rows that a search must pass over."""
        if len(matches) > _MOST_QUERIES:
            rows, matches = matches.sample(_MOST_QUERIES, np.random.default_rng(settings.seed))
            X = X[rows]
        self.X, self.normalize = stacked([X, *others]) if others else X, settings.normalize
        is_pairs = isinstance(matches, Partners)
        self.sketch = Sketch.of(self.X, settings.n_components) if is_pairs else None
        self.task, self.problems = matches.task(self.X, generalize), []
        self.splits = self.task.splits(settings.seed)
        for split in self.splits:
            rows, seen = matches.side(split)
            self.problems.append(
                ContrastiveProblem.of(settings.frame(X[rows]), X[rows], seen, settings)
            )

    def _points(self, frame: Principal, A: Array | None) -> Array:
        """Under what a fit would keep. Without A, that is the plain metric."""
        if self.sketch is not None:
            return self.sketch.points(self.X, frame, A, self.normalize)
        if A is None:
            frame, A = frame.for_plain_metric(self.normalize), frame.origin
        return frame.to_trial_map(A, self.normalize).transform(self.X)

    def _place(self, split: Split, problem: ContrastiveProblem, A: Array | None) -> Placement:
        return Placement(split, self._points(problem.frame, A))

    def _score(self, candidate: Candidate) -> Scores:
        return cross_score(self._place, self.task, self.splits, self.problems, candidate[1])

    def _best(self, path: Iterator[Candidate]) -> float | None:
        """The setting whose points the selector takes, or None for the plain metric."""
        if not self.problems:
            return None
        plain: Candidate = None, [None] * len(self.splits)
        tried = chain([plain], path)
        return select(tried, self._score, patience=2, confidence=self.task.confidence).winner[0]

    def penalty(self) -> float:
        """The best of brief fits at falling penalties, each from the last; infinite for none."""
        if not self.problems:
            return math.inf
        penalties = np.round(np.multiply(_PENALTIES, self.problems[0].frame.compression), 1)
        solvers = [partial(_solve_briefly, problem) for problem in self.problems]
        path = penalty_path(penalties, solvers, [problem.origin for problem in self.problems])
        return float(self._best(path) or math.inf)

    def iterations(self, penalty: float, stopping: Stopping) -> int:
        """The best of 1, 2, 4 and so on, or 0. Adam's rates depend on it, so each is a new fit."""

        def budgets() -> Iterator[tuple[float, list[Array]]]:
            for power in range(int(stopping.max_iter).bit_length() + 1):
                budget = Stopping(min(2**power, stopping.max_iter), stopping.tol)
                fits = [replace(p, penalty=penalty).solve(p.origin, budget) for p in self.problems]
                yield budget.max_iter, [fit.point for fit in fits]
                if all(fit.status == "converged" for fit in fits):
                    return

        return int(self._best(budgets()) or 0)


def _solve_briefly(problem: ContrastiveProblem, penalty: float, start: Array) -> Array:
    return replace(problem, penalty=penalty).solve_briefly(start)
