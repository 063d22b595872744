"""From format 1, an estimator's raw attributes, to format 2's state.

Pickles and files both come through `migrate`. It writes tags and fields, and uses no class of
today's, so it holds however the code changes.
"""

from inspect import signature
from typing import Any

import numpy as np

PARTS = ("ClassGaussians", "RowSpan", "Scaler", "SimilarityMap")
_RENAMED = {"FisherMixture": "AutoMetric"}


class Part:
    """One of the dataclasses in `PARTS`, as a bag of its attributes."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)


class Cache:
    """What a pickled similarity kept for speed. It is dropped."""

    def __new__(cls, *arguments: Any) -> "Cache":
        return super().__new__(cls)


def unpack(tree: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """An object in a file: its class's name today, its parameters and its fitted attributes."""
    match tree:
        case {"class": str(name), "parameters": dict(parameters), "fitted": dict(fitted)}:
            return _RENAMED.get(name, name), parameters, fitted
    raise ValueError("it holds a value of an unknown kind")


def migrate(attributes: dict[str, Any], kind: type) -> dict[str, Any]:
    """The state of an estimator of this class, which may be a user's subclass."""
    rest = dict(attributes)
    stored: dict[str, Any] = {}
    if "_embedded_" in rest:
        rows = tagged("indexed rows", points=rest.pop("_embedded_"), targets=rest.pop("_codes_"))
        stored = {"batches": [rows]}
    elif fitted_map := _pop_map(rest, kind):
        stored = {"map": fitted_map}
    parameters = {name: rest.pop(name) for name in signature(kind).parameters if name in rest}
    return {
        "format_version": 2,
        "parameters": parameters,
        "attributes": {},
        "stored": stored,
        "other": rest,
    }


def _pop_map(attributes: dict[str, Any], kind: type) -> dict[str, Any] | None:
    pop = attributes.pop
    if "_map_" in attributes:
        distance = "chi2" if is_kind(kind, "Chi2LMNN") else "fisher"
        return _anchor_map(pop("_map_"), pop("components_"), distance)
    if "_views_" in attributes:  # each member's weight is already in its A = L'
        members = [_anchor_map(f, A.T, "fisher") for view in pop("_views_") for f, A in view]
        weights = np.ones(len(members))
        return tagged("stacked", members=members, weights=weights, distance="fisher")
    if "_gaussians_" in attributes:
        gaussians = vars(pop("_gaussians_"))
        return tagged("generative", span=_span(pop("_span_")), ridge=pop("_ridge_"), **gaussians)
    if "_anchors_" in attributes:
        return tagged(
            "blended",
            span=_span(pop("_span_")),
            anchors=pop("_anchors_"),
            components=pop("components_"),
            rows=pop("_rows_"),
            weights=pop("_weights_"),
        )
    if "components_" in attributes:
        return tagged("linear", components=pop("components_"))
    return None


def is_kind(kind: type, name: str) -> bool:
    """Whether a class has this name, or inherits from one that has."""
    return any(base.__name__ == name for base in kind.__mro__)


def tagged(tag: str, **fields: Any) -> dict[str, Any]:
    """A part, as the state holds it."""
    return {"tag": tag, "fields": fields}


def _scaler(old: Any) -> dict[str, Any] | None:
    return None if old is None else tagged("scaler", **vars(old))


def _span(old: Any) -> dict[str, Any]:
    return tagged("span", scaler=_scaler(old.scaler), centre=old.centre, basis=old.basis)


def _anchor_map(old: Any, components: Any, simplex_distance: str) -> dict[str, Any]:
    return tagged(
        "anchor",
        scaler=_scaler(old.scaler),
        similarity=_similarity(old),
        components=components,
        distance=simplex_distance if old.normalized else "sqeuclidean",
    )


def _similarity(old: Any) -> dict[str, Any]:
    match old.kind:
        case "gaussian" | "entropy":
            return tagged("gaussian similarity", anchors=old.anchors, rates=old.rates)
        case "angular":
            return tagged("angular similarity", anchors=old.anchors)
        case "linear" | "polynomial":
            degree = 1 if old.kind == "linear" else old.degree
            return tagged("dot similarity", anchors=old.anchors, rates=old.rates, degree=degree)
        case "precomputed" | "histogram":
            return tagged("given similarity", columns=old.anchors)
    return tagged("callable similarity", anchors=old.anchors, similarity=old.kind)
