"""What a large-margin loss is made of: its constants, its triplets and their weights."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml._core.feasibility import feasibility_weights
from fastml._core.graph import TripletGraph
from fastml._core.threads import active_threads
from fastml._numerics.scaling import divided, safe_unit
from fastml._typing import Array, Rows

EDGE_BYTES = 36  # of a triplet graph: an edge's two ends, its length and its weight
LISTED_EDGE_BYTES = EDGE_BYTES + 24  # with the search's result that it came from


class Loss(NamedTuple):
    """pull sum(w_ij d_ij) + push sum(w_ij hinge(d_ij + margin - d_il))."""

    distance: str
    margin: float
    pull: float = 1.0
    push: float = 1.0
    squared: bool = False


def weights_by_target(weights: Array, targets: Array) -> Array:
    """Each row's weight, for each target that it has."""
    return weights[:, None] * (targets >= 0)


def fixed_graph(targets: Array, impostors: Array, weights: Array | None = None) -> TripletGraph:
    """The triplets of every target with every listed impostor."""
    is_listed = impostors >= 0
    return TripletGraph(
        targets,
        np.ones(targets.shape) if weights is None else np.ascontiguousarray(weights, np.float64),
        impostors[is_listed].astype(np.int32),
        np.append(0, np.cumsum(np.count_nonzero(is_listed, axis=1), dtype=np.int64)),
        np.ones(len(targets)),
    )


def listed_triplets(neighbors: tuple[Array, Array], row_weights: Array) -> TripletGraph:
    """The triplets of each row's targets with its impostors, at that row's weight."""
    return fixed_graph(*neighbors, weights_by_target(row_weights, neighbors[0]))


def feasibility(X: Rows, targets: Array, impostors: Array, max_weight: float) -> Array:
    """FB-LMNN's clipped ratio for each target."""
    rows = X.astype(np.float64, copy=False)
    rows = divided(rows, safe_unit(rows))
    if not sparse.issparse(rows):
        return feasibility_weights(rows, targets, impostors, max_weight, active_threads())
    # A few sparse rows and their neighbours use few columns, on which they can be dense.
    ratios, k = np.empty(targets.shape), targets.shape[1]
    for first in range(0, len(targets), 16):
        own = np.arange(first, min(first + 16, len(targets)))
        listed = np.hstack([targets[own], impostors[own]])
        block = rows[np.append(own, listed.clip(0))]
        block = block[:, np.union1d(block.indices, [0])].toarray()
        local = np.full((len(block), listed.shape[1]), -1, np.int64)
        local[: len(own)][listed >= 0] = len(own) + np.flatnonzero(listed >= 0)
        found = feasibility(block, local[:, :k].copy(), local[:, k:].copy(), max_weight)
        ratios[own] = found[: len(own)]
    return ratios
