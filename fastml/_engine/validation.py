"""Scoring one similarity, at several margins, on held-out rows."""

from dataclasses import dataclass

import numpy as np

from fastml._engine import anchored
from fastml._engine.anchored import AnchoredRows, Method
from fastml._engine.neighbors import RowIndex
from fastml._engine.objective import embed, to_points
from fastml._engine.similarity import Similarity
from fastml._engine.training import TrainingSet
from fastml._typing import Array

_VOTERS = 8  # neighbours whose classes break ties between equally accurate settings


@dataclass
class Fold:
    """One split, with what all the settings share: anchors, distances and first triplets."""

    rows: AnchoredRows
    held_out: TrainingSet
    triplets: tuple[Array, Array] | None  # None where they depend on the similarity
    n_components: int
    seed: int


def score_margins(
    fold: Fold, similarity: Similarity, margins: list[float], method: Method
) -> Array:
    """For each of some falling margins, the 1-NN accuracy and a finer score to break ties.

    Each fit starts from the one before.
    """
    train, held_out, distance = fold.rows.train, fold.held_out, method.loss.distance
    mapping = fold.rows.similarity_map(similarity, method.on_simplex)
    F, units = fold.rows.features(mapping, np.float32)
    queries = units.convert(mapping(held_out.X, held_out.origin)).astype(np.float32)
    triplets = fold.triplets or fold.rows.first_triplets(similarity.kind, F, method)
    scores, A = np.empty((len(margins), 2)), None
    for step, margin in enumerate(margins):
        method = method._replace(loss=method.loss._replace(margin=margin))
        if A is None:
            rng = np.random.RandomState(fold.seed)
            A = anchored.initial_map(F, triplets[0], fold.n_components, method, rng)
        else:
            A = _contracted(A, margin / margins[step - 1], method)
        A = anchored.learn(F, train, triplets, A, method)[0].point
        index = RowIndex(to_points(embed(F, A), distance), distance)
        near = index.query(to_points(embed(queries, A), distance), min(_VOTERS, len(train)))[1]
        right = train.codes[near] == held_out.codes[:, None]
        by_row = np.column_stack([right[:, 0], right.mean(axis=1)])
        scores[step] = np.average(by_row, axis=0, weights=held_out.weights)
    return scores


def _contracted(A: Array, ratio: float, method: Method) -> Array:
    """A map whose distances are about `ratio` times those of A, to suit a smaller margin."""
    shrink = A.dtype.type(ratio if method.loss.distance == "fisher" else ratio**0.5)
    centre = (A.mean(axis=0) + 0.1 / A.shape[1]) / 1.1 if method.on_simplex else 0
    return centre + shrink * (A - centre)
