"""Each direction shrunk by its spread within classes, and the linear discriminant under that."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from fastml._model.maps.damped import DampedMap
from fastml._numerics.axes import leading_axes
from fastml._numerics.scaling import squared_norms
from fastml._predict.auto.views.view import Variants, ViewLearner, ViewProblem
from fastml._tasks.classes import Classes
from fastml._typing import Array, Rows

FEWEST_FOR_COSINE = 16  # dimensions; in fewer, a row's length says too much to drop
_SHRINKAGES = {"lightly whitened": 3.0, "whitened": 0.3}  # of the mean variance within classes
# Budgets of time for the axes. Beyond the leading ones, directions are left as they are.
_MOST_AXES, _MOST_ROWS = 512, 20_000


@dataclass
class WithinClasses:
    """The classes' means, and the axes and variances of the rows about them."""

    centre: Array
    means: Array
    axes: Array
    variances: Array  # over their mean

    @classmethod
    def of(cls, X: Rows, classes: Classes) -> Self:
        """Measure some dense rows. A class that they lack is put at the centre."""
        weights, n = classes.capped_weights, len(classes)
        members = sparse.csr_array(
            (weights, (classes.values, np.arange(n))), (classes.n_outputs, n)
        )
        totals, sums = members.sum(axis=1)[:, None], members @ X
        centre = sums.sum(axis=0) / totals.sum()
        means = (sums + 1e-9 * centre) / (totals + 1e-9)
        some = slice(_MOST_ROWS)
        residuals = (X[some] - means[classes.values[some]]) * np.sqrt(weights[some, None])
        axes, squares = leading_axes(residuals, _MOST_AXES)
        mean = squared_norms(residuals).sum() / min(residuals.shape)
        return cls(centre, means, axes, squares / (mean or 1))

    def whitening(self, shrinkage: float, normalize: bool = False) -> DampedMap:
        """The inverse root of the shrunk covariance, up to a factor."""
        return DampedMap(
            self.centre, self.axes, (1 + self.variances / shrinkage) ** -0.5, normalize
        )

    def discriminant(self, shrinkage: float) -> tuple[Array, Array]:
        """Slopes (d, t) and intercepts: less half the whitened squared distance to each mean."""
        whitening = self.whitening(shrinkage)
        whitened = whitening.transform(self.means)
        slopes = np.ascontiguousarray(whitening.damp(whitened).T)
        return slopes, -squared_norms(whitened) / 2 - self.centre @ slopes


def within_classes(problem: ViewProblem) -> WithinClasses:
    """Of a problem's dense rows."""
    return WithinClasses.of(problem.X, problem.task.known_classes)


def _learn(problem: ViewProblem) -> Variants:
    is_search, within = problem.task.is_search, problem.shared(within_classes)
    normalize = problem.X.shape[1] >= FEWEST_FOR_COSINE
    variants: Variants = {
        name: partial(within.whitening, shrinkage, normalize)
        for name, shrinkage in _SHRINKAGES.items()
    }
    if is_search and normalize:
        centred = replace(within, axes=within.axes[:, :1], variances=np.zeros(1))
        return {"centred cosine": partial(centred.whitening, 1.0, normalize), **variants}
    return variants


CANDIDATE = ViewLearner(
    _learn, lambda problem: problem.task.known_classes is not None and not problem.is_sparse
)
