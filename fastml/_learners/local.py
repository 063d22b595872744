"""What GLML and PLML share: a Mahalanobis metric for each query."""

import numpy as np

from fastml._engine.local import LocalIndex, RowSpan
from fastml._engine.pullback import empty_tensors
from fastml._engine.scaling import column_moments
from fastml._engine.training import TrainingSet
from fastml._learners.anchors import make_scaler
from fastml._learners.base import MetricLearner
from fastml._learners.inputs import finite_result
from fastml._memory import pieces, require_memory
from fastml._storage.shapes import check_scaler, expect
from fastml._typing import Array, Rows


class LocalLearner(MetricLearner):
    """Measures from a query under that query's metric. A subclass gives `_metrics_at`."""

    standardize: bool | str
    _span_: RowSpan

    def _metrics_at(self, points: Array) -> Array:
        """The tensor at each point, both in the span's coordinates."""
        raise NotImplementedError

    def _coordinates(self, train: TrainingSet, n_matrices: float, advice: str) -> Array:
        """Set `_span_` and return the rows in it, if so many square matrices can be held."""
        n, d = train.X.shape
        require_memory(
            40.0 * n * d + 8.0 * n_matrices * min(n, d) ** 2,
            f"{type(self).__name__} on {n:,} rows and {d:,} features",
            advice,
        )
        scaler = make_scaler(train.X, self.standardize, None)
        scaler.factors /= np.sqrt(np.sum(column_moments(scaler(train.X))[1] ** 2)) or 1
        self._span_ = RowSpan.of(train.X, scaler)
        return self._span_(train.X)

    def _embed(self, X: Rows) -> Array:
        return self._span_(X).astype(X.dtype, copy=False)

    def _index(self, embedded: Array) -> LocalIndex:
        return LocalIndex(embedded.astype(np.float64, copy=False), self._metrics_at)

    def _between(self, A: Array, B: Array) -> Array:
        require_memory(12.0 * len(A) * len(B), "This matrix", "Pass fewer rows at a time.")
        with np.errstate(over="ignore", invalid="ignore"):
            return finite_result(self._index(B).distances(A).astype(A.dtype, copy=False))

    def _tensors(self, X: Rows) -> Array:
        tensors = empty_tensors(X)
        for piece in pieces(len(tensors), X.shape[1] ** 2):
            tensors[piece] = self._span_.pull_back(self._metrics_at(self._span_(X[piece])))
        return tensors

    def _embedded_width(self) -> int:
        span, d = self._span_, self.n_features_in_
        check_scaler(span.scaler, d)
        expect("centre", span.centre, d)
        if span.basis is None:
            return d
        expect("basis", span.basis, d, None)
        return span.basis.shape[1]
