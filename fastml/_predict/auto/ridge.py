"""Kernel ridge regression, with each held row's prediction as if its group had been left out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml._core import cholesky
from fastml._core.threads import active_threads
from fastml._model.maps.estimate import KernelSum, similarities
from fastml._model.maps.ramps import Ramps
from fastml._model.maps.similarity import DistancesToRows
from fastml._numerics.axes import leading_axes
from fastml._numerics.products import embed
from fastml._tasks.targets import Targets
from fastml._typing import Array, Rows

# Each step costs a factorization, and the error changes slowly with the ridge's logarithm.
_FIRST_RIDGE, _RIDGE_STEP, _MOST_RIDGE, _LEAST_GAIN = 0.1, 4.0, 30.0, 0.003
# A smaller ridge would be lost in the kernel's rounding.
_LEAST_RIDGE = {np.dtype(np.float32): 3e-4, np.dtype(np.float64): 1e-6}
# Rows: float32 saves little time on few, and float64 costs too much on many.
_FEWEST_IN_FLOAT32, _MOST_IN_FLOAT64 = 200, 1000
# A larger kernel is factorized in place, to halve the memory.
_MOST_KEPT = 1500
_ROWS_FOR_MEDIAN = 100  # which give about 5000 distances
_MOST_MIXTURES, _MOST_STRETCH = 8, 4.0


class Kernel(NamedTuple):
    """A similarity's shape, and its rate at the median distance between rows."""

    shape: str
    rate: float


ROUGH, LOCAL = Kernel("matern", 0.87), Kernel("gaussian", 1.5)


class RidgeFit(NamedTuple):
    """A fitted sum of similarities, and its predictions for the held rows, less the mean."""

    term: KernelSum
    guesses: Array
    ridge: float
    error: float


def unfitted_term(
    X: Rows, kernel: Kernel, ramps: Ramps | None = None, projection: Array | None = None
) -> KernelSum:
    """The similarities to these rows under a view of them, with no coefficients yet."""
    term = KernelSum(ramps, projection, 1.0, kernel.shape, X, np.empty((X.shape[0], 0)))
    points = term.view(X)
    some = points[:_ROWS_FOR_MEDIAN].astype(np.float64)
    distances = DistancesToRows(some)(some, "euclidean")
    is_apart = distances > 1e-6 * distances.max() + 1e-12
    rate = float(kernel.rate / (np.median(distances[is_apart]) if is_apart.any() else 1.0))
    dtype = np.float64 if X.shape[0] <= _MOST_IN_FLOAT64 else np.float32
    return replace(term, rate=rate, anchors=(points * rate).astype(dtype))


class KernelRidge:
    """The fits of some rows' targets by a term whose anchors they are. The last are held out.

    In an open split those are fitted too, and predicted without their groups. Otherwise they
    are only predicted.
    """

    def __init__(
        self, term: KernelSum, task: Targets, rows: Array, n_held: int, is_open: bool = True
    ) -> None:
        self.term, self.held = term, slice(len(rows) - n_held, None)
        self.fitted = slice(None if is_open else self.held.start)
        self.Y = task.centred(rows)
        self.weights, self.groups = task.capped_weights[rows], task.group_codes[rows[self.held]]
        self.link, self.least_ridge = task.link, _LEAST_RIDGE[term.anchors.dtype]
        self._kernels: dict[type, Array] = {}

    def _kernel(self, ridge: float) -> Array:
        """In float32, which is twice as quick, wherever the ridge drowns its rounding."""
        is_coarse = len(self.Y) >= _FEWEST_IN_FLOAT32 and ridge >= max(_LEAST_RIDGE.values())
        dtype = np.float32 if is_coarse else self.term.anchors.dtype.type
        if dtype not in self._kernels:
            anchors = self.term.anchors.astype(dtype, copy=False)
            self._kernels[dtype] = similarities(self.term.shape, DistancesToRows(anchors), anchors)
        return self._kernels[dtype]

    def best(self, start: float = _FIRST_RIDGE, limit: float = np.inf) -> RidgeFit:
        """Walk downhill from a ridge, unless its error is above a `limit`."""
        first = best = self.solve(start)
        for step in (1 / _RIDGE_STEP, _RIDGE_STEP):
            is_falling = best is first and first.error < limit
            while is_falling and self.least_ridge <= best.ridge * step <= _MOST_RIDGE:
                tried = self.solve(best.ridge * step)
                is_falling = tried.error < (1 - _LEAST_GAIN) * best.error
                best = tried if tried.error < best.error else best
        return best

    def solve(self, ridge: float) -> RidgeFit:
        """Solve (K + ridge / weights) a = Y, with a larger ridge if rounding spoils that matrix."""
        fitted, held, n_threads = self.fitted, self.held, active_threads()
        kernel = self._kernel(ridge := max(ridge, self.least_ridge))
        system, Y = kernel[fitted, fitted], self.Y.astype(kernel.dtype)
        if len(Y) > _MOST_KEPT and fitted.stop is None:  # it is solved once, and so in place
            self._kernels.clear()
        else:
            system = system.copy()
        system.flat[:: len(system) + 1] += (ridge / self.weights[fitted]).clip(max=1e20)
        if (factor := cholesky.factorize(system, n_threads)) is None:
            return self.solve(ridge * _RIDGE_STEP)
        coefficients = np.zeros_like(Y)
        coefficients[fitted] = cholesky.solve(factor, Y[fitted], n_threads)
        if fitted.stop is None and len(self.groups):
            root = cholesky.inverse_root(factor, len(self.groups), n_threads)
            guesses = Y[held] - _left_out_residuals(root, coefficients[held], self.groups)
        else:
            guesses = embed(kernel[held], coefficients) if len(self.groups) else Y[:0]
        scale = stretch(self.link, guesses, self.Y[held], self.weights[held])
        error = float(self.weights[held] @ ((scale * guesses - self.Y[held]) ** 2).sum(axis=1))
        term = replace(self.term, coefficients=coefficients.astype(self.term.anchors.dtype))
        return RidgeFit(term, guesses.astype(np.float64), ridge, error)


def stretch(link: str, guesses: Array, truth: Array, weights: Array) -> float:
    """The factor that undoes a ridge's shrinkage, as the calibration of probabilities will."""
    if link == "identity":
        return 1.0
    along, size = (weights @ np.einsum("ij,ij->i", guesses, each) for each in (truth, guesses))
    return float(np.clip(along / (size or 1), 1, _MOST_STRETCH))


def _left_out_residuals(root: Array, coefficients: Array, groups: Array) -> Array:
    """Left out, a group g has the residuals inverse[g, g]^-1 a[g]. That inverse is root root'."""
    residuals = coefficients / np.einsum("ij,ij->i", root, root)[:, None]
    sizes, order = np.bincount(groups)[groups], np.argsort(groups, kind="stable")
    for size in np.unique(sizes[sizes > 1]):
        members = order[sizes[order] == size].reshape(-1, size)
        rows = root[members].astype(np.float64)
        residuals[members] = np.linalg.solve(rows @ rows.transpose(0, 2, 1), coefficients[members])
    return residuals


def input_gradients(term: KernelSum, points: Rows) -> Array:
    """Gradients by the term's ramps or columns, for the few mixtures of outputs that vary most."""
    coefficients = term.coefficients
    mixed, squares = leading_axes(coefficients, _MOST_MIXTURES)
    mixed = mixed[:, squares >= 1e-5 * squares[0]]  # class shares have one mixture too many
    return term.unprojected(
        term.gradients(points, embed(coefficients, mixed.astype(points.dtype, "C")))
    )
