"""The values of `similarity`, each as an object that places anchors and fits itself to rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from fastml._core import rows as core
from fastml._core.memory import pieces
from fastml._core.threads import active_threads
from fastml._methods.anchors.feature_machine import stretched
from fastml._methods.anchors.placement import AnchoredRows, AnchorPlacement
from fastml._model.maps import similarity as fitted
from fastml._numerics.scaling import column_moments, dense, squared_norms
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.search.distances import DistancesTo, sparse_squared_distances
from fastml._numerics.training import TrainingSet
from fastml._typing import Array, Rows

_STEEPEST = 1e30  # a rate that float32 still holds
_ROWS_FOR_MEAN = 256  # their distances to the anchors give the mean to a few percent


class SimilarityChoice:
    """A similarity before it has seen data. By default it compares scaled rows with anchors."""

    fits_as: ClassVar[type[fitted.Similarity]]
    is_given: ClassVar[bool] = False  # X holds the similarities
    is_pairwise: ClassVar[bool] = False  # and its columns are the training rows
    is_users_own: ClassVar[bool] = False  # so nothing is known of its scale or its symmetry

    @property
    def needs_centring(self) -> bool:
        """Whether it depends on the rows' origin, or may."""
        return not issubclass(self.fits_as, fitted.Exponential)

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.Similarity:
        """The similarity to these anchors, with any width taken from the scaled rows X."""
        return self.fits_as(anchors)

    def count_anchors(self, train: TrainingSet, placement: AnchorPlacement) -> int:
        """The columns of L."""
        return placement.count(train)

    def auto_components(self, n_classes: int) -> int:
        """The rows of L. More than a few for each class cost time and gain no accuracy."""
        return min(max(16, 3 * n_classes), 128)

    def place_anchors(
        self, train: TrainingSet, placement: AnchorPlacement, rng: np.random.RandomState
    ) -> AnchoredRows:
        """The scaled rows, with their anchors."""
        scaler = placement.scaler_for(train, self.is_users_own, may_shift=not self.needs_centring)
        return placement.among_rows(train, rng, scaler)

    def anchor_rows(self, rows: AnchoredRows) -> Rows:
        """The anchors, in the form of a scaled row."""
        return rows.anchors

    def input_points(self, scaled: Rows, distance: str) -> Rows:
        """Scaled rows, in the form in which they are compared before any learning."""
        return scaled

    def input_distance(self, scaled: Rows, distance: str) -> str:
        """The distance that compares those points, given the learner's."""
        return "sqeuclidean"

    def first_triplets(
        self, rows: AnchoredRows, distance: str, n_targets: int, n_impostors: int
    ) -> tuple[Array, Array]:
        """Targets and impostors in the input space, or in what stands for it."""
        points = self.input_points(rows.scaled, distance)
        compared = self.input_distance(rows.scaled, distance)
        return ClassSearch.of(rows.train).neighbors(points, n_targets, n_impostors, compared)


@dataclass(frozen=True)
class GaussianChoice(SimilarityChoice):
    """One width: `bandwidth` times the mean squared distance between rows."""

    fits_as = fitted.Gaussian
    bandwidth: float

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.Gaussian:
        mean_squared_distance = 2 * np.sum(column_moments(X)[1] ** 2)
        rates = np.ones(anchors.shape[0]) / (self.bandwidth * mean_squared_distance or 1)
        return fitted.Gaussian(anchors, np.minimum(rates, _STEEPEST))


@dataclass(frozen=True)
class LaplacianChoice(SimilarityChoice):
    """One width: `bandwidth` times the mean distance between rows and anchors."""

    fits_as = fitted.Laplacian
    bandwidth: float

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.Laplacian:
        similarity = fitted.Laplacian(anchors, np.ones(anchors.shape[0]))
        mean = similarity.exponents(_spaced(X)).mean(dtype=np.float64)
        similarity.rates = np.minimum(similarity.rates / (self.bandwidth * mean or 1), _STEEPEST)
        return similarity


class AutoChoice(LaplacianChoice):
    """A Laplacian, after a linear map that the classes teach."""

    def place_anchors(
        self, train: TrainingSet, placement: AnchorPlacement, rng: np.random.RandomState
    ) -> AnchoredRows:
        scaler = placement.scaler_for(train, keep_scale=False, may_shift=True)
        return placement.among_rows(train, rng, stretched(scaler, train))


@dataclass(frozen=True)
class EntropyChoice(SimilarityChoice):
    """A Gaussian whose width gives each anchor the entropy log(`perplexity` n) over the rows."""

    fits_as = fitted.Gaussian
    perplexity: float

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.Gaussian:
        entropy, rates = math.log(max(self.perplexity * X.shape[0], 1)), np.ones(anchors.shape[0])
        X, points = X.astype(np.float64, copy=False), anchors.astype(np.float64, copy=False)
        to_rows = None if sparse.issparse(X) or sparse.issparse(points) else DistancesTo(X)
        for piece in pieces(len(rates), X.shape[0]):
            some = points[piece]
            squared = to_rows(some) if to_rows else sparse_squared_distances(some, X)
            rates[piece] = core.entropy_rates(squared, entropy, active_threads())
        return fitted.Gaussian(anchors, np.minimum(rates, _STEEPEST))


@dataclass(frozen=True)
class AngularChoice(SimilarityChoice):
    """It has nothing to calibrate."""

    fits_as = fitted.Angular


@dataclass(frozen=True)
class PolynomialChoice(SimilarityChoice):
    """Of the dot product over the rows' mean squared length. Degree 1 is that product itself."""

    fits_as = fitted.DotProduct
    degree: int

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.DotProduct:
        rates = np.ones(anchors.shape[0]) / (squared_norms(X).mean(dtype=np.float64) or 1)
        return fitted.DotProduct(anchors, np.minimum(rates, _STEEPEST), self.degree)


@dataclass(frozen=True)
class UserFunctionChoice(SimilarityChoice):
    """function(X, anchors)."""

    fits_as, is_users_own = fitted.UserFunction, True
    function: Callable[[Any, Any], Any]

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.UserFunction:
        return fitted.UserFunction(anchors, self.function)


class HistogramChoice(SimilarityChoice):
    """Every column is an anchor."""

    fits_as, is_given = fitted.GivenColumns, True

    def count_anchors(self, train: TrainingSet, placement: AnchorPlacement) -> int:
        placement.require_defaults('similarity="histogram"')
        return train.X.shape[1]

    def auto_components(self, n_classes: int) -> int:
        return 128

    def place_anchors(
        self, train: TrainingSet, placement: AnchorPlacement, rng: np.random.RandomState
    ) -> AnchoredRows:
        return AnchoredRows(train, None, train.X, np.arange(train.X.shape[1]))

    def input_points(self, scaled: Rows, distance: str) -> Rows:
        if distance == "sqeuclidean":
            return scaled
        columns = fitted.GivenColumns(np.arange(scaled.shape[1]))
        shares = columns.distributions(scaled, range(scaled.shape[0]))
        return shares if self.input_distance(scaled, distance) == "chi2" else shares**0.5

    def input_distance(self, scaled: Rows, distance: str) -> str:
        return "chi2" if distance == "chi2" and not sparse.issparse(scaled) else "sqeuclidean"


class PrecomputedChoice(SimilarityChoice):
    """Column j holds the similarities to training row j."""

    fits_as: ClassVar[type[fitted.Similarity]] = fitted.GivenColumns
    is_given = is_pairwise = is_users_own = True

    def count_anchors(self, train: TrainingSet, placement: AnchorPlacement) -> int:
        placement.require_defaults('a "precomputed" matrix')
        return placement.count(train)

    def place_anchors(
        self, train: TrainingSet, placement: AnchorPlacement, rng: np.random.RandomState
    ) -> AnchoredRows:
        columns = train.origin[placement.draw(train, rng)]
        return AnchoredRows(train, None, train.X, columns, indices=columns)

    def anchor_rows(self, rows: AnchoredRows) -> Rows:
        return rows.scaled[rows.train.position[rows.anchors]]

    def first_triplets(
        self, rows: AnchoredRows, distance: str, n_targets: int, n_impostors: int
    ) -> tuple[Array, Array]:
        S, origin = rows.scaled, rows.train.origin
        own = np.ravel(S[np.arange(len(origin)), origin]) / 2

        def induced(piece: slice) -> Array:  # half of s_ii + s_jj - s_ij - s_ji
            both = dense(S[piece][:, origin]) / 2 + dense(S[:, origin[piece]]).T / 2
            return own[piece, None] + own - both

        return ClassSearch.of(rows.train).neighbors_by(induced, n_targets, n_impostors)


@dataclass(frozen=True)
class DistancesChoice(PrecomputedChoice):
    """Column j holds the distances to training row j, which the named `similarity` reads."""

    fits_as = fitted.Measured
    similarity: str
    setting: float  # its bandwidth or perplexity

    def calibrate(self, X: Rows, anchors: Rows) -> fitted.Measured:
        form = "square" if self.similarity in ("gaussian", "entropy") else "distance"
        similarity = fitted.Measured(anchors, np.ones(len(anchors)), "precomputed", form)
        if self.similarity == "entropy":
            squared = np.ascontiguousarray(similarity.exponents(X).T, np.float64)
            entropy = math.log(max(self.setting * X.shape[0], 1))
            rates = core.entropy_rates(squared, entropy, active_threads())
        else:
            mean = similarity.exponents(_spaced(X)).mean(dtype=np.float64)
            rates = similarity.rates / (self.setting * mean or 1)
        return replace(similarity, rates=np.minimum(rates, _STEEPEST))

    def first_triplets(
        self, rows: AnchoredRows, distance: str, n_targets: int, n_impostors: int
    ) -> tuple[Array, Array]:
        def lengths(piece: slice) -> Array:
            return rows.scaled[piece].take(rows.train.origin, axis=1)

        return ClassSearch.of(rows.train).neighbors_by(lengths, n_targets, n_impostors)


def _spaced(X: Rows) -> Rows:
    return X[np.arange(0, X.shape[0], 1 + X.shape[0] // _ROWS_FOR_MEAN)]


# The one parameter of a learner that each named similarity reads, if it reads any.
SETTING_OF = {
    "auto": "bandwidth",
    "laplacian": "bandwidth",
    "gaussian": "bandwidth",
    "entropy": "perplexity",
    "polynomial": "degree",
}
OF_DISTANCES = ("auto", "laplacian", "gaussian", "entropy")  # these take any `metric`
_NAMED: dict[str, Callable[..., SimilarityChoice]] = {
    "auto": AutoChoice,
    "laplacian": LaplacianChoice,
    "gaussian": GaussianChoice,
    "entropy": EntropyChoice,
    "angular": AngularChoice,
    "linear": lambda: PolynomialChoice(1),
    "polynomial": PolynomialChoice,
    "histogram": HistogramChoice,
    "precomputed": PrecomputedChoice,
}


def choose_similarity(similarity: Any, parameters: dict[str, Any]) -> SimilarityChoice:
    """The object for a `similarity`, given the learner's other parameters."""
    if not (isinstance(similarity, str) and similarity in _NAMED):
        return UserFunctionChoice(similarity)
    settings = [parameters.get(SETTING_OF[similarity])] if similarity in SETTING_OF else []
    if similarity in OF_DISTANCES and parameters.get("metric") == "precomputed":
        return DistancesChoice(similarity, parameters[SETTING_OF[similarity]])
    return _NAMED[similarity](*settings)
