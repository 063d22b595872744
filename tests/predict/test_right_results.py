"""Ordinary inputs that are unlike a benchmark's, each with the result that is right."""

import numpy as np
import pandas as pd
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from fastml import LMNN, AutoMetric, MetricKNNClassifier, MetricKNNRegressor


def score(model, X, y, n):
    return model.fit(X[:n], y[:n]).score(X[n:], y[n:])


@pytest.mark.parametrize("wild", [False, True])
def test_a_few_levels_get_their_means(wild, rng):
    level, means = np.arange(100) % 4, np.array([-5.0, 20, 21, 300])
    X, y = pd.DataFrame({"shop": np.array(list("nesw"))[level]}), rng.normal(means[level], 0.3)
    y[1] = 1e7 if wild else y[1]
    assert_allclose(MetricKNNRegressor().fit(X, y).predict(X[:4]), means, atol=0.5)


def test_a_column_that_names_the_class_gives_it_however_rare():
    y = np.repeat([0, 1, 2], [40, 6, 3])
    X = pd.DataFrame({"grade": np.array(["low", "mid", "top"])[y]})
    assert_array_equal(MetricKNNClassifier().fit(X, y).predict(X), y)


def test_a_rare_class_that_stands_apart_is_predicted(rng):
    X = rng.normal(size=(800, 8))
    y = np.where(np.arange(800) < 8, 2, X[:, 0] > rng.normal(0, 0.6, 800))
    X[:8, 3] += 11
    new = rng.normal(size=(100, 8)) + 11 * np.eye(8)[3]
    assert np.mean(MetricKNNClassifier().fit(X, y).predict(new) == 2) > 0.9


def test_a_rare_class_of_embeddings_ranks_as_by_its_neighbours(rng):
    topics = np.arange(2800) % 70
    X, y = (
        normalize(rng.normal(size=(70, 48))[topics] + rng.normal(0, 1.3, (2800, 48))),
        topics == 0,
    )
    ours, plain = (
        average_precision_score(y[700:], model.fit(X[:700], y[:700]).predict_proba(X[700:])[:, 1])
        for model in (MetricKNNClassifier(), KNeighborsClassifier(15, weights="distance"))
    )
    assert ours > plain - 0.03


def test_a_rare_kind_of_row_keeps_its_huge_amount(rng):
    X = rng.normal(size=(400, 3))
    y = X[:, 0].copy()
    X[:6, 1], y[:6] = X[:6, 1] + 15, rng.normal(5000, 10, 6)
    assert MetricKNNRegressor().fit(X, y).predict([[0, 15, 0]])[0] > 3000


def test_a_common_sentinel_does_not_erase_its_column(rng):
    X = rng.random((900, 2))
    y = X[:, 0] > X[:, 1]
    X[:600][rng.random((600, 2)) < 0.1] = -99999
    assert score(MetricKNNClassifier(), X, y, 600) > 0.95


def test_tiny_values_of_a_column_of_many_magnitudes_stay_apart(rng):
    X = 10 ** rng.uniform(-12, 0, (700, 1))
    assert score(MetricKNNClassifier(), X, X[:, 0] > 1e-8, 400) > 0.97


def test_a_few_telling_columns_among_many(rng):
    X, y = rng.normal(size=(600, 1500)), np.arange(600) % 2
    X[:, 700:704] += 1.4 * y[:, None]
    assert score(MetricKNNClassifier(), X, y, 200) > 0.85  # 0.92 at best


def test_five_rows_a_class_are_level_with_logistic_regression(rng):
    y = np.arange(1000) % 30
    X = normalize(
        rng.normal(size=(30, 96))[y] + rng.normal(size=(1000, 96)) * np.linspace(0.5, 4, 96)
    )
    rival = score(LogisticRegression(C=30), X, y, 150)
    assert score(MetricKNNClassifier(), X, y, 150) > rival - 0.01


def test_oversampled_rows_do_not_reward_memorizing(rng):
    X = rng.normal(size=(2500, 8))
    y = X[:, 0] - X[:, 1] + 0.6 * rng.logistic(size=2500) > 2.2
    rare = X[:500][y[:500]]
    near = KNeighborsClassifier().fit(rare, np.arange(len(rare)) % 2).kneighbors()[1]
    starts = rng.integers(len(rare), size=400)
    ends = near[starts, rng.integers(5, size=400)]
    made = rare[starts] + rng.random((400, 1)) * (rare[ends] - rare[starts])
    rows, labels = np.vstack([X[:500], made]), np.append(y[:500], np.ones(400, bool))
    ours, rival = (
        roc_auc_score(y[500:], model.fit(rows, labels).predict_proba(X[500:])[:, 1])
        for model in (MetricKNNClassifier(), LogisticRegression())
    )
    assert ours > rival - 0.04


@pytest.mark.parametrize("n", [400, 1700])
def test_a_row_left_out_does_not_know_its_random_label(n, rng):
    X, y = normalize(rng.normal(size=(n, 48))), rng.integers(2, size=n)
    assert np.mean(MetricKNNClassifier().fit(X, y).predict(None) == y) < 0.58


def test_amounts_that_are_never_negative_are_not_predicted_so(rng):
    X = rng.normal(size=(600, 4))
    y = np.maximum(X[:, 0] * X[:, 1], 0)
    assert MetricKNNRegressor().fit(X[:300], y[:300]).predict(3 * X[300:]).min() >= 0


def test_an_added_row_weighs_as_much_as_a_fitted_one(rng):
    X = rng.normal(size=(900, 3))
    y = X[:, 0] > rng.normal(size=900)
    losses = [
        log_loss(y[400:], model.add(X[300:400], y[300:400]).predict_proba(X[400:]))
        for model in (
            MetricKNNClassifier().fit(X[:300], y[:300], np.full(300, w)) for w in (1, 1e-4)
        )
    ]
    assert losses[1] == pytest.approx(losses[0], abs=0.01)


def test_hashed_texts_cost_what_their_words_do(rng):
    y = np.arange(300) % 3
    texts = [
        f"topic{c}x{rng.integers(9)} " + " ".join(map(str, rng.integers(10, 300, 4))) for c in y
    ]
    X, model = HashingVectorizer().transform(texts), MetricKNNClassifier()
    assert peak_megabytes(lambda: model.fit(X[:200], y[:200])) < 200  # one dense row takes 8
    assert model.score(X[200:], y[200:]) > 0.9


def test_a_sparse_table_with_one_column_of_incomes(rng):
    level = rng.integers(1500, size=600)
    numbers = rng.normal(size=(600, 2)) * [1, 1e5]
    X = sparse.hstack([numbers, sparse.eye(1500, format="csr")[level]], "csr")
    assert score(MetricKNNClassifier(), X, numbers[:, 0] > 0, 300) > 0.93


@pytest.mark.parametrize("learner", [AutoMetric(), LMNN()], ids=repr)
def test_a_pipelines_steps_get_the_weights(learner, wine):
    X, y = wine
    weights = 1.0 * (np.arange(len(y)) % 3 > 0)
    model = MetricKNNClassifier(make_pipeline(StandardScaler(), learner))
    expected = model.fit(X[weights > 0], y[weights > 0]).learner_.transform(X)
    assert_allclose(model.fit(X, y, weights).learner_.transform(X), expected, atol=1e-2)


def test_repeating_every_row_does_not_flatter_the_score(rng):
    X, y = rng.normal(size=(200, 1)).repeat(3, axis=0), rng.integers(2, size=200).repeat(3)
    assert AutoMetric().fit(X, y).validation_scores_["chosen"] < 0.62


def test_few_rows_of_noise_are_not_flattered_on_average(rng):
    fits = (AutoMetric().fit(rng.normal(size=(60, 10)), np.arange(60) % 2) for _ in range(20))
    assert np.mean([fit.validation_scores_["chosen"] for fit in fits]) < 0.53


@pytest.mark.parametrize("claims", ["of one kind of row", "anywhere"])
def test_large_claims_count_in_the_mean_and_a_slip_among_them_does_not(claims, rng):
    X = rng.normal(size=(1400, 3))
    is_claim = rng.random(1400) < (0.01 if claims == "anywhere" else 0.2 * (X[:, 0] > 1.5))
    y = np.where(is_claim, rng.uniform(2e4, 6e4, 1400), rng.uniform(10, 500, 1400))
    expected, y[0] = y.mean(), 1e12
    assert MetricKNNRegressor().fit(X, y).predict(X).mean() == pytest.approx(expected, rel=0.3)


def test_a_code_for_a_missing_target_does_no_harm_though_it_recurs(rng):
    X = rng.normal(size=(700, 3))
    y = X[:, 0] * X[:, 1]
    y[:10] = 999999
    assert score(MetricKNNRegressor(), X, y, 500) > 0.9


def test_classes_of_one_row_are_found_beside_large_ones(rng):
    centres, y = 2 * rng.normal(size=(12, 10)), np.append(np.arange(600) % 4, np.arange(4, 12))
    wanted = np.arange(600) % 12
    X, new = (centres[each] + rng.normal(size=(len(each), 10)) for each in (y, wanted))
    ours, plain = (
        model.fit(X, y).predict(new) == wanted
        for model in (MetricKNNClassifier(), KNeighborsClassifier(1))
    )
    assert ours[wanted >= 4].mean() > plain[wanted >= 4].mean() - 0.15
    assert ours[wanted < 4].mean() > plain[wanted < 4].mean() - 0.01


def test_many_added_classes_leave_the_fitted_ones_their_rows(rng):
    y = np.arange(1600) % 8
    X = 1.5 * rng.normal(size=(8, 12))[y] + rng.normal(size=(1600, 12))
    old, known = y < 2, np.arange(1600) < 800
    model = MetricKNNClassifier().fit(X[known & old], y[known & old])
    model.add(X[known & ~old], y[known & ~old])
    plain = KNeighborsClassifier(3).fit(X[known], y[known])
    asked = X[~known & old], y[~known & old]
    assert model.score(*asked) > plain.score(*asked) - 0.04


@pytest.mark.parametrize(("kind", "target"), [("prices", "values"), ("codes", "classes")])
def test_whole_numbers_that_recur(kind, target, rng):
    sizes = rng.uniform(1, 9, (60, 2))
    listed = (sizes @ [310, 90]).astype(int) if kind == "prices" else rng.choice(9999, 60, False)
    items = np.arange(480) % 60
    X = np.column_stack([sizes[items], rng.normal(size=480)])
    assert AutoMetric().fit(X, listed[items]).target_ == target


def test_fit_transform_does_not_show_a_row_its_own_target(rng):
    shops = rng.integers(300, size=900)
    X = pd.DataFrame({"shop": [f"shop-{each:x}z" for each in shops]})
    y = rng.normal(size=300)[shops] + rng.normal(size=900)
    metric = AutoMetric()
    points = metric.fit_transform(X[:600], y[:600]), metric.transform(X[:600])
    honest, flattered = (LinearRegression().fit(Z, y[:600]).score(Z, y[:600]) for Z in points)
    assert honest < 0.45 < flattered  # half of the variance is noise


def test_a_learner_that_declines_the_weights_does_not_get_them(wine):
    X, y = wine
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
    model = MetricKNNClassifier(scaler).fit(X, y, 1.0 + 9 * (y == 0))
    assert_allclose(model.learner_.mean_, X.mean(axis=0), atol=1e-12)
