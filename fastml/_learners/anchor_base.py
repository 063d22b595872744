"""The fit that SBFIML, Chi2LMNN, SBMML and KML share."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, check_random_state

from fastml._checks import is_count
from fastml._core.lbfgs import inner
from fastml._engine import anchored
from fastml._engine.anchored import AnchoredRows, Method
from fastml._engine.objective import embed, to_points
from fastml._engine.pullback import pullback
from fastml._engine.similarity import GIVEN, Similarity, SimilarityMap
from fastml._engine.solvers import Stopping
from fastml._engine.training import TrainingSet
from fastml._engine.triplets import Loss
from fastml._learners import anchors
from fastml._learners.base import Iterative, Transformer, Weighted
from fastml._learners.parameters import AUTO, CALLABLE, COUNT, FRACTION, RULES, Rule, one_of
from fastml._memory import pieces, require_memory
from fastml._storage.shapes import check_map
from fastml._threads import active_threads
from fastml._typing import Array, Rows, Seed


def anchor_rules(*similarities: str) -> dict[str, Rule]:
    """The parameter rules of a learner that takes these similarities."""
    similarity = one_of(*similarities) | CALLABLE
    return RULES | {"similarity": similarity, "n_components": AUTO | COUNT | FRACTION}


def mapped(
    mapping: SimilarityMap, components: Array, X: Rows, first_row: Array | None = None
) -> Array:
    """L f(x) for each row, in X's type, without holding every row's features at once."""
    n, A = X.shape[0], np.ascontiguousarray(components.T, X.dtype)
    require_memory(float(n) * A[0].nbytes, f"Mapping {n:,} rows", "Pass fewer rows at a time.")
    Z = np.empty((n, A.shape[1]), X.dtype)
    for piece in pieces(n, len(A)):
        numbers = piece.start if first_row is None else first_row[piece]
        Z[piece] = embed(mapping(X[piece], numbers), A)
    return Z


class AnchorLearner(Weighted, Iterative, Transformer):
    """A large-margin linear map of the similarities to some anchors.

    A subclass chooses the `_distance`, and lists its parameters.
    """

    _rules: ClassVar[dict[str, Rule]] = anchor_rules("gaussian", "entropy", "angular", *GIVEN)
    similarity: str | Callable[[Any, Any], Any]
    n_anchors: int | float | str
    anchors: Any
    n_components: int | float | str
    n_neighbors: int
    n_impostors: int
    margin: float
    pull_weight: float
    n_passes: int
    solver: str
    standardize: bool | str
    random_state: Seed
    _map_: SimilarityMap

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kind = self._input_kind()
        tags.input_tags.pairwise = kind == "precomputed"
        tags.input_tags.positive_only = kind in GIVEN and self._distance != "sqeuclidean"
        return tags

    def _input_kind(self) -> Any:
        """The similarity, as far as it decides what X holds."""
        return self.similarity if isinstance(self.similarity, str) else None

    def _similarity(self) -> Similarity:
        given = {name: vars(self)[name] for name in Similarity._fields if name in vars(self)}
        return Similarity(self.similarity, **given)

    def _method(self, stopping: Stopping) -> Method:
        loss = Loss(self._distance, self.margin, self.pull_weight)
        return Method(
            loss, self.n_neighbors, self.n_impostors, self.n_passes, self.solver, stopping
        )

    def _anchored(
        self, train: TrainingSet, rng: np.random.RandomState
    ) -> tuple[AnchoredRows, Array]:
        """Choose the anchors, once it is known that a fit with them can be held."""
        kind = self.similarity
        count = anchors.count_anchors(train, kind, self.anchors, self.n_anchors)
        self._require_memory(train, count)
        return anchors.choose_anchors(train, kind, self.anchors, count, self.standardize, rng)

    def _require_memory(self, train: TrainingSet, n_anchors: int) -> None:
        n, stays_sparse = len(train), sparse.issparse(train.X) and self.similarity in GIVEN
        n_features = 4.0 * train.X.nnz if stays_sparse else float(n) * n_anchors
        k, n_edges = self._count_components(train, n_anchors), self.n_neighbors + self.n_impostors
        anchors.require_fit_memory(n_features, n, n_anchors, k, n * n_edges)

    def _count_components(self, train: TrainingSet, n_anchors: int) -> int:
        n_classes = len(np.unique(train.codes))
        return anchors.count_components(self.n_components, n_anchors, self.similarity, n_classes)

    def _penalty(self, rows: AnchoredRows, mapping: SimilarityMap) -> Array | None:
        """K, if the objective has a term tr(L K L')."""
        return None

    def _learn(self, train: TrainingSet, earlier: dict[str, Any]) -> None:
        rng = check_random_state(self.random_state)
        rows, order = self._as_before(train, earlier) if earlier else self._anchored(train, rng)
        mapping = rows.similarity_map(self._similarity(), self._distance != "sqeuclidean")
        penalty = self._penalty(rows, mapping)
        dtype = np.float32 if self.tol >= 1e-7 or self.tol == 0 else np.float64
        F, (unit, _) = rows.features(mapping, dtype)
        with self._stopping() as stopping:
            method = self._method(stopping)
            if penalty is not None:
                method = method._replace(penalty=(penalty / unit**2).astype(dtype))
            triplets = rows.first_triplets(mapping.kind, F, method)
            if earlier:
                start = np.ascontiguousarray(earlier["components_"].T * unit, dtype)
            else:
                k = self._count_components(train, F.shape[1])
                start = anchored.initial_map(F, triplets[0], k, method, rng)
            solution, graph = anchored.learn(F, train, triplets, start, method)
        if mapping.normalized and min(start.shape) < 2:
            warnings.warn(
                "With one anchor or one component, every row has the same distribution and "
                "nothing is learned. Raise n_anchors or n_components to at least 2.",
                stacklevel=4,
            )
        del F
        A = solution.point.astype(np.float64)
        A /= A.sum(axis=1, keepdims=True) if method.on_simplex else unit
        self._map_, self.components_ = mapping.reordered(order), np.ascontiguousarray(A[order].T)
        Z = mapped(mapping, A.T, train.X.astype(np.float64, copy=False), train.origin)
        value = graph.evaluate(to_points(Z, self._distance), method.loss, active_threads())
        self._record(solution, value + (0 if penalty is None else inner(A, embed(penalty, A))))

    def _as_before(self, train: TrainingSet, earlier: dict[str, Any]) -> tuple[AnchoredRows, Array]:
        """The rows with an earlier fit's scaling and anchors."""
        mapping, (k, m) = earlier["_map_"], earlier["components_"].shape
        asked = anchors.count_anchors(train, self.similarity, self.anchors, self.n_anchors)
        other_anchors = is_count(self.n_anchors) and asked != m
        if (
            other_anchors
            or mapping.kind != self.similarity
            or k != self._count_components(train, m)
        ):
            raise ValueError(
                "warm_start keeps the earlier similarity, n_anchors and n_components, but one has "
                "changed. Set warm_start=False to start afresh."
            )
        self._require_memory(train, m)
        rows = AnchoredRows(train, mapping.scaler, mapping.scale(train.X), mapping.anchors)
        return rows, np.arange(m)

    def _check_state(self) -> None:
        check_map(self._map_, self.components_, self.n_features_in_)

    def _mapped(self, X: Rows) -> Array:
        return mapped(self._map_, self.components_, X)

    def _embed(self, X: Rows) -> Array:
        return to_points(self._mapped(X), self._distance)

    def _tensors(self, X: Rows) -> Array:
        tensors = pullback(self._map_, self.components_, X)
        if self._distance == "chi2":  # sum(dq^2 / (2 q)) / 2 is a quarter of the Fisher metric
            tensors /= 4
        return tensors
