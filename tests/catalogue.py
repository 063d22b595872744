"""Every learner, for the suites that they all run."""

import tracemalloc

import pytest
from sklearn.base import clone

import fastml

LEARNERS = [
    fastml.SBFIML(random_state=0),
    fastml.Chi2LMNN(random_state=0),
    fastml.SBMML(random_state=0),
    fastml.KML(random_state=0),
    fastml.SBFIMLCV([("gaussian", 0.5), ("entropy", 0.9)], [0.01, 0.03], cv=2, random_state=0),
    fastml.LMNN(random_state=0),
    fastml.FBLMNN(3, n_passes=2, random_state=0),
    fastml.NCA(random_state=0),
    fastml.GLML(),
    fastml.PLML(5, random_state=0),
]


def each(having=lambda learner: True, default=False):
    """Give a test a fresh copy of each learner that qualifies; None is the classifier's own."""
    chosen = [learner for learner in LEARNERS if having(learner)] + [None] * default

    @pytest.fixture(
        params=chosen, ids=lambda learner: type(learner).__name__ if learner else "default"
    )
    def fixture(request):
        return request.param and clone(request.param)

    return fixture


def takes(parameter):
    return lambda learner: parameter in learner.get_params()


def one_nn(learner):
    return fastml.MetricKNNClassifier(learner, 1)


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
