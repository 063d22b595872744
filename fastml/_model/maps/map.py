"""What every fitted map can do."""

from collections.abc import Callable

import numpy as np

from fastml._core.memory import pieces, require_memory
from fastml._model.stored import Stored
from fastml._numerics.scaling import dense
from fastml._numerics.search import distances
from fastml._numerics.search.index import Index, index_of
from fastml._typing import Array, Rows

DISTANCES = ("sqeuclidean", "fisher", "chi2")
_WIDEST_DENSE = 8192  # wider inner rows are sparse


class Map(Stored):
    """Takes checked rows to points, between which it measures the learned distance.

    Its `distance` is "sqeuclidean" for Euclidean points, "fisher" for square roots of
    distributions, or "chi2" for distributions. What it measures is never squared.
    """

    distance: str = "sqeuclidean"

    @property
    def n_outputs(self) -> int:
        """The width of a point."""
        raise NotImplementedError

    def transform(self, X: Rows) -> Array:
        """The rows' points, in X's type."""
        raise NotImplementedError

    def locate(self, X: Rows) -> tuple[Array, Array | None]:
        """The rows' points and, if the map makes one, its estimate of their targets."""
        return self.transform(X), None

    def storable(self) -> "Map":
        """A map with the same points, of a kind that has a tag."""
        return self

    def centred_on(self, X: Rows) -> "Map":
        """An equal metric with these rows' points around 0, if its points may be shifted.

        A float32 index expands ``|a - b|^2``, and far from 0 loses the difference in rounding.
        """
        return self

    @property
    def shift(self) -> Array:
        """What `transform` subtracts last."""
        return np.zeros(self.n_outputs)

    def transform_in_float64(self, X: Rows) -> Array:
        """The rows' points in float64, for an exact objective."""
        return self.transform(X.astype(np.float64, copy=False))

    def tensors(self, X: Rows) -> Array:
        """At each row, the G under which a small step v has the length sqrt(v' G v)."""
        tensors = empty_tensors(X)
        for i in range(len(tensors)):
            slopes = self.slopes_at(dense(X[i : i + 1]).astype(np.float64))
            tensors[i] = slopes @ slopes.T
        return tensors

    def slopes_at(self, row: Array) -> Array:
        """The derivatives (d, n_outputs) of the point of one float64 row (1, d)."""
        return self.differences(row, np.eye(row.shape[1]))

    def differences(self, row: Array, directions: Array) -> Array:
        """Slopes along some directions, by central differences, which suit about unit scale."""
        steps = 1e-6 * np.ascontiguousarray(directions)
        return (self.transform(row + steps) - self.transform(row - steps)) / 2e-6

    def pairwise(self, A: Array, B: Array) -> Array:
        """The distance from every point of A to every point of B."""
        if self.distance == "chi2":
            squared = distances.pairwise(A, B, "chi2")
            return np.sqrt(squared, out=squared)
        return distances.pairwise(A, B, "fisher" if self.distance == "fisher" else "euclidean")

    def paired(self, A: Array, B: Array) -> Array:
        """The distance from each point of A to the same row of B."""
        return distances.paired(A, B, self.distance)

    def index(self, points: Array) -> Index:
        """A search among these points."""
        return index_of(points, self.distance)


class Encoder(Stored):
    """Prepares the user's columns for a map."""

    @property
    def n_outputs(self) -> int:
        """The columns that it makes."""
        raise NotImplementedError

    def transform(self, X: Rows) -> Rows:
        """The encoded rows, which may be sparse."""
        raise NotImplementedError

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        """J' G J at each row, for tensors G of the encoded rows and the encoding's Jacobian J."""
        raise NotImplementedError


def empty_tensors(X: Rows) -> Array:
    """Room for a (d, d) tensor at each row."""
    (n, d), dtype = X.shape, X.dtype
    result, float64_scratch = n * d * d * dtype.itemsize, 3 * d * d * 8
    require_memory(
        result + float64_scratch,
        f"A {d:,} x {d:,} tensor at each of {n:,} rows",
        "Pass fewer rows at a time.",
    )
    return np.empty((n, d, d), dtype)


def in_pieces(
    locate: Callable[[Rows], tuple[Array, Array | None]], X: Rows, width: int
) -> tuple[Array, Array | None]:
    """`locate`, on so few rows at a time that their `width` inner columns take little room."""
    parts = [locate(X[piece]) for piece in pieces(X.shape[0], min(width, _WIDEST_DENSE))]
    if len(parts) == 1:
        return parts[0]
    points, estimates = zip(*parts, strict=True)
    return np.vstack(points), None if estimates[0] is None else np.vstack(estimates)


def empty_points(X: Rows, width: int) -> Array:
    """Room for a point for each row."""
    n, dtype = X.shape[0], X.dtype
    require_memory(n * width * dtype.itemsize, f"Mapping {n:,} rows", "Pass fewer rows at a time.")
    return np.empty((n, width), dtype)
