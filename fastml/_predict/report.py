"""The summary of a classifier or a regressor."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastml._model.summary import Summarized, Summary, counted
from fastml._predict import learners
from fastml._predict.auto.metric import AutoMetric
from fastml._predict.votes import FixedVote, SoftVote

if TYPE_CHECKING:
    from fastml._predict.base import NeighborsEstimator


def summary_of(model: "NeighborsEstimator") -> Summary:
    """What its learner reports, and then how it predicts."""
    if isinstance(inner := learners.innermost(model.learner_), AutoMetric):
        summary = inner.summary()
    else:
        read = counted(len(model._batches_[0]), "row")
        name = type(inner or model.learner_).__name__
        told = inner.summary().lines[1:] if isinstance(inner, Summarized) else []
        metric = name if told else f"{name}, which reports no score"
        summary = Summary([["Read", read], ["Metric", metric], *told])
    parts = next((text for topic, text in summary.lines if topic == "Model"), "kernel ridge")
    summary.lines = [line for line in summary.lines if line[0] != "Model"]
    summary.lines += [["Predicts by", line] for line in _how_it_predicts(model, parts)]
    if added := model.n_samples_fit_ - len(model._batches_[0]):
        summary.lines.append(["Added since", counted(added, "row")])
    return summary


def _how_it_predicts(model: "NeighborsEstimator", parts: str) -> Iterator[str]:
    vote, share = model._vote_, model._vote_.estimate_share
    weighting = vote.weighting if isinstance(vote, FixedVote) else "fitted"
    voters = f"a vote of the {counted(model.n_neighbors_, 'nearest row')}"
    voters += f", with {weighting} weights"
    estimate = f"a model of the training rows ({parts})"
    if not model._consults_neighbors:
        yield f"{estimate}; no neighbour is consulted"
    elif 0 < share < 1:
        yield f"{share:.0%}: {estimate}"
        yield f"{1 - share:.0%}: {voters}"
    else:
        yield estimate if share else voters
    if share and len(model._batches_) > 1:
        yield f"added rows vote too, if they are among the {model.n_neighbors_:,} nearest"
    if isinstance(vote, SoftVote) and vote.copy_radius:
        yield "a query with several copies or near copies among the rows leans to their answer"
