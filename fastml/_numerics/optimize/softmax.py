"""Losses of queries that each pick one candidate at random.

The probability is proportional to the candidate's weight times exp(-distance). There is no
temperature: scale the rows. A query's term is, by the loss's name:

- "contrastive": the mean of -log p over its classmates (Khosla et al., 2020);
- "miss": 1 less its class's share, as in NCA;
- "log_share": -log of that share;
- "squared_error": that of the targets' mean under p, as in MLKR.

With no classmate among the candidates, a "miss" is 1 and the others are 0.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastml._core import sampled_softmax
from fastml._core.threads import active_threads
from fastml._numerics.products import Features
from fastml._numerics.search.packing import centre_of, pack_columns, pack_rows
from fastml._typing import Array

FLOAT32_REACH = 1e4  # under this squared length, float32 gets an exponent right to a thousandth
_FLOAT32_WHOLE_NUMBERS = 2**24


class Sample(NamedTuple):
    """Embedded rows, their class codes or real targets, and their weights."""

    rows: Array
    targets: Array
    weights: Array | None = None

    def first(self, n: int | None) -> "Sample":
        """The first n rows."""
        weights = None if self.weights is None else self.weights[:n]
        return Sample(self.rows[:n], self.targets[:n], weights)

    def weights_as(self, dtype: Any) -> Array:
        """The weights, which are 1 unless given."""
        if self.weights is None:
            return np.ones(len(self.rows), dtype)
        return np.ascontiguousarray(self.weights, dtype)


class Terms(NamedTuple):
    """Each query's unweighted term, and the gradients of their weighted sum, if asked for."""

    values: Array
    by_queries: Array
    by_candidates: Array


def softmax_terms(
    loss: str,
    queries: Sample,
    candidates: Sample,
    *,
    own: Array | None = None,
    copies: Array | None = None,
    squared: bool = True,
    with_gradient: bool = True,
) -> Terms:
    """The loss of some queries against some candidates.

    `own` is each query's position among the candidates, or -1. There it has the weight `copies`,
    which is 0 unless it stands for several equal rows. An unsquared distance is
    sqrt(|q - c|^2 + 1e-4).
    """
    dtype, centre = candidates.rows.dtype, centre_of(candidates.rows)
    wanted, offered = queries.targets, candidates.targets
    if loss == "squared_error":
        wanted, offered = wanted - offered.mean(), offered - offered.mean()
    elif offered.max() >= _FLOAT32_WHOLE_NUMBERS:
        codes = np.unique(np.concatenate([wanted, offered]), return_inverse=True)[1]
        wanted, offered = np.split(codes, [len(wanted)])
    rows = np.subtract(candidates.rows, centre, order="C")
    found = sampled_softmax.terms(
        loss,
        pack_rows(np.subtract(queries.rows, centre, order="C")),
        np.ascontiguousarray(wanted, np.float64),
        queries.weights_as(np.float64),
        rows,
        pack_columns(pack_rows(rows)),
        np.ascontiguousarray(offered, dtype),
        candidates.weights_as(dtype),
        np.full(len(wanted), -1, np.int64) if own is None else np.ascontiguousarray(own, np.int64),
        np.zeros(len(wanted)) if copies is None else np.ascontiguousarray(copies, np.float64),
        squared,
        with_gradient,
        active_threads(),
    )
    return Terms(*found)


def batch_loss(
    loss: str,
    batch: Sample,
    n_queries: int | None = None,
    *,
    squared: bool = True,
    merged: bool = False,
) -> tuple[float, Array]:
    """The weighted sum of a batch's first terms, each against all its rows, and the gradient.

    If `merged`, a weight counts equal rows, which may pick one another.
    """
    queries = batch.first(n_queries)
    weights = queries.weights_as(np.float64)
    values, by_queries, gradient = softmax_terms(
        loss,
        queries,
        batch,
        own=np.arange(len(weights)),
        copies=np.maximum(weights - 1, 0) if merged else None,
        squared=squared,
    )
    gradient[: len(weights)] += by_queries
    return float((weights * values).sum()), gradient


@dataclass
class SampledLoss:
    """The weighted mean term of Z = F A, on a new random batch at each call.

    `features` is anything that gives a dense or CSR block of F for some rising row numbers.
    """

    loss: str
    features: Any
    targets: Array
    weights: Array | None = None
    n_queries: int = 256
    n_candidates: int = 4096
    squared: bool = True
    merged: bool = False

    def __call__(self, A: Array, rng: np.random.Generator) -> tuple[float, Array]:
        n = len(self.targets)
        drawn = rng.choice(n, min(n, max(self.n_candidates, self.n_queries)), replace=False)
        # The queries are the first rows drawn, but a file is best read in order.
        order = np.argsort(drawn)
        features = Features(self.features[drawn[order]])
        embedded = np.empty((len(drawn), A.shape[1]), A.dtype)
        embedded[order] = features.embed(A)
        weights = np.ones(len(drawn)) if self.weights is None else self.weights[drawn]
        batch = Sample(embedded, self.targets[drawn], weights)
        value, dZ = batch_loss(
            self.loss, batch, self.n_queries, squared=self.squared, merged=self.merged
        )
        total = float(weights[: self.n_queries].sum()) or 1.0
        return value / total, features.gather(dZ[order]) / total
