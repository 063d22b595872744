"""The line and the forest: each against scikit-learn, and in the blend."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from served import Served
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor
from fastml._model.maps.ramps import Ramps
from fastml._predict.auto import line, selection
from fastml._predict.auto.forest import Grove, as_forest
from fastml._predict.auto.scalings import STANDARDIZED, scalings
from fastml._predict.auto.views.view import ViewProblem
from fastml._tasks.targets import RealValues


@pytest.fixture
def problem(rng):
    X = rng.lognormal(size=(300, 4))
    encoder = scalings(X, [None] * 4, False)[STANDARDIZED]
    task = RealValues(X[:, :2] + rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300))
    return ViewProblem(encoder.transform(X), task, 0, knee=encoder.knee)


def test_the_compiled_forest_is_the_mean_of_scikit_learns_trees(problem):
    grove = Grove(problem, np.arange(200)).grow(2).grow(5)
    each = [
        nodes.predict(line.unbent(problem.X[:, columns], knee).astype("f4")).reshape(300, 2)
        for nodes, columns, knee in grove.trees
    ]
    assert_allclose(as_forest([grove])(problem.X), np.mean(each, axis=0), atol=1e-5)


@pytest.mark.parametrize("part", ["roots", "columns", "children", "loop", "type"])
def test_a_damaged_forest_is_refused(part, problem):
    forest = as_forest([Grove(problem, np.arange(200)).grow(2)])
    forest.check(4)
    changes = {"loop": {"children": 0 * forest.children}, "type": {"roots": forest.roots + 0.0}}
    with pytest.raises(ValueError, match="its"):
        replace(forest, **changes.get(part) or {part: getattr(forest, part) + 10**6}).check(4)


def test_the_line_is_ridge_regression_on_the_uncapped_columns(problem):
    task, X = problem.task, line.unbent(problem.X, problem.knee)
    assert X.max() > 6 > problem.X.max()
    fitted = line.fit_lines(problem, np.arange(300), problem.knee)[-1]
    theirs = Ridge(1e-7).fit(X, task.values, task.capped_weights).predict(X)
    assert_allclose(fitted(problem.X) + task.mean(task.capped_weights), theirs, atol=1e-6)
    point = problem.X[problem.X[:, 0].argmax()]
    numeric = optimize.approx_fprime(point, lambda x: fitted(x[None])[0], 1e-8)
    assert_allclose(fitted.jacobians(point[None])[0], numeric, rtol=1e-4, atol=1e-5)


def test_looked_up_curves_are_the_ramps_product(problem, rng):
    ramps = Ramps.over_quantiles(problem.X, 8, 100)
    A, X = rng.normal(size=(ramps.n_outputs, 3)), np.vstack([problem.X, 3 * problem.X])
    assert_allclose(ramps.curves(A)(X), ramps.transform(X) @ A, atol=1e-12)


def bills(rng, n=500):
    X = rng.lognormal(0, 1.2, (n, 4))
    return X, X @ [3, -2, 7, 0] + rng.normal(0, 0.05, n)


def rotas(rng, n=900):
    """Each pair of a site and a shift has its own level, among columns of noise."""
    codes = rng.integers(7, size=(n, 2))
    y = rng.normal(size=(7, 7))[*codes.T] + rng.normal(0, 0.1, n)
    return np.hstack([codes, rng.normal(size=(n, 10))]), y


def test_a_linear_target_with_long_tails_is_as_good_as_a_line(rng):
    X, y = bills(rng)
    ours, theirs = (
        np.abs(model.fit(X[:400], y[:400]).predict(X[400:]) - y[400:]).mean()
        for model in (MetricKNNRegressor(), Ridge(1e-6))
    )
    assert ours < 2 * theirs


def test_a_stray_cell_neither_bends_the_line_nor_goes_on_for_ever(rng):
    X = rng.normal(size=(400, 3))
    y = X @ [1, 2, 3]
    X[0, 0] = 1e9
    model = MetricKNNRegressor().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.98
    assert np.abs(model.predict([[1e12, 0, 0], [0, -1e12, 0]])).max() < 30


def test_integer_codes_are_found_by_the_prediction_and_by_the_metric(rng):
    X, y = rotas(rng)
    model = MetricKNNRegressor().fit(X[:700], y[:700])
    rival = ExtraTreesRegressor(30, random_state=0).fit(X[:700], y[:700]).score(X[700:], y[700:])
    Z = model.learner_.transform(X)
    assert model.score(X[700:], y[700:]) > rival - 0.03
    assert KNeighborsRegressor().fit(Z[:700], y[:700]).score(Z[700:], y[700:]) > rival - 0.06
    assert model.feature_importances_[:2].sum() > 0.6


def test_amounts_in_a_long_tail_are_told_apart(rng):
    def table(n, share):
        is_large = rng.random(n) < share
        amounts = np.where(is_large, rng.uniform(1e3, 9e3, n), rng.exponential(10, n))
        X = np.column_stack([amounts, rng.normal(size=(n, 2))])
        return X, np.where(is_large, amounts > 5e3, X[:, 1] > 0)

    assert MetricKNNClassifier().fit(*table(1400, 0.018)).score(*table(300, 1)) > 0.85


def tariffs(rng, n=600):
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + 3 * (X[:, 1] > 0.3) * (X[:, 2] < 0.5)


@pytest.mark.parametrize(("table", "part"), [(bills, "a line"), (tariffs, "a forest")])
def test_each_is_saved_exported_and_the_same_on_two_threads(table, part, rng, tmp_path):
    X, y = table(rng)
    model, other = (MetricKNNRegressor(n_threads=n).fit(X[100:], y[100:]) for n in (1, 2))
    assert part in str(model.summary())
    model.save(tmp_path / "model")
    expected = model.predict(X[:100])
    assert_array_equal(fastml.load(tmp_path / "model").predict(X[:100]), expected)
    assert_allclose(other.predict(X[:100]), expected, atol=1e-4)
    for float64 in True, False:
        found = Served(model, tmp_path, float64=float64)(X[:100])["prediction"]
        assert_allclose(found, expected, atol=1e-4 * np.ptp(y))


def test_a_large_table_whose_vote_needs_no_model(rng, monkeypatch):
    monkeypatch.setattr(selection, "_ALWAYS_BLENDED", 100)
    X = pd.DataFrame(rng.normal(size=(500, 2)) + 20 * (np.arange(500) % 2)[:, None])
    assert MetricKNNClassifier().fit(X[:400], X[0][:400] > 10).score(X[400:], X[0][400:] > 10) == 1
