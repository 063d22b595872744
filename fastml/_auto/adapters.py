"""The maps that the recipe for embeddings chooses among."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fastml._auto import shares
from fastml._linear.contrastive.matches import Classmates
from fastml._linear.contrastive.problem import Problem, Settings
from fastml._linear.principal import (
    Principal,
    TurnedMap,
    has_equal_lengths,
    is_narrow,
    thinned,
)
from fastml._linear.scatter import leading, scatter
from fastml._maps.chained import ChainedMap, IdentityMap
from fastml._maps.composite import StackedMap
from fastml._maps.cosine import CosineMap
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._optimize.solvers import Stopping
from fastml._typing import Array, Rows

FEWEST_FOR_DIRECTIONS = 16  # dimensions; in fewer, a row's length says too much to drop
_SPARSE_MAP_VALUES = 2**21  # each split and recipe has a dense map of sparse rows
_FEWEST_SPARSE_AXES = 64


@dataclass
class Candidates:
    """The maps that can be fitted to some rows of about unit scale, and the work they share."""

    X: Rows
    codes: Array
    weights: Array
    n_components: int | None
    seed: int
    is_trial: bool = False  # and so its maps need not be stored
    _frames: dict[bool, Principal] = field(default_factory=dict)
    _spreads: dict[bool, tuple[Array, Array]] = field(default_factory=dict)
    _maps: dict["Recipe", Map] = field(default_factory=dict)
    _solutions: dict[float, Array] = field(default_factory=dict)

    @property
    def _most_axes(self) -> int:
        n, d = self.X.shape
        if not sparse.issparse(self.X):
            return n
        return max(_SPARSE_MAP_VALUES // d, _FEWEST_SPARSE_AXES, self.n_components or 0)

    def frame(self, standardize: bool) -> Principal:
        """The principal axes of the rows, or of their standardized columns."""
        if standardize not in self._frames:
            self._frames[standardize] = Principal.of(
                self.X, None, self.seed, standardize=standardize, most_axes=self._most_axes
            )
        return self._frames[standardize]

    def _to_map(self, frame: Principal, A: Array, normalize: bool) -> Map:
        return (frame.to_trial_map if self.is_trial else frame.to_map)(A, normalize)

    def plain(self) -> Map:
        """The Euclidean metric; for wide sparse rows, as much of it as a dense map can hold."""
        if sparse.issparse(self.X) and not is_narrow(self.X):
            normalize = has_equal_lengths(self.X)
            frame = self.frame(False).for_plain_metric(normalize)
            return frame.to_map(frame.origin, normalize)
        return IdentityMap(self.X.shape[1])

    def centred(self, standardize: bool, normalize: bool) -> Map:
        """A metric that reads no classes."""
        frame = self.frame(standardize)
        return self._to_map(frame, frame.origin, normalize)

    def whitened(self, standardize: bool, normalize: bool, shrinkage: float) -> Map:
        """Shrink each direction by its spread within classes."""
        frame = self.frame(standardize)
        if standardize not in self._spreads:
            values, n = frame.values(self.X)[0], len(self.codes)
            members = sparse.csr_array((self.weights, (self.codes, np.arange(n))))
            means = members @ values / members.sum(axis=1).clip(1e-300)[:, None]
            residuals = (values - means[self.codes]) * np.sqrt(self.weights)[:, None]
            self._spreads[standardize] = np.linalg.eigh(scatter(residuals))
        variances, axes = self._spreads[standardize]
        scaled = axes / np.sqrt(1 + variances.clip(0) / (shrinkage * variances.mean() + 1e-30))
        return self._to_map(frame, scaled @ axes.T, normalize)

    @cached_property
    def _problem(self) -> Problem:
        settings, frame = Settings(seed=self.seed), self.frame(False)
        weights = self.weights / self.weights.mean()
        return Problem.of(
            frame, self.X, Classmates(self.codes, weights, np.ones(len(weights))), settings
        )

    def contrastive(self, penalty: float) -> Map:
        """A short fit of `ContrastiveMetric`, which is enough at a high penalty."""
        problem = replace(self._problem, penalty=penalty)
        A = problem.solve(problem.origin, Stopping(2, 0.0)).point
        return self._to_map(problem.frame, A, normalize=True)

    @cached_property
    def kernel_model(self) -> shares.KernelModel:
        """The similarities behind the class probabilities."""
        return shares.KernelModel.of(self.X, self.codes, self.weights, self.seed)

    def coefficients(self, ridge: float) -> Array:
        """The kernel model's solution."""
        if ridge not in self._solutions:
            self._solutions[ridge] = self.kernel_model.solve(ridge)
        return self._solutions[ridge]

    def stacked(self, linear: "Recipe", ridge: float, sharpness: float, weight: float) -> Map:
        """A linear metric beside the Fisher one."""
        fisher = self.kernel_model.to_map(self.coefficients(ridge), sharpness)
        return StackedMap([self._made(linear), fisher], np.array([1, weight]) / np.hypot(1, weight))

    def _made(self, recipe: "Recipe") -> Map:
        if recipe not in self._maps:
            self._maps[recipe] = recipe(self)
        return self._maps[recipe]

    def fit(self, recipe: "Recipe") -> Map:
        """The recipe's map, with `n_components` outputs and, unless they are unit rows, centred."""
        fitted, k = self._made(recipe), self.n_components
        is_unit = fitted.normalize if isinstance(fitted, TurnedMap) else type(fitted) is CosineMap
        if is_unit and k in (None, fitted.n_outputs):
            return fitted
        Z = fitted.transform(thinned(self.X, 500 if k is None else 5000))
        centre = Z.mean(axis=0, dtype=np.float64)
        if k is None:
            return StackedMap([fitted], np.ones(1), centre)
        principal = Principal.of(Z, min(k, Z.shape[1]), self.seed)
        axes = leading(principal.origin if principal.axes is None else principal.axes, k).T.copy()
        if (is_unit or isinstance(fitted, StackedMap)) and k >= FEWEST_FOR_DIRECTIONS:
            return ChainedMap(fitted, CosineMap(axes, axes @ centre))
        return ChainedMap(fitted, StackedMap([LinearMap(axes)], np.ones(1), axes @ centre))


Recipe: TypeAlias = Callable[[Candidates], Map]
