import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import fastml
from fastml import AutoMetric, MetricKNNClassifier, MetricKNNRegressor, Pairs
from fastml._predict.auto import metric


@pytest.fixture
def orders(rng):
    """A table whose class depends on a text, a date and a gap, but not on `noise` or `id`."""
    n = 400
    table = pd.DataFrame(
        {
            "noise": rng.normal(size=n) * 1e6,
            "shop": rng.choice(["north", "south", "web"], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=n), "D"),
            "rating": np.where(rng.random(n) < 0.2, np.nan, rng.random(n)),
            "id": [f"order {i}" for i in range(n)],
        }
    )
    is_late = (table["shop"] == "web") ^ (table["day"] > "2020-07-01")
    return table, np.where(table["rating"].isna(), "lost", np.where(is_late, "late", "fine"))


def test_a_mixed_table_is_learned_saved_and_read_from_polars(orders, tmp_path):
    X, y = orders
    model = MetricKNNClassifier().fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9
    shares = dict(zip(X, model.feature_importances_, strict=True))
    assert max(shares["noise"], shares["id"]) < min(shares["shop"], shares["day"], shares["rating"])
    assert sum(shares.values()) == pytest.approx(1)
    model.save(tmp_path / "model")
    in_polars = pl.DataFrame({name: X[name].tolist() for name in X})
    assert_allclose(
        fastml.load(tmp_path / "model").predict_proba(in_polars), model.predict_proba(X)
    )


def test_unseen_levels_and_new_gaps_are_predicted(orders):
    X, y = orders
    model, lost = MetricKNNClassifier().fit(X, y), X[y == "lost"]
    for changed in lost.assign(shop="airport"), lost.assign(shop=None, noise=np.nan, day=pd.NaT):
        assert np.mean(model.predict(changed) == "lost") > 0.9


@pytest.mark.parametrize("cells", [[np.nan] * 20, [1.0] * 20, [f"id {i}" for i in range(20)]])
def test_a_table_that_says_nothing_predicts_the_base_rate(cells, tmp_path):
    X = pd.DataFrame({"only": cells})
    MetricKNNClassifier().fit(X, np.arange(20) < 5).save(tmp_path / "model")
    assert_allclose(fastml.load(tmp_path / "model").predict_proba(X)[:, 1], 0.25, atol=0.03)


def test_jittered_copies_count_as_exact_ones(iris, rng):
    X, y = np.repeat(iris[0], 4, axis=0), np.repeat(iris[1], 4)
    jittered = X + 1e-8 * rng.normal(size=X.shape)
    exact, near = (AutoMetric().fit(rows, y).validation_scores_ for rows in (X, jittered))
    assert near == exact
    assert near["plain"] < 1


def test_neither_units_nor_row_order_change_the_metric(raw_wine, rng):
    X, y = raw_wine
    order, units = rng.permutation(len(y)), 10.0 ** rng.integers(-8, 8, 13)
    first, second = AutoMetric().fit(X, y), AutoMetric().fit((X * units)[order], y[order])
    assert_allclose(second.pairwise_distances(X * units), first.pairwise_distances(X), atol=1e-4)
    assert_allclose(second.feature_importances_, first.feature_importances_, atol=1e-4)


@pytest.mark.parametrize("stray", [-999, 1e300])
def test_a_stray_row_costs_nothing(raw_wine, stray):
    X, y = raw_wine
    train = X[::2].copy()
    train[5] = stray
    assert MetricKNNClassifier().fit(train, y[::2]).score(X[1::2], y[1::2]) > 0.95


def test_rare_flags_do_not_drown_the_numbers(rng):
    x = rng.normal(size=(800, 2))
    X, y = np.hstack([x, np.eye(100)[rng.integers(100, size=800)]]), x[:, 0] * x[:, 1] > 0
    assert MetricKNNClassifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.85


def test_one_hot_rows_are_a_table_though_they_have_one_length(rng):
    levels = rng.integers(3, size=(700, 14))
    X, y = np.eye(3)[levels].reshape(700, -1), levels[:, 0] == levels[:, 1]
    assert MetricKNNClassifier().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.97


@pytest.mark.parametrize("n", [300, 1800])
def test_real_values_among_noise_columns(n, rng):
    X = rng.uniform(-2, 2, (n + 300, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    learner = AutoMetric().fit(X[:n], y[:n])
    Z = learner.transform(X)
    score = KNeighborsRegressor().fit(Z[:n], y[:n]).score(Z[n:], y[n:])
    assert learner.target_ == "values"
    assert score > 0.9 > 0.6 > learner.validation_scores_["plain"]
    assert learner.validation_scores_["chosen"] == pytest.approx(score, abs=0.05)
    assert learner.feature_importances_[:2].sum() > 0.8


def test_random_labels_get_an_honest_score_and_even_odds(rng):
    X, y = rng.normal(size=(500, 20)), rng.integers(2, size=500)
    model = MetricKNNClassifier().fit(X[:300], y[:300])
    assert model.learner_.validation_scores_["chosen"] < 0.6
    assert np.mean(model.predict(None) == y[:300]) < 0.62
    assert np.abs(model.predict_proba(X[300:]) - 0.5).mean() < 0.08


@pytest.mark.parametrize("n_components", [None, 2, 40])
def test_the_output_suits_a_float32_index(raw_wine, n_components):
    X, y = raw_wine
    learner = AutoMetric(n_components).fit(X[::2] + 1e6, y[::2])
    Z = learner.transform(X + 1e6)
    assert Z.shape[1] == (n_components or len(learner.get_feature_names_out()))
    assert np.sum(Z.mean(axis=0) ** 2) < 2 * Z.var(axis=0).sum()
    assert KNeighborsClassifier().fit(Z[::2], y[::2]).score(Z[1::2], y[1::2]) > 0.93


def test_narrow_sparse_rows_give_the_dense_model(iris):
    X, y = iris
    from_sparse, from_dense = AutoMetric().fit(sparse.csr_array(X), y), AutoMetric().fit(X, y)
    assert_array_equal(from_sparse.transform(X), from_dense.transform(sparse.csr_array(X)))


def test_wide_sparse_rows_with_classes_or_values(rng):
    topics = np.arange(240) % 3
    rates = np.where(np.arange(1200) % 30 == topics[:, None], 0.3, 0.01)
    X = sparse.csr_array(rng.poisson(rates).astype(float))
    for model in MetricKNNClassifier(), MetricKNNRegressor():
        assert model.fit(X[:180], topics[:180]).score(X[180:], topics[180:]) > 0.8
        assert model.feature_importances_.argmax() % 30 < 3
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 1200), np.nan))


def test_pairs_of_a_frames_rows(orders, rng):
    X, y = orders
    indices = rng.permutation(400).reshape(-1, 2)
    similar = y[indices[:, 0]] == y[indices[:, 1]]
    learner = AutoMetric().fit(X, Pairs(indices, similar))
    distances = learner.paired_distances(X.iloc[indices[:, 0]], X.iloc[indices[:, 1]])
    assert learner.target_ == "pairs"
    assert distances[similar].mean() < distances[~similar].mean()


def test_a_fit_reads_only_a_sample_of_a_file(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(metric, "_FEWEST_SAMPLED", 200)
    monkeypatch.setattr(metric, "_MOST_SAMPLED", 200)
    np.save(tmp_path / "X.npy", rng.integers(100, size=(200_000, 30), dtype=np.int8))
    X, learner = np.load(tmp_path / "X.npy", mmap_mode="r"), AutoMetric()
    y = X[:, 3] > 50
    assert peak_megabytes(lambda: learner.fit(X, y)) < 24  # X as float32
    assert learner.feature_importances_.argmax() == 3


def test_whole_amounts_are_values_unless_a_classifier_is_asked_for(rng):
    X = rng.normal(size=(100, 2))
    prices = (1000 + 40 * X[:, 0]).astype(int)
    with pytest.warns(UserWarning, match="use MetricKNNRegressor"):
        MetricKNNClassifier().fit(X, prices)
    learner = AutoMetric().fit(X, prices)
    assert learner.target_ == "values"
    assert learner.validation_scores_["chosen"] > 0.9


def test_many_numbered_classes_are_not_amounts(rng):
    y = np.arange(300) % 60
    assert (
        AutoMetric().fit(rng.normal(size=(60, 8))[y] + rng.normal(0, 0.3, (300, 8)), y).target_
        == "classes"
    )


def test_importances_from_pairs(iris, rng):
    X, y = np.column_stack([iris[0], rng.normal(size=150)]), iris[1]
    indices = rng.integers(150, size=(600, 2))
    indices = indices[indices[:, 0] != indices[:, 1]]
    learner = AutoMetric().fit(X, Pairs(indices, y[indices[:, 0]] == y[indices[:, 1]]))
    assert learner.feature_importances_.argmin() == 4


def test_importances_from_few_pairs_among_much_noise(iris, rng):
    X, y = np.column_stack([iris[0], rng.normal(size=(150, 4))]), iris[1]
    indices = rng.integers(150, size=(200, 2))
    indices = indices[indices[:, 0] != indices[:, 1]]
    learner = AutoMetric().fit(X, Pairs(indices, y[indices[:, 0]] == y[indices[:, 1]]))
    assert learner.feature_importances_[4:].sum() < 0.15  # they are half of the columns


def test_the_plain_metric_is_the_standardized_columns_and_their_shares(rng):
    y = np.arange(200) % 2
    X = pd.DataFrame({"grams": 1000 * (y + 0.01 * rng.random(200)), "side": np.where(y, "l", "r")})
    learner = AutoMetric().fit(X, y)
    assert ["Chosen", "plain"] in learner.summary().lines
    assert_allclose(learner.feature_importances_, [2 / 3, 1 / 3], atol=0.01)  # variances 1 and 1/2


def test_the_summary_tells_what_was_read_tried_and_chosen(orders, tmp_path):
    assert "Tried" not in str(MetricKNNClassifier().fit(*orders).summary())
    model = MetricKNNClassifier(verbose=True).fit(*orders)
    text = str(model.summary())
    assert "400 rows of 5 columns" in text
    assert f"accuracy {model.learner_.validation_scores_['chosen']:.3f}" in text
    assert {"Tried", "Chosen", "Predicts by"} < {topic for topic, _ in model.summary().lines}
    model.save(tmp_path / "model")
    assert str(fastml.load(tmp_path / "model").summary()) == text


def test_a_columns_name_stays_text_in_a_notebook(orders):
    page = (
        AutoMetric().fit(orders[0].rename(columns={"id": "<b>"}), orders[1]).summary()._repr_html_()
    )
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.parametrize("verbose", [False, True])
def test_a_progress_bar_only_when_asked(verbose, iris, capsys):
    MetricKNNClassifier(verbose=verbose).fit(*iris)
    assert ("100%" in capsys.readouterr().err) == verbose
