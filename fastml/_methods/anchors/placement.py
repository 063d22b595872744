"""Where the anchors are, and the training rows' features against them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastml._core.memory import pieces
from fastml._model.maps.anchor import AnchorMap
from fastml._model.maps.scaler import Scaler
from fastml._model.maps.similarity import Gaussian, GivenColumns, Similarity
from fastml._numerics import inputs
from fastml._numerics.checks import is_count, magnitude
from fastml._numerics.clusters import class_centres, cluster_centres
from fastml._numerics.scaling import column_moments, dense, divided, power_of_two
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

AUTO_ANCHORS = 1000  # each costs a distance for every query, and a column for every row
_FAR = 100  # spreads from the origin, where float32 has lost two of its digits


class Units(NamedTuple):
    """Features / unit - centre: under a Euclidean distance, that only spares float32."""

    unit: float = 1.0
    centre: Array | None = None

    def convert(self, features: Rows) -> Rows:
        """Features, in these units."""
        scaled = divided(features, self.unit)
        return scaled if self.centre is None else scaled - self.centre


@dataclass
class AnchoredRows:
    """Training rows with their anchors: all that fits with different similarities share."""

    train: TrainingSet
    scaler: Scaler | None  # None where the columns are the similarities
    scaled: Rows
    anchors: Rows
    indices: Array | None = None  # the anchors' numbers among the user's rows, if they are such
    _squared: Array | None = None

    @classmethod
    def under(cls, fitted: AnchorMap, train: TrainingSet) -> "AnchoredRows":
        """The rows, with a map's scaling and anchors."""
        return cls(train, fitted.scaler, fitted.scale(train.X), fitted.similarity.anchors)

    def share_distances(self) -> None:
        """Keep the distances to the anchors, for several Gaussians to start from."""
        any_width = Gaussian(self.anchors, np.ones(self.anchors.shape[0]))
        self._squared = any_width.exponents(self.scaled).astype(np.float32, copy=False)

    def features(self, similarity: Similarity, normalized: bool, dtype: type) -> tuple[Rows, Units]:
        """The training rows' features in `dtype`, and the units that they are in."""
        n, m, origin = len(self.train), len(similarity), self.train.origin
        if self._squared is not None and isinstance(similarity, Gaussian) and normalized:
            return similarity.of_exponents(self._squared.astype(dtype), normalized), Units()
        if sparse.issparse(self.scaled) and isinstance(similarity, GivenColumns):
            F = similarity.features(self.scaled, normalized, origin)
            units = Units(1.0 if normalized else power_of_two(magnitude(F)))
            return units.convert(F).astype(dtype), units
        F, units = np.empty((n, m), dtype), Units()
        for piece in pieces(n, m):
            block = similarity.features(self.scaled[piece], normalized, origin[piece])
            if not (normalized or piece.start):
                unit = power_of_two(magnitude(block))
                units = Units(unit, (block / unit).mean(axis=0))
            F[piece] = units.convert(block)
        return F, units


def resolve_count(setting: Any, total: int, auto: int) -> int:
    """A count, a fraction of `total`, or "auto", as a count."""
    if isinstance(setting, str):
        return auto
    return int(setting) if is_count(setting) else max(1, int(setting * total + 1e-9))


@dataclass(frozen=True)
class AnchorPlacement:
    """A learner's `anchors`, `n_anchors` and `standardize`."""

    anchors: Any
    n_anchors: int | float | str
    standardize: Any

    def require_defaults(self, setting: str) -> None:
        """Refuse what cannot apply where X holds the similarities or the distances."""
        if not (isinstance(self.anchors, str) and self.anchors == "random"):
            raise ValueError(f"With {setting}, the anchors are X's columns: leave `anchors` out.")
        if self.standardize and self.standardize != "auto":
            raise ValueError(f"standardize=True does not apply to {setting}.")

    def count(self, train: TrainingSet) -> int:
        """How many anchors there will be."""
        if not isinstance(self.anchors, str):
            return np.shape(self.anchors)[0]
        count = resolve_count(self.n_anchors, len(train), AUTO_ANCHORS)
        n_given = len(train.position)
        if is_count(self.n_anchors) and count > n_given:
            raise ValueError(f"n_anchors={count} is more than the {n_given} rows. Lower n_anchors.")
        return min(count, len(train))

    def draw(self, train: TrainingSet, rng: np.random.RandomState) -> Array:
        """That many training rows, at random."""
        return np.sort(rng.permutation(len(train))[: self.count(train)])

    def scaler_for(self, train: TrainingSet, keep_scale: bool, may_shift: bool) -> Scaler:
        """What `standardize` asks for."""
        scaler = Scaler.for_setting(train.X, self.standardize, keep_scale)
        if may_shift and scaler.shift is None and not sparse.issparse(train.X):
            mean, spread = column_moments(train.X[:: 1 + len(train) // 1000])
            if np.abs(mean).max() / _FAR > spread.max():  # float32 would lose the differences
                scaler.shift = mean
        return scaler

    def among_rows(
        self, train: TrainingSet, rng: np.random.RandomState, scaler: Scaler
    ) -> AnchoredRows:
        """Scale the rows, and put the anchors in their space."""
        drawn = self.draw(train, rng)
        scaled = scaler.transform(train.X)
        if not isinstance(self.anchors, str):
            return AnchoredRows(train, scaler, scaled, scaler.transform(self._given(train.X)))
        if self.anchors == "classes":
            centres = class_centres(scaled, train.codes, len(drawn), rng)
            return AnchoredRows(train, scaler, scaled, centres)
        if self.anchors == "kmeans" and len(drawn) < len(train):
            return AnchoredRows(train, scaler, scaled, cluster_centres(scaled, len(drawn), rng))
        return AnchoredRows(train, scaler, scaled, scaled[drawn], train.origin[drawn])

    def _given(self, X: Rows) -> Rows:
        inputs.check_structure(self.anchors)
        points = check_array(self.anchors, accept_sparse="csr", dtype=X.dtype, input_name="anchors")
        if points.shape[1] != X.shape[1]:
            raise ValueError(f"anchors has {points.shape[1]} features, but X has {X.shape[1]}.")
        return inputs.tidy(points if sparse.issparse(X) else dense(points))
