"""Metric learning for kernel regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastml._data.parameters import ARRAY, BOOLEAN, COUNT, NONE, one_of
from fastml._data.products import Features, embed
from fastml._data.scaling import column_moments, scale_columns, squared_norms
from fastml._data.supervision import Values
from fastml._data.training import TrainingSet
from fastml._iterative import Iterative
from fastml._linear import starts
from fastml._linear.coordinates import Coordinates, by_variance
from fastml._maps.linear import LinearMap
from fastml._maps.scaler import Scaler
from fastml._optimize.softmax import Sample, batch_loss
from fastml._optimize.solvers import Solution, Stopping, descend, lbfgs
from fastml._search.packing import centre_of
from fastml._typing import Array, Rows, Seed
from fastml.base import LinearLearner

# A start's typical squared length. From much more, each row sees only its nearest neighbour,
# and the gradient says little.
_START_SIZE = 8.0
_AS_GOOD_AS_ZERO = 1e-3  # of the error of predicting the mean
_FLOAT32_REACH = 1e4  # under this squared length, float32 gets an exponent right to a thousandth


@dataclass
class RegressionLoss:
    """The sum of squared leave-one-out errors of Gaussian kernel regression, as a function of A."""

    features: Features
    targets: Array
    copies: Array | None = None  # how many equal rows each stands for
    allow_float32: bool = False

    def __call__(self, A: Array) -> tuple[float, Array]:
        Z = self.features.embed(A)
        Z -= centre_of(Z)
        if self.allow_float32 and squared_norms(Z).max() < _FLOAT32_REACH:
            Z = Z.astype(np.float32)
        value, dZ = batch_loss("squared_error", Sample(Z, self.targets, self.copies), merged=True)
        return value, self.features.gather(dZ.astype(np.float64, copy=False))


def soft_start(values: Rows, A: Array) -> Array:
    """A, scaled so that each row has many neighbours."""
    Z = embed(values, A)
    sizes = squared_norms(Z - centre_of(Z))
    return A * np.sqrt(_START_SIZE / (np.median(sizes) or sizes.mean() or 1))


def regress(X: Rows, y: Array, copies: Array | None, start: Array, stopping: Stopping) -> Solution:
    """Descend from a start. The last value in the history is exact."""
    mean, spread = (float(moment[0]) for moment in column_moments(y[:, None]))
    spread = spread or 1.0
    loss = RegressionLoss(Features(X), (y - mean) / spread, copies, stopping.dtype is np.float32)
    steps = ((A, value * spread**2) for A, value in lbfgs(loss, start))
    solution = descend(steps, stopping, floor=_AS_GOOD_AS_ZERO * len(y) * spread**2)
    solution.history[-1] = replace(loss, allow_float32=False)(solution.point)[0] * spread**2
    return solution


class MLKR(Iterative, LinearLearner):
    """Metric learning for kernel regression (Weinberger and Tesauro, 2007), in linear memory.

    y is a real value for each row. A row's prediction is the mean of the others' values, weighted
    by ``exp(-|L x_i - L x_j|**2)``, and the fit minimizes the sum of squared errors.

    Parameters
    ----------
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    init : {"auto", "identity", "pca", "random"} or array of shape (n_components, n_features)
        As in `LMNN`. A named start is scaled so that each row has many neighbours.
    standardize : bool, default=False
        Start from standardized rows. L still applies to raw ones.
    max_iter : int, default=500
        The most iterations.
    tol : float, default=1e-3
        The fit ends when an iteration gains less than this share of the objective.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml import MLKR
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> int(MLKR().fit(X, np.sin(2 * X[:, 3])).feature_importances_.argmax())
    3
    """

    learns_from = (Values,)
    parameter_rules = {
        "n_components": COUNT | NONE,
        "init": one_of("auto", "identity", "pca", "random") | ARRAY,
        "standardize": BOOLEAN,
    }
    n_components: int | None
    init: Any
    standardize: bool
    random_state: Seed

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        standardize: bool = False,
        max_iter: int = 500,
        tol: float = 1e-3,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def learn_map(self, X: Rows, y: Values) -> LinearMap:
        levels, codes = np.unique(y.values, return_inverse=True)
        if len(levels) < 2:
            samples = "1 sample" if len(codes) == 1 else "only one value"
            raise ValueError(f"y has {samples}, so no metric predicts it better than another.")
        train, init = TrainingSet.of(X, codes), self.init
        if hasattr(self, "_map_"):
            init = starts.resumed(self.components_, train.X, self.n_components)
        k = starts.count_outputs(self.n_components, init, *train.X.shape)
        factors = Scaler.for_setting(train.X, self.standardize, keep_scale=True).factors
        space = Coordinates.of(scale_columns(train.X.astype(np.float64, copy=False), factors), k)
        if not isinstance(init, str):
            init = np.asarray(init) / np.where(factors > 0, factors, np.inf)
        rng = check_random_state(self.random_state)
        one_class = np.zeros(len(train), np.int64)
        start = starts.initial_map(init, space, one_class, (k, X.shape[1]), rng)
        if isinstance(init, str):
            start = soft_start(space.values, start)
        with self._stopping() as stopping:
            solution = regress(space.values, levels[train.codes], train.weights, start, stopping)
        self._record(solution, solution.history[-1])
        return LinearMap(space.to_components(by_variance(space.values, solution.point)) * factors)
