"""The large-margin objective of A = L', and the terms and changes of variable around it."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from fastml._core import rows
from fastml._core.objectives import ByRoots, Penalized
from fastml._core.objectives import TripletObjective as TripletObjective
from fastml._core.products import Multiplier
from fastml._core.threads import active_threads
from fastml._numerics.products import multiplier
from fastml._typing import Array, Rows

# From a point to the value and the gradient. Those of this module run without the GIL.
Objective: TypeAlias = Callable[[Array], tuple[float, Array]]


class Products(Protocol):
    """Features F, as an objective needs them."""

    def embed(self, A: Array) -> Array:
        """F @ A."""

    def multipliers(self) -> tuple[Multiplier, Multiplier]:
        """F and F', for one compiled objective."""


def to_points(Z: Array, distance: str) -> Array:
    """What the kernels measure: Z itself or, for the Fisher distance, its roots, in place."""
    return rows.take_roots(Z, active_threads()) if distance == "fisher" else Z


def penalized(objective: Objective, K: Rows, origin: Array | None = None) -> Objective:
    """The objective plus tr(D' K D), for a symmetric K and D = A - origin."""
    return Penalized(objective, multiplier(K), origin)


def simplex_from_roots(W: Array) -> Array:
    """Rows w^2 / |w|^2, which lie on the simplex whatever W is."""
    return rows.square_to_simplex(W, active_threads())


def by_roots(objective: Objective) -> Objective:
    """An objective of rows on the simplex, as an unconstrained one of their roots."""
    return ByRoots(objective)
