"""From format 2's state to format 3's.

Format 2 kept the default's estimate in the last columns of its points, where the vote read it.
Format 3 has it as a part of its own, and every predictor has a vote.
"""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fastml._model.storage.legacy.format_1 import is_kind, tagged
from fastml._numerics.parameters import BOOLEAN
from fastml._typing import Array

Part = dict[str, Any]

_LINKS = {True: "softmax", False: "identity"}


def migrate(state: dict[str, Any], kind: type) -> dict[str, Any]:
    """The state of an estimator of this class, which may be a user's subclass."""
    parameters, stored = dict(state["parameters"]), dict(state["stored"])
    attributes = state["other"] | state["attributes"]
    if is_kind(kind, "NCA") and parameters.get("init") is None:
        parameters["init"] = "auto"
    if "map" in stored:
        stored["map"] = _map(stored["map"])
    if "map" in stored and is_kind(kind, "AutoMetric"):
        stored["reader"] = _reader(
            attributes.pop("categories_", None), attributes["n_features_in_"]
        )
        stored["summary"] = _summary(attributes.get("validation_scores_"))
    if "map" in stored and is_kind(kind, "ContrastiveMetric"):
        attributes["mean_"] = _contrastive_mean(stored, attributes["n_features_in_"])
    if "batches" in stored:
        stored = _predictor(stored, parameters["weights"], attributes)
    parts = {"parameters": parameters, "attributes": attributes, "stored": stored, "other": {}}
    return parts | {"format_version": 3}


def _reader(categories: list[Array | None] | None, width: int) -> Part:
    blocks = [
        tagged("level column", position=position, projection=None, levels=levels)
        for position, levels in enumerate(categories or [])
        if levels is not None
    ]
    return tagged("literal reader", width=len(categories) if categories else width, blocks=blocks)


def _contrastive_mean(stored: dict[str, Any], n_features: int) -> Array:
    """Only a learned map of unit outputs had a centre, which its stream kept."""
    is_centred = stored["map"]["tag"] == "cosine" and "stream" in stored
    return stored["stream"]["fields"]["mean"] if is_centred else np.zeros(n_features)


def _summary(scores: dict[str, float] | None) -> Part:
    lines = [["Fitted", "by an earlier fastml, which kept no summary"]]
    if scores:
        text = "held-out {chosen:.3f}, against {plain:.3f} for the plain metric".format(**scores)
        lines.append(["Score", text])
    return tagged("summary", lines=lines)


def _map(part: Any) -> Any:
    if isinstance(part, list):
        return [_map(item) for item in part]
    if not isinstance(part, dict):
        return part
    tag, fields = part["tag"], {name: _map(item) for name, item in part["fields"].items()}
    if tag == "estimate":
        BOOLEAN.check("of_classes", fields["of_classes"])
        fields["link"] = _LINKS[fields.pop("of_classes")]
    elif tag == "shares":
        return _shares(fields["coefficients"], **fields["similarity"]["fields"])
    elif tag == "stacked" and part["fields"]["members"][-1]["tag"] == "estimate":
        (view, estimate), weights = fields["members"], fields["weights"]
        centre = fields["centre"][: -len(estimate["fields"]["intercepts"])]  # the rest are zeros
        view = tagged("stacked", members=[view], weights=weights[:1], centre=centre)
        return tagged("guided", view=view, estimate=estimate, weight=float(weights[1]))
    return tagged(tag, **fields)


def _shares(coefficients: Array, anchors: Any, rates: Array) -> Part:
    """exp(-rate |x - z|^2) is the Gaussian shape of sqrt(rate) (x - z). All rates were one."""
    root = float(np.sqrt(rates[0]))
    term = tagged(
        "kernel sum",
        ramps=None,
        projection=None,
        rate=root,
        shape="gaussian",
        anchors=anchors.astype(np.float64) * root,
        coefficients=coefficients.astype(np.float64),
    )
    intercepts = np.zeros(coefficients.shape[1])
    return tagged("estimate", terms=[term], intercepts=intercepts, link="softmax")


def _predictor(old: dict[str, Any], weighting: str, attributes: dict[str, Any]) -> dict[str, Any]:
    stored, learner = dict(old), attributes["learner_"]
    batches = [dict(batch["fields"]) for batch in stored["batches"]]
    for batch in batches:
        if batch["targets"].dtype.kind == "f":
            batch["targets"] = batch["targets"][:, None]
    if "feature_names_in_" in attributes and hasattr(learner, "_map_"):  # format 1 gave it none
        vars(learner).setdefault("feature_names_in_", attributes["feature_names_in_"])
    if not _measures(learner, through_wrappers=stored.pop("own distance", False)):
        stored["metric"] = tagged("identity", width=batches[0]["points"].shape[1])
    vote, left_out = stored.get("vote"), stored.pop("left out", None)
    if vote is None or weighting != "auto":
        weighting = "linear" if weighting == "auto" else weighting
        stored["vote"] = tagged("fixed vote", weighting=weighting)
    else:
        fields, as_new = dict(vote["fields"]), [batch["points"] for batch in batches]
        if left_out is not None:
            rows, columns = left_out
            as_new[0] = as_new[0].copy()
            as_new[0][rows, -columns.shape[1] :] = columns
            stored["left out"] = left_out
        if (estimate := fields.pop("estimate")) and fields["estimate_share"]:
            fields["units"] = _add_estimates(batches, as_new, learner, **estimate["fields"])
        stored["vote"] = tagged("soft vote", **fields)
    return stored | {"batches": [tagged("indexed rows", **batch) for batch in batches]}


def _measures(learner: Any, through_wrappers: bool) -> bool:
    """Whether a fastml learner's own distance was used. Format 1 looked inside no wrapper."""
    if through_wrappers and isinstance(learner, FrozenEstimator | Pipeline):
        return _measures(learner[-1] if type(learner) is Pipeline else learner.estimator, True)
    return "_map_" in getattr(learner, "__dict__", ())


def _add_estimates(
    batches: list[Part],
    points: list[Array],
    learner: Any,
    width: int,
    factor: float,
    offset: float,
    of_classes: bool,
) -> Array | None:
    """Give each batch the estimates in its points. Returns their units, if they are real values."""
    weight = _estimate_weight(learner.__getstate__()["stored"]["map"])
    for batch, rows in zip(batches, points, strict=True):
        columns = rows[:, -width:].astype(np.float64) / weight
        batch["estimates"] = columns**2 if of_classes else columns
    return None if of_classes else np.array([[offset], [factor * weight]])


def _estimate_weight(part: Part) -> float:
    fields = part["fields"]
    if part["tag"] == "guided":
        return fields["weight"]
    return _estimate_weight(fields["map" if part["tag"] == "encoded" else "second"])
