"""The default recipe for pairs: a few cheap metrics, of which held-out pairs choose one."""

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.decomposition import TruncatedSVD

from fastml._data.pair_folds import linked_groups, pair_folds
from fastml._data.products import embed
from fastml._data.scaling import column_moments, divided, safe_unit
from fastml._data.tuples import Pairs, draw_partners, on_named_rows
from fastml._linear.coordinates import by_variance
from fastml._linear.frame import Frame
from fastml._linear.itml import itml_steps, usual_bounds
from fastml._linear.rca import rca_map
from fastml._linear.scatter import leading
from fastml._maps.cosine import CosineMap, to_unit_length
from fastml._maps.linear import LinearMap
from fastml._optimize.edges import Edges
from fastml._optimize.solvers import Stopping, descend
from fastml._typing import Array, Rows

_FOLDS = 3
_MOST_JUDGED = 30_000  # pairs; more would not change the choice
_WIDEST = 2048  # beyond this rank, the rows are reduced to their principal axes
_PRINCIPAL_AXES = 512
_WIDEST_FOR_ITML = 128
_UNEVEN = 4  # the ratio of the columns' spreads from which standardizing is worth a try


class Recipe(NamedTuple):
    """Which frame, which of `_candidates`, and whether mapped rows are scaled to length 1."""

    frame: int
    method: str
    cosine: bool


PLAIN = Recipe(0, "plain", cosine=False)


def _frames(X: Rows, rng: np.random.RandomState) -> list[Frame]:
    """The rows as they are and, if their columns seem to have different units, standardized."""
    if min(X.shape) > _WIDEST:
        axes = TruncatedSVD(_PRINCIPAL_AXES, random_state=rng).fit(divided(X, safe_unit(X)))
        basis = np.ascontiguousarray(axes.components_.T, np.float64)
        frame = Frame.of(embed(X.astype(np.float64, copy=False), basis))
        return [Frame(frame.values, basis @ frame.basis, frame.unit)]
    spread = column_moments(X)[1]
    uneven = spread.any() and spread.max() > _UNEVEN * spread[spread > 0].min()
    return [Frame.of(X)] + (
        [Frame.of(X, standardize=True)] if uneven and not sparse.issparse(X) else []
    )


def _candidates(X: Array, pairs: Pairs) -> dict[str, Array]:
    """Each method's map of a frame's rows."""
    X, pairs = on_named_rows(X, pairs)
    identity, chunks = np.eye(X.shape[1]), linked_groups(pairs.indices[pairs.similar], len(X))
    white, variances, _ = rca_map(X - X.mean(axis=0), chunks, None)
    # For Gaussian things seen through white noise, this is their log-likelihood ratio (KISSME).
    signal = np.sqrt(1 - 1 / np.maximum(variances, 1))
    maps = {"plain": identity, "whitened": white, "signal": white * signal}
    if len(identity) <= _WIDEST_FOR_ITML:  # it alone learns from hard non-matches
        steps = itml_steps(X, pairs, usual_bounds(X), 1 / pairs.weights.mean(), identity)
        maps["itml"] = descend(steps, Stopping(max_iter=50, tol=1e-3)).point
    return {method: leading(A, len(identity)) for method, A in maps.items()}


def _cut(frame: Frame, A: Array, n_components: int | None) -> Array:
    return A if n_components is None else leading(by_variance(frame.values, A), n_components)


def _placements(Z: Array, pairs: Pairs) -> Array:
    """For each pair, the share of the other kind with which it is in the right order.

    Over either kind, their mean is the AUC (DeLong et al., 1988).
    """
    lengths = Edges(Z, pairs.indices).squared_lengths()
    passed = stats.rankdata(lengths)
    for kind in (pairs.similar, ~pairs.similar):
        passed[kind] = (passed[kind] - stats.rankdata(lengths[kind])) / np.count_nonzero(~kind)
    return np.where(pairs.similar, 1 - passed, passed)


def _is_better(placements: Array, rival: Array, similar: Array, errors: float) -> bool:
    """Whether the AUC exceeds a rival's by some standard errors of the difference."""
    rises = placements - rival
    error = np.sqrt(sum(rises[kind].var() / kind.sum() for kind in (similar, ~similar)))
    return bool(rises[similar].mean() > errors * error)


def _with_strangers(pairs: Pairs, n_rows: int, rng: np.random.RandomState) -> Pairs:
    """Matches, with random pairs of rows that no chain of them joins as the non-matches."""
    things = linked_groups(pairs.indices, n_rows)
    strangers = draw_partners(things, 2 * len(pairs), same=False, rng=rng)
    similar = np.arange(len(pairs) + len(strangers)) < len(pairs)
    weights = np.append(pairs.weights, np.full(len(strangers), pairs.weights.mean()))
    return Pairs(np.vstack([pairs.indices, strangers]), similar, weights)


def _choose(
    frames: list[Frame], pairs: Pairs, n_components: int | None, rng: np.random.RandomState
) -> tuple[Recipe, float, float]:
    """The best recipe, the plain metric's held-out AUC, and its own."""
    placements: dict[Recipe, list[Array]] = defaultdict(list)
    similar = []
    folds = pair_folds(pairs, len(frames[0].values), _FOLDS, rng)
    judgeable = ((fit, held) for fit, held in folds if len(set(pairs.similar[held])) == 2)
    for fitted, held in islice(judgeable, _FOLDS):
        judged = pairs.subset(held)
        similar.append(judged.similar)
        for position, frame in enumerate(frames):
            for method, A in _candidates(frame.values, pairs.subset(fitted)).items():
                Z = embed(frame.values, _cut(frame, A, n_components))
                straight = _placements(Z, judged)
                to_unit_length(Z)
                placements[Recipe(position, method, True)].append(_placements(Z, judged))
                placements[Recipe(position, method, False)].append(straight)
    if not similar:  # nothing can be spared, and the plain metric needs nothing to be
        both = len(set(pairs.similar)) == 2
        auc = _placements(frames[0].values, pairs)[pairs.similar].mean() if both else 0.5
        return PLAIN, float(auc), float(auc)
    kinds = np.concatenate(similar)
    pooled = {recipe: np.concatenate(parts) for recipe, parts in placements.items()}
    best = PLAIN
    for recipe, placed in pooled.items():  # the safest come first, and win close calls
        if _is_better(placed, pooled[best], kinds, errors=1 if best == PLAIN else 2):
            best = recipe
    return best, float(pooled[PLAIN][kinds].mean()), float(pooled[best][kinds].mean())


def fit_pairs(
    X: Rows, pairs: Pairs, *, n_components: int | None, seed: int
) -> tuple[LinearMap, float, float]:
    """A metric for numeric rows, the held-out AUC of the plain metric, and its own."""
    rng = np.random.RandomState(seed)
    X, pairs = on_named_rows(X, pairs)
    if pairs.similar.all():
        pairs = _with_strangers(pairs, X.shape[0], rng)
    frames, sample = _frames(X, rng), pairs
    if len(pairs) > _MOST_JUDGED:
        sample = pairs.subset(rng.choice(len(pairs), _MOST_JUDGED, replace=False))
    recipe, plain_score, score = _choose(frames, sample, n_components, rng)
    if recipe == PLAIN and n_components is None and X.shape[1] <= _WIDEST:
        return LinearMap(np.eye(X.shape[1])), plain_score, score
    frame = frames[recipe.frame]
    A = np.eye(frame.values.shape[1])
    if recipe.method != "plain":
        A = _candidates(frame.values, pairs)[recipe.method]
    L = frame.to_map(_cut(frame, A, n_components)).components
    fitted = CosineMap(L, L @ column_moments(X)[0]) if recipe.cosine else LinearMap(L)
    return fitted, plain_score, score
