"""A predictor as an ONNX graph: its search, then its own vote, run on tensors."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from fastml._model.onnx import maps
from fastml._model.onnx.graph import ROUNDING, TOLERANCE, Graph, Output, Tensor, write
from fastml._model.onnx.search import nearest
from fastml._predict.learners import unfrozen
from fastml._predict.votes import probabilities
from fastml._tasks.voting import Neighbors
from fastml._typing import Array
from fastml.base import Transformer


class _GraphNeighbors(Neighbors):
    """Neighbours whose parts are tensors."""

    def tally(self, votes: Any, n_classes: int | None) -> Any:
        targets: Any = self.targets
        targets = targets.first_columns(votes.width())
        if n_classes is None:
            return (votes.with_axis(2) * targets).sum(axis=1)
        return votes.added_into(targets, n_classes)


def export(model: Any, path: str | os.PathLike[str], float64: bool) -> None:
    """Write a classifier's or a regressor's whole prediction."""
    learner = unfrozen(model.learner_)
    if not isinstance(learner, Transformer):
        raise ValueError(
            f"This model's learner is a {type(learner).__name__}, which has no ONNX graph. Only "
            "fastml's own learners with a transform have one. Serve this model from Python."
        )
    inputs = learner._graph_inputs(float64)

    def build(graph: Graph) -> dict[str, Output]:
        results = _results(model, learner._map_, inputs.matrix(graph))
        if hasattr(model, "classes_"):
            return _classes(model, results)
        is_fine = inputs.number_type is np.float64 or _is_blurred(model.targets_)
        graph.needs_float64_if(lambda: is_fine)
        dtype, width = np.float64 if is_fine else np.float32, model._n_outputs
        if width == 1:
            return {"prediction": Output(results.columns(0), None, dtype)}
        return {"prediction": Output(results, width, dtype)}

    write(build, path, float64)


def _is_blurred(values: Array) -> bool:
    """Whether float32 would lose the differences among some real values, or could not hold them."""
    sizes, spans = np.abs(values).max(axis=0), np.ptp(values / 2, axis=0)
    is_extreme = (sizes > 1e30) | (sizes < 1e-30)
    return bool(np.any(((ROUNDING * sizes > TOLERANCE * spans) | is_extreme) & (sizes > 0)))


def _classes(model: Any, shares: Any) -> dict[str, Output]:
    n_classes = model._n_classes
    chances: Any = probabilities(shares, model._class_factors_, model._vote_.smoothing, n_classes)
    if n_classes:
        labels = _as_tensor_labels(model.classes_)
        winners = chances.op("ArgMax", axis=1, keepdims=0).rows_of(labels, labels.dtype)
        prediction = Output(winners, None, labels.dtype)
    else:
        prediction = Output(chances > 0.5, model._n_outputs, np.int64)
    return {"prediction": prediction, "probabilities": Output(chances, model._n_outputs)}


def _as_tensor_labels(classes: Array) -> Array:
    """Booleans and whole numbers as they are, and any other labels as strings."""
    labels = np.array(classes.tolist())
    if labels.dtype.kind == "b":
        return labels
    if labels.dtype.kind in "iuf" and (np.abs(labels) < 2**63).all() and not (labels % 1).any():
        return labels.astype(np.int64)
    return np.array([str(label) for label in classes], object)


def _results(model: Any, fitted: Any, X: Tensor) -> Tensor:
    """Class shares or values (n, t), as `NeighborsEstimator._votes_at` gives."""
    vote, k, n_classes = model._vote_, model.n_neighbors_, model._n_classes
    if (bounds := getattr(vote, "bounds", None)) is not None:  # float32 has no such finite number
        is_endless = np.abs(bounds) == np.finfo(float).max
        vote = replace(vote, bounds=np.where(is_endless, np.copysign(np.inf, bounds), bounds))
    estimates = maps.estimates(fitted, X) if vote.estimate_share else None
    if estimates is not None and not model._consults_neighbors:
        return vote.estimated(estimates, n_classes)
    near, is_fitted = _neighbors(model, maps.apply(fitted, X), fitted.distance)
    return vote(near, estimates, k, is_fitted, n_classes)


def _neighbors(model: Any, queries: Tensor, distance: str) -> tuple[Neighbors, Tensor]:
    """Each query's voters, and whether each was there in the fit."""
    search = model._search("distinct" if model._vote_.distinct else "weighted")
    listed = [
        (batch.points[voters.rows], voters.weights, start + voters.rows, voters.targets)
        for batch, voters, start in zip(search.batches, search.voters, search.starts, strict=True)
    ]
    points, weights, rows, targets = map(np.concatenate, zip(*listed, strict=True))
    depth = min(model._vote_.depth(model.n_neighbors_), len(points))
    distances, found = nearest(queries, points, depth, distance)
    voted = found.rows_of(targets, np.int64 if model._n_classes else None)
    parts: Any = distances, found, voted, found.rows_of(weights)
    return _GraphNeighbors(*parts), found.rows_of(rows < len(search.batches[0]))
