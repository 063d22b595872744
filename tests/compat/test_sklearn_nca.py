from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import neighbors

from fastml import compat

BOTH = (compat.NeighborhoodComponentsAnalysis, neighbors.NeighborhoodComponentsAnalysis)


def test_the_same_signature():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in signature(c).parameters.values()] for c in BOTH
    )
    assert ours == theirs


@pytest.mark.parametrize("n_components", [None, 2, 3])
@pytest.mark.parametrize("init", ["auto", "pca", "identity", "random"])
def test_the_same_fit(init, n_components, iris):
    ours, theirs = (
        kind(n_components, init=init, max_iter=8, random_state=0).fit(*iris) for kind in BOTH
    )
    assert_allclose(ours.transform(iris[0]), theirs.transform(iris[0]), atol=1e-5)
    assert ours.n_iter_ == theirs.n_iter_
    assert vars(ours).keys() == vars(theirs).keys()
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_the_same_callbacks_and_warm_start(wine):
    def trace(kind):
        calls = []
        model = kind(max_iter=2, warm_start=True, callback=lambda L, n: calls.append([n, *L]))
        model.fit(*wine).fit(*wine)
        return calls

    assert_allclose(*map(trace, BOTH), atol=1e-7)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"n_components": 5}, ValueError),
        ({"init": np.eye(3)}, ValueError),
        ({"init": np.ones((5, 4))}, ValueError),
        ({"init": np.eye(4), "n_components": 2}, ValueError),
        ({"init": "lda", "n_components": 3}, ValueError),
        ({"max_iter": 0}, ValueError),
        ({"tol": "small"}, TypeError),
        ({"callback": 1}, TypeError),
    ],
)
def test_the_same_exceptions(kind, settings, error, iris):
    with pytest.raises(error):
        kind(**settings).fit(*iris)
