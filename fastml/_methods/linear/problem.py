"""Rows made ready for a descent in the variable A, with Z = values A, and the way back to L."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from fastml._core.lbfgs import inner
from fastml._methods.linear import starts
from fastml._numerics.basis import Basis, by_variance, with_fixed_signs
from fastml._numerics.optimize.solvers import Stopping
from fastml._numerics.scaling import column_moments, scale_columns
from fastml._typing import Array, Rows

_MOST_SKEW = 8  # a column that starts much smaller than the rest is slow to grow


@dataclass
class Penalty:
    """strength |L - L0|^2 / |L0|^2 for the plain metric's L0, as a function of A."""

    origin: Array  # the A of L0
    stretch: Array  # from each row of A to a column of L
    strength: float

    @cached_property
    def stiffness(self) -> Array:
        """The penalty's weight on the squared move of each row of A."""
        plain = self.stretch * self.origin
        return self.strength / (inner(plain, plain) or 1) * self.stretch.ravel() ** 2

    def __call__(self, A: Array) -> tuple[float, Array]:
        gap = A - self.origin
        force = self.stiffness[:, None] * gap
        return inner(gap, force), 2 * force

    def aligned(self, A: Array) -> Array:
        """The rotation of A's outputs that is nearest to the origin. It changes no distance."""
        return A @ linalg.orthogonal_procrustes(self.stretch * A, self.stretch * self.origin)[0]


@dataclass
class LinearProblem:
    """Some rows, their coordinates and a start."""

    X: Rows  # the rows under the plain metric
    factors: Array  # which took the user's rows there
    basis: Basis
    start: Array
    start_is_given: bool  # and so must keep its scale
    start_is_free: bool  # the user did not even name it

    @classmethod
    def of(
        cls, X: Rows, codes: Array, init: Any, k: int, factors: Array, rng: np.random.RandomState
    ) -> "LinearProblem":
        """For k outputs, from a named `init` or an L of the user's rows."""
        if np.any(factors != 1):
            X = scale_columns(X.astype(np.float64, copy=False), factors)
            if not isinstance(init, str):
                init = np.asarray(init) / np.where(factors > 0, factors, np.inf)
        basis = Basis.levelled(X, k)
        start = starts.initial_map(init, basis, codes, (k, X.shape[1]), rng)
        if not start.any() and basis.values.max() > 0:
            raise ValueError("init maps every row to the same point, from which no fit can move.")
        is_given = not isinstance(init, str)
        return cls(X, factors, basis, start, is_given, not is_given and init == "auto")

    @property
    def values(self) -> Rows:
        """The rows' coordinates."""
        return self.basis.values

    def start_near_plain(self) -> Array:
        """The start, with each column's share as under the plain metric, within `_MOST_SKEW`.

        That metric picks the targets. Under another they may lie far off, behind many impostors.
        """
        if self.basis.axes is not None or self.start.shape[0] != self.start.shape[1]:
            return self.start
        spread = column_moments(self.X)[1]
        return self.start * (spread / (spread.max() or 1)).clip(1 / _MOST_SKEW)[:, None]

    def penalty(self, strength: float, scale_of: Callable[[Array], float]) -> Penalty | None:
        """The pull towards the plain metric, at the scale that the loss would give that."""
        if not strength:
            return None
        origin, stretch = starts.plain_map(self.basis, self.start.shape[1])
        return Penalty(origin * scale_of(origin), stretch[:, None], strength)

    def components(self, A: Array) -> Array:
        """L, with outputs of falling variance."""
        return with_fixed_signs(
            self.basis.to_components(by_variance(self.values, A)) * self.factors
        )

    def showing_maps(self, stopping: Stopping) -> Stopping:
        """The rule for a descent in A, whose monitor is shown L."""
        return stopping.showing(lambda A: self.basis.to_components(A) * self.factors)
