"""The shared behavioural suite: data that is awkward but ordinary."""

import warnings

import numpy as np
import pytest
from catalogue import held_out_accuracy, one_nn, peak_megabytes
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_circles, make_moons
from sklearn.model_selection import cross_val_score

import fastml


def distances(learner, X, y, queries=None):
    return one_nn(learner).fit(X, y).learner_.pairwise_distances(X if queries is None else queries)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_tiny_class_gets_one_warning(with_targets, wine, rng, size):
    X = np.vstack([wine[0][::2], rng.normal(size=(size, 13))])
    y = np.append(wine[1][::2].astype(str), ["rare"] * size)
    with pytest.warns(UserWarning, match=rf"rare \({size}\)") as caught:
        model = one_nn(with_targets).fit(X, y)
    assert len(caught) == 1
    assert model.score(wine[0][1::2], wine[1][1::2].astype(str)) > 0.88


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros(150), "only one class"),
        (np.arange(150), "only one row"),
        (np.linspace(0, 1, 150), "Class labels are needed"),
        (np.array(["a", None] * 75), "missing"),
        (np.array([1.0, np.nan] * 75), "NaN"),
        (np.zeros(3), "inconsistent"),
    ],
)
def test_labels_that_teach_nothing(learner_or_default, iris, y, message):
    with pytest.raises(ValueError, match=message):
        one_nn(learner_or_default).fit(iris[0], y)


@pytest.mark.parametrize("gap", [100, 1e5])
def test_far_blobs_do_not_collapse(learner_or_default, rng, gap):
    y = np.arange(160) % 2
    X = rng.normal(size=(160, 5)) + gap * y[:, None]
    model = one_nn(learner_or_default).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) == 1
    assert model.learner_.pairwise_distances(X[y == 0], X[y == 1]).min() > 1e-3


def test_copies_change_nothing(learner, wine):
    X, y = wine
    fourfold = learner.fit(np.tile(X, (4, 1)), np.tile(y, 4)).pairwise_distances(X)
    assert np.corrcoef(fourfold.ravel(), distances(learner, X, y).ravel())[0, 1] > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "fault", ["clash", "constant", "zeros", "all equal", "two points", "one column"]
)
def test_degenerate_rows_give_finite_results(learner_or_default, iris, fault):
    X, y = iris
    if fault == "clash":
        X[50:60] = X[:10]
    elif fault == "constant":
        X[:, 1] = 0.1
    elif fault == "zeros":
        X[0] = 0
    elif fault == "all equal":
        X[:] = 3
    elif fault == "two points":
        X[:] = y[:, None] > 0
    else:
        X = X[:, 2:3]
    model = fastml.MetricKNNClassifier(learner_or_default).fit(X[::2], y[::2])
    assert np.isfinite(model.learner_.pairwise_distances(X)).all()
    assert np.isfinite(model.learner_.metric_tensor(X)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert fault == "all equal" or model.score(X[1::2], y[1::2]) > 0.65


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-4, 0), (1e4, 0), (1, 1e6), (1e-150, 0), (1e150, 0)]
)
def test_scale_and_offset_leave_the_metric(learner_or_default, iris, scale, shift):
    X, y = iris
    plain, moved = (distances(learner_or_default, rows, y) for rows in (X, X * scale + shift))
    assert np.corrcoef(plain.ravel(), moved.ravel())[0, 1] > 0.995


def test_row_order_does_not_matter(learner_or_default, wine, rng):
    X, y = wine
    order = rng.permutation(len(y))
    shuffled = distances(learner_or_default, X[order], y[order], X)
    assert_allclose(shuffled, distances(learner_or_default, X, y), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("learner", [fastml.SBFIML(random_state=0), fastml.LMNN(n_passes=3), None])
def test_raw_wine(learner, raw_wine):
    assert cross_val_score(one_nn(learner), *raw_wine).mean() >= 0.94


@pytest.mark.parametrize("learner", [fastml.SBFIML(random_state=0), None])
@pytest.mark.parametrize(
    "data",
    [
        make_circles(200, noise=0.05, factor=0.5, random_state=0),
        make_moons(200, noise=0.1, random_state=0),
    ],
)
def test_rings_and_moons_among_noise(learner, data, rng):
    X = np.column_stack([data[0], rng.normal(size=200)])
    assert cross_val_score(one_nn(learner), X, data[1]).mean() >= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 500), (60, 20000)])
def test_wide_rows_need_no_square_matrix(learner_or_default, rng, shape):
    y = np.arange(shape[0] + 20) % 2
    X = rng.normal(size=(len(y), shape[1])) + y[:, None]
    model = one_nn(learner_or_default)
    assert peak_megabytes(lambda: model.fit(X[20:], y[20:])) < 200
    assert model.score(X[:20], y[:20]) >= 0.9


def test_overlapping_classes_stay_within_the_budget(rng):
    X, y = rng.normal(size=(4000, 4)), rng.integers(2, size=4000)
    start = np.eye(4) * 1e-3  # under which every row of the other class violates the margin
    model = fastml.LMNN(init=start, max_impostors=100_000)
    assert peak_megabytes(lambda: model.fit(X, y)) < 15
    assert model.objective_ < model.objective_history_[0] / 100


def test_a_far_query(learner_or_default, iris):
    model = one_nn(learner_or_default).fit(*iris)
    for dtype, far in ((np.float64, 1e6), (np.float64, -1e60), (np.float32, 1e25)):
        queries = np.full((2, 4), far, dtype)
        assert np.isfinite(model.kneighbors(queries)[0]).all()
        assert np.isfinite(model.learner_.pairwise_distances(queries, iris[0].astype(dtype))).all()


def test_a_query_at_the_end_of_the_range_is_finite_or_refused(learner_or_default, iris):
    model = one_nn(learner_or_default).fit(*iris)
    try:
        found = model.kneighbors(np.full((1, 4), 1.7e308))[0]
    except ValueError as error:
        assert "Row 0 of X is too far" in str(error)
    else:
        assert np.isfinite(found).all()


def test_bad_rows_are_named(learner, iris):
    X, y = iris
    holed = X.copy()
    for value in (np.nan, np.inf):
        holed[7, 1] = value
        with pytest.raises(ValueError, match=r"NaN or infinity \(see row 7\)"):
            clone(learner).fit(holed, y)
    learner.fit(X, y)
    for rows, message in ((holed, "row 7"), (X[:0], "0 sample"), (X[:, :3], "has 3 features")):
        with pytest.raises(ValueError, match=message):
            learner.pairwise_distances(X, rows)


def test_defaults_converge_in_silence(learner_or_default, wine):
    with warnings.catch_warnings(action="error"):
        assert held_out_accuracy(one_nn(learner_or_default), *wine) > 0.9
