"""A learner from outside the package."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastml
from fastml import base


class Slopes(base.LinearLearner):
    learns_from = (base.Values,)
    parameter_rules = {"power": base.Rule(lambda value: value in (1, 2), "1 or 2")}

    def __init__(self, power=1):
        self.power = power

    def learn_map(self, X, y):
        self.covariances_ = X.T @ (y.values - y.values.mean()) / X.shape[0]
        return base.LinearMap(np.diag(self.covariances_**self.power))


@parametrize_with_checks([Slopes()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_is_saved_and_pickled_whole(iris, tmp_path):
    model = Slopes(2).fit(iris[0][:, 1:], iris[0][:, 0])
    model.save(tmp_path / "model")
    for copy in (fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.power) == (Slopes, 2)
        assert_array_equal(copy.covariances_, model.covariances_)
        assert_array_equal(copy.transform(iris[0][:, 1:]), model.transform(iris[0][:, 1:]))
    command = [sys.executable, "-c", "import fastml; fastml.load('model')"]
    elsewhere = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "'Slopes' from the module 'test_base'. Import that class first" in elsewhere.stderr


def test_mistakes_are_named(iris, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="power must be 1 or 2"):
        Slopes(3).fit(*iris)
    with pytest.raises(ValueError, match="real number"):
        Slopes().fit(iris[0], ["a"] * 150)
    model = Slopes().fit(*iris)
    model._secret_ = 1
    with pytest.raises(ValueError, match="_secret_ is neither"):
        model.save(tmp_path / "model")
    monkeypatch.setattr(Slopes, "learn_map", lambda self, X, y: base.LinearMap(np.eye(3)))
    with pytest.raises(ValueError, match="components has the wrong shape"):
        Slopes().fit(*iris)
    monkeypatch.setattr(Slopes, "learn_map", lambda self, X, y: np.eye(4))
    with pytest.raises(TypeError, match="must return a LinearMap"):
        Slopes().fit(*iris)


def test_importances_are_free_of_units_and_components_can_be_replaced(iris):
    X, y = iris
    model, rescaled = (
        fastml.NCA(standardize=True).fit(rows, y) for rows in (X, X * [1, 1e3, 1, 1])
    )
    assert_allclose(model.feature_importances_, rescaled.feature_importances_, atol=1e-3)
    assert model.feature_importances_[2:].sum() > 0.8  # the petals
    expected = model.transform(X)[:, :2]
    model.components_ = model.components_[:2]
    assert_allclose(model.transform(X), expected)
