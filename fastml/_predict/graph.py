"""A predictor as an ONNX graph: what `votes.py` does, in ONNX's operators."""

import os
from typing import Any, NamedTuple

import numpy as np

from fastml._model.onnx import maps
from fastml._model.onnx.graph import ROUNDING, TOLERANCE, Graph, Output, Tensor, write
from fastml._model.onnx.search import nearest
from fastml._predict.learners import unfrozen
from fastml._predict.votes import NEAREST_FEW, TRUST_IN_MODEL, FixedVote, SoftVote
from fastml._typing import Array
from fastml.base import Transformer


class _Near(NamedTuple):
    """For each query, its k nearest voters."""

    k: int
    distances: Tensor
    weights: Tensor
    is_fitted: Tensor  # 0 for a row that was added
    targets: Tensor  # class codes (n, k), or values (n, k, t)
    n_classes: int | None

    def tally(self, votes: Tensor) -> Tensor:
        if self.n_classes is None:
            return (votes.with_axis(2) * self.targets).summed(axis=1)
        return votes.added_into(self.targets, self.n_classes)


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
    """Whether float32 would lose the differences among some amounts, or could not hold them."""
    sizes, spans = np.abs(values).max(axis=0), np.ptp(values / 2, axis=0)
    is_extreme = (sizes > 1e30) | (sizes < 1e-30)
    return bool(np.any(((ROUNDING * sizes > TOLERANCE * spans) | is_extreme) & (sizes > 0)))


def _classes(model: Any, shares: Tensor) -> dict[str, Output]:
    factors, smoothing, n_classes = model._class_factors_, model._vote_.smoothing, model._n_classes
    weighted = shares if factors is None else shares * factors
    totals = weighted.row_sums() if n_classes else weighted + (1 - shares).op("Max", 0)
    probabilities = weighted / totals * (1 - smoothing) + smoothing / (n_classes or 2)
    if n_classes:
        labels = _as_tensor_labels(model.classes_)
        winners = probabilities.op("ArgMax", axis=1, keepdims=0).rows_of(labels, labels.dtype)
        prediction = Output(winners, None, labels.dtype)
    else:
        prediction = Output(probabilities > 0.5, model._n_outputs, np.int64)
    return {"prediction": prediction, "probabilities": Output(probabilities, model._n_outputs)}


def _as_tensor_labels(classes: Array) -> Array:
    """Booleans and whole numbers as they are, and any other labels as strings."""
    labels = np.array(classes.tolist())
    if labels.dtype.kind == "b":
        return labels
    if labels.dtype.kind in "iuf" and (np.abs(labels) < 2**63).all() and not (labels % 1).any():
        return labels.astype(np.int64)
    return np.array([str(label) for label in classes], object)


def _results(model: Any, fitted: Any, X: Tensor) -> Tensor:
    """Class shares or values (n, t), as `NeighborsEstimator._votes` gives."""
    vote, k, n_classes = model._vote_, model.n_neighbors_, model._n_classes
    estimated = maps.estimates(fitted, X) if vote.estimate_share else None
    if estimated is not None:
        estimated = _estimated(vote, estimated, n_classes)
        if not model._consults_neighbors:
            return estimated
    near = _neighbors(model, maps.apply(fitted, X), fitted.distance)
    if isinstance(vote, FixedVote):
        return _fixed_vote(near, k, vote.weighting)
    return _soft_vote(vote, near, estimated)


def _neighbors(model: Any, queries: Tensor, distance: str) -> _Near:
    vote, n_classes = model._vote_, model._n_classes
    search = model._search("distinct" if vote.distinct else "weighted")
    listed = [
        (batch.points[voters.rows], voters.weights, start + voters.rows, voters.targets)
        for batch, voters, start in zip(search.batches, search.voters, search.starts, strict=True)
    ]
    points, weights, rows, targets = map(np.concatenate, zip(*listed, strict=True))
    reads_next = isinstance(vote, FixedVote) and vote.weighting == "linear"
    k = min(model.n_neighbors_ + reads_next, len(points))
    distances, found = nearest(queries, points, k, distance)
    return _Near(
        k,
        distances,
        found.rows_of(weights),
        found.rows_of(rows < len(search.batches[0])),
        found.rows_of(targets, np.int64 if n_classes else None),
        n_classes,
    )


def _fixed_vote(near: _Near, k: int, weighting: str) -> Tensor:
    distances, tiny = near.distances, near.distances.graph.tiny
    is_voter = np.arange(near.k) < k
    weights = near.weights * is_voter
    if weighting == "uniform":
        votes = weights
    elif weighting == "distance":
        votes = (distances > 0).where(distances.columns([0]) / distances, 1) * weights
    else:
        margins = (distances.columns([min(k, near.k - 1)]) - distances) * is_voter
        votes = (margins.row_sums() > 0).where(margins, 1) * weights
    return near.tally(votes) / votes.row_sums().op("Max", tiny)


def _soft_vote(vote: SoftVote, near: _Near, estimated: Tensor | None) -> Tensor:
    distances, n_classes = near.distances, near.n_classes
    votes = near.weights * (vote.sharpness * (distances.columns([0]) - distances)).op("Exp")
    fitted_votes = votes * near.is_fitted
    prior = vote.widened(vote.prior[None], n_classes)
    totals = near.tally(fitted_votes) + vote.prior_weight * prior
    if estimated is not None:
        fitted_weight = fitted_votes.row_sums() + vote.prior_weight
        totals = totals + vote.estimate_share * (fitted_weight * estimated - totals)
    results = (totals + near.tally(votes - fitted_votes)) / (votes.row_sums() + vote.prior_weight)
    if vote.classes is not None and n_classes != len(vote.classes):
        is_new = ~np.isin(np.arange(n_classes or 0), vote.classes)
        sharp = _fixed_vote(near, NEAREST_FEW, "linear") * is_new
        results = sharp + (1 - sharp.row_sums()).op("Max", 0) * results
    return _towards_copies(vote, near, results) if vote.copy_radius else results


def _estimated(vote: SoftVote, estimates: Tensor, n_classes: int | None) -> Tensor:
    if vote.units is not None:
        estimates = vote.units[0] + vote.units[1] * estimates
    if vote.bounds is not None:
        is_endless = np.abs(vote.bounds) == np.finfo(float).max
        lows, highs = np.where(is_endless, np.copysign(np.inf, vote.bounds), vote.bounds)
        estimates = estimates.op("Max", lows).op("Min", highs)
    if vote.classes is None or n_classes == len(vote.classes):
        return estimates
    return estimates.added_into(vote.classes, n_classes or 1)


def _towards_copies(vote: SoftVote, near: _Near, results: Tensor) -> Tensor:
    radius = vote.copy_radius
    if vote.copy_falloff:
        reach = near.distances.op("Min", 10 * radius) / radius
        copies = near.weights * (vote.copy_falloff * (1 - reach * reach)).op("Exp")
    else:
        copies = (near.distances > radius).where(0, near.weights)
    total = copies.row_sums()
    extra = (total / vote.copy_weight - 1).op("Max", 0)
    means = near.tally(copies) / (total > 0).where(total, 1)
    return results + extra / (extra + TRUST_IN_MODEL) * (means - results)
