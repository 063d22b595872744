"""The second stage: a large-margin linear map of the similarities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._checks import magnitude
from fastml._core import pairwise, rows
from fastml._core.graph import TripletGraph
from fastml._engine import objective, solvers
from fastml._engine.objective import Features, TripletObjective, embed, to_points
from fastml._engine.scaling import Scaler, dense, divided, power_of_two
from fastml._engine.similarity import GAUSSIAN, GIVEN, Similarity, SimilarityMap, calibrate
from fastml._engine.solvers import Solution, Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.triplets import Loss, fixed_graph, row_weights
from fastml._memory import pieces
from fastml._threads import active_threads
from fastml._typing import Array, Rows


class Method(NamedTuple):
    """How to learn the map, whatever the similarity."""

    loss: Loss
    n_neighbors: int
    n_impostors: int
    n_passes: int
    solver: str
    stopping: Stopping
    penalty: Array | None = None  # K, in tr(A' K A)

    @property
    def on_simplex(self) -> bool:
        """Whether features and the rows of A are distributions."""
        return self.loss.distance != "sqeuclidean"


class Units(NamedTuple):
    """Features / unit - centre: under a Euclidean distance, that only spares float32."""

    unit: float = 1.0
    centre: Array | None = None

    def convert(self, features: Rows) -> Rows:
        """Features, in these units."""
        scaled = divided(features, self.unit)
        return scaled if self.centre is None else scaled - self.centre


@dataclass
class AnchoredRows:
    """Training rows with their anchors: all that fits with different similarities share."""

    train: TrainingSet
    scaler: Scaler | None  # None where the columns are the similarities
    scaled: Rows
    anchors: Rows
    _squared: Array | None = None

    def similarity_map(self, similarity: Similarity, normalized: bool) -> SimilarityMap:
        """The similarity, calibrated on these rows."""
        rates = calibrate(similarity, self.scaled, self.anchors)
        kind, degree = similarity.kind, similarity.degree
        return SimilarityMap(kind, normalized, self.scaler, self.anchors, rates, degree)

    def share_distances(self) -> None:
        """Keep the distances to the anchors, for several Gaussian maps to start from."""
        gaussian = self.similarity_map(Similarity("gaussian"), True)
        self._squared = gaussian.squared_distances(self.scaled).astype(np.float32, copy=False)

    def features(self, mapping: SimilarityMap, dtype: type) -> tuple[Rows, Units]:
        """The training rows' features in `dtype`, and the units that they are in."""
        n, m = len(self.train), self.anchors.shape[0]
        if self._squared is not None and mapping.kind in GAUSSIAN and mapping.normalized:
            return mapping.of_squared(self._squared.astype(dtype)), Units()
        if sparse.issparse(self.scaled) and mapping.kind in GIVEN:
            F = mapping.of_scaled(self.scaled, self.train.origin)
            units = Units(1.0 if mapping.normalized else power_of_two(magnitude(F)))
            return units.convert(F).astype(dtype), units
        F, units = np.empty((n, m), dtype), Units()
        for piece in pieces(n, m):
            block = mapping.of_scaled(self.scaled[piece], self.train.origin[piece])
            if not (mapping.normalized or piece.start):
                unit = power_of_two(magnitude(block))
                units = Units(unit, (block / unit).mean(axis=0))
            F[piece] = units.convert(block)
        return F, units

    def first_triplets(self, kind: object, F: Rows, method: Method) -> tuple[Array, Array]:
        """Targets and impostors in the input space, or in what stands for it."""
        classes, counts = self.train.classes, (method.n_neighbors, method.n_impostors)
        if kind == "precomputed":
            S, origin = self.scaled, self.train.origin
            own = np.ravel(S[np.arange(len(origin)), origin]) / 2

            def induced(piece: slice) -> Array:  # half of s_ii + s_jj - s_ij - s_ji
                both = dense(S[piece][:, origin]) / 2 + dense(S[:, origin[piece]]).T / 2
                return own[piece, None] + own - both

            return classes.neighbors_by(induced, *counts)
        if kind != "histogram":
            return classes.neighbors(self.scaled, *counts)
        if not method.on_simplex:
            return classes.neighbors(F, *counts)
        if sparse.issparse(F) or method.loss.distance == "fisher":
            return classes.neighbors(F**0.5, *counts)
        return classes.neighbors(F, *counts, "chi2")


def initial_map(
    F: Rows, targets: Array, n_components: int, method: Method, rng: np.random.RandomState
) -> Array:
    """The paper's clipped identity, on anchors drawn at random."""
    m = F.shape[1]
    chosen = np.resize(rng.permutation(m), n_components)
    A = np.zeros((m, n_components), F.dtype)
    A[chosen, np.arange(n_components)] = 1
    if method.on_simplex:
        # No entry is 0, where the Fisher distance is singular and a root could never move.
        return rows.normalize(A + F.dtype.type(0.1 / n_components), active_threads())
    lengths = pairwise.listed(embed(F, A), targets, active_threads())[targets >= 0]
    # Start with targets at the margin's distance, whatever the scale of the similarities.
    return A * F.dtype.type(np.sqrt(method.loss.margin / (lengths.mean() or method.loss.margin)))


def learn(
    F: Rows, train: TrainingSet, triplets: tuple[Array, Array], start: Array, method: Method
) -> tuple[Solution, TripletGraph]:
    """Run every pass. Returns the last one's solution and triplets."""
    features, distance = Features(F), method.loss.distance
    for remaining in reversed(range(method.n_passes)):
        graph = fixed_graph(*triplets, row_weights(train.weights, triplets[0]))
        solution = _solve(TripletObjective(features, graph, method.loss), start, method)
        if not remaining or solution.status == "stopped":
            break
        start = solution.point
        points = to_points(features.embed(start), distance)
        triplets = train.classes.neighbors(points, method.n_neighbors, method.n_impostors, distance)
    return solution, graph


def _solve(loss: objective.Objective, start: Array, method: Method) -> Solution:
    if method.penalty is not None:
        loss = objective.penalized(loss, method.penalty)
    if method.solver == "subgradient":
        project = _project if method.on_simplex else lambda A: A
        return solvers.descend(solvers.subgradient(loss, start, project), method.stopping)
    if not method.on_simplex:
        return solvers.descend(solvers.lbfgs(loss, start), method.stopping)
    steps = solvers.lbfgs(objective.by_roots(loss), np.sqrt(start))
    solution = solvers.descend(steps, method.stopping)
    return solution._replace(point=objective.simplex_from_roots(solution.point))


def _project(A: Array) -> Array:
    return rows.project_simplex(A, active_threads())
