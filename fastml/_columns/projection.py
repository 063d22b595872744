"""A column of tokens as a few numbers: what it says of the target, and its leading axes."""

from dataclasses import replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import linalg, sparse

from fastml._columns.blocks import ColumnPart, Projected
from fastml._columns.folds import Folds
from fastml._columns.ridge import cross_fit
from fastml._columns.tfidf import FactoredTfidf, TokenMap, Vocabulary
from fastml._columns.tokens import sizes
from fastml._typing import Array, Rows

Axes: TypeAlias = Literal["never", "if telling", "always"]

# These bound a stored map: its outputs, its tokens, and their product, which is 32 MB.
_MOST_TARGETS, _MOST_TOKENS, _MOST_STORED = 100, 2**18, 2**23
# For the whole table: entries of TF-IDF, and those times the regressions that are solved at once.
_MOST_ENTRIES, _MOST_WORK = 2**24, 2**28
# A row's overhead, counted as entries; and the characters from which entries are estimated.
_ENTRIES_FOR_A_ROW, _PILOT_SIZE = 16, 2**19
_LEAST_Z = 2.5  # standard errors by which held-out predictions must follow the target
_NOISE = 2.0  # times the spread of a recurring cell's outputs over the folds
# Beside predictions, a few axes do. Alone, they must tell the texts apart.
_AXES, _AXES_TO_TELL_APART, _POWER_STEPS = 8, 64, 3


class Training(NamedTuple):
    """What the columns are fitted to."""

    targets: Array | None  # (n, t), centred
    weights: Array
    folds: Folds
    n_maps: int  # that share the budget
    seed: int
    described: int | None = None  # the position of a text that tells recurring subjects


class Outputs(NamedTuple):
    """A map's numbers for the training rows."""

    cross_fitted: Array  # each by a map that did not see the row
    as_read: Array  # by the map that is kept

    @classmethod
    def none(cls, n_rows: int) -> Self:
        """The outputs of a column with no map."""
        return cls(*np.empty((2, n_rows, 0)))


def centred_targets(targets: Rows, weights: Array, seed: int) -> Array:
    """Dense targets, of no more columns than can be solved for, and with outliers clipped."""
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


def fit_projection(part: ColumnPart, training: Training, axes: Axes) -> tuple[ColumnPart, Outputs]:
    """The part with a map of any contents, and its rows' outputs."""
    block, fixed, contents, cells = part
    if contents is None or not isinstance(block, Projected):
        return part, Outputs.none(len(fixed))
    targets, folds = training.targets, training.folds
    t = 0 if targets is None else targets.shape[1]
    n_axes = _AXES if t and block.position != training.described else _AXES_TO_TELL_APART
    rows = _affordable_rows(block, contents, cells, training, max(t * folds.fitted.shape[1], 1))
    distinct, codes, counts = np.unique(cells[rows], return_inverse=True, return_counts=True)
    tokens = block.tokens(contents[distinct])
    vocabulary = Vocabulary.of(tokens, counts, min(_MOST_TOKENS, _MOST_STORED // (t + n_axes)))
    if not len(vocabulary.keys):
        return part, Outputs.none(len(fixed))
    features = vocabulary.features(tokens)
    del tokens
    duals = np.empty((len(distinct), folds.fitted.shape[1], 0), np.float32)
    held_out, recurs = np.empty((len(rows), 0), np.float32), _recurs(codes, folds.of_rows[rows])
    if targets is not None:
        weights, own = training.weights[rows, None] * folds.fitted[rows], folds.of_rows[rows]
        duals, predictions = cross_fit(features, codes, targets[rows], weights, own)
        telling = _telling_directions(predictions[codes, own], targets[rows], weights[:, -1])
        duals, predictions = duals @ telling, predictions @ telling
        # Rows of one cell differ by their own targets, which each fold's model lacks. Noise of
        # that size keeps a search from finding a row's class in the difference.
        units = folds.units[rows]
        noise = np.random.default_rng(training.seed).standard_normal(
            (units.max() + 1, telling.shape[1]), np.float32
        )
        held_out = predictions[codes, own]
        held_out[recurs] += _NOISE * noise[units[recurs]] * predictions.std(axis=1)[codes[recurs]]
    leading = np.empty((len(vocabulary.keys), 0), np.float32)
    if held_out.size:
        has_axes = axes != "never" and recurs.mean() <= 0.5  # they would tell the cell too
    else:
        has_axes = axes == "always" or (axes == "if telling" and targets is None)
    if has_axes:
        leading = _leading_axes(features, counts, n_axes, training.seed)
    if not (held_out.size or leading.size):
        return part, Outputs.none(len(fixed))

    def components(fold: int) -> Array:
        return np.hstack([features.transposed_times(duals[:, fold]), leading], dtype="f4")

    def with_map(*parts: Array) -> Projected:
        joined = np.ascontiguousarray(np.hstack(parts))
        return replace(block, projection=TokenMap(vocabulary, joined))

    final = with_map(kept := components(-1))
    outputs = np.empty((len(cells), 2 * final.n_learned), np.float32)
    on_axes = features.times(leading)[codes]
    outputs[rows] = np.hstack([held_out, on_axes, final.project(contents[distinct])[codes]])
    others = folds.order[len(rows) :]
    for fold in np.unique(folds.of_rows[others]).tolist():  # both at once: tokens are the cost
        some = others[folds.of_rows[others] == fold]
        own, places = np.unique(cells[some], return_inverse=True)
        outputs[some] = with_map(components(fold), kept).project(contents[own])[places]
    return part._replace(block=final), Outputs(*np.hsplit(outputs, 2))


def _recurs(cells: Array, folds: Array) -> Array:
    """Whether each row's cell occurs in another fold too."""
    some_fold = np.zeros(cells.max() + 1, int)
    some_fold[cells] = folds
    return np.bincount(cells, folds != some_fold[cells])[cells] > 0


def _affordable_rows(
    block: Projected, contents: Array, cells: Array, training: Training, n_regressions: int
) -> Array:
    """The first rows in the folds' order, as many as the budget allows."""
    order = training.folds.order
    budget = min(_MOST_ENTRIES, _MOST_WORK // n_regressions) / training.n_maps
    is_new = np.zeros(len(order), bool)
    is_new[np.unique(cells[order], return_index=True)[1]] = True
    lengths = np.cumsum(is_new * sizes(contents)[cells[order]])
    n_pilot = 1 + int(np.searchsorted(lengths[:-1], _PILOT_SIZE))
    if n_pilot == len(order) and 2 * lengths[-1] + _ENTRIES_FOR_A_ROW * is_new.sum() < budget:
        return order
    density = block.tokens(contents[np.unique(cells[order[:n_pilot]])]).size / lengths[n_pilot - 1]
    entries = _ENTRIES_FOR_A_ROW * np.cumsum(is_new) + density * lengths
    return order[: max(np.searchsorted(entries, budget, side="right"), 2)]


def _telling_directions(held_out: Array, targets: Array, weights: Array) -> Array:
    """The principal axes of the predictions along which they follow the target: (t, k)."""
    spreads, axes = linalg.eigh((held_out.T * weights) @ held_out)
    axes = axes[:, spreads > 1e-6 * spreads[-1]][:, ::-1]
    axes *= _signs(axes)
    predictions = held_out @ axes
    predictions -= np.average(predictions, axis=0, weights=weights)
    products = weights[:, None] * predictions * (targets @ axes)
    is_telling = products.sum(axis=0) > _LEAST_Z * np.sqrt(np.square(products).sum(axis=0))
    return axes[:, is_telling].astype(np.float32)


def _leading_axes(features: FactoredTfidf, counts: Array, n_axes: int, seed: int) -> Array:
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
    return axes * _signs(axes)


def _signs(axes: Array) -> Array:
    """The sign of each column's largest entry, which settles the way that an axis points."""
    return np.sign(axes[abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
