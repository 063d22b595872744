"""metric-learn's `prior` and `init` matrices, and the descent that starts from one."""

from typing import Any

import numpy as np
from sklearn.datasets import make_spd_matrix

from fastml._core.notices import warn
from fastml._methods.covariance import covariance_map
from fastml._methods.linear.from_tuples import AS_GOOD_AS_ZERO
from fastml._numerics.basis import metric_root
from fastml._numerics.optimize.solvers import Solution, Steps, Stopping, descend
from fastml._numerics.parameters import COUNT, NON_NEGATIVE, one_of
from fastml._numerics.products import embed
from fastml._numerics.scatter import leading
from fastml._typing import Array
from fastml.compat import _fits
from fastml.compat.exceptions import NonPSDError

# The originals' `tol` bounds a step or a gradient. This much of it, as a share of the objective,
# ends our solvers nearer to the optimum than theirs.
_TOL_SHARE = 0.01


def prior_root(
    name: str, given: Any, X: Array, rng: np.random.RandomState, *, definite: bool = True
) -> Array:
    """R (d, d), with R R' the matrix that a parameter names for these centred rows."""
    d = X.shape[1]
    if not isinstance(given, np.ndarray):
        one_of("identity", "covariance", "random").check(f"{name}, unless it is an array,", given)
        if given == "identity":
            return np.eye(d)
        if given == "random":
            return metric_root(name, make_spd_matrix(d, random_state=rng), d)
        root = covariance_map(X, 0.0)[0]
        what, rank = "covariance", root.shape[1]
    else:
        try:
            root = metric_root(name, given, d)
        except np.linalg.LinAlgError as error:
            raise NonPSDError(*error.args) from None
        what, rank = "matrix", np.linalg.matrix_rank(given, hermitian=True)
    if rank < d and definite:
        raise np.linalg.LinAlgError(f"The {name} must be invertible, and this {what} is not.")
    if rank < d:
        warn(f"The {what} in `{name}` is singular, and so is the start.")
    return leading(root, d)


def under_prior(given: Any, X: Array, rng: np.random.RandomState) -> tuple[Array, Array]:
    """The centred rows in coordinates where the prior is the identity, and the prior's root."""
    X = _fits.centred(X)
    root = prior_root("prior", given, X, rng)
    return embed(X, root), root


def run(adapter: Any, steps: Steps, tol: float) -> Solution:
    """Descend within an adapter's `max_iter`, and set its `n_iter_`."""
    COUNT.check("max_iter", adapter.max_iter)
    NON_NEGATIVE.check("tol", tol)
    solution = descend(steps, Stopping(adapter.max_iter, _TOL_SHARE * tol), AS_GOOD_AS_ZERO)
    adapter.n_iter_ = max(len(solution.history) - 1, 1)
    adapter._report(solution.status == "converged")
    return solution
