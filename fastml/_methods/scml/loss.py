"""SCML's objective as a function of its bases' weights, and its solver."""

from functools import partial

import numpy as np

from fastml._core.edges import hinge
from fastml._core.products import cross_product
from fastml._core.threads import active_threads
from fastml._numerics.optimize.edges import Edges
from fastml._numerics.optimize.solvers import WINDOW, Solution, Steps, lbfgs
from fastml._numerics.products import embed
from fastml._tasks.tuples import Quadruplets
from fastml._typing import Array

_BLURS = 0.5 * 0.2 ** np.arange(10)  # half-widths of the hinge's rounded corner, in margins
_SETTLED = 1e-3  # a window's gain, as a share of the bound's surplus, that ends a blur
_NEGLIGIBLE = 10 ** np.linspace(-1, -8, 8)  # shares of the largest weight


class CompositionLoss:
    """The mean hinge under M = sum_k w_k b_k' b_k, plus sum_k w_k times `beta`.

    The variable is s, with w_k = s_k^2 / (the edges' mean square along b_k). That keeps w
    non-negative without a constraint, and gives every basis the same leverage.
    """

    def __init__(self, X: Array, comparisons: Quadruplets, bases: Array, beta: float) -> None:
        keys = comparisons.indices[:, ::2] * len(X) + comparisons.indices[:, 1::2]
        keys, edge_pairs = np.unique(keys, return_inverse=True)  # triplets share their edges
        self.edge_pairs = edge_pairs.reshape(-1, 2).astype(np.int64, copy=False)
        self.edges = Edges(X, np.column_stack(np.divmod(keys, len(X))))
        self.shares = comparisons.weights / comparisons.weights.sum()
        usage = np.bincount(self.edge_pairs.ravel(), np.repeat(self.shares / 2, 2))
        squares = _quadratic_forms(bases, self.edges.scatter(usage))
        useful = squares > 1e-18 * squares.max()
        self.leverage = np.divide(1, squares, out=np.zeros_like(squares), where=useful)
        self.bases, self.beta = bases * np.sqrt(self.leverage)[:, None], beta
        self.latest = np.empty(0), np.inf

    def weights(self, s: Array) -> Array:
        """The weights w, from the variable."""
        return s * s * self.leverage

    def variable(self, weights: Array) -> Array:
        """The variable s, from the weights."""
        return np.sqrt(weights / np.where(self.leverage > 0, self.leverage, np.inf))

    def map(self, s: Array) -> Array:
        """A of shape (d, d), with A A' = M."""
        scaled = self.bases * s[:, None]
        values, vectors = np.linalg.eigh(cross_product(scaled, scaled, active_threads()))
        return np.ascontiguousarray(vectors * np.sqrt(values.clip(0)))

    def _values(self, s: Array, blur: float = 0.0) -> tuple[float, float, Array]:
        """The objective, its smooth bound, and the bound's slope by each edge's length."""
        lengths = self.edges.squared_lengths(self.map(s))
        penalty = self.beta * self.weights(s).sum()
        mean, bound, slopes = hinge(lengths, self.edge_pairs, self.shares, blur)
        return mean + penalty, bound + penalty, slopes

    def __call__(self, s: Array, blur: float) -> tuple[float, Array]:
        """The smooth bound and its gradient. The objective itself is left in `latest`."""
        value, bound, slopes = self._values(s, blur)
        self.latest = s, value
        by_square = _quadratic_forms(self.bases, self.edges.scatter(slopes))
        return bound, 2 * s * (by_square + self.beta * self.leverage)

    def steps(self, start: Array | None = None) -> Steps:
        """Improving s. By default all bases start alike, with edges a few margins long.

        L-BFGS jams at the hinges' corners, so it descends a smooth bound, which is tightened
        whenever it overstates the objective by more than the last steps gained.
        """
        s = np.sqrt(5 / len(self.bases)) * (self.leverage > 0) if start is None else start
        best = np.inf
        for blur in _BLURS:
            bounds = []
            for point, bound in lbfgs(partial(self, blur=blur), s):
                is_known = np.array_equal(self.latest[0], point)
                s, value = self.latest if is_known else (point, self._values(point)[0])
                if value < best:
                    yield s, (best := value)
                bounds.append(bound)
                enough = _SETTLED * (bound - value)
                if len(bounds) > WINDOW and bounds[-1 - WINDOW] - bound < enough:
                    break

    def pruned(self, solution: Solution) -> Solution:
        """With s at 0 wherever that costs next to nothing: descent alone only nears 0."""
        s, (*earlier, value), status = solution
        for share in _NEGLIGIBLE:
            trial = s * (s * s > share * np.max(s * s))
            if (trial_value := self._values(trial)[0]) <= value * (1 + 1e-6):
                return Solution(trial, [*earlier, trial_value], status)
        return solution


def _quadratic_forms(rows: Array, matrix: Array) -> Array:
    return np.einsum("kd,kd->k", embed(rows, matrix), rows)
