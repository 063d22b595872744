"""AutoMetric's recipe for embeddings, sparse rows, and classes with few rows.

Each candidate is fitted without some rows, or whole classes, and judged by them. The linear
ones whiten the spread within classes, or are contrastive. For new rows of known classes there is
also a linear metric beside a Fisher one, between a kernel model's class probabilities.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse

from fastml._auto import shares
from fastml._data.scaling import column_moments, power_of_two
from fastml._linear.contrastive.matches import Classmates
from fastml._linear.contrastive.problem import Problem, Settings
from fastml._linear.principal import (
    Principal,
    has_equal_lengths,
    is_narrow,
    thinned,
    typical_length,
)
from fastml._linear.scatter import scatter
from fastml._maps.chained import ChainedMap, IdentityMap
from fastml._maps.composite import EncodedMap, StackedMap
from fastml._maps.cosine import CosineMap
from fastml._maps.linear import LinearMap
from fastml._maps.map import Map
from fastml._maps.scaler import Scaler
from fastml._optimize.held_out import Judge, Scores, Split, choose, folds, gain, pooled
from fastml._optimize.solvers import Stopping
from fastml._typing import Array, Rows

_FEW_ROWS, _MANY_CLASSES = 10, 10
_FEWEST_FOR_DIRECTIONS = 16  # dimensions; in fewer, a row's length says too much to drop
_WIDEST_WHITENED = 1024
_SHRINKAGES = (3.0, 0.3)  # of the mean variance within classes
_PENALTIES = (100.0, 30.0, 10.0)
_SHARE_WEIGHTS = (2.0, 0.5)  # beside plain rows of length 1
_SHARPER = 1.25  # than calibrated: a search gains from more decided rows


class Adapted(NamedTuple):
    """A fitted map, and the held-out accuracy of the plain metric and of the map's recipe.

    `rehearsal` is what the recipe made of one split: known points and their codes, then unseen
    ones and theirs. With nothing to hold out it is None, and the scores are NaN.
    """

    map: Map
    plain_score: float
    score: float
    rehearsal: tuple[Array, Array, Array, Array] | None


def suits_embeddings(X: Rows, codes: Array) -> bool:
    """Whether the rows are sparse, or look like embeddings, or are of many small classes."""
    if sparse.issparse(X):
        return True
    sizes = np.bincount(codes)
    if len(sizes) >= _MANY_CLASSES and np.median(sizes[codes]) <= _FEW_ROWS:
        return True
    return X.shape[1] >= _FEWEST_FOR_DIRECTIONS and has_equal_lengths(X)


@dataclass
class Candidates:
    """The maps that can be fitted to some rows of about unit scale, and the work they share."""

    X: Rows
    codes: Array
    weights: Array
    n_components: int | None
    seed: int
    _frames: dict[bool, Principal] = field(default_factory=dict)
    _spreads: dict[bool, tuple[Array, Array]] = field(default_factory=dict)
    _maps: dict["Recipe", Map] = field(default_factory=dict)
    _solutions: dict[float, Array] = field(default_factory=dict)

    def frame(self, standardize: bool) -> Principal:
        """The principal axes of the rows, or of their standardized columns."""
        if standardize not in self._frames:
            self._frames[standardize] = Principal.of(
                self.X, None, self.seed, standardize=standardize
            )
        return self._frames[standardize]

    def plain(self) -> Map:
        """The Euclidean metric; for wide sparse rows, as much of it as a dense map can hold."""
        if sparse.issparse(self.X) and not is_narrow(self.X):
            return self.frame(False).plain(normalize=has_equal_lengths(self.X))
        return IdentityMap(self.X.shape[1])

    def centred(self, standardize: bool, normalize: bool) -> Map:
        """A metric that reads no classes."""
        frame = self.frame(standardize)
        return frame.to_map(frame.origin, normalize)

    def whitened(self, standardize: bool, normalize: bool, shrinkage: float) -> Map:
        """Shrink each direction by its spread within classes."""
        frame = self.frame(standardize)
        if standardize not in self._spreads:
            values, n = frame.values(self.X)[0], len(self.codes)
            members = sparse.csr_array((self.weights, (self.codes, np.arange(n))))
            means = members @ values / members.sum(axis=1).clip(1e-300)[:, None]
            residuals = (values - means[self.codes]) * np.sqrt(self.weights)[:, None]
            self._spreads[standardize] = linalg.eigh(scatter(residuals), driver="evd")
        variances, axes = self._spreads[standardize]
        scaled = axes / np.sqrt(1 + variances.clip(0) / (shrinkage * variances.mean() + 1e-30))
        return frame.to_map(scaled @ axes.T, normalize)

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
        return problem.to_map(problem.solve(problem.origin, Stopping(4, 0.0)).point)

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
        if isinstance(fitted, CosineMap) and k in (None, fitted.n_outputs):
            return fitted
        Z = fitted.transform(thinned(self.X, 500 if k is None else 5000))
        centre = Z.mean(axis=0, dtype=np.float64)
        if k is None:
            return StackedMap([fitted], np.ones(1), centre)
        axes = Principal.of(Z, min(k, Z.shape[1]), self.seed).plain(normalize=False).components
        axes /= np.linalg.norm(axes[0]) or 1
        axes = np.pad(axes, ((0, k - len(axes)), (0, 0)))
        if isinstance(fitted, CosineMap | StackedMap) and k >= _FEWEST_FOR_DIRECTIONS:
            return ChainedMap(fitted, CosineMap(axes, axes @ centre))
        return ChainedMap(fitted, StackedMap([LinearMap(axes)], np.ones(1), axes @ centre))


Recipe: TypeAlias = Callable[[Candidates], Map]


def fit_embedding(
    X: Rows, codes: Array, weights: Array, *, n_components: int | None, generalize: str, seed: int
) -> Adapted:
    """Choose a recipe on held-out rows or classes, and fit it to all the rows."""
    directional = X.shape[1] >= _FEWEST_FOR_DIRECTIONS
    one_unit = sparse.issparse(X) or (directional and has_equal_lengths(X))
    scaler = _to_unit_scale(X)
    X = scaler.transform(X).astype(np.float32, copy=False)
    splits = folds(codes, seed, generalize)
    recipe: Recipe = Candidates.plain
    outcome: tuple = (np.nan, np.nan, None)
    if splits:
        contest = Contest(X, codes, weights, splits, n_components, seed)
        recipe = contest.winner(generalize, one_unit)
        plain = pooled([judge(X) for judge in contest.judges])
        outcome = plain.accuracy, contest.scores(recipe).accuracy, contest.rehearsal(recipe)
        del contest  # its kernels are as large as the next
    fitted = Candidates(X, codes, weights, n_components, seed).fit(recipe)
    return Adapted(EncodedMap(scaler, fitted), *outcome)


class Contest:
    """Recipes, fitted to one side of each split and scored on the other."""

    def __init__(
        self,
        X: Rows,
        codes: Array,
        weights: Array,
        splits: list[Split],
        n_components: int | None,
        seed: int,
    ) -> None:
        self.X, self.codes, self.weights, self.splits = X, codes, weights, splits
        self.judges = [Judge(codes, split, weights) for split in splits]
        self.sides = [
            Candidates(X[rows], codes[rows], weights[rows], n_components, seed)
            for rows, _, _ in splits
        ]
        self._scores: dict[Recipe, Scores] = {}

    def scores(self, recipe: Recipe) -> Scores:
        """A recipe's scores on all the splits."""
        if recipe not in self._scores:
            pairs = zip(self.judges, self.sides, strict=True)
            found = [judge(side.fit(recipe).transform(self.X)) for judge, side in pairs]
            self._scores[recipe] = pooled(found)
        return self._scores[recipe]

    def beats(self, recipe: Recipe, other: Recipe, errors: float) -> bool:
        """Whether the first is better, by some standard errors."""
        return gain(self.scores(recipe), self.scores(other), errors) > 0

    def winner(self, generalize: str, one_unit: bool) -> Recipe:
        """The best recipe. The Fisher one is usually that, so a linear one must clearly beat it."""
        with_shares = generalize == "rows" and self.codes.max() < shares.MOST_CLASSES
        recipes = [Candidates.plain, *self._linear_recipes(one_unit, thorough=not with_shares)]
        linear = recipes[choose([self.scores(recipe) for recipe in recipes])]
        if not with_shares:
            return linear
        ridge, sharpness = self._kernel_settings()
        base = linear if self.beats(linear, Candidates.plain, errors=3) else Candidates.plain
        settings = {"linear": base, "ridge": ridge, "sharpness": _SHARPER * sharpness}
        heavy, light = (partial(Candidates.stacked, **settings, weight=w) for w in _SHARE_WEIGHTS)
        stacked = light if self.beats(light, heavy, errors=2) else heavy
        wins = self.beats(stacked, Candidates.plain, errors=0)
        wins = wins and not self.beats(linear, stacked, errors=2)
        return stacked if wins else linear

    def _linear_recipes(self, one_unit: bool, thorough: bool) -> list[Recipe]:
        normalize = self.X.shape[1] >= _FEWEST_FOR_DIRECTIONS
        recipes: list[Recipe] = []
        for standardize in [False] if one_unit else [False, True]:
            options = {"standardize": standardize, "normalize": normalize}
            if standardize or (normalize and thorough):
                recipes.append(partial(Candidates.centred, **options))
            if min(self.X.shape) <= _WIDEST_WHITENED:
                recipes += [
                    partial(Candidates.whitened, **options, shrinkage=s) for s in _SHRINKAGES
                ]
        if normalize and thorough:
            recipes += [partial(Candidates.contrastive, penalty=each) for each in _PENALTIES]
        elif normalize and sparse.issparse(self.X):  # a kernel cannot weigh the words
            recipes.append(partial(Candidates.contrastive, penalty=_PENALTIES[-1]))
        return recipes

    def _kernel_settings(self) -> tuple[float, float]:
        """The ridge and the sharpness whose probabilities suit the held-out rows best."""
        by_split = [
            side.kernel_model.scores(self.X[split.held], [*map(side.coefficients, shares.RIDGES)])
            for side, split in zip(self.sides, self.splits, strict=True)
        ]
        held = np.concatenate([split.held for split in self.splits])
        by_ridge = dict(
            zip(shares.RIDGES, map(np.vstack, zip(*by_split, strict=True)), strict=True)
        )
        codes, weights = self.codes[held], self.weights[held]
        errors = {
            ridge: handicap * shares.squared_error(by_ridge[ridge], codes, weights)
            for ridge, handicap in shares.RIDGES.items()
        }
        best = min(errors, key=errors.__getitem__)
        return best, shares.calibrate(by_ridge[best], codes, weights)

    def rehearsal(self, recipe: Recipe) -> tuple[Array, Array, Array, Array]:
        """The first split's points. Held-out classes lend half of their rows to be found."""
        known, held, by_class = self.splits[0]
        if by_class:
            held = held[np.argsort(self.codes[held], kind="stable")]
            known, held = held[::2], held[1::2]
        fitted = self.sides[0].fit(recipe)
        points = [fitted.transform(self.X[rows]) for rows in (known, held)]
        return points[0], self.codes[known], points[1], self.codes[held]


def _to_unit_scale(X: Rows) -> Scaler:
    """Centre dense rows, and bring a typical row's distance from the mean to 1."""
    mean, spread = column_moments(X)
    unit = power_of_two(spread.max())
    if sparse.issparse(X):
        return Scaler.uniform(len(mean), unit * (np.linalg.norm(spread / unit) or 1))
    typical = unit * typical_length((thinned(X, 2000) - mean) / unit)
    return Scaler(mean, np.full(len(mean), 1 / typical))
