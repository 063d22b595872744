"""A column of tokens as a few numbers: what it says of the target, and its leading axes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml._columns.ridge import cross_fit
from fastml._columns.tfidf import Features, TokenMap, Vocabulary
from fastml._columns.tokens import Tokens
from fastml._typing import Array, Rows

_MOST_TARGETS, _MOST_TOKENS, _MOST_STORED = 100, 2**18, 2**23
_MOST_FOLDS, _FEWEST_FOLDS, _FOLDS_TIMES_TARGETS = 10, 5, 60
# For the whole table: entries of TF-IDF, and those times the regressions that are solved at once.
_MOST_ENTRIES, _MOST_WORK, _ENTRIES_FOR_A_ROW, _PILOT_ROWS = 2**24, 2**28, 16, 256
_LEAST_Z = 2.5  # standard errors by which held-out predictions must follow the target
_AXES, _UNSUPERVISED_AXES, _POWER_STEPS = 8, 64, 3


class Training(NamedTuple):
    """What the columns are fitted to."""

    targets: Array | None  # (n, t), centred
    weights: Array
    units: Array  # rows with one number stay in one fold
    order: Array  # of the rows, by unit
    n_columns: int  # that share the budget
    seed: int


def centred_targets(targets: Rows, weights: Array, seed: int) -> Array:
    """Dense targets, of no more columns than can be solved for, and with no wild value."""
    if targets.shape[1] > _MOST_TARGETS:  # a random projection keeps the rows' distances
        shape = targets.shape[1], _MOST_TARGETS
        dense = targets @ np.random.default_rng(seed).standard_normal(shape, np.float32)
    elif sparse.issparse(targets):
        dense = targets.toarray()
    else:
        low, high = np.quantile(targets, [0.01, 0.99], axis=0)
        reach = np.where(high > low, high - low, np.inf)
        dense = targets.clip(low - reach, high + reach)
    dense = dense - np.average(dense, axis=0, weights=weights)
    dense /= np.sqrt(np.average(np.square(dense).sum(axis=1), weights=weights)) or 1
    # Two classes' shares are one number.
    is_mirrored = dense.shape[1] == 2 and np.allclose(dense[:, 0], -dense[:, 1])
    return dense[:, :1] if is_mirrored else dense


def fit_projection(
    tokens_of: Callable[[Array], Tokens], cells: Array, training: Training, axes: Literal["never", "if telling", "always"]
) -> tuple[TokenMap | None, Array, Array]:
    """The map, and some rows with their cross-fitted outputs. It has not seen the other rows.

    `cells` numbers each row's cell, and `tokens_of` takes such numbers.
    """
    t = 1 if training.targets is None else training.targets.shape[1]
    n_folds = int(np.clip(_FOLDS_TIMES_TARGETS // t, _FEWEST_FOLDS, _MOST_FOLDS))
    rows = _affordable_rows(tokens_of, cells, training, n_folds * t)
    distinct, codes, counts = np.unique(cells[rows], return_inverse=True, return_counts=True)
    tokens = tokens_of(distinct)
    vocabulary = Vocabulary.of(tokens, counts, min(_MOST_TOKENS, _MOST_STORED // (t + _UNSUPERVISED_AXES // 2)))
    if not len(vocabulary.keys):
        return None, rows, np.empty((len(rows), 0))
    features = vocabulary.features(tokens)
    del tokens
    components, outputs = np.empty((len(vocabulary.keys), 0)), np.empty((len(rows), 0))
    if training.targets is not None:
        targets, weights = training.targets[rows], training.weights[rows]
        ridge = cross_fit(features, codes, targets, weights, training.units[rows] % n_folds)
        telling = _telling_directions(ridge.held_out, targets, weights)
        components, outputs = ridge.coefficients @ telling, ridge.held_out @ telling
    if axes == "always" or (axes == "if telling" and (outputs.size or training.targets is None)):
        n_axes = _UNSUPERVISED_AXES if training.targets is None else _AXES
        leading = _leading_axes(features, counts, n_axes, training.seed)
        components = np.hstack([components, leading])
        outputs = np.hstack([outputs, features.times(leading)[codes]])
    components = np.ascontiguousarray(components, np.float32)
    return TokenMap(vocabulary, components) if components.size else None, rows, outputs


def _affordable_rows(
    tokens_of: Callable[[Array], Tokens], cells: Array, training: Training, n_regressions: int
) -> Array:
    """As many rows as the budget allows, to the end of a unit."""
    order, units = training.order, training.units[training.order]
    budget = min(_MOST_ENTRIES, _MOST_WORK // n_regressions) / training.n_columns
    pilot = np.unique(cells[order[:_PILOT_ROWS]])
    per_cell = _ENTRIES_FOR_A_ROW + tokens_of(pilot).size / len(pilot)
    is_new = np.zeros(len(order), bool)
    is_new[np.unique(cells[order], return_index=True)[1]] = True
    n_rows = max(np.searchsorted(np.cumsum(is_new) * per_cell, budget, side="right"), _PILOT_ROWS)
    return order[: np.searchsorted(units, units[min(n_rows, len(units)) - 1], side="right")]


def _telling_directions(held_out: Array, targets: Array, weights: Array) -> Array:
    """Those principal axes of the predictions along which they follow the target: (t, k)."""
    spreads, axes = linalg.eigh((held_out.T * weights) @ held_out)
    axes = axes[:, spreads > 1e-6 * spreads[-1]][:, ::-1]
    axes *= np.sign(axes[abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    predictions = held_out @ axes
    predictions -= np.average(predictions, axis=0, weights=weights)
    products = weights[:, None] * predictions * (targets @ axes)
    return axes[:, products.sum(axis=0) > _LEAST_Z * np.sqrt(np.square(products).sum(axis=0))]


def _leading_axes(features: Features, counts: Array, n_axes: int, seed: int) -> Array:
    """The rows' principal axes, by randomized subspace iteration: (vocabulary, at most n_axes)."""
    shares = (counts / counts.sum()).astype(np.float32)[:, None]
    shape = len(counts), min(n_axes + 8, *features.direct.shape)
    points = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(_POWER_STEPS):
        centred = points - shares.T @ points
        basis = linalg.qr(features.transposed_times(shares * centred), mode="economic")[0]
        points = features.times(basis)
    centred = points - shares.T @ points
    spreads, turns = linalg.eigh(centred.T @ (shares * centred))
    axes = basis @ turns[:, spreads > 1e-6][:, ::-1][:, :n_axes]
    return axes * np.sign(axes[abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
