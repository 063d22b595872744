"""What local metrics share, and GLML's closed form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastml._core import local, search
from fastml._engine.objective import embed
from fastml._engine.scaling import Scaler, dense
from fastml._memory import pieces
from fastml._threads import active_threads
from fastml._typing import Array, Rows


@dataclass
class RowSpan:
    """Scaled, centred float64 coordinates; with more columns than rows, in the rows' span."""

    scaler: Scaler
    centre: Array
    basis: Array | None  # orthonormal columns

    @classmethod
    def of(cls, X: Rows, scaler: Scaler) -> "RowSpan":
        """The coordinates for these training rows."""
        scaled = scaler(X.astype(np.float64))
        centre, basis = np.ravel(scaled.mean(axis=0)), None
        if X.shape[1] >= X.shape[0]:
            axes, lengths, _ = linalg.svd((dense(scaled) - centre).T, full_matrices=False)
            basis = np.ascontiguousarray(axes[:, : max(1, np.sum(lengths > 1e-7 * lengths[0]))])
        return cls(scaler, centre, basis)

    def __call__(self, X: Rows) -> Array:
        scaled = self.scaler(X.astype(np.float64))
        if self.basis is None:
            return dense(scaled) - self.centre
        return embed(scaled, self.basis) - self.centre @ self.basis

    def pull_back(self, tensors: Array) -> Array:
        """Tensors in these coordinates, in the user's."""
        factors = self.scaler.factors
        if self.basis is None:
            return tensors * np.outer(factors, factors)
        jacobian = self.basis * factors[:, None]
        return jacobian @ tensors @ jacobian.T


@dataclass
class LocalIndex:
    """Rows searched under each query's own metric, which `tensors` gives for a few queries."""

    rows: Array
    tensors: Callable[[Array], Array]

    def _pieces(self, queries: Array) -> list[slice]:
        n, d = self.rows.shape
        return list(pieces(len(queries), max(n, d * d // 4)))

    def _squared(self, queries: Array) -> Array:
        queries = queries.astype(np.float64, copy=False)
        return local.local_distances(queries, self.tensors(queries), self.rows, active_threads())

    def distances(self, queries: Array) -> Array:
        """From every query to every row."""
        out = np.empty((len(queries), len(self.rows)))
        for piece in self._pieces(queries):
            np.sqrt(self._squared(queries[piece]), out=out[piece])
        return out

    def query(self, queries: Array, k: int) -> tuple[Array, Array]:
        """The k nearest rows to each query: distances, then indices."""
        ids = np.arange(len(self.rows), dtype=np.int64)
        found = [
            search.least(self._squared(queries[piece]), ids, k, active_threads())
            for piece in self._pieces(queries)
        ]
        squared, neighbors = map(np.vstack, zip(*found, strict=True))
        return np.sqrt(squared), neighbors


@dataclass
class ClassGaussians:
    """A Gaussian for each class, from which GLML derives a metric at any point."""

    means: Array  # (n_classes, d)
    precisions: Array  # (n_classes, d, d)
    log_scales: Array  # half of each precision's log determinant

    @classmethod
    def of(
        cls, X: Array, codes: Array, weights: Array, shrinkage: Callable[[Array], float]
    ) -> "ClassGaussians":
        """Fit each class's covariance, moved by `shrinkage` of its rows towards one sphere."""
        sphere = (X.var(axis=0).mean() or 1) * np.eye(X.shape[1])
        means, precisions = [], []
        for code in np.unique(codes):
            rows, shares = X[codes == code], weights[codes == code] / weights[codes == code].sum()
            means.append(shares @ rows)
            scatter = (rows - means[-1]).T * shares @ (rows - means[-1])
            share = shrinkage(rows)
            precisions.append(np.linalg.inv((1 - share) * scatter + share * sphere))
        return cls(np.array(means), np.array(precisions), np.linalg.slogdet(precisions)[1] / 2)

    def bias(self, X: Array) -> Array:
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

    def metrics(self, X: Array) -> Array:
        """At each row, the M of determinant 1 that cancels the bias: tr(M^-1 B) = 0."""
        return local.balance_spectra(np.ascontiguousarray(self.bias(X)), active_threads())
