"""Short fits of `ContrastiveMetric`, which are enough at high penalties."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastml._methods.contrastive.matches import Classmates, Matches, Partners
from fastml._methods.contrastive.problem import ContrastiveProblem, ContrastiveSettings
from fastml._methods.linear.principal import Principal
from fastml._model.maps.map import Map
from fastml._numerics.optimize.solvers import Stopping
from fastml._predict.auto.views.view import Variants, ViewLearner, ViewProblem
from fastml._predict.auto.views.whitened import FEWEST_FOR_COSINE
from fastml._typing import Rows

_PENALTIES, _PENALTIES_OF_PAIRS = (100.0, 30.0, 10.0), (30.0, 6.0, 1.0)
_SPARSE_MAP_VALUES, _FEWEST_SPARSE_AXES = 2**21, 64  # a map of sparse rows is dense


def _matches(problem: ViewProblem) -> tuple[Rows, Matches, tuple[float, ...]]:
    """The rows to learn from, which should pick which, and the penalties that are worth a trial."""
    task = problem.task
    if task.known_pairs is not None:
        rows, partners = Partners.of(task.known_pairs, problem.X.shape[0])
        return problem.X[rows], partners, _PENALTIES_OF_PAIRS
    classes = task.known_classes
    classmates = Classmates(classes.values, classes.capped_weights, np.ones(len(classes)))
    return problem.X, classmates, _PENALTIES if task.is_search else _PENALTIES[-1:]


def _learn(problem: ViewProblem) -> Variants:
    X, matches, penalties = _matches(problem)
    X, (n, d) = X.astype(np.float32), X.shape
    most_axes = max(_SPARSE_MAP_VALUES // d, _FEWEST_SPARSE_AXES) if problem.is_sparse else n
    frame = Principal.of(X, None, most_axes=most_axes)
    shared = ContrastiveProblem.of(frame, X, matches, ContrastiveSettings(seed=problem.seed))
    # An iteration is a step of L-BFGS, or a whole pass of Adam.
    is_exact = isinstance(matches, Partners) and len(matches) <= shared.batch_size

    def fit(penalty: float) -> Map:
        stopping = Stopping(10 if is_exact else 2, 0.0)
        A = replace(shared, penalty=penalty).solve(shared.origin, stopping).point
        return frame.to_trial_map(A, normalize=True)

    return {f"contrastive, penalty {each:g}": partial(fit, each) for each in penalties}


def _suits(problem: ViewProblem) -> bool:
    """Known classes have the estimate, which cannot weigh the columns of sparse rows."""
    task = problem.task
    has_matches = task.known_pairs is not None or task.known_classes is not None
    is_needed = task.is_search or problem.is_sparse
    return has_matches and is_needed and problem.X.shape[1] >= FEWEST_FOR_COSINE


CANDIDATE = ViewLearner(_learn, _suits)
