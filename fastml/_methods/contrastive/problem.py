"""The contrastive objective of a linear map, and its solvers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from fastml._core.lbfgs import advance, inner
from fastml._core.memory import pieces
from fastml._methods.contrastive.matches import Matches
from fastml._methods.linear.principal import Principal
from fastml._model.maps.cosine import to_unit_length
from fastml._model.maps.linear import LinearMap
from fastml._numerics.optimize.softmax import Batch
from fastml._numerics.optimize.solvers import Solution, Stopping, descend, lbfgs
from fastml._numerics.optimize.stochastic import Adam, SampledObjective, adam, falling_rates
from fastml._numerics.population import MOST_SUMMED
from fastml._numerics.products import Features
from fastml._tasks.selection import mean_and_error
from fastml._typing import Array, Rows

# For max_queries="auto": a step costs the square of its queries.
_MOST_EXACT_QUERIES, _BATCH = 512, 256
# Of a sampled fit: enough steps for few rows, and a bounded time for many.
_PASSES, _STEPS_IN_A_PASS = 4, (15, 500)
_SAMPLED_TERMS = 2000  # for a standard error of about a fiftieth of their spread


class ContrastiveSettings(NamedTuple):
    """All that defines a fit but its penalty."""

    n_components: int | None = None
    temperature: float = 0.1
    normalize: bool = True
    standardize: bool = False
    max_queries: Any = "auto"
    seed: int = 0

    def frame(self, X: Rows, stream: bool = False) -> Principal:
        """The coordinates in which to learn."""
        return Principal.of(X, self.n_components, standardize=self.standardize, stream=stream)


@dataclass
class ContrastiveProblem:
    """Minimize the sum of the queries' terms, plus penalty |A - origin|^2."""

    frame: Principal
    values: Rows
    offset: Array | None
    origin: Array
    matches: Matches
    settings: ContrastiveSettings
    penalty: float

    @classmethod
    def of(
        cls,
        frame: Principal,
        X: Rows,
        matches: Matches,
        settings: ContrastiveSettings,
        penalty: float = 0.0,
        dtype: Any = np.float32,
    ) -> "ContrastiveProblem":
        """The problem of some rows, in the coordinates of `frame`."""
        values, offset = frame.coordinates(X, dtype)
        return cls(frame, values, offset, frame.origin.astype(dtype), matches, settings, penalty)

    @property
    def batch_size(self) -> int:
        """The most queries of one step."""
        if self.settings.max_queries == "auto":
            return len(self.matches) if len(self.matches) <= _MOST_EXACT_QUERIES else _BATCH
        return self.settings.max_queries or len(self.matches)

    @property
    def rate(self) -> float:
        """Adam's. It moves all entries alike, so a step grows with the outputs and a row's sum."""
        row_sum = abs(self.values[:_BATCH]).sum(axis=1).mean()
        return 0.2 / math.sqrt(self.origin.shape[1]) / max(1, row_sum / 16)

    def to_map(self, A: Array) -> LinearMap:
        """The map of raw rows."""
        return self.frame.to_map(A, self.settings.normalize)

    def _embed(self, features: Features, A: Array) -> tuple[Array, Array]:
        """Points, and the lengths by which they were divided.

        exp(u . u' / T) is proportional to exp(-|u - u'|^2 / 2T), which serves any length.
        """
        Z = features.embed(A)
        if self.offset is not None:
            Z -= self.offset @ A
        lengths = to_unit_length(Z) if self.settings.normalize else np.ones(len(Z), Z.dtype)
        root = math.sqrt(2 * self.settings.temperature)
        Z /= root
        return Z, lengths * root

    def evaluate(self, A: Array, batch: Batch) -> tuple[float, Array]:
        """The objective over the queries' total weight, and its gradient, as a batch shows them."""
        features = Features(self.values[batch.rows])
        Z, lengths = self._embed(features, A)
        terms, dZ = batch.terms("contrastive", Z)
        if self.settings.normalize:  # only the part across a point moves it
            dZ -= Z * (2 * self.settings.temperature * np.einsum("ij,ij->i", dZ, Z))[:, None]
        weight, total = float(batch.weights.sum()), float(self.matches.weights.sum())
        # Near the centre a direction is all noise, and its gradient must not swamp the rest.
        dZ /= (np.maximum(lengths, 1e-6 * lengths.mean()) * weight)[:, None]
        gradient = features.gather(dZ)
        if self.offset is not None:
            gradient -= np.outer(self.offset, dZ.sum(axis=0))
        # Each row of a batch stands for several negatives.
        terms += (terms > 0) * math.log(self.values.shape[0] / self.matches.share / len(Z))
        drift, pull = advance(A, -1, self.origin), self.penalty / total
        value = (batch.weights * terms).sum() / weight + pull * inner(drift, drift)
        return float(value), advance(gradient, 2 * pull, drift)

    def sampled(self) -> SampledObjective:
        """The objective on one batch after another. It rescales its point, in place.

        With unit points the terms ignore A's scale, which noisy steps would inflate. So A takes
        the scale that the penalty likes best.
        """
        batches: Iterator[Batch] | None = None

        def objective(A: Array, rng: np.random.Generator) -> tuple[float, Array]:
            nonlocal batches
            if batches is None:
                passes = (self.matches.shuffled(self.batch_size, rng) for _ in count())
                batches = chain.from_iterable(passes)
            if self.settings.normalize and (along := inner(A, self.origin)) > 0:
                A *= along / inner(A, A)
            return self.evaluate(A, next(batches))

        return objective

    def solve(self, start: Array, stopping: Stopping) -> Solution:
        """L-BFGS if a step may use every query, and else a few passes of Adam."""
        start, n_batches = start.astype(self.origin.dtype), len(self.matches) / self.batch_size
        total = float(self.matches.weights.sum())
        if n_batches <= 1:
            everyone = self.matches.batch()
            steps = lbfgs(lambda A: self.evaluate(A, everyone), start)
        else:
            length = int(np.clip(math.ceil(n_batches), *_STEPS_IN_A_PASS))
            passes = min(stopping.max_iter, _PASSES)
            rates = falling_rates(self.rate, passes * length)
            steps = adam(self.sampled(), Adam(start, self.settings.seed), rates, length)
            stopping = replace(stopping, tol=-math.inf)
        return descend(((A, total * value) for A, value in steps), stopping, floor=total)

    def solve_briefly(self, start: Array) -> Array:
        """Enough of a solve to judge a penalty by, from the solution for a nearby one."""
        is_exact = len(self.matches) <= self.batch_size
        return self.solve(start, Stopping(6 if is_exact else 1, 0.0)).point

    def objective(self, A: Array) -> tuple[float, float]:
        """The objective among all the rows, and its standard error if its terms are a sample."""
        A, batch = A.astype(self.origin.dtype), self.matches.batch()
        Z = np.empty((len(batch.rows), A.shape[1]), A.dtype)
        for piece in pieces(*Z.shape):
            Z[piece] = self._embed(Features(self.values[piece]), A)[0]
        total = batch.weights.sum()
        share = self.matches.share
        affordable = len(self.matches) <= MOST_SUMMED or self.settings.max_queries is None
        exact = affordable and share == 1
        if not exact:
            rng = np.random.default_rng(self.settings.seed)
            drawn = rng.choice(
                len(self.matches), min(len(self.matches), _SAMPLED_TERMS), replace=False
            )
            batch = batch._replace(
                queries=batch.queries[drawn],
                wanted=batch.wanted[drawn],
                weights=batch.weights[drawn],
            )
        terms = batch.terms("contrastive", Z, with_gradient=False)[0]
        mean, error = mean_and_error(terms - (terms > 0) * math.log(share), batch.weights)
        drift = advance(A, -1, self.origin)
        penalty = self.penalty * inner(drift, drift)
        return float(total * mean + penalty), 0.0 if exact else float(total * error)
