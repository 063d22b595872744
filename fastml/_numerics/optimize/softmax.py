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
from scipy import sparse

from fastml._core import sampled_softmax
from fastml._core.threads import active_threads
from fastml._numerics.products import Features, embed
from fastml._numerics.search.packing import centre_of, pack_columns, pack_rows
from fastml._typing import Array

FLOAT32_REACH = 1e4  # under this squared length, float32 gets an exponent right to a thousandth
_FLOAT32_WHOLE_NUMBERS = 2**24  # from here on, float32 would merge two class codes


class Sample(NamedTuple):
    """Embedded rows, their class codes or real targets, and their weights."""

    rows: Array
    targets: Array
    weights: Array | None = None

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


class Batch(NamedTuple):
    """Some rows, of which the `queries` should pick those that offer what they want."""

    rows: Array  # their numbers among all the rows
    offered: Array
    sizes: Array  # each row's weight as a candidate
    queries: Array  # positions in `rows`
    wanted: Array
    weights: Array  # of the queries' terms
    merged: bool = True  # whether a size counts equal rows, which may pick one another

    @classmethod
    def of(cls, targets: Array, weights: Array, queries: Any, merged: bool = True) -> "Batch":
        """Rows that want what they offer, of which some, given by any index, are queries."""
        rows = np.arange(len(targets))
        return cls(
            rows, targets, weights, rows[queries], targets[queries], weights[queries], merged
        )

    def terms(
        self, loss: str, Z: Array, *, squared: bool = True, with_gradient: bool = True
    ) -> tuple[Array, Array]:
        """Each query's term at the rows' points Z, and the gradient of their weighted sum."""
        values, by_queries, dZ = softmax_terms(
            loss,
            Sample(Z[self.queries], self.wanted, self.weights),
            Sample(Z, self.offered, self.sizes),
            own=self.queries,
            copies=np.maximum(self.sizes[self.queries] - 1, 0) if self.merged else None,
            squared=squared,
            with_gradient=with_gradient,
        )
        if not with_gradient:
            return values, dZ
        if np.array_equal(self.queries, places := np.arange(len(self.queries))):
            dZ[: len(places)] += by_queries
        else:  # a row may ask several times
            cells = np.ones(len(places), Z.dtype), (self.queries, places)
            dZ += embed(sparse.csr_array(cells, (len(Z), len(places))), by_queries)
        return values, dZ


@dataclass
class SampledLoss:
    """The weighted mean term of Z = F A, on a new random batch at each call.

    `features` is anything that gives a dense or CSR block of F for some rising row numbers.
    """

    loss: str
    features: Any
    targets: Array
    weights: Array
    n_queries: int = 256
    n_candidates: int = 4096
    merged: bool = False

    def __call__(self, A: Array, rng: np.random.Generator) -> tuple[float, Array]:
        n = len(self.targets)
        drawn = rng.choice(n, min(n, max(self.n_candidates, self.n_queries)), replace=False)
        # The queries are the first rows drawn, but a file is best read in order.
        order = np.argsort(drawn)
        features = Features(self.features[drawn[order]])
        embedded = np.empty((len(drawn), A.shape[1]), A.dtype)
        embedded[order] = features.embed(A)
        batch = Batch.of(
            self.targets[drawn], self.weights[drawn], slice(self.n_queries), self.merged
        )
        terms, dZ = batch.terms(self.loss, embedded)
        value = float((batch.weights * terms).sum())
        total = float(batch.weights.sum()) or 1.0
        return value / total, features.gather(dZ[order]) / total
