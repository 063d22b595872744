"""Each column's share in a fitted metric."""

import numpy as np
from scipy import sparse

from fastml._model.maps.chained import ChainedMap, IdentityMap
from fastml._model.maps.composite import EncodedMap, StackedMap
from fastml._model.maps.damped import DampedMap
from fastml._model.maps.estimate import EstimateMap, GuidedMap, KernelSum
from fastml._model.maps.linear import LinearMap
from fastml._model.maps.map import Map
from fastml._model.maps.ramps import Ramps
from fastml._model.maps.sparse import FoldedMap
from fastml._numerics.scaling import column_moments, dense
from fastml._predict.auto.ridge import input_gradients
from fastml._typing import Array, Rows

# Shares need few digits, and a gradient costs a kernel's row for each cell.
_ROWS, _ROWS_FOR_GRADIENTS, _CELLS_FOR_GRADIENTS = 2000, 128, 10_000


def importances(fitted: Map, X: Rows, sources: Array, n_columns: int) -> Array:
    """Shares that sum to 1. `sources` has the table's column behind each column of X."""
    effects = np.bincount(sources, _shares(fitted, X[:_ROWS], sources), n_columns)
    return effects / effects.sum() if effects.any() else np.full(n_columns, 1 / n_columns)


def _shares(fitted: Map, X: Rows, sources: Array) -> Array:
    """How far the points move when a column takes another row's cell, in shares of the total."""
    match fitted:
        case ChainedMap(first=first):
            return _shares(first, X, sources)
        case StackedMap(members=members):
            effects = sum(_shares(member, X, sources) for member in members)
        case GuidedMap(view=view, estimate=estimate, weight=weight):
            effects = _shares(view, X, sources)
            if weight:
                n_rows = np.clip(_CELLS_FOR_GRADIENTS // X.shape[1], 10, _ROWS_FOR_GRADIENTS)
                some = X[:n_rows]
                size = weight**2 * estimate.transform(X[:_ROWS_FOR_GRADIENTS]).var(axis=0).sum()
                effects = effects + size * _normalized(_estimate_effects(estimate, some, sources))
        case IdentityMap() | FoldedMap():
            effects = column_moments(X)[1] ** 2
        case LinearMap():
            effects = fitted.importances(column_moments(X)[1])
        case DampedMap(axes=axes, factors=factors):
            effects = X.var(axis=0) * (1 - axes**2 @ (1 - factors**2)).clip(0)
        case EncodedMap(encoder=Ramps() as ramps, inner=LinearMap(components=L)):
            F, ends = ramps.transform(X), np.flatnonzero(np.diff(ramps.columns)) + 1
            effects = np.zeros(X.shape[1])
            for at in np.split(np.arange(len(ramps.columns)), ends):
                effects[ramps.columns[at[0]]] = (F[:, at] @ L.T[at]).var(axis=0).sum()
    return _normalized(np.asarray(effects))


def _normalized(effects: Array) -> Array:
    return effects / (effects.sum() or 1)


def _estimate_effects(estimate: EstimateMap, X: Rows, sources: Array) -> Array:
    """To first order, and for each of the table's columns as a whole, on the first of its own."""
    _, firsts, columns = np.unique(sources, return_index=True, return_inverse=True)
    roots = np.zeros(len(firsts))
    for term in estimate.terms:
        if not isinstance(term, KernelSum):  # which is quick enough to try each column's change
            is_changed = (columns == np.arange(len(firsts))[:, None])[:, None]
            mixed = np.where(is_changed, np.roll(X, 1, axis=0), X).reshape(-1, X.shape[1])
            moves = term(mixed).reshape(len(firsts), -1) - term(X).ravel()
            roots += np.linalg.norm(moves, axis=1)
            continue
        inputs = dense(X) if term.ramps is None else term.ramps.transform(X)
        origins = columns if term.ramps is None else columns[term.ramps.columns]
        parts = input_gradients(term, term.view(X)) * (inputs - np.roll(inputs, 1, axis=0))[:, None]
        shape = len(firsts), len(origins)
        summing = sparse.csr_array((np.ones(shape[1]), (origins, np.arange(shape[1]))), shape)
        roots += np.linalg.norm(summing @ parts.reshape(-1, shape[1]).T, axis=1)
    if estimate.slopes is not None:
        roots += np.sqrt(
            np.bincount(columns, 2 * len(X) * X.var(axis=0) * estimate.slopes.var(axis=1))
            * estimate.n_outputs
        )
    effects = np.zeros(len(sources))
    effects[firsts] = roots**2
    return effects
