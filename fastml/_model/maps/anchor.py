"""x -> L f(x), with f the similarities of x to some anchors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from fastml._core.memory import pieces
from fastml._model.maps.map import DISTANCES, Map, empty_points, empty_tensors
from fastml._model.maps.objects import Objects
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import RowNumbers, Similarity
from fastml._model.stored import Reads, Shape
from fastml._numerics.optimize.objective import to_points
from fastml._numerics.parameters import one_of
from fastml._numerics.products import Transposes
from fastml._numerics.scaling import column_medians, dense
from fastml._typing import Array, Rows


@dataclass(eq=False)
class AnchorMap(
    Map, tag="anchor", fields=("scaler", "similarity", "components", "distance", "offset")
):
    """Under the Fisher and chi-squared distances, f and the columns of L are distributions."""

    scaler: Annotated[Scaler | None, Reads(makes="s")]  # None where X holds the similarities
    similarity: Annotated[Similarity, Reads("s", makes="m")]
    components: Annotated[Array, Shape("k", "m")]
    distance: Annotated[str, one_of(*DISTANCES)] = "fisher"
    offset: Annotated[Array | None, Shape("k")] = None  # for Euclidean points

    @property
    def normalized(self) -> bool:
        """Whether the similarities are divided by their sum."""
        return self.distance != "sqeuclidean"

    @property
    def n_outputs(self) -> int:
        return len(self.components)

    def scale(self, X: Rows) -> Rows:
        """The user's rows, in the anchors' units."""
        return X if self.scaler is None else self.scaler.transform(X)

    @cached_property
    def _applied(self) -> Transposes:
        return Transposes(self.components)

    def mapped(self, X: Rows, numbers: RowNumbers | None = None) -> Array:
        """L f(x) for each row, without holding every row's features at once."""
        numbers = range(X.shape[0]) if numbers is None else numbers
        Z = empty_points(X, self.n_outputs)
        for piece in pieces(len(Z), self.components.shape[1]):
            F = self.similarity.features(self.scale(X[piece]), self.normalized, numbers[piece])
            Z[piece] = self._applied(F)
        return Z

    def transform(self, X: Rows) -> Array:
        Z = to_points(self.mapped(X), self.distance)
        if self.offset is not None:
            Z -= self.offset
        return Z

    @property
    def shift(self) -> Array:
        return super().shift if self.offset is None else self.offset

    def centred_on(self, X: Rows) -> Map:
        if self.normalized:
            return self
        return replace(self, offset=column_medians(self.mapped(X.astype(np.float64))))

    def tensors(self, X: Rows) -> Array:
        if isinstance(X, Objects):
            raise TypeError("A metric tensor needs rows of numbers, and X holds other objects.")
        tensors = pullback(
            X, self.similarity, normalized=self.normalized, scaler=self.scaler, L=self.components
        )
        if self.distance == "chi2":  # sum(dq^2 / (2 q)) / 2 is a quarter of the Fisher metric
            tensors /= 4
        return tensors

    def reordered(self, order: Array) -> "AnchorMap":
        """An equal map, with its anchors in another order."""
        components = np.ascontiguousarray(self.components[:, order])
        return replace(self, similarity=self.similarity.reordered(order), components=components)


def pullback(
    X: Rows,
    similarity: Similarity,
    *,
    normalized: bool,
    scaler: Scaler | None,
    L: Array | None = None,
) -> Array:
    """J' G J at each row (the SBFIML paper's equation 5), for the Jacobian J of x -> L f(x).

    G is the Fisher metric diag(1 / q) if the map gives distributions q, and else Euclidean.
    """
    out = empty_tensors(X)
    for piece in pieces(len(out), len(similarity) * X.shape[1]):
        rows = dense(X[piece]).astype(np.float64)
        scaled = rows if scaler is None else scaler.transform(rows)
        features = similarity.features(scaled, normalized, range(len(out))[piece])
        S, J = similarity.slopes(scaled, features)
        if normalized:  # the quotient rule
            J -= features[:, :, None] * J.sum(axis=1, keepdims=True)
            J /= S.sum(axis=1)[:, None, None]
        if L is not None:
            features, J = features @ L.T, L @ J
        if normalized:  # an empty bin stays empty nearby, and adds nothing
            J /= np.sqrt(np.where(features > 0, features, np.inf))[:, :, None]
        tensors = J.transpose(0, 2, 1) @ J
        out[piece] = tensors if scaler is None else scaler.pull_back(rows, tensors)
    return out
