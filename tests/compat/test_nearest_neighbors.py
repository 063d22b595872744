import doctest
import pickle
from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import compat

NAMES = ("NearestNeighbors", "KNeighborsTransformer")
FORMS = (np.asarray, sparse.csr_array, sparse.csc_matrix)


@pytest.fixture
def rows(rng):
    X = rng.normal(size=(330, 12)) * (rng.random((330, 12)) < 0.7)
    return X[:300], X[300:]


def both(name, X, **settings):
    return (getattr(module, name)(**settings).fit(X) for module in (compat, neighbors))


@parametrize_with_checks([compat.NearestNeighbors(), compat.KNeighborsTransformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_the_same_signatures_and_an_example_that_runs(name):
    ours, theirs = getattr(compat, name), getattr(neighbors, name)
    for method in ("__init__", "fit", "kneighbors", "radius_neighbors"):
        if hasattr(theirs, method):
            first, second = (signature(getattr(c, method)).parameters for c in (ours, theirs))
            assert [(p.name, p.default) for p in first.values()] == [
                (p.name, p.default) for p in second.values()
            ]
    example = doctest.DocTestParser().get_doctest(ours.__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 2)


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("query_form", [*FORMS[:2], lambda _: None])
def test_the_same_neighbours(rows, metric, form, query_form):
    radius, queries = 0.3 if metric == "cosine" else 2.5, query_form(rows[1])
    settings = {"metric": metric, "radius": radius, "algorithm": "brute"}  # for sparse queries
    ours, theirs = both("NearestNeighbors", form(rows[0]), **settings)
    for first, second in zip(ours.kneighbors(queries), theirs.kneighbors(queries), strict=True):
        assert_allclose(first, second, atol=1e-12)
    found, expected = (m.radius_neighbors(queries, sort_results=True) for m in (ours, theirs))
    assert list(map(len, found[1])) == list(map(len, expected[1]))
    assert_allclose(np.hstack(found[0]), np.hstack(expected[0]), atol=1e-12)
    assert_array_equal(np.hstack(found[1]), np.hstack(expected[1]))
    for method in ("kneighbors_graph", "radius_neighbors_graph"):
        for mode in ("distance", "connectivity"):
            first, second = (getattr(m, method)(queries, mode=mode) for m in (ours, theirs))
            assert_allclose(first.toarray(), second.toarray(), atol=1e-12)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_same_graph(rows, mode):
    ours, theirs = both("KNeighborsTransformer", rows[0], mode=mode)
    for X in rows:
        first, second = ours.transform(X), theirs.transform(X)
        assert type(first) is type(second)
        assert_array_equal(first.indices, second.indices)
        assert_allclose(first.data, second.data, atol=1e-12)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_row_of_zeros_is_at_a_cosine_distance_of_one(form):
    X = form(np.array([[0.0, 0], [3, 0], [-1, 0], [0, 0]]))
    model = compat.NearestNeighbors(n_neighbors=3, metric="cosine").fit(X)
    assert_allclose(model.kneighbors()[0], [[1, 1, 1], [1, 1, 2], [1, 1, 2], [1, 1, 1]])
    assert_allclose(model.kneighbors(X)[0][:2], [[1, 1, 1], [0, 1, 1]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_radius_includes_the_row_at_that_distance(rows, metric):
    model = compat.NearestNeighbors(metric=metric).fit(rows[0])
    for query in rows[1][:, None]:
        distances, found = model.kneighbors(query)
        assert_array_equal(model.radius_neighbors(query, distances[0, -1], False)[0], found[0])
        less = np.nextafter(distances[0, -1], 0)
        assert_array_equal(model.radius_neighbors(query, less, False)[0], found[0, :-1])


def test_a_float64_query_is_not_rounded_to_float32_rows():
    model = compat.NearestNeighbors(n_neighbors=1).fit(np.array([[0], [2]], np.float32))
    assert model.kneighbors([[1 + 1e-12]], return_distance=False) == 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"metric": "manhattan"}, "'manhattan'"),
        ({"metric": "precomputed"}, "'precomputed'"),
        ({"p": 1}, "p=1"),
        ({"metric_params": {"w": [1, 2]}}, "metric_params"),
    ],
)
@pytest.mark.parametrize("name", NAMES)
def test_another_metric_is_refused_by_name(name, settings, named):
    with pytest.raises(ValueError, match=named):
        getattr(compat, name)(**settings).fit(np.eye(2))


def test_bad_input_is_refused_and_leaves_the_fit(rows):
    model = compat.NearestNeighbors().fit(rows[0])
    broken = sparse.csr_array(rows[1])
    broken.indices[0] = 99
    for call, message in [
        (lambda: model.kneighbors(n_neighbors=300), "more than the 299"),
        (lambda: model.kneighbors(n_neighbors=0), "positive integer"),
        (lambda: model.radius_neighbors(radius=np.nan), "radius"),
        (lambda: model.kneighbors(rows[1][:, :3]), "features"),
        (lambda: model.kneighbors(broken), "malformed"),
        (lambda: model.fit([[np.inf]]), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert model.kneighbors(rows[1], 300)[0].shape == (30, 300)


def test_a_pickle_holds_only_the_rows(rng):
    X = rng.normal(size=(5000, 3))
    model = compat.NearestNeighbors().fit(X)
    stored = pickle.dumps(model)
    assert len(stored) < 1.05 * X.nbytes
    assert_array_equal(pickle.loads(stored).kneighbors(X), model.kneighbors(X))


@pytest.fixture
def blobs():
    return make_blobs([150, 100, 20], n_features=5, random_state=0)


def test_under_dbscan(blobs):
    X = blobs[0]
    graph = compat.NearestNeighbors(radius=1.6).fit(X).radius_neighbors_graph(X, mode="distance")
    labels = DBSCAN(1.6, metric="precomputed").fit_predict(graph)
    assert set(labels) >= {-1, 0, 1}
    assert_array_equal(labels, DBSCAN(1.6).fit_predict(X))


def test_under_tsne(blobs):
    tsne = TSNE(perplexity=10, metric="precomputed", init="random", max_iter=300, random_state=0)
    Z = make_pipeline(compat.KNeighborsTransformer(n_neighbors=31), tsne).fit_transform(blobs[0])
    assert trustworthiness(blobs[0], Z) > 0.93


def test_under_smote(blobs):
    SMOTE = pytest.importorskip("imblearn.over_sampling").SMOTE
    ours, theirs = (
        SMOTE(k_neighbors=k, random_state=0).fit_resample(*blobs)[0]
        for k in (compat.NearestNeighbors(n_neighbors=6), 5)
    )
    assert_array_equal(ours, theirs)
