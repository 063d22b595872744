"""Wide rows that are mostly zeros: their encoder, and their plain metric as dense points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from fastml._model.maps.map import Encoder, Map, empty_points
from fastml._model.stored import Shape
from fastml._numerics.checks import check_values
from fastml._numerics.parameters import FINITE, SIZE
from fastml._typing import Array, Rows


@dataclass(eq=False)
class SparseEncoder(
    Encoder, tag="sparse columns", fields=("columns", "factors", "n_spare", "limit")
):
    """Some columns, scaled, and then `n_spare` outputs that all the others share in turn.

    The last of the `factors` is theirs. No value goes beyond the `limit`.
    """

    columns: Annotated[Array, Shape(None, below="d")]
    factors: Annotated[Array, Shape(None)]
    n_spare: Annotated[int, SIZE]
    limit: Annotated[float, FINITE]

    @property
    def n_outputs(self) -> int:
        return len(self.columns) + self.n_spare

    def places(self, columns: Array) -> tuple[Array, Array]:
        """The outputs of some columns, and their factors."""
        n_known, at = len(self.columns), np.searchsorted(self.columns, columns)
        is_known = self.columns[at.clip(max=n_known - 1)] == columns
        outputs = np.where(is_known, at, n_known + (columns - at) % max(self.n_spare, 1))
        return outputs, self.factors[np.minimum(outputs, n_known)]

    def transform(self, X: Rows) -> Rows:
        X = sparse.csr_array(X)
        check_values("X", X)  # there is no filler for a missing value
        outputs, factors = self.places(X.indices)
        with np.errstate(over="ignore"):
            values = (X.data * factors).clip(-self.limit, self.limit).astype(X.dtype)
        encoded = sparse.csr_array((values, outputs, X.indptr.copy()), (X.shape[0], self.n_outputs))
        encoded.sum_duplicates()
        return encoded

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        outputs, factors = self.places(np.arange(X.shape[1]))
        pulled = tensors[:, outputs[:, None], outputs] * np.outer(factors, factors)
        return pulled.astype(X.dtype, copy=False)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        has_room = self.n_spare >= (len(self.columns) < n_inputs) and self.n_spare <= n_inputs
        has_factors = len(self.factors) == len(self.columns) + 1
        if not (has_room and has_factors and (np.diff(self.columns) > 0).all()):
            raise ValueError("its sparse columns are not ones that a fit leaves")


@dataclass(eq=False)
class FoldedMap(Map, tag="folded", fields=("outputs", "signs")):
    """Each column, times its sign, is added to its output: a count sketch.

    Where no two columns share an output, the distances are the plain ones. Where they do, the
    random signs make the errors cancel on average.
    """

    outputs: Annotated[Array, Shape("d", below="d")]
    signs: Annotated[Array, Shape("d")]

    @cached_property
    def n_outputs(self) -> int:
        return int(self.outputs.max()) + 1

    def transform(self, X: Rows) -> Array:
        X, points = sparse.csr_array(X), empty_points(X, self.n_outputs)
        values = X.data * self.signs[X.indices].astype(X.dtype)
        folded = sparse.csr_array((values, self.outputs[X.indices], X.indptr), points.shape)
        return folded.toarray(out=points)
