"""Ridge regression on the columns, which follows a trend or a long tail as no kernel does."""

import numpy as np

from fastml._model.maps.terms import Line, stretches
from fastml._predict.auto.views.view import ViewProblem
from fastml._tasks.splits import Split
from fastml._typing import Array

# In rows' worth, the strongest first.
_PENALTIES = 10.0 ** np.arange(3, -7.1, -0.5)
_MOST_CELLS = 2**20  # a line gains little from more
_REACH = 1.0  # beyond a column's range, in ranges: a query's stray cell must not go on for ever
_FARTHEST = 1e6  # knees; float32 cannot tell farther cells apart once they are bent


def fit_lines(problem: ViewProblem, rows: Array, knee: float | None) -> list[Line]:
    """The fit to some rows' targets, less the mean, under each penalty."""
    task = problem.task
    rows = rows[: max(_MOST_CELLS // problem.X.shape[1], 1)]
    X, weights = unbent(problem.X[rows], knee), task.capped_weights[rows]
    lows, highs = X.min(axis=0), X.max(axis=0)
    reach = _REACH * (highs - lows)
    reach[list(problem.levelled)] = 0
    lows, highs = bent(lows - reach, knee), bent(highs + reach, knee)
    Y, shares = task.centred(rows), weights / weights.sum()
    centre, mean = shares @ X, shares @ Y
    X -= centre
    units = np.sqrt(shares @ X**2).clip(1)  # a long tail must not escape the penalty
    X *= np.sqrt(weights)[:, None] / units
    squares, axes = np.linalg.eigh(X.T @ X)
    along = axes.T @ (X.T @ (np.sqrt(weights)[:, None] * (Y - mean)))
    paths = (axes / units[:, None]) @ (along / (squares.clip(0) + _PENALTIES[:, None])[:, :, None])
    return [Line(lows, highs, knee, slopes, mean - centre @ slopes) for slopes in paths]


def best_lines(
    problem: ViewProblem, splits: list[Split], knee: float | None
) -> tuple[list[Line], Line]:
    """Under the penalty that held-out rows favour, each split's line, and that of all rows."""
    task, paths, errors = problem.task, [], np.zeros(len(_PENALTIES))
    for fitted, held, _ in splits:
        lines = fit_lines(problem, fitted, knee)
        X = problem.X[held].clip(lines[0].lows, lines[0].highs)
        X *= stretches(X, knee)
        guesses = np.array([X @ line.slopes + line.intercepts for line in lines])
        truth = task.centred(held)
        errors += ((guesses - truth) ** 2).sum(axis=2) @ task.capped_weights[held]
        paths.append(lines)
    best = int(errors.argmin())
    return [path[best] for path in paths], fit_lines(problem, np.arange(len(task)), knee)[best]


def unbent(X: Array, knee: float | None) -> Array:
    """Encoded cells as they were before the knee, in float64."""
    farthest = bent(np.array(_FARTHEST * (knee or np.inf)), knee)
    X = X.astype(np.float64).clip(-farthest, farthest)
    return X * stretches(X, knee)


def bent(values: Array, knee: float | None) -> Array:
    """The inverse of `unbent`."""
    if knee is None:
        return values
    return np.sign(values) * np.minimum(abs(values), 2 * knee - knee**2 / abs(values).clip(knee))
