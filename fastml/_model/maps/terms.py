"""The terms of an estimate that need no anchors: a line, and a forest."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from fastml._core.forest import leaf_sums
from fastml._core.threads import active_threads
from fastml._model.stored import Shape, Stored, expect
from fastml._numerics.parameters import ABOVE_ZERO
from fastml._numerics.products import embed
from fastml._typing import Array, Rows


class Term(Stored):
    """A function from encoded rows to sums (n, t)."""

    @property
    def n_outputs(self) -> int:
        """The sums of a row."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """About how many numbers it holds for a row while it works."""
        raise NotImplementedError

    def __call__(self, X: Rows) -> Array:
        """The sums."""
        raise NotImplementedError

    def scaled(self, factors: Array) -> Self:
        """The term with each sum times its factor."""
        raise NotImplementedError

    def jacobians(self, X: Rows) -> Array:
        """The sums' derivatives (n, t, d)."""
        raise NotImplementedError


def stretches(X: Array, knee: float | None) -> Array:
    """The factors that undo a `ColumnEncoder`'s knee: z = x / (1 - (|x| / knee - 1)^2) past it."""
    if knee is None:
        return np.ones(1)
    excess = np.maximum(np.abs(X) / knee - 1, 0)
    return 1 / (1 - excess * excess)


@dataclass(eq=False)
class Line(Term, tag="line", fields=("lows", "highs", "knee", "slopes", "intercepts")):
    """A linear function of the clipped columns; with a `knee`, as they were before it bent them."""

    lows: Annotated[Array, Shape("d")]
    highs: Annotated[Array, Shape("d")]
    knee: Annotated[float | None, ABOVE_ZERO]
    slopes: Annotated[Array, Shape("d", "t")]
    intercepts: Annotated[Array, Shape("t")]

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    @property
    def width(self) -> int:
        return len(self.slopes)

    def __call__(self, X: Rows) -> Array:
        inside = np.minimum(np.maximum(X, self.lows), self.highs)
        return embed(inside * stretches(inside, self.knee), self.slopes) + self.intercepts

    def scaled(self, factors: Array) -> Self:
        return replace(self, slopes=self.slopes * factors, intercepts=self.intercepts * factors)

    def jacobians(self, X: Rows) -> Array:
        rates = 1.0 * ((self.lows <= X) & (self.highs > X))
        if self.knee is not None:
            rates /= np.minimum(2 - np.abs(X.clip(self.lows, self.highs)) / self.knee, 1) ** 2
        return rates[:, None] * self.slopes.T

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if self.knee is not None and np.abs([self.lows, self.highs]).max() >= 2 * self.knee:
            raise ValueError("its line has a wrong range")


@dataclass(eq=False)
class Forest(Term, tag="forest", fields=("roots", "columns", "thresholds", "children", "values")):
    """The sum, over some trees, of the values of the leaf that a row reaches.

    The splits of all trees are numbered first, and then the leaves. From a split, a row goes to
    the second child if its cell, in float32, is above the threshold.
    """

    roots: Array
    columns: Annotated[Array, Shape("s", below="d")]
    thresholds: Annotated[Array, Shape("s")]
    children: Array
    values: Annotated[Array, Shape(None, None)]

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1]

    @property
    def width(self) -> int:
        return self.n_outputs

    def __call__(self, X: Rows) -> Array:
        trees = self.roots, self.columns, self.thresholds, self.children, self.values
        return leaf_sums(np.ascontiguousarray(X, np.float32), *trees, active_threads())

    def scaled(self, factors: Array) -> Self:
        return replace(self, values=(self.values * factors).astype(np.float32))

    def jacobians(self, X: Rows) -> Array:
        return np.zeros((X.shape[0], self.n_outputs, X.shape[1]))

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        n_splits = len(self.columns)
        n_nodes = n_splits + len(self.values)
        expect("roots", self.roots, None, indices_below=n_nodes)
        expect("children", self.children, n_splits, 2, indices_below=n_nodes)
        parts = self.roots, self.columns, self.children, self.thresholds, self.values
        has_types = [part.dtype for part in parts] == [np.int32] * 3 + [np.float32] * 2
        if not (has_types and (self.children.min(axis=1) > np.arange(n_splits)).all()):
            raise ValueError("its forest is not one that a fit leaves")
