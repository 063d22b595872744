"""Extremely randomized trees (Geurts et al., 2006), which find steps and codes that kernels blur.

The first few trees read every column. Each later one draws some columns by what those gained, so
that it is quick and wastes few splits on noise.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from fastml._core.threads import active_threads
from fastml._model.maps.terms import Forest, Line
from fastml._predict.auto.line import bent, unbent
from fastml._predict.auto.views.view import ViewProblem
from fastml._typing import Array

FIRST_TREES = 8
# Budgets of a tree's time. Its depth is also the length of its ONNX graph.
_MOST_ROWS, _FIRST_ROWS, _COLUMNS_AT_FIRST, _COLUMNS_LATER, _DEEPEST = 12_000, 3000, 32, 16, 32
_ROWS_FOR_THREADS = 500  # a smaller tree is mostly Python, whose threads would wait for each other
_FEWEST_TO_SPLIT = 6  # rows; twice as many lose a quarter of a point on unprepared tables
# Sums of such multiples are exact, so that rounding never decides between two equal splits.
_GRAIN = 2.0**-14


class _Tree(NamedTuple):
    nodes: Any  # scikit-learn's
    columns: Array  # of the problem, in the tree's order
    knee: float | None  # the encoder's, if the tree read the columns unbent


@dataclass
class Grove:
    """The trees of some rows' targets, less the mean and less any `line`."""

    problem: ViewProblem
    rows: Array
    seed: int = 0
    line: Line | None = None

    def __post_init__(self) -> None:
        self.trees: list[_Tree] = []

    def grow(self, n_trees: int) -> "Grove":
        """Add trees until there are so many. The first call's choose the columns of later ones."""
        task, d = self.problem.task, self.problem.X.shape[1]
        gains, is_first = np.full(d, 1e-6), not self.trees
        for nodes, columns, _ in self.trees:
            gains[columns] += nodes.compute_feature_importances()
        Y = task.centred(self.rows)
        if self.line is not None:
            Y -= self.line(self.problem.X[self.rows])
        Y = np.rint(Y / _GRAIN) * _GRAIN
        if task.n_classes == 2:  # one class's share tells the other's, at half the cost
            Y = Y[:, 1:]
        weights = np.ceil(task.capped_weights[self.rows] / _GRAIN - 1e-6).clip(1) * _GRAIN

        def tree(number: int) -> _Tree:
            rng = np.random.default_rng([self.problem.seed, self.seed, number])
            some = np.sort(rng.permutation(len(Y))[: _FIRST_ROWS if is_first else _MOST_ROWS])
            drawn = np.argsort(rng.exponential(size=d) / gains)[
                : None if is_first else _COLUMNS_LATER
            ]
            knee = self.problem.knee if number % 2 else None  # so half can cut up a long tail
            X = unbent(self.problem.X[np.ix_(self.rows[some], drawn)], knee).astype(np.float32, "F")
            model = ExtraTreeRegressor(
                max_depth=_DEEPEST,
                min_samples_split=_FEWEST_TO_SPLIT,
                max_features=min(len(drawn), _COLUMNS_AT_FIRST),
                random_state=int(rng.integers(2**31)),
            )
            own = weights[some] if np.ptp(weights) else None
            with config_context(skip_parameter_validation=True):
                return _Tree(model.fit(X, Y[some], own, check_input=False).tree_, drawn, knee)

        with ThreadPoolExecutor(active_threads()) as pool:
            numbers = range(len(self.trees), n_trees)
            is_shared = active_threads() > 1 and len(Y) >= _ROWS_FOR_THREADS
            self.trees += (pool.map if is_shared else map)(tree, numbers)
        return self

    def __call__(self, X: Array) -> Array:
        """The predictions for some rows, less the mean."""
        return as_forest([self])(X) + (0 if self.line is None else self.line(X))


def as_forest(groves: list[Grove]) -> Forest:
    """The mean of their trees."""
    trees = [tree for grove in groves for tree in grove.trees]
    sizes = [tree.nodes.node_count for tree in trees]
    starts = np.cumsum(sizes) - sizes
    columns = np.concatenate([tree.columns[tree.nodes.feature.clip(0)] for tree in trees])
    thresholds = np.concatenate([bent(tree.nodes.threshold, tree.knee) for tree in trees])
    left = np.concatenate([tree.nodes.children_left for tree in trees])
    right = np.concatenate([tree.nodes.children_right for tree in trees])
    factors = np.array([-1, 1] if groves[0].problem.task.n_classes == 2 else 1) / len(trees)
    values = [
        (nodes.value[nodes.children_left < 0, :, 0] * factors).astype(np.float32)
        for nodes, _, _ in trees
    ]
    splits, leaves = np.flatnonzero(left >= 0), np.flatnonzero(left < 0)
    # A last split, which no row reaches, keeps the arrays from being empty.
    n_splits, numbers = len(splits) + 1, np.empty(len(left), np.int32)
    numbers[splits], numbers[leaves] = np.arange(len(splits)), n_splits + np.arange(len(leaves))
    children = numbers[(np.column_stack([left, right]) + starts.repeat(sizes)[:, None])[splits]]
    rounded = thresholds[splits].astype(np.float32)  # downwards, which moves no float32 cell across
    rounded = np.where(rounded > thresholds[splits], np.nextafter(rounded, -np.inf), rounded)
    return Forest(
        numbers[starts],
        np.append(columns[splits], 0).astype(np.int32),
        np.append(rounded, np.float32(0)),
        np.vstack([children, [n_splits] * 2]).astype(np.int32),
        np.vstack(values),
    )
