"""Scoring one similarity, at several margins, on held-out rows."""

from dataclasses import dataclass

import numpy as np

from fastml._methods.anchors import problem
from fastml._methods.anchors.placement import AnchoredRows
from fastml._methods.anchors.problem import AnchorSettings
from fastml._methods.anchors.similarities import SimilarityChoice
from fastml._numerics.optimize.objective import to_points
from fastml._numerics.products import embed
from fastml._numerics.search.index import RowIndex
from fastml._numerics.training import TrainingSet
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
    fold: Fold, choice: SimilarityChoice, margins: list[float], settings: AnchorSettings
) -> Array:
    """For each of some falling margins, the 1-NN accuracy and a finer score to break ties.

    Each fit starts from the one before.
    """
    rows, train, held_out = fold.rows, fold.rows.train, fold.held_out
    distance, normalized = settings.loss.distance, settings.on_simplex
    similarity = choice.calibrate(rows.scaled, rows.anchors)
    F, units = rows.features(similarity, normalized, np.float32)
    scaled = held_out.X if rows.scaler is None else rows.scaler.transform(held_out.X)
    queries = similarity.features(scaled, normalized, held_out.origin)
    queries = units.convert(queries).astype(np.float32)
    counts = settings.n_neighbors, settings.n_impostors
    triplets = fold.triplets or choice.first_triplets(rows, distance, *counts)
    scores, A = np.empty((len(margins), 2)), None
    for step, margin in enumerate(margins):
        settings = settings._replace(loss=settings.loss._replace(margin=margin))
        if A is None:
            rng = np.random.RandomState(fold.seed)
            A = problem.initial_map(F, triplets[0], fold.n_components, settings, rng)
        else:
            A = _contracted(A, margin / margins[step - 1], settings)
        A = problem.learn(F, train, triplets, A, settings)[0].point
        index = RowIndex(to_points(embed(F, A), distance), distance)
        near = index.query(to_points(embed(queries, A), distance), min(_VOTERS, len(train)))[1]
        right = train.codes[near] == held_out.codes[:, None]
        by_row = np.column_stack([right[:, 0], right.mean(axis=1)])
        scores[step] = np.average(by_row, axis=0, weights=held_out.weights)
    return scores


def _contracted(A: Array, ratio: float, settings: AnchorSettings) -> Array:
    """A map whose distances are about `ratio` times those of A, to suit a smaller margin."""
    shrink = A.dtype.type(ratio if settings.loss.distance == "fisher" else ratio**0.5)
    centre = (A.mean(axis=0) + 0.1 / A.shape[1]) / 1.1 if settings.on_simplex else 0
    return centre + shrink * (A - centre)
