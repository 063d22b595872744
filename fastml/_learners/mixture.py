"""The classifier's default learner: several SBFIML maps, mixed into one Fisher metric."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._engine import anchored, views
from fastml._engine.anchored import AnchoredRows, Method
from fastml._engine.objective import embed, to_points
from fastml._engine.pullback import pullback
from fastml._engine.similarity import Similarity, SimilarityMap
from fastml._engine.solvers import Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.triplets import Loss
from fastml._learners import anchors
from fastml._learners.anchor_base import mapped
from fastml._learners.base import Transformer
from fastml._storage.shapes import check_map
from fastml._typing import Array, Rows, Seed

# Each member is a similarity and its margin.
_PLAIN = (
    (Similarity("gaussian", 0.5), 0.03),
    (Similarity("entropy"), 0.003),
    (Similarity("angular"), 0.003),
)
_WHITENED = ((Similarity("gaussian", 0.5), 0.03), (Similarity("entropy"), 0.01))
_LEAST_SHARE = 0.1  # a view that earns less is not fitted
_IMPOSTORS, _PASSES = 15, 2
_STOPPING = Stopping(max_iter=25, tol=1e-3)  # stopping early is part of the method


class FisherMixture(Transformer):
    """Distributions ``w_m L_m p_m`` of several SBFIML maps, side by side.

    They sum to 1, so the whole is again a Fisher metric. It has no settings to tune, and is
    meant to be used through `MetricKNNClassifier`.
    """

    _distance = "fisher"
    random_state: Seed

    def __init__(self, *, random_state: Seed = None, n_threads: int | None = None) -> None:
        self._keep(locals())

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        rng, n = check_random_state(self.random_state), len(train)
        n_anchors = min(n, anchors.AUTO_ANCHORS)
        k = min(n_anchors, max(12, min(2 * len(np.unique(train.codes)), 64)))
        anchors.require_fit_memory(float(n) * n_anchors + 6.0 * n * k, n, n_anchors, k, 25 * n)
        plain, whitened, lean = views.choose_views(train, rng)
        self._members_: list[tuple[SimilarityMap, Array]] = []
        weights = []
        for scaler, members, share in ((plain, _PLAIN, 1 - lean), (whitened, _WHITENED, lean)):
            if share > _LEAST_SHARE:
                rows = anchors.choose_anchors(train, "gaussian", "random", n_anchors, scaler, rng)
                weights += self._fit_view(rows[0], members, share, k, rng)
        for (_, L), weight in zip(self._members_, weights, strict=True):
            L *= weight / sum(weights)

    def _fit_view(
        self,
        rows: AnchoredRows,
        members: tuple[tuple[Similarity, float], ...],
        share: float,
        k: int,
        rng: np.random.RandomState,
    ) -> list[float]:
        """Add the members, and return weights that give each an equal part of `share`."""
        train, weights = rows.train, []
        n_targets = int(np.clip(np.median(np.bincount(train.codes)[train.codes]) // 3, 1, 10))
        triplets = train.classes.neighbors(rows.scaled, n_targets, _IMPOSTORS)
        for similarity, margin in members:
            method = Method(
                Loss("fisher", margin), n_targets, _IMPOSTORS, _PASSES, "lbfgs", _STOPPING
            )
            mapping = rows.similarity_map(similarity, normalized=True)
            F = rows.features(mapping, np.float32)[0]
            start = anchored.initial_map(F, triplets[0], k, method, rng)
            A = anchored.learn(F, train, triplets, start, method)[0].point
            spread = to_points(embed(F, A), "fisher").var(axis=0, dtype=np.float64).sum()
            del F
            self._members_.append(
                (mapping, np.ascontiguousarray(A.T / A.sum(axis=1, dtype=np.float64)))
            )
            # A member that has collapsed to a point must not have its rounding magnified.
            weights.append(share / len(members) / max(float(spread), (margin / 100) ** 2))
        return weights

    def _embed(self, X: Rows) -> Array:
        return to_points(np.hstack([mapped(*member, X) for member in self._members_]), "fisher")

    def _tensors(self, X: Rows) -> Array:
        return sum(
            (pullback(*member, X) for member in self._members_[1:]), pullback(*self._members_[0], X)
        )

    def _embedded_width(self) -> int:
        return sum(len(L) for _, L in self._members_)

    def _check_state(self) -> None:
        for mapping, L in self._members_:
            check_map(mapping, L, self.n_features_in_)
