"""The classifier's default learner: several SBFIML maps, mixed into one Fisher metric."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from fastml._engine import anchored, views
from fastml._engine.anchored import AnchoredRows, Method
from fastml._engine.objective import embed, to_points
from fastml._engine.pullback import pullback
from fastml._engine.similarity import GAUSSIAN, Similarity, SimilarityMap
from fastml._engine.solvers import Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.triplets import Loss
from fastml._learners import anchors
from fastml._learners.base import Transformer
from fastml._memory import pieces, require_memory
from fastml._storage.shapes import check_map
from fastml._typing import Array, Rows, Seed

# A map and its weighted A = L'. The members of one view share a scaler and anchors.
Member: TypeAlias = tuple[SimilarityMap, Array]

# Each view's similarities and margins. The first is Gaussian, and lends its distances.
_NARROW, _ENTROPY = Similarity("gaussian", bandwidth=0.5), Similarity("entropy", perplexity=0.9)
_PLAIN = {_NARROW: 0.03, _ENTROPY: 0.003, Similarity("angular"): 0.003}
_WHITENED = {_NARROW: 0.03, _ENTROPY: 0.01}
_LEAST_SHARE = 0.1  # a view that earns less is not fitted
_TARGETS, _IMPOSTORS, _PASSES = 10, 15, 2
_PULL = 0.1  # a full pull collapses classes that overlap and have several clusters
_STOPPING = Stopping(max_iter=25, tol=1e-3)  # stopping early is part of the method


class FisherMixture(Transformer):
    """Distributions ``w_m L_m p_m`` of several SBFIML maps, side by side.

    They sum to 1, so the whole is again a Fisher metric. It has no settings to tune, and is
    meant to be used through `MetricKNNClassifier`.
    """

    _distance = "fisher"
    n_neighbors = 3  # the fewest targets that a class should offer without a warning
    random_state: Seed

    def __init__(self, *, random_state: Seed = None, n_threads: int | None = None) -> None:
        self._keep(locals())

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        rng, n = check_random_state(self.random_state), len(train)
        m = min(n, anchors.AUTO_ANCHORS)
        k = min(m, max(12, min(2 * len(np.unique(train.codes)), 64)))
        anchors.require_fit_memory(n * (m + 20.0 * k), n, m, k, n * (_TARGETS + _IMPOSTORS))
        plain, whitened, lean = views.choose_views(train, rng)
        self._views_: list[list[Member]] = []
        for scaler, margins, share in ((plain, _PLAIN, 1 - lean), (whitened, _WHITENED, lean)):
            if share > _LEAST_SHARE:
                rows = anchors.choose_anchors(train, "gaussian", "random", m, scaler, rng)[0]
                self._views_.append(_fit_view(rows, margins, share, k, rng))
        total = sum(A[0].sum() for _, A in self._members())
        for _, A in self._members():
            A /= total

    def _members(self) -> list[Member]:
        return [member for view in self._views_ for member in view]

    def _embed(self, X: Rows) -> Array:
        n, width = X.shape[0], self._embedded_width()
        require_memory(8.0 * n * width, "Mapping these rows", "Pass fewer rows at a time.")
        Z = np.empty((n, width), X.dtype)
        for piece in pieces(n, len(self._views_[0][0][1])):
            parts = [part for view in self._views_ for part in _through(view, X[piece])]
            np.concatenate(parts, axis=1, out=Z[piece])
        return to_points(Z, "fisher")

    def _tensors(self, X: Rows) -> Array:
        parts = (pullback(mapping, A.T, X) for mapping, A in self._members())
        return sum(parts, next(parts))

    def _embedded_width(self) -> int:
        return sum(A.shape[1] for _, A in self._members())

    def _check_state(self) -> None:
        for view in self._views_:
            for mapping, A in view:
                check_map(mapping, A.T, self.n_features_in_)
                if view[0][0].kind not in GAUSSIAN or A.shape != self._views_[0][0][1].shape:
                    raise ValueError("the maps of its mixture do not match")


def _fit_view(
    rows: AnchoredRows,
    margins: dict[Similarity, float],
    share: float,
    k: int,
    rng: np.random.RandomState,
) -> list[Member]:
    """Members, weighted so that each has an equal part of `share` in the squared distances."""
    train, members = rows.train, []
    n_targets = int(np.clip(np.median(np.bincount(train.codes)[train.codes]) // 3, 1, _TARGETS))
    triplets = train.classes.neighbors(rows.scaled, n_targets, _IMPOSTORS)
    for similarity, margin in margins.items():
        loss = Loss("fisher", margin, _PULL)
        method = Method(loss, n_targets, _IMPOSTORS, _PASSES, "lbfgs", _STOPPING)
        mapping = rows.similarity_map(similarity, normalized=True)
        F = rows.features(mapping, np.float32)[0]
        start = anchored.initial_map(F, triplets[0], k, method, rng)
        A = anchored.learn(F, train, triplets, start, method)[0].point
        spread = to_points(embed(F, A), "fisher").var(axis=0, dtype=np.float64).sum()
        del F
        # A member that has collapsed to a point must not have its rounding magnified.
        weight = share / len(margins) / max(float(spread), (margin / 100) ** 2)
        members.append((mapping, weight * (A / A.sum(axis=1, dtype=np.float64, keepdims=True))))
    return members


def _through(view: list[Member], X: Rows) -> list[Array]:
    """Each member's weighted distributions for the rows."""
    first = view[0][0]
    scaled = first.scale(X)
    squared = first.squared_distances(scaled)
    return [
        embed(
            f.of_squared(squared.copy()) if f.kind in GAUSSIAN else f.of_scaled(scaled),
            A.astype(X.dtype, copy=False),
        )
        for f, A in view
    ]
