"""Short fits of `ContrastiveMetric`, which are enough at high penalties."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._auto.views.view import Candidate, Problem, Variants
from fastml._auto.views.whitened import FEWEST_FOR_COSINE
from fastml._linear.contrastive import problem as contrastive
from fastml._linear.contrastive.matches import Classmates
from fastml._linear.principal import Principal
from fastml._maps.map import Map
from fastml._optimize.solvers import Stopping
from fastml._supervision.new_classes import NewClasses
from fastml._supervision.targets import Classes

_PENALTIES = (100.0, 30.0, 10.0)
_SPARSE_MAP_VALUES, _FEWEST_SPARSE_AXES = 2**21, 64  # a map of sparse rows is dense


def _learn(problem: Problem) -> Variants:
    is_search = isinstance(problem.task, NewClasses)
    X, classes = problem.X.astype(np.float32), problem.task.classes if is_search else problem.task
    n, d = X.shape
    most_axes = max(_SPARSE_MAP_VALUES // d, _FEWEST_SPARSE_AXES) if problem.is_sparse else n
    frame = Principal.of(X, None, problem.seed, most_axes=most_axes)
    classmates = Classmates(classes.values, classes.capped_weights, np.ones(n))
    shared = contrastive.Problem.of(frame, X, classmates, contrastive.Settings(seed=problem.seed))

    def fit(penalty: float) -> Map:
        A = replace(shared, penalty=penalty).solve(shared.origin, Stopping(2, 0.0)).point
        return frame.to_trial_map(A, normalize=True)

    return {
        f"contrastive, penalty {each:g}": partial(fit, each)
        for each in _PENALTIES[-1 + is_search :]
    }


def _suits(problem: Problem) -> bool:
    """Known classes have the estimate, which cannot weigh the columns of sparse rows."""
    kinds = NewClasses | Classes if problem.is_sparse else NewClasses
    return isinstance(problem.task, kinds) and problem.X.shape[1] >= FEWEST_FOR_COSINE


CANDIDATE = Candidate(_learn, _suits)
