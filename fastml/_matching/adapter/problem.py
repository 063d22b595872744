"""The adapter's objective, and its solver.

A query picks a document with a probability proportional to exp(q . d / T). Its term is the
cross-entropy of that choice against its shares of grade. Its negatives are the documents that other
queries name. One that none names may be the answer to tomorrow's query, so it is no negative.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core.lbfgs import Curvature, inner
from fastml._matching.adapter.frame import AdapterFrame
from fastml._model.maps.cosine import to_unit_length
from fastml._numerics.optimize.softmax import Sample, softmax_terms
from fastml._numerics.optimize.solvers import lbfgs
from fastml._numerics.products import Features
from fastml._numerics.scaling import scale_rows, squared_norms
from fastml._numerics.search.corpus import Corpus
from fastml._typing import Array

TEMPERATURE = 0.05  # the usual one of sentence encoders
_ASYMMETRY = 3.0  # the penalty on B, over that on A
_UNSURE = 0.15  # about how much of a typical choice is still uncertain, for the preconditioner
_MOST_STEPS, _LEAST_GAIN, _DEPTH = 25, 0.03, 4  # held-out rankings settle long before the loss does


class QueryBatch(NamedTuple):
    """Some queries and their documents, in a frame's coordinates."""

    queries: Array
    documents: Array
    shares: sparse.csr_array  # of each query's grades, among these documents


def batches(
    frame: AdapterFrame,
    queries: Array,
    grades: sparse.csr_array,
    corpus: Corpus,
    size: int,
    seed: int,
) -> Iterator[QueryBatch]:
    """The queries dealt once, at most `size` to a batch. Each meets the negatives in its own."""
    rng, n = np.random.default_rng(seed), len(queries)
    for rows in np.array_split(rng.permutation(n), -(-n // size)):
        own = grades[rows]
        best = np.asarray(own.argmax(axis=1)).ravel()
        others = rng.permutation(np.setdiff1d(own.indices, best))[:size]
        named = np.union1d(best, others)
        own = own[:, named]
        shares = scale_rows(own, 1 / np.asarray(own.sum(axis=1)).ravel()).astype(np.float32)
        yield QueryBatch(frame.queries(queries[rows]), frame.documents(corpus[named]), shares)


def cross_entropy(
    queries: Array, documents: Array, shares: sparse.csr_array
) -> tuple[float, Array, Array]:
    """The sum of the queries' terms, and its gradients by queries and by unit documents."""
    # Among documents of one length, exp(q . d / T) is proportional to exp(-|q - d|^2 / 2T).
    # One more column makes their lengths equal.
    sizes, factor = squared_norms(documents), np.float32(1 / math.sqrt(2 * TEMPERATURE))
    asking = np.column_stack([queries, np.zeros(len(queries), queries.dtype)]) * factor
    offered = np.column_stack([documents, np.sqrt(sizes.max() - sizes)]) * factor
    # The kernel gives a query one document. Moving its shares to the others is linear.
    first, m = shares.indices[shares.indptr[:-1]], len(queries)
    terms, by_queries, by_documents = softmax_terms(
        "contrastive", Sample(asking, first), Sample(offered, np.arange(len(offered)))
    )
    value = float(terms.sum())
    by_queries, by_documents = by_queries[:, :-1] * factor, by_documents[:, :-1] * factor
    if shares.nnz > m:
        whole = sparse.csr_array((np.ones(m, shares.dtype), first, np.arange(m + 1)), shares.shape)
        moved = Features((whole - shares) * shares.dtype.type(1 / TEMPERATURE))
        pull = moved.embed(documents)
        value += inner(pull, queries)
        by_queries += pull
        by_documents += moved.gather(queries)
    return value, by_queries, by_documents


class Mapped:
    """Rows x as the directions of x (I + change), where the change is of the leading columns."""

    def __init__(self, rows: Array, change: Array) -> None:
        self.leading = np.s_[:, : len(change)]
        self.features = Features(np.ascontiguousarray(rows[self.leading]))
        self.points = rows.copy()
        self.points[self.leading] += self.features.embed(change)
        self.lengths = to_unit_length(self.points)

    def pull_back(self, gradient: Array) -> Array:
        """The gradient by the change, from that by the points, which is overwritten."""
        gradient -= self.points * np.einsum("ij,ij->i", gradient, self.points)[:, None]
        gradient /= self.lengths[:, None]
        return self.features.gather(np.ascontiguousarray(gradient[self.leading]))


class AdapterProblem:
    """Minimize the sum of the queries' terms, plus penalty (|A|^2 + 3 |B|^2)."""

    def __init__(self, frame: AdapterFrame, batches: list[QueryBatch]) -> None:
        self.frame, self.batches = frame, batches
        n_sides, r = 1 + frame.maps_documents, frame.n_axes
        self.weights = np.repeat(np.array([1, _ASYMMETRY], np.float32)[:n_sides], r)[:, None]
        # Along principal axes the Hessian is nearly diagonal: an entry of A joins one axis of
        # the queries to one of the documents, and bends the loss by their variances' product.
        asked = sum(np.square(batch.queries[:, :r]).sum(axis=0) for batch in batches)
        offered = np.mean([np.square(batch.documents[:, :r]).mean(axis=0) for batch in batches], 0)
        bend = np.outer(asked, offered) * np.float32(_UNSURE / TEMPERATURE**2)
        self.bend = np.tile(bend + bend.T, (2, 1)) if frame.maps_documents else bend
        self._last: tuple[Array, float, Array] | None = None
        self._worst = 0.0  # of the objective's values, beside which a step's gain is judged

    def loss(self, variables: Array) -> tuple[float, Array]:
        """The sum of the terms, and its gradient."""
        changes = self.frame.changes(variables)
        value, gradients = 0.0, np.zeros((len(changes), *changes[0].shape), variables.dtype)
        for batch in self.batches:
            sides = [Mapped(rows, change) for rows, change in zip(batch, changes, strict=False)]
            documents = sides[1].points if self.frame.maps_documents else batch.documents
            part, *by_points = cross_entropy(sides[0].points, documents, batch.shares)
            value += part
            for total, side, gradient in zip(gradients, sides, by_points, strict=False):
                total += side.pull_back(gradient)
        # (A + B, A - B) is its own transpose.
        return value, np.vstack(self.frame.changes(gradients.reshape(variables.shape)))

    def solve(self, penalty: float, start: Array) -> Array:
        """L-BFGS on variables scaled by the Hessian's diagonal, until steps gain little."""
        pull = np.float32(penalty) * self.weights
        scale = 1 / np.sqrt(self.bend + 2 * pull)
        first = start / scale

        def objective(point: Array) -> tuple[float, Array]:
            variables = start if point is first else point * scale
            # A solve that starts where the last one ended knows its loss already.
            if self._last is None or self._last[0] is not variables:
                self._last = variables, *self.loss(variables)
            drift = pull * variables
            return self._last[1] + inner(drift, variables), (self._last[2] + 2 * drift) * scale

        # In these units the Hessian is about I. One pair with s = y tells L-BFGS so.
        curvature, zero, one = Curvature(first, _DEPTH), np.zeros_like(first), np.ones_like(first)
        curvature.record(zero, one, zero, one)
        steps = lbfgs(objective, first, curvature)
        point, before = next(steps)
        self._worst = max(self._worst, before)
        for count, step in enumerate(islice(steps, _MOST_STEPS), 1):
            point, value = step
            if count > 1 and before - value < _LEAST_GAIN * self._worst:
                break
            before = value
        assert self._last is not None
        solution = start if point is first else point * scale
        return self._last[0] if np.array_equal(self._last[0], solution) else solution
