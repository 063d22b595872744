"""A date, a year or a counter: rows inside its range, and rows beyond it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from served import Served
from sklearn.model_selection import TimeSeriesSplit

import fastml
from fastml import AutoMetric, MetricKNNClassifier, MetricKNNRegressor
from fastml._predict import anchors
from fastml._tasks.splits import forward_splits

N, KNOWN = 800, 600
STEPS = np.arange(N)
CLOCKS = {
    "date": pd.Timestamp("2021-03-01") + pd.to_timedelta(STEPS, "D"),
    "year": 1900 + STEPS // 8,
    "counter": 5000 + 3 * STEPS,
    "stopwatch": np.sqrt(STEPS + 400.0),
}


def table(rng, clock, drift):
    X = pd.DataFrame({"load": rng.normal(size=N), "when": CLOCKS[clock]})
    return X, 2 * X["load"] + drift + rng.normal(0, 0.2, N)


def spells(rng):
    """A level that changes every 10 rows, and tells nothing of the next."""
    return rng.normal(size=N // 10).repeat(10)


def test_forward_splits_fit_only_earlier_rows_and_part_no_equal_ones(rng):
    times = rng.integers(20, size=400)
    last, earlier = forward_splits(times)
    for fitted, held, is_open in last, earlier:
        assert times[fitted].max() < times[held].min()
        assert 70 < len(held) < 130
        assert not is_open
    assert times[earlier.held].max() < times[last.held].min()
    assert not forward_splits(np.arange(15))


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_drift_helps_inside_the_range_and_does_no_harm_beyond_it(clock, rng):
    X, y = table(rng, clock, spells(rng))
    known, inside = (STEPS < KNOWN) & (STEPS % 5 > 0), (STEPS < KNOWN - 8) & (STEPS % 5 == 0)
    model = MetricKNNRegressor().fit(X[known], y[known])
    plain = MetricKNNRegressor().fit(X[known][["load"]], y[known])
    later, scores = model.score(X[KNOWN:], y[KNOWN:]), model.learner_.validation_scores_
    assert later > plain.score(X[KNOWN:][["load"]], y[KNOWN:]) - 0.05
    assert model.score(X[inside], y[inside]) > plain.score(X[inside][["load"]], y[inside]) + 0.08
    assert scores["later"] == pytest.approx(later, abs=0.15)
    assert scores["baseline"] < 0.01 < scores["later"] < scores["chosen"] - 0.05


@pytest.mark.parametrize("name", ["when", "id"])
@pytest.mark.parametrize("step", [1, 3])
def test_a_trend_is_followed_under_any_name(name, step, rng):
    X = pd.DataFrame({"load": rng.normal(size=N), name: step * STEPS})
    y = X["load"] + STEPS / 50 + rng.normal(0, 0.2, N)
    assert MetricKNNRegressor().fit(X[:KNOWN], y[:KNOWN]).score(X[KNOWN:], y[KNOWN:]) > 0.95


def test_a_weekly_cycle_carries_over_though_a_drift_does_not(rng):
    X, y = table(rng, "date", spells(rng) + 4 * (CLOCKS["date"].dayofweek > 4))
    assert MetricKNNRegressor().fit(X[:KNOWN], y[:KNOWN]).score(X[KNOWN:], y[KNOWN:]) > 0.8


def test_a_row_number_that_starts_again_decides_nothing(rng):
    sites = np.array([0, 3, 3, -3, -3, 0, 3, 0]).repeat(N // 8)
    X = pd.DataFrame({"row": STEPS, "load": rng.normal(size=N), "site": sites})
    y = X["load"] + X["site"] + rng.normal(0, 0.2, N)
    model = MetricKNNRegressor().fit(X, y)
    assert_allclose(model.predict(X.assign(row=STEPS[::-1])), model.predict(X), atol=1e-6)


@pytest.mark.parametrize("gaps", ["even", "uneven"])
def test_a_counter_of_rows_that_are_sorted_by_class_does_not_decide_later_ones(gaps, rng):
    y = np.arange(300) // 100
    numbers = np.cumsum(np.full(300, 7) if gaps == "even" else rng.integers(1, 900, 300))
    X = np.column_stack([numbers, rng.normal(3 * y, 1), rng.normal(size=300)])
    model = MetricKNNClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2] + 1e6 * np.eye(3)[0], y[1::2]) > 0.85


def test_a_sorted_measurement_that_alone_tells_the_class_still_does_beyond_its_range(rng):
    X = np.column_stack([np.sort(rng.normal(size=200)), rng.normal(size=200)])
    model = MetricKNNClassifier().fit(X, X[:, 0] > 0)
    assert_array_equal(model.predict([[-9, 0], [9, 0]]), [False, True])


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_the_model_of_later_rows_is_saved_and_exported(kind, rng, tmp_path):
    X, y = table(rng, "counter", 2 * spells(rng))
    y = y > 0 if kind is MetricKNNClassifier else y
    model = kind().fit(X[:KNOWN], y[:KNOWN])
    assert "Later rows" in str(model.summary())
    model.save(tmp_path / "model")
    method, output = ("predict_proba", "probabilities") if y.dtype == bool else ("predict", None)
    expected = getattr(model, method)(X)
    assert_array_equal(getattr(fastml.load(tmp_path / "model"), method)(X), expected)
    assert_allclose(getattr(model, method)(X[-1:]), expected[-1:], atol=1e-4)
    assert_allclose(Served(model, tmp_path)(X)[output or "prediction"], expected, atol=2e-3)


def test_no_later_score_without_an_order_or_beside_a_splitter(rng):
    X, y = table(rng, "date", 0)
    assert "later" not in AutoMetric().fit(X[["load"]], y).validation_scores_
    assert "later" not in AutoMetric(cv=TimeSeriesSplit()).fit(X, y).validation_scores_


def test_intervals_are_as_wide_as_each_side_of_the_range_needs(rng, tmp_path):
    X, y = table(rng, "date", spells(rng))
    is_fitted = (STEPS < KNOWN) & (STEPS % 5 != 2)
    MetricKNNRegressor().fit(X[is_fitted], y[is_fitted]).save(tmp_path / "model")
    model, widths = fastml.load(tmp_path / "model"), []
    for rows in (STEPS < KNOWN) & ~is_fitted, STEPS >= KNOWN:
        low, high = model.predict_interval(X[rows]).T
        assert np.mean((low <= y[rows]) & (y[rows] <= high)) > 0.8
        assert np.mean(model.novelty(X[rows]) > 0.99) < 0.05
        widths.append(np.mean(high - low))
    assert widths[1] > 1.3 * widths[0]


def test_the_model_of_later_rows_forgets_a_removed_row_too(rng):
    X, y = table(rng, "date", spells(rng))
    model = MetricKNNRegressor().fit(X[:KNOWN], np.sin(3 * X["load"][:KNOWN]) + y[:KNOWN])

    def later_anchors():
        found = anchors.kernels(model.learner_._map_)
        return [term.anchors for term, kept in found if kept is not None]

    before, predicted = later_anchors(), model.predict(X[KNOWN:])
    model.remove(list(range(0, KNOWN, 20)))
    assert before and [len(each) for each in later_anchors()] == [KNOWN - 30] * len(before)
    assert_allclose(model.predict(X[KNOWN:]), predicted, atol=0.2)
