"""What a large-margin loss is made of: its constants, its triplets and their weights."""

from typing import NamedTuple

import numpy as np

from fastml._core.feasibility import feasibility_weights
from fastml._core.graph import TripletGraph
from fastml._engine.scaling import divided, safe_unit
from fastml._threads import active_threads
from fastml._typing import Array


class Loss(NamedTuple):
    """pull sum(w_ij d_ij) + push sum(w_ij hinge(d_ij + margin - d_il))."""

    distance: str
    margin: float
    pull: float = 1.0
    push: float = 1.0
    squared: bool = False
    smoothing: float = 0.0  # the plain hinge is a parabola over this share of the margin


def row_weights(weights: Array, targets: Array) -> Array:
    """Each row's weight, for each target that it has."""
    return weights[:, None] * (targets >= 0)


def fixed_graph(targets: Array, impostors: Array, weights: Array | None = None) -> TripletGraph:
    """The triplets of every target with every listed impostor."""
    n, count = impostors.shape
    return TripletGraph(
        targets,
        np.ones(targets.shape) if weights is None else weights,
        impostors.astype(np.int32).ravel(),
        np.arange(n, dtype=np.int64) * count,
        np.full(n, count, np.int64),
        np.ones(n),
    )


def feasibility(X: Array, targets: Array, impostors: Array, max_weight: float) -> Array:
    """FB-LMNN's clipped ratio for each target."""
    rows = X.astype(np.float64, copy=False)
    rows = divided(rows, safe_unit(rows))
    return feasibility_weights(rows, targets, impostors, max_weight, active_threads())
