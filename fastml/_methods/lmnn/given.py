"""LMNN's objective on the triplets that a user lists."""

import numpy as np

from fastml._core.edges import EdgeGraph
from fastml._core.threads import active_threads
from fastml._methods.linear.problem import LinearProblem
from fastml._numerics.optimize import solvers
from fastml._numerics.optimize.solvers import Solution, Stopping
from fastml._numerics.optimize.triplets import Loss
from fastml._numerics.products import Features
from fastml._tasks.tuples import Triplets
from fastml._typing import Array


def minimize_given(
    problem: LinearProblem, triplets: Triplets, loss: Loss, penalty: float, stopping: Stopping
) -> Solution:
    """Each triplet pays its weighted hinge; the distinct ones of a first pair share its pull."""
    indices, weights, features = triplets.indices, triplets.weights, Features(problem.values)
    m, pair = len(indices), np.unique(indices[:, :2], axis=0, return_inverse=True)[1].ravel()
    distinct = np.unique(np.c_[pair, indices[:, 2]][weights > 0], axis=0)
    pulls = loss.pull * weights / np.bincount(distinct[:, 0], minlength=m).clip(1)[pair]
    graph = EdgeGraph(np.vstack([indices[:, :2], indices[:, ::2]]), problem.values.shape[0])

    def scale_of(A: Array) -> float:
        squared = graph.squared_lengths(features.embed(A), active_threads())
        return float(np.sqrt(loss.margin / (np.median(squared) or squared.mean() or 1)))

    pull_to_plain = problem.penalty(penalty * weights.sum(), scale_of)

    def objective(A: Array) -> tuple[float, Array]:
        Z = features.embed(A)
        near, far = np.split(graph.squared_lengths(Z, active_threads()), [m])
        shortfalls = np.maximum(near + loss.margin - far, 0)
        forces = loss.push * weights * (2 * shortfalls if loss.squared else shortfalls > 0)
        value = pulls @ near + forces @ shortfalls / (1 + loss.squared)
        dZ = graph.forces(Z, 2 * np.concatenate([pulls + forces, -forces]), active_threads())
        extra, slope = pull_to_plain(A) if pull_to_plain else (0.0, 0.0)
        return value + extra, features.gather(dZ) + slope

    start = problem.start if problem.start_is_given else problem.start * scale_of(problem.start)
    start = pull_to_plain.aligned(start) if pull_to_plain else start
    return solvers.descend(solvers.lbfgs(objective, start), stopping)
