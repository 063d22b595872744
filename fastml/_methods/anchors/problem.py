"""The second stage: a large-margin linear map of the similarities."""

from typing import NamedTuple

import numpy as np

from fastml._core import pairwise, rows
from fastml._core.graph import TripletGraph
from fastml._core.memory import require_memory
from fastml._core.threads import active_threads
from fastml._methods.anchors.rounded import RoundedFeatures
from fastml._numerics.optimize import objective, solvers
from fastml._numerics.optimize.objective import TripletObjective, to_points
from fastml._numerics.optimize.solvers import LBFGS_COPIES, Solution, Stopping
from fastml._numerics.optimize.triplets import (
    LISTED_EDGE_BYTES,
    Loss,
    fixed_graph,
    weights_by_target,
)
from fastml._numerics.products import Features, embed
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows


class AnchorSettings(NamedTuple):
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


def require_fit_memory(
    *, n_rows: int, n_anchors: int, n_components: int, n_feature_values: int, n_edges: int
) -> None:
    """Refuse a fit whose features, embedding, solver and triplets cannot be held."""
    features = 4 * n_feature_values
    embeddings = 5 * 8 * n_rows * n_components
    solver = LBFGS_COPIES * 4 * n_anchors * n_components
    require_memory(
        features + embeddings + solver + LISTED_EDGE_BYTES * n_edges,
        f"A fit of {n_rows:,} rows with {n_anchors:,} anchors and {n_components:,} components",
        "Lower n_anchors, n_components or n_impostors.",
    )


def initial_map(
    F: Rows, targets: Array, n_components: int, settings: AnchorSettings, rng: np.random.RandomState
) -> Array:
    """The paper's clipped identity, on anchors drawn at random."""
    m = F.shape[1]
    chosen = np.resize(rng.permutation(m), n_components)
    A = np.zeros((m, n_components), F.dtype)
    A[chosen, np.arange(n_components)] = 1
    if settings.on_simplex:
        # No entry is 0, where the Fisher distance is singular and a root could never move.
        return rows.normalize(A + F.dtype.type(0.1 / n_components), active_threads())
    lengths = pairwise.listed(embed(F, A), targets, active_threads())[targets >= 0]
    # Start with targets at the margin's distance, whatever the scale of the similarities.
    return A * F.dtype.type(
        np.sqrt(settings.loss.margin / (lengths.mean() or settings.loss.margin))
    )


class Learned(NamedTuple):
    """The last pass's solution and triplets, and the map that picked those, unless it was first."""

    solution: Solution
    graph: TripletGraph
    picked_by: Array | None

    @property
    def point(self) -> Array:
        """A."""
        return self.solution.point


def learn(
    F: Rows | RoundedFeatures,
    train: TrainingSet,
    triplets: tuple[Array, Array],
    start: Array,
    settings: AnchorSettings,
) -> Learned:
    """Run every pass."""
    features = F if isinstance(F, RoundedFeatures) else Features(F)
    distance, picked_by = settings.loss.distance, None
    for remaining in reversed(range(settings.n_passes)):
        graph = fixed_graph(*triplets, weights_by_target(train.weights, triplets[0]))
        solution = _solve(TripletObjective(features, graph, settings.loss), start, settings)
        if not remaining or solution.status == "stopped":
            break
        start = picked_by = solution.point
        points = to_points(features.embed(start), distance)
        counts = settings.n_neighbors, settings.n_impostors
        triplets = ClassSearch.of(train).neighbors(points, *counts, distance)
    return Learned(solution, graph, picked_by)


def resume(F: Rows, graph: TripletGraph, solution: Solution, settings: AnchorSettings) -> Solution:
    """Go on from a solution of the same triplets, with the iterations that it has left."""
    done = len(solution.history) - 1
    rest = settings._replace(stopping=settings.stopping.after(done))
    more = _solve(TripletObjective(Features(F), graph, settings.loss), solution.point, rest)
    status = "stopped" if more.status == "stopped" else solution.status
    return Solution(more.point, solution.history[:-1] + more.history, status)


def _solve(loss: objective.Objective, start: Array, settings: AnchorSettings) -> Solution:
    if settings.penalty is not None:
        loss = objective.penalized(loss, settings.penalty)
    if settings.solver == "subgradient":
        project = _project if settings.on_simplex else lambda A: A
        return solvers.descend(solvers.subgradient(loss, start, project), settings.stopping)
    if not settings.on_simplex:
        return solvers.descend(solvers.lbfgs(loss, start), settings.stopping)
    steps = solvers.lbfgs(objective.by_roots(loss), np.sqrt(start))
    solution = solvers.descend(steps, settings.stopping)
    return solution._replace(point=objective.simplex_from_roots(solution.point))


def _project(A: Array) -> Array:
    return rows.project_simplex(A, active_threads())
