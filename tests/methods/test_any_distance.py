"""The anchor learners under a user's own distance or similarity, between any objects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catalogue import one_nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from served import Served
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import kneighbors_graph

import fastml
from fastml import KML, SBFIML, SBFIMLCV, SBMML, Chi2LMNN, MetricKNNClassifier
from fastml._numerics.training import TrainingSet


def by_letters(A, B):
    return np.array([[len(set(a) ^ set(b)) + abs(len(a) - len(b)) / 9 for b in B] for a in A])


def by_shape(A, B):
    def resampled(series):
        return [np.interp(np.linspace(0, len(s) - 1, 12), np.arange(len(s)), s) for s in series]

    return cdist(resampled(A), resampled(B), "cityblock")


def tanimoto(A, B):
    assert set(np.unique(A)) | set(np.unique(B)) <= {0, 1}
    both = A @ B.T
    return both / (A.sum(axis=1)[:, None] + B.sum(axis=1) - both)


@pytest.fixture
def words(rng):
    y = np.arange(120) // 2 % 3
    alphabets = [list("abcdefxyz"), list("ghijklxyz"), list("mnopqrxyz")]
    return ["".join(rng.choice(alphabets[c], rng.integers(4, 9))) for c in y], y


@pytest.fixture
def series(rng):
    y = np.arange(90) // 2 % 3
    waves = [np.sin((1 + c) * np.linspace(0, 3, rng.integers(20, 40))) for c in y]
    return [wave + rng.normal(0, 0.2, len(wave)) for wave in waves], y


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_strings_in_any_container(form, words):
    X, y = words
    model = MetricKNNClassifier(SBFIML(metric=by_letters, random_state=0))
    model.fit(form(X[::2]), y[::2])
    assert model.score(form(X[1::2]), y[1::2]) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert model.add(["zzqr"], [7]).kneighbors(["zzqr"], 1)[1] == 60


@pytest.mark.parametrize("kind", [SBFIML, Chi2LMNN, SBMML, SBFIMLCV])
def test_series_of_unequal_length(kind, series):
    X, y = series
    learner = kind(metric=by_shape, random_state=0)
    found = fastml.compare([one_nn(learner)], X, y, cv=2, n_repeats=1)
    assert found.scores.min() > 0.9
    with pytest.raises(TypeError, match="rows of numbers"):
        learner.fit(X, y).metric_tensor(X[:1])


def test_series_that_happen_to_be_of_one_length_take_a_query_of_another(series):
    X, y = series
    learner = SBFIML(metric=by_shape).fit([each[:20] for each in X], y)
    assert len(learner.transform([np.zeros(33)])) == 1


def test_a_fit_compares_its_objects_once_and_a_query_only_the_anchors(words):
    (X, y), calls = words, []

    def counted(A, B):
        calls.append((list(A), list(B)))
        return by_letters(A, B)

    learner = SBFIML(metric=counted, n_anchors=30, random_state=0).fit(X, y)
    learner.transform(["abc"])
    assert calls == [(X, X), (["abc"], [X[at] for at in learner.anchor_indices_])]
    sampled = SBFIML(metric=counted, max_queries=50, n_anchors=10).fit(X, y)
    sampled.transform(["abc"])
    assert len(calls[2][0]) == 50 and calls[3][1] == [X[at] for at in sampled.anchor_indices_]


@pytest.mark.parametrize("similarity", ["auto", "gaussian", "entropy"])
def test_a_name_a_matrix_and_a_function_agree(similarity, iris, tmp_path):
    X, y = iris
    D = cdist(X, X, "chebyshev")
    named, given, called = (
        SBFIML(similarity, metric=metric, random_state=0).fit(rows, y)
        for metric, rows in [
            ("chebyshev", X),
            ("precomputed", D),
            (lambda A, B: cdist(A, B, "chebyshev"), X),
        ]
    )
    Z = given.transform(D)
    assert_allclose([named.transform(X), called.transform(X)], [Z, Z], atol=1e-9)
    assert_allclose(Served(given, tmp_path)(D)["Z"], Z, atol=1e-4)
    for model, rows in (named, X), (given, D):
        model.save(tmp_path / "model")
        assert_array_equal(fastml.load(tmp_path / "model").transform(rows), model.transform(rows))
    with pytest.raises(ValueError, match="ONNX"):
        named.to_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("metric", ["l2", "precomputed"])
@pytest.mark.parametrize("similarity", ["laplacian", "gaussian"])
def test_the_euclidean_distance_given_is_the_similarity_documented(metric, similarity, wine):
    X, y = wine
    D = pairwise_distances(X)
    rows = D if metric == "precomputed" else X
    model = SBFIML(similarity, metric=metric, bandwidth=0.7, early_stopping=False).fit(rows, y)
    E = D ** (2 if similarity == "gaussian" else 1)
    S = np.exp(-E / (0.7 * E.mean()))
    expected = S / S.sum(axis=1, keepdims=True) @ model.components_.T
    assert_allclose(model.distributions(rows), expected, rtol=1e-6)
    at, step = rows[:1] + 0.3, 1e-5 * np.cos(np.arange(rows.shape[1]))[None]
    length = np.sqrt(step @ model.metric_tensor(at)[0] @ step.T).item()
    assert_allclose(length, model.paired_distances(at, at + step), rtol=1e-3)


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "hamming", "seuclidean", "mahalanobis"])
@pytest.mark.filterwarnings("error")
def test_scikit_learns_names(metric, rng):
    y = np.arange(160) // 2 % 2
    X = (rng.random((160, 24)) < np.where(y[:, None] == np.arange(24) % 2, 0.8, 0.2)).astype(float)
    for form in (np.asarray, sparse.csr_array):
        model = one_nn(SBFIML(metric=metric, random_state=0)).fit(form(X[::2]), y[::2])
        assert model.score(form(X[1::2]), y[1::2]) > (0.7 if metric == "mahalanobis" else 0.95)


def test_a_function_gets_the_users_own_rows_also_in_a_warm_start(rng):
    y = np.arange(160) // 2 % 2
    X = (rng.random((160, 40)) < np.where(y[:, None] == np.arange(40) % 2, 0.6, 0.2)).astype(float)
    model = SBFIML(tanimoto, early_stopping=False, warm_start=True).fit(X[::2], y[::2])
    S = tanimoto(X, X[::2])
    model.fit(X[1::2], y[1::2])
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)


@pytest.mark.parametrize("what", ["metric", "similarity"])
def test_the_given_distance_is_the_floor(what):
    X, y = load_digits(return_X_y=True)
    train = np.concatenate([np.flatnonzero(y == digit)[:4] for digit in range(10)])
    D = pairwise_distances(X, X[train], metric="cityblock")
    rows = D if what == "metric" else np.exp(-D / (2 * D.mean()))
    own = y[train][D.argmin(axis=1)]
    model = one_nn(SBFIML(**{what: "precomputed"}, random_state=0)).fit(rows[train], y[train])
    assert model.score(rows, y) > np.mean(own == y) - 0.01
    learner = SBFIML(**{what: "precomputed"})
    floor = learner._plain_map(TrainingSet.of(rows[train], y[train]))
    found = cdist(floor.transform(rows), floor.transform(rows[train])).argsort(axis=1)[:, :3]
    nearest = np.sort(D, axis=1)[:, :3]
    assert np.mean(np.take_along_axis(D, found, 1) == nearest) > 0.99


def spoilt(value):
    return lambda A, B: np.where(np.arange(len(A))[:, None] == 5, value, cdist(A, B))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": spoilt(-1)}, r"must be non-negative \(see row 5"),
        ({"metric": spoilt(np.nan)}, r"NaN or infinity \(see row 5"),
        ({"metric": lambda A, B: np.ones(len(A))}, r"must return shape \(150, 150\)"),
        ({"metric": lambda A, B: np.exp(-cdist(A, B))}, "pass them as `similarity`"),
        ({"similarity": cdist}, "pass them as `metric`"),
        ({"metric": "precomputed"}, "must be square"),
        ({"metric": "manhatan"}, "'metric' parameter"),
        ({"metric": "cosine", "similarity": "angular"}, "takes no `metric`"),
        ({"metric": "cosine", "anchors": "kmeans"}, "leave `anchors` out"),
        ({"similarity": "precomputed", "bandwidth": 2}, "`metric`"),
    ],
)
def test_mistakes_are_named(settings, message, iris):
    with pytest.raises(ValueError, match=message):
        SBFIML(**settings).fit(*iris)


def test_mistaken_matrices_are_named(wine):
    X, y = wine
    D = pairwise_distances(X)
    with pytest.raises(ValueError, match="pass them as `metric`"):
        SBFIML("precomputed").fit(D, y)
    with pytest.raises(ValueError, match="must be dense"):
        SBFIML(metric="precomputed").fit(sparse.csr_array(D), y)
    with pytest.raises(ValueError, match="positive semi-definite"):
        KML(metric="precomputed", early_stopping=False).fit(D**2, y)
    model = SBFIML(metric="precomputed").fit(D, y)
    with pytest.raises(ValueError, match="non-negative"):
        model.transform(-D[:2])
    with pytest.raises(ValueError, match="178 features"):
        model.transform(D[:2, :100])


def test_affinities_without_a_diagonal_are_still_similarities(wine):
    X, y = wine
    for S in kneighbors_graph(X, 15), np.exp(-pairwise_distances(X)) - np.eye(len(X)):
        assert (
            SBFIML("precomputed", early_stopping=False)
            .fit(S.clip(0) if type(S) is np.ndarray else S, y)
            .converged_
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_given_similarity_is_the_floor_with_three_rows_in_a_class(seed):
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(y))
    rows = np.concatenate([order[y[order] == digit][:3] for digit in range(10)])
    S = np.exp(-cdist(X, X[rows], "cityblock") / 400)
    model = SBFIML("precomputed", random_state=0).fit(S[rows], y[rows])
    nearest = model.pairwise_distances(S, S[rows]).argmin(axis=1)
    assert np.mean(y[rows][nearest] == y) > np.mean(y[rows][S.argmax(axis=1)] == y) - 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_lowered_max_iter_is_followed_under_any_metric(wine):
    model = SBFIML(metric="cityblock", max_iter=2, random_state=0).fit(*wine)
    assert (model.n_iter_, model.adjustments_) == (2, {})
