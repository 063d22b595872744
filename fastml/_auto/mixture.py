"""Several SBFIML maps, mixed into one Fisher metric."""

import numpy as np

from fastml._anchor import problem
from fastml._anchor.placement import AnchoredRows, Placement
from fastml._anchor.problem import Settings
from fastml._anchor.similarities import Angular, Entropy, Gaussian, SimilarityChoice
from fastml._auto import views
from fastml._data.products import embed
from fastml._data.training import TrainingSet
from fastml._maps.anchor import AnchorMap
from fastml._maps.composite import StackedMap
from fastml._maps.map import Map
from fastml._optimize.objective import to_points
from fastml._optimize.solvers import Stopping
from fastml._optimize.triplets import Loss
from fastml._search.classes import ClassSearch

# Each view's similarities, with their margins.
_PLAIN = {Gaussian(bandwidth=0.5): 0.03, Entropy(perplexity=0.9): 0.003, Angular(): 0.003}
_WHITENED = {Gaussian(bandwidth=0.5): 0.03, Entropy(perplexity=0.9): 0.01}
_LEAST_SHARE = 0.1  # a view that earns less is not fitted
_TARGETS, _IMPOSTORS, _PASSES = 10, 15, 2
_PULL = 0.1  # a full pull collapses classes that overlap and have several clusters
_STOPPING = Stopping(max_iter=25, tol=1e-3)  # stopping early is part of the method


def fisher_mixture(train: TrainingSet, rng: np.random.RandomState) -> StackedMap:
    """The maps' weighted distributions, side by side. They sum to 1."""
    n, m = len(train), Placement().count(train)
    k = min(m, max(12, min(2 * len(np.unique(train.codes)), 64)))
    problem.require_fit_memory(
        n_rows=n,
        n_anchors=m,
        n_components=k,
        n_feature_values=n * m,
        n_edges=n * (_TARGETS + _IMPOSTORS),
    )
    plain, whitened, whitened_share = views.choose_views(train, rng)
    shares: dict[Map, float] = {}
    for scaler, margins, share in (
        (plain, _PLAIN, 1 - whitened_share),
        (whitened, _WHITENED, whitened_share),
    ):
        if share > _LEAST_SHARE:
            rows = Placement(standardize=scaler).among_rows(train, rng)
            for member, spread in _fit_view(rows, margins, k, rng):
                shares[member] = share / len(margins) / spread  # an equal part of the distances
    weights = np.array(list(shares.values()))
    return StackedMap(list(shares), np.sqrt(weights / weights.sum()), distance="fisher")


def _fit_view(
    rows: AnchoredRows, margins: dict[SimilarityChoice, float], k: int, rng: np.random.RandomState
) -> list[tuple[AnchorMap, float]]:
    """Each similarity's map, and the total variance of its points."""
    train, members = rows.train, []
    n_targets = int(np.clip(np.median(np.bincount(train.codes)[train.codes]) // 3, 1, _TARGETS))
    triplets = ClassSearch.of(train).neighbors(rows.scaled, n_targets, _IMPOSTORS)
    for choice, margin in margins.items():
        loss = Loss("fisher", margin, _PULL)
        settings = Settings(loss, n_targets, _IMPOSTORS, _PASSES, "lbfgs", _STOPPING)
        similarity = choice.calibrate(rows.scaled, rows.anchors)
        F = rows.features(similarity, normalized=True, dtype=np.float32)[0]
        start = problem.initial_map(F, triplets[0], k, settings, rng)
        A = problem.learn(F, train, triplets, start, settings)[0].point
        spread = to_points(embed(F, A), "fisher").var(axis=0, dtype=np.float64).sum()
        del F
        L = (A / A.sum(axis=1, dtype=np.float64, keepdims=True)).T
        # A member that has collapsed to a point must not have its rounding magnified.
        spread = max(float(spread), (margin / 100) ** 2)
        members.append((AnchorMap(rows.scaler, similarity, L, "fisher"), spread))
    return members
