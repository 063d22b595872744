"""Probabilities, weights, copies, searches, wrapped learners and added rows."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import fastml
from fastml import MetricKNNClassifier, MetricKNNRegressor
from fastml._predict import learners
from fastml._predict.auto import metric

EUCLIDEAN = FunctionTransformer()


@pytest.fixture
def noisy(rng):
    """Rows, labels, and the true probabilities of class 1."""
    X = rng.normal(size=(1400, 4))
    truth = special.expit(2 * X[:, 0] - 1)
    return X, (rng.random(1400) < truth).astype(int), truth


@pytest.mark.parametrize("learner", [None, EUCLIDEAN, fastml.SBFIML(random_state=0)])
def test_probabilities_are_near_the_true_ones_and_never_certain(learner, noisy):
    X, y, truth = noisy
    found = MetricKNNClassifier(learner).fit(X[:400], y[:400]).predict_proba(X[400:])
    margin = 0.04 if learner is None else 0.13
    assert log_loss(y[400:], found) < log_loss(y[400:], truth[400:]) + margin
    assert 0 < found.min() < found.max() < 1


def test_separate_classes_are_not_certain_in_float32(iris):
    X, y = iris[0][:100].astype(np.float32), iris[1][:100]
    found = MetricKNNClassifier().fit(X, y).predict_proba(X)
    assert found.dtype == np.float32
    assert 0.95 < found.max() < 1


def test_a_row_with_many_copies_gets_their_shares_in_any_order(noisy, rng):
    X = np.vstack([noisy[0][:200], np.tile([-1.0, 0, 0, 0], (300, 1))])
    y = np.append(noisy[1][:200], np.arange(300) >= 30)
    by_class, shuffled = (
        MetricKNNClassifier().fit(X[order], y[order]).predict_proba(X)
        for order in (np.argsort(y), rng.permutation(500))
    )
    assert by_class[-1, 1] == pytest.approx(0.9, abs=0.05)
    assert_allclose(shuffled, by_class, atol=1e-9)


def test_a_table_of_copies_votes_over_its_distinct_rows(rng):
    X = rng.integers(2, size=(20_000, 5))
    truth = np.where(X.sum(axis=1) % 2, 0.8, 0.1)
    model = MetricKNNClassifier().fit(X, rng.random(20_000) < truth)
    assert model.n_neighbors_ <= 64
    assert_allclose(model.predict_proba(X[:100])[:, 1], truth[:100], atol=0.06)


def test_a_rare_class_among_sparse_counts(rng):
    X = rng.poisson(0.08, (7000, 6))
    y = (X[:, 0] > 0) & (X[:, 1] > 0)
    found = MetricKNNClassifier().fit(X[:4000], y[:4000]).predict(X[4000:])
    assert balanced_accuracy_score(y[4000:], found) > 0.97


def test_many_classes_are_predicted_in_pieces(rng):
    X = rng.normal(size=(4000, 2))
    model = MetricKNNClassifier(EUCLIDEAN, 1).fit(X, np.arange(4000) // 2)
    assert peak_megabytes(lambda: model.predict(np.tile(X, (5, 1)))) < 80  # at once, 320


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_explicit_settings_match_scikit_learn(weights, iris):
    X, y = iris[0][:, :3], iris[0][:, 3]
    ours = MetricKNNRegressor(EUCLIDEAN, 4, weights=weights).fit(X[::2], y[::2])
    theirs = KNeighborsRegressor(4, weights=weights, algorithm="kd_tree").fit(X[::2], y[::2])
    searcher = NearestNeighbors().fit(X[::2])
    for queries in X, None:
        assert_allclose(ours.predict(queries), theirs.predict(queries))
        for mode in "connectivity", "distance":
            graphs = (
                model.kneighbors_graph(queries, 3, mode).toarray() for model in (ours, theirs)
            )
            assert_allclose(*graphs, atol=1e-12)
        found = (
            model.radius_neighbors(queries, 0.4, sort_results=True) for model in (ours, searcher)
        )
        for parts in zip(*found, strict=True):
            assert_allclose(*map(np.concatenate, parts), atol=1e-12)
    ours = MetricKNNClassifier(EUCLIDEAN, 4, weights=weights).fit(X, iris[1])
    theirs = KNeighborsClassifier(4, weights=weights).fit(X, iris[1])
    assert_allclose(ours.predict_proba(None), theirs.predict_proba(None))


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_a_row_left_out_takes_only_its_own_vote_from_its_copies(kind):
    X, y = np.repeat([[0.0], [9.0]], 200, axis=0), np.arange(400) % 2
    model = kind(EUCLIDEAN).fit(X, y)
    found = model.predict_proba(None)[:, 1] if hasattr(model, "classes_") else model.predict(None)
    assert_allclose(found[::2] - found[1::2], 1 / 199, rtol=0.1)


def test_weights_multiply_votes_and_zero_removes_a_row():
    X, y = [[0], [1], [2], [3]], list("baba")
    model = MetricKNNClassifier(EUCLIDEAN, 2, weights="uniform")
    assert_allclose(model.fit(X, y, [0, 1, 3, 1]).predict_proba([[0]]), [[0.25, 0.75]])
    model.set_params(class_weight={"a": 9})
    assert_allclose(model.fit(X, y).predict_proba([[0]]), [[0.9, 0.1]])
    with pytest.raises(ValueError, match=r"labels \['c'\]"):
        model.set_params(class_weight={"c": 9}).fit(X, y)


def test_balanced_classes_and_equal_sample_weights_both_favour_the_rare(noisy):
    X, y = noisy[0], noisy[1] * (noisy[0][:, 1] > 0)
    plain, by_class, by_row = (
        MetricKNNClassifier(class_weight=class_weight).fit(X[:300], y[:300], weights).predict(X)
        for class_weight, weights in ((None, None), ("balanced", None), (None, 1 + 5 * y[:300]))
    )
    assert min(by_class[y == 1].mean(), by_row[y == 1].mean()) > plain[y == 1].mean() + 0.1


@pytest.mark.parametrize("learner", [fastml.Chi2LMNN(random_state=0), fastml.GLML()])
def test_a_wrapped_learner_keeps_its_own_distance(learner, iris, tmp_path):
    X, y = iris
    direct = MetricKNNClassifier(learner, 3).fit(X, y)
    for wrapped in make_pipeline(EUCLIDEAN, learner), FrozenEstimator(direct.learner_):
        model = MetricKNNClassifier(wrapped, 3, random_state=1).fit(X, y)
        assert_allclose(model.kneighbors(X + 0.1), direct.kneighbors(X + 0.1))
    model.save(tmp_path / "frozen")
    assert_allclose(fastml.load(tmp_path / "frozen").kneighbors(X), direct.kneighbors(X))


def test_an_encoding_pipeline_takes_text():
    X = pd.DataFrame({"colour": ["red", "blue", "green"] * 10})
    learner = make_pipeline(OneHotEncoder(sparse_output=False), fastml.NCA())
    assert (
        MetricKNNClassifier(learner).fit(X, X["colour"] == "red").score(X, X["colour"] == "red")
        == 1
    )


@pytest.mark.parametrize("learner", [None, fastml.LMNN()])
def test_the_fitted_learner_knows_the_column_names(learner, iris):
    X = pd.DataFrame(iris[0], columns=list("abcd"))
    model = MetricKNNClassifier(learner).fit(X, iris[1])
    for method in model.predict, model.learner_.transform:
        with pytest.raises(ValueError, match="same order"):
            method(X[list("bacd")])


def test_a_warm_start_goes_on_from_the_last_fit(wine):
    model = MetricKNNClassifier(fastml.NCA(warm_start=True), 3)
    first = model.fit(*wine).learner_
    second = model.fit(*wine).learner_
    assert second.objective_history_[0] == pytest.approx(first.objective_, abs=1e-3)
    assert first.objective_history_[0] > first.objective_ + 1
    assert not hasattr(model.learner, "components_")


@pytest.mark.parametrize(("dtype", "kind"), [("Int64", "i"), ("boolean", "b")])
def test_nullable_labels_come_back_as_given(dtype, kind, iris):
    model = MetricKNNClassifier(EUCLIDEAN).fit(iris[0], pd.Series(iris[1] > 0).astype(dtype))
    assert model.predict(iris[0]).dtype.kind == kind


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_adding_rows_is_as_indexing_them_all(kind, iris, tmp_path):
    X, y = iris[0][::-1], iris[1][::-1]  # the added class sorts first
    learner = FrozenEstimator(fastml.LMNN().fit(X, y))
    whole, grown = (kind(learner, 5, weights="linear").fit(X[:n], y[:n]) for n in (150, 80))
    for start in range(80, 150, 7):
        grown.add(X[start : start + 7], y[start : start + 7]).predict(X[:1])
    grown.save(tmp_path / "grown")
    for model in grown, fastml.load(tmp_path / "grown"), pickle.loads(pickle.dumps(grown)):
        assert_array_equal(model.targets_, y)
        assert_allclose(model.kneighbors(), whole.kneighbors())
        assert_allclose(model.predict(X + 0.1), whole.predict(X + 0.1))


def test_adding_leaves_the_fitted_index_alone_and_keeps_few_batches(rng):
    X = rng.normal(size=(100_000, 8))
    model = MetricKNNClassifier(EUCLIDEAN, 1).fit(X, X[:, 0] > 0)
    model.predict(X[:1])
    assert peak_megabytes(lambda: [model.add([row], [True]).predict([row]) for row in X[:64]]) < 1
    assert len(model._batches_) == 2


def test_the_default_learns_an_added_class_from_a_few_rows(raw_wine):
    X, y = raw_wine[0], np.array(["b", "c", "a"])[raw_wine[1]]
    fitted = (y != "a") & (np.arange(len(y)) % 2 == 0)
    model = MetricKNNClassifier().fit(X[fitted], y[fitted])
    model.add(X[y == "a"][::6], y[y == "a"][::6])
    assert_array_equal(model.classes_, ["a", "b", "c"])
    assert balanced_accuracy_score(y[1::2], model.predict(X[1::2])) > 0.85


def test_a_refused_addition_changes_nothing(iris):
    X, y = iris
    model = MetricKNNClassifier(EUCLIDEAN).fit(X, y)
    for rows, labels, message in (X[:1], ["new"], "all strings"), (X[:1, :2], [7], "features"):
        with pytest.raises(ValueError, match=message):
            model.add(rows, labels)
    assert (model.n_samples_fit_, len(model.classes_)) == (150, 3)


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_rows_in_a_file_or_in_dask_give_the_same_model(kind, iris, tmp_path, monkeypatch):
    monkeypatch.setattr(learners, "_MOST_CELLS_LOADED", 100)
    monkeypatch.setattr(metric, "_FEWEST_SAMPLED", 100)
    monkeypatch.setattr(metric, "_MOST_SAMPLED", 100)
    X, y = iris
    X[3, 1] = np.nan
    np.save(tmp_path / "X.npy", X)
    chunked, expected = da.from_array(X, chunks=(40, 2)), kind().fit(X, y)
    for rows in chunked, np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert_allclose(
            kind().fit(rows, y).kneighbors(X, 3)[0], expected.kneighbors(X, 3)[0], atol=1e-6
        )
    for method in {"predict", "predict_proba"} & set(dir(expected)):
        lazy = getattr(expected, method)(chunked)
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), getattr(expected, method)(X), atol=1e-6)


def test_threads_may_add_new_classes_while_others_predict(rng):
    X = 10.0 * np.arange(203)[:, None]
    model = MetricKNNClassifier(EUCLIDEAN, 1).fit(X[:3], [1000, 1001, 1002])

    def work(row):  # each new class sorts before the fitted ones, and so recodes them
        model.add(X[[row]], [row])
        return model.predict(X[[0, 2, row]]).tolist() == [1000, 1002, row]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(3, 203)))
    finally:
        sys.setswitchinterval(interval)
    assert model.n_samples_fit_ == len(model.classes_) == 203


@pytest.mark.parametrize("kind", [MetricKNNClassifier, MetricKNNRegressor])
def test_a_transformers_sparse_output_stays_sparse(kind, rng):
    X = sparse.random(400, 10**6, 1e-5, "csr", random_state=rng)
    X, y = sparse.hstack([X, np.eye(2)[np.arange(400) % 2] * 9], "csr"), np.arange(400) % 2
    model = kind(EUCLIDEAN)
    assert peak_megabytes(lambda: model.fit(X[:200], y[:200]).add(X[200:300], y[200:300])) < 100
    assert_allclose(model.predict(X[300:]), y[300:], atol=0.01)
    theirs = KNeighborsClassifier(3).fit(X[:300], y[:300])
    assert_allclose(model.kneighbors(None, 3)[0], theirs.kneighbors()[0])
    assert [len(rows) for rows in model.radius_neighbors(X[300:302], 9)[1]] == [150, 150]
