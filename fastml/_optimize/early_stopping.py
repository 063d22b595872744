"""Choosing how long to descend, by the neighbours of rows that the descent does not see."""

from collections.abc import Callable
from dataclasses import replace

from fastml._optimize.held_out import (
    Best,
    Judge,
    Scores,
    Split,
    choose,
    folds,
    mean_and_error,
    pooled,
    split_off,
)
from fastml._optimize.solvers import Lazy, Stopping
from fastml._typing import Array, Rows

_PATIENCE = 8  # iterations

# Fits the listed rows under a rule. The rule's monitor must be given all rows, embedded.
Rehearsal = Callable[[Array, Stopping], object]


def _scores_by_iteration(
    rehearse: Rehearsal, plain: Rows, codes: Array, split: Split, stopping: Stopping
) -> list[Scores]:
    judge = Judge(codes, split)
    scores = [judge(plain)]
    best = Best(scores[0], _PATIENCE)

    def monitor(iteration: int, value: float, embedded: Lazy) -> bool:
        scores.append(judge(embedded()))
        return best.offer(scores[-1], iteration)

    rehearse(split.fitted, replace(stopping, monitor=monitor))
    return scores


def best_iteration(
    rehearse: Rehearsal, plain: Rows, codes: Array, stopping: Stopping, seed: int
) -> int:
    """The iteration at which rehearsals did best; 0 unless they clearly beat the `plain` rows."""
    runs = [
        _scores_by_iteration(rehearse, plain, codes, split, stopping)
        for split in folds(codes, seed)
    ]
    longest = max(map(len, runs), default=0)
    by_iteration = [pooled([run[min(at, len(run) - 1)] for run in runs]) for at in range(longest)]
    return choose(by_iteration) if runs else 0


def accuracy_lost(embedded: Rows, plain: Rows, codes: Array) -> float:
    """How far some training rows' neighbours fall short of the plain ones; 0 if within chance.

    The fit has seen these rows, so this reveals a metric that collapses, not one that memorizes.
    """
    if (split := split_off(codes, seed=0)) is None:
        return 0.0
    judge = Judge(codes, split)
    before, after = judge(plain), judge(embedded)
    loss, error = mean_and_error(before.right - after.right, before.weights)
    return loss if loss > 3 * error else 0.0
