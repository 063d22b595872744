"""Maps that measure from each query under that query's own Mahalanobis metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from fastml._core import local
from fastml._core.memory import pieces, require_memory
from fastml._core.threads import active_threads
from fastml._model.maps.map import Encoder, Map, empty_tensors
from fastml._model.maps.scaler import Scaler
from fastml._model.stored import Reads, Shape
from fastml._numerics.checks import finite_result
from fastml._numerics.parameters import NON_NEGATIVE
from fastml._numerics.products import embed
from fastml._numerics.scaling import dense
from fastml._numerics.search.index import LocalIndex, RowIndex
from fastml._typing import Array, Rows


@dataclass(eq=False)
class RowSpan(Encoder, tag="span", fields=("scaler", "centre", "basis")):
    """Scaled, centred float64 coordinates; with more columns than rows, in the rows' span."""

    scaler: Annotated[Scaler, Reads(makes="s")]
    centre: Annotated[Array, Shape("s")]
    basis: Annotated[Array | None, Shape("s", None)]  # orthonormal columns

    @property
    def n_outputs(self) -> int:
        return len(self.centre) if self.basis is None else self.basis.shape[1]

    def transform(self, X: Rows) -> Array:
        scaled = self.scaler.transform(X.astype(np.float64))
        if self.basis is None:
            return dense(scaled) - self.centre
        return embed(scaled, self.basis) - self.centre @ self.basis

    def pull_back(self, X: Rows, tensors: Array) -> Array:
        if self.basis is not None:
            tensors = self.basis @ tensors @ self.basis.T
        return self.scaler.pull_back(X, tensors)


@dataclass(eq=False)
class LocalMap(Map):
    """Its points are the span's coordinates. A subclass gives the metric at each."""

    span: Annotated[RowSpan, Reads(makes="r")]

    def metrics_at(self, points: Array) -> Array:
        """The tensor at each point, both in the span's coordinates."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        return self.span.n_outputs

    def transform(self, X: Rows) -> Array:
        return self.span.transform(X).astype(X.dtype, copy=False)

    def tensors(self, X: Rows) -> Array:
        tensors = empty_tensors(X)
        for piece in pieces(len(tensors), X.shape[1] ** 2):
            rows = X[piece]
            tensors[piece] = self.span.pull_back(rows, self.metrics_at(self.span.transform(rows)))
        return tensors

    def index(self, points: Array) -> LocalIndex:
        return LocalIndex(points.astype(np.float64, copy=False), self.metrics_at)

    def pairwise(self, A: Array, B: Array) -> Array:
        in_both_types = (8 + A.itemsize) * len(A) * len(B)
        require_memory(in_both_types, "This matrix", "Pass fewer rows at a time.")
        with np.errstate(over="ignore", invalid="ignore"):
            return finite_result(self.index(B).distances(A).astype(A.dtype, copy=False))

    def paired(self, A: Array, B: Array) -> Array:
        squared = np.empty(len(A))
        for piece in pieces(len(A), self.n_outputs**2):
            queries = A[piece].astype(np.float64)
            gaps = B[piece] - queries
            squared[piece] = np.einsum("ni,nij,nj->n", gaps, self.metrics_at(queries), gaps)
        return np.sqrt(squared.clip(0)).astype(A.dtype, copy=False)


@dataclass(eq=False)
class GenerativeMap(
    LocalMap, tag="generative", fields=("span", "means", "precisions", "log_scales", "ridge")
):
    """GLML's metric, which a Gaussian for each class gives at any point."""

    means: Annotated[Array, Shape("classes", "r")]
    precisions: Annotated[Array, Shape("classes", "r", "r")]
    log_scales: Annotated[Array, Shape("classes")]  # half of each precision's log determinant
    ridge: Annotated[float, NON_NEGATIVE]

    def _bias(self, X: Array) -> Array:
        """B = sum_c H_c sum_{e != c} p_e (p_e - p_c) at each row, up to a positive factor."""
        gaps = X - self.means[:, None]
        slopes = (gaps @ self.precisions).transpose(1, 0, 2)
        log_density = self.log_scales - np.einsum("cnd,ncd->nc", gaps, slopes) / 2
        log_density -= log_density.max(axis=1, keepdims=True)
        # Once one class dominates, B is proportional to the others' densities: lift them
        # together out of underflow.
        runner_up = np.partition(log_density, -2, axis=1)[:, -2:-1]
        lifted = log_density - runner_up + np.maximum(runner_up, -100)
        p = np.exp(np.where(log_density < 0, lifted, 0))
        others = 1 - np.eye(len(self.means))
        factors = p * (p**2 @ others - p * (p @ others))
        # H_c = p_c (u u' - S^-1), with u the slope.
        outer = (slopes * factors[:, :, None]).transpose(0, 2, 1) @ slopes
        return outer - np.tensordot(factors, self.precisions, 1)

    def metrics_at(self, points: Array) -> Array:
        """The M of determinant 1 that cancels the bias, tr(M^-1 B) = 0, plus the ridge."""
        bias = np.ascontiguousarray(self._bias(points))
        return local.balance_spectra(bias, active_threads()) + self.ridge * np.eye(self.n_outputs)

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if len(self.means) < 2:
            raise ValueError("it has fewer than two classes")


@dataclass(eq=False)
class BlendedMap(
    LocalMap, tag="blended", fields=("span", "anchors", "components", "rows", "weights")
):
    """PLML's metric: the anchors' L' L, blended by the weights of the nearest training row."""

    anchors: Annotated[Array, Shape("anchors", "r")]
    components: Annotated[Array, Shape("anchors", "r", "r")]
    rows: Annotated[Array, Shape("n", "r")]
    weights: Annotated[Array, Shape("n", "anchors")]

    @cached_property
    def _row_index(self) -> RowIndex:
        return RowIndex(self.rows)

    @cached_property
    def anchor_metrics(self) -> Array:
        """Each anchor's L' L."""
        return self.components.transpose(0, 2, 1) @ self.components

    def metrics_at(self, points: Array) -> Array:
        nearest = self._row_index.query(points, 1)[1][:, 0]
        return np.tensordot(self.weights[nearest], self.anchor_metrics, 1)
