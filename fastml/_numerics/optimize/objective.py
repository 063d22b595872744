"""The one computation: embed, weigh the edges, and carry the gradient back.

The variable is A = L', so that rows embed as Z = F A and the gradient is F' dZ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from fastml._core import rows
from fastml._core.graph import TripletGraph
from fastml._core.lbfgs import inner
from fastml._core.threads import active_threads
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.products import embed
from fastml._typing import Array

Objective: TypeAlias = Callable[[Array], tuple[float, Array]]


class Products(Protocol):
    """Features F, as an objective needs them."""

    def embed(self, A: Array) -> Array:
        """F @ A."""

    def gather(self, dZ: Array) -> Array:
        """F' @ dZ."""


def to_points(Z: Array, distance: str) -> Array:
    """What the kernels measure: Z itself or, for the Fisher distance, its roots, in place."""
    return rows.take_roots(Z, active_threads()) if distance == "fisher" else Z


@dataclass
class TripletObjective:
    """The large-margin loss as a function of A."""

    features: Products
    graph: TripletGraph
    loss: Loss
    mixing: Array | None = None  # each row's weights for the parts of a local metric

    def __call__(self, A: Array) -> tuple[float, Array]:
        points = to_points(self.features.embed(A), self.loss.distance)
        dZ = np.empty_like(points)
        value = self.graph.evaluate(points, self.loss, active_threads(), dZ, self.mixing)
        return value, self.features.gather(dZ)


def penalized(objective: Objective, K: Array) -> Objective:
    """The objective plus tr(A' K A), for a symmetric K."""

    def evaluate(A: Array) -> tuple[float, Array]:
        value, gradient = objective(A)
        KA = embed(K, A)
        return value + inner(A, KA), gradient + 2 * KA

    return evaluate


def simplex_from_roots(W: Array) -> Array:
    """Rows w^2 / |w|^2, which lie on the simplex whatever W is."""
    return rows.square_to_simplex(W, active_threads())


def by_roots(objective: Objective) -> Objective:
    """An objective of rows on the simplex, as an unconstrained one of their roots."""

    def evaluate(W: Array) -> tuple[float, Array]:
        value, gradient = objective(simplex_from_roots(W))
        return value, rows.gradient_to_root(W, gradient, active_threads())

    return evaluate
