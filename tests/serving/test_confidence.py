"""Intervals and novelty, on rows that no fit saw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor


def covered(model, X, y, coverage=0.9):
    bounds = model.predict_interval(X, coverage)
    return ((bounds[..., 0] <= y) & (y <= bounds[..., 1])).mean(axis=0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"n_neighbors": 5, "weights": "uniform"}, {"learner": fastml.MLKR(), "n_neighbors": 3}],
)
def test_intervals_cover_and_widen_with_the_noise(settings, rng, tmp_path):
    X = rng.uniform(-2, 2, (4800, 3))
    y = 500 + 40 * X[:, 0] + np.where(X[:, 0] > 0, 30, 3) * rng.normal(size=len(X))
    model = MetricKNNRegressor(**settings).fit(X[:800], y[:800])
    X, y = X[800:], y[800:]
    for coverage in 0.5, 0.9:
        assert covered(model, X, y, coverage) == pytest.approx(coverage, abs=0.07)
    widths = np.diff(model.predict_interval(X))[:, 0]
    assert widths[X[:, 0] > 0.5].mean() > 2 * widths[X[:, 0] < -0.5].mean()
    model.save(tmp_path / "model")
    assert_array_equal(
        fastml.load(tmp_path / "model").predict_interval(X), model.predict_interval(X)
    )


def test_intervals_cover_the_scatter_among_copies_and_each_output(rng):
    X = rng.integers(3, size=(4000, 2))
    y = X * [1, 1000] + rng.normal(size=X.shape) * [1, 10]
    model = MetricKNNRegressor().fit(X[:2000], y[:2000])
    assert_allclose(covered(model, X[2000:], y[2000:]), 0.9, atol=0.03)


def test_both_follow_groups(rng):
    groups = np.arange(400).repeat(6)
    X = rng.normal(size=(400, 4))[groups] + 0.01 * rng.normal(size=(2400, 4))
    y = X[:, 0] + rng.normal(size=400)[groups]
    model = MetricKNNRegressor().fit(X[:900], y[:900], groups=groups[:900])
    assert covered(model, X[900:], y[900:]) == pytest.approx(0.9, abs=0.06)
    assert model.novelty(X[900:]).mean() == pytest.approx(0.5, abs=0.1)


def test_intervals_follow_a_forward_split(rng):
    day = np.arange(900.0)
    X, y = (
        np.column_stack([day, rng.normal(size=900)]),
        np.sin(day / 15) + 0.05 * rng.normal(size=900),
    )
    model = MetricKNNRegressor(cv=TimeSeriesSplit()).fit(X[:750], y[:750])
    assert covered(model, X[750:], y[750:]) > 0.7


def test_what_held_out_rows_cannot_promise_is_unbounded_or_refused(rng):
    X = rng.normal(size=(40, 2))
    model = MetricKNNRegressor().fit(X, X[:, 0])
    assert model.predict_interval(X[:1], 0.999).tolist() == [[-np.inf, np.inf]]
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="needs held-out rows"):
        MetricKNNRegressor().fit(X[:1], X[:1, 0]).novelty(X)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
    X["kind"], X["cost"] = rng.choice(["x", "y", "z"], 4000), rng.lognormal(0, 1, 4000)
    X.loc[rng.random(4000) < 0.1, "c"] = np.nan
    y = X["a"] + X["b"] + (X["kind"] == "x") > 0
    return X[1000:], MetricKNNClassifier().fit(X[:1000], y[:1000])


def test_novelty_is_even_among_ordinary_rows(table):
    X, model = table
    novelty = model.novelty(X)
    assert 0.002 < (novelty > 0.99).mean() < 0.025
    assert_allclose(np.quantile(novelty, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.08)


def test_novelty_sees_what_the_metric_caps_fills_or_ignores(table):
    X, model = table
    row = X.iloc[model.novelty(X).argmin()].to_dict()
    strange = [dict.fromkeys(row), row | {"d": 1e4}, row | {"a": -1e300}]
    assert model.novelty(strange).tolist() == [1, 1, 1]
    assert model.novelty(row) < 0.1


def test_dicts_are_rows_whose_cells_go_by_name(table):
    X, model = table
    rows = [dict(reversed(row.items())) | {"other": 1} for row in X[:20].to_dict("records")]
    assert_allclose(model.predict_proba(rows), model.predict_proba(X[:20]))
    assert_allclose(model.predict_proba(rows[3]), model.predict_proba(X[3:4]))
    assert_allclose(model.explain(rows[0], rows[1]), model.explain(X[:1], X[1:2]))
    with pytest.raises(ValueError, match=r"Row 1 of X lacks the columns \['kind'\]"):
        model.predict([rows[0], X.drop(columns="kind").iloc[0].to_dict()])
    with pytest.raises(ValueError, match="'cost'"):
        model.predict(rows[0] | {"cost": "1x4 9"})


@pytest.mark.parametrize("learner", [None, fastml.LMNN()])
def test_dicts_can_be_fitted_and_added(learner, iris):
    frame = pd.DataFrame(iris[0], columns=list("abcd"))
    rows, model = frame.to_dict("records"), MetricKNNClassifier(learner)
    model.fit(frame if learner else rows, iris[1]).add(new := rows[0] | {"d": 9}, 7, ids="new")
    assert model.kneighbors(new, 1, False, return_ids=True) == "new"
    assert_array_equal(model.predict(rows), model.predict(frame))
    with pytest.raises(ValueError, match="had no names"):
        model.fit(*iris).predict(rows)
