"""Neighbourhood components analysis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._data.products import Features, embed
from fastml._linear.descent import LinearDescent, LinearProblem
from fastml._optimize import solvers
from fastml._optimize.soft_neighbors import SoftNeighborLoss
from fastml._optimize.solvers import Solution, Stopping
from fastml._search.classes import ClassSearch
from fastml._search.packing import centre_of
from fastml._typing import Seed


class NCA(LinearDescent):
    """Neighbourhood components analysis (Goldberger et al., 2004), in linear memory.

    Row i picks row j with a probability proportional to ``exp(-|L x_i - L x_j|**2)``. With p_i
    the chance that it picks its own class, the fit minimizes ``sum(1 - p_i)``.

    Parameters
    ----------
    n_components : int, optional
        The rows of L. By default, the lesser of n_features and n_samples.
    init : str or array of shape (n_components, n_features), default="auto"
        As in `LMNN`. A named start is scaled so that its outputs vary by about 1.
    standardize : bool, default=False
        Start from standardized rows. L still applies to raw ones.
    max_iter : int, default=200
        The most iterations.
    tol : float, default=1e-4
        The fit ends when an iteration gains less than this share of n_samples.
    warm_start, callback, verbose, random_state, n_threads
        As in `LMNN`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        L, ordered by the variance of its outputs.
    objective_, objective_history_, n_iter_, converged_
        As in `SBFIML`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = "auto",
        standardize: bool = False,
        max_iter: int = 200,
        tol: float = 1e-4,
        warm_start: bool = False,
        callback: Callable[[int, float], Any] | None = None,
        verbose: bool | int = False,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _minimize(self, problem: LinearProblem, stopping: Stopping) -> Solution:
        train, values, start = problem.train, problem.values, problem.start
        if not problem.start_is_given:
            Z = embed(values, start)
            sizes = np.mean((Z - centre_of(Z)) ** 2, axis=1)
            start = start / np.sqrt(np.median(sizes) or sizes.mean() or 1)
        classes, is_coarse = ClassSearch.of(train), stopping.dtype is np.float32
        loss = SoftNeighborLoss(Features(values), classes, allow_float32=is_coarse)
        solution = solvers.descend(solvers.lbfgs(loss, start), stopping, floor=len(train))
        solution.history[-1] = loss.exact_value(solution.point)
        return solution
