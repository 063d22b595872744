import doctest
import pickle
import weakref
from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import compat
from fastml._numerics.search.index import ExactIndex

PREDICTORS = tuple(
    f"{reach}Neighbors{task}" for reach in ("K", "Radius") for task in ("Classifier", "Regressor")
)
TRANSFORMERS = ("KNeighborsTransformer", "RadiusNeighborsTransformer")
CLASSES = ("NearestNeighbors", "LocalOutlierFactor", *TRANSFORMERS, *PREDICTORS)
FUNCTIONS = ("kneighbors_graph", "radius_neighbors_graph")
FORMS = (np.asarray, sparse.csr_array, sparse.csc_matrix)


@pytest.fixture
def rows(rng):
    X = rng.normal(size=(330, 12)) * (rng.random((330, 12)) < 0.7)
    return X[:300], X[300:]


@pytest.fixture
def searches(monkeypatch):
    """An entry for each of fastml's own searches."""
    seen, offer = [], ExactIndex._offer
    monkeypatch.setattr(ExactIndex, "_offer", lambda *given: seen.append(offer(*given)))
    return seen


def both(name, X, y=None, **settings):
    return (getattr(module, name)(**settings).fit(X, y) for module in (compat, neighbors))


@pytest.mark.filterwarnings(
    "ignore:invalid value encountered in cast"
)  # the radius regressor's own
@parametrize_with_checks([getattr(compat, name)() for name in CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CLASSES + FUNCTIONS)
def test_the_same_signatures_and_an_example_that_runs(name):
    ours, theirs = getattr(compat, name), getattr(neighbors, name)
    methods = ("__init__", "fit", "kneighbors", "radius_neighbors", "predict_proba")
    pairs = [(getattr(ours, m), getattr(theirs, m)) for m in methods if hasattr(theirs, m)]
    for pair in pairs if name in CLASSES else [(ours, theirs)]:
        first, second = (
            [(p.name, p.default) for p in signature(f).parameters.values()] for f in pair
        )
        assert first == second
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


SPREAD = np.eye(12) + 0.3
REDUCED = [
    {"metric": "sqeuclidean"},
    {"metric": "l2"},
    {"metric": "correlation"},
    {"metric": "haversine"},
    {"metric": "minkowski", "metric_params": {"w": np.arange(12.0)}},
    {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 13)}},
    {"metric": "mahalanobis", "metric_params": {"VI": SPREAD}},
    {"metric": "mahalanobis", "metric_params": {"V": SPREAD}},
]
OTHERS = [
    {"metric": "manhattan"},
    {"p": 3},
    {"metric": "chebyshev", "algorithm": "kd_tree"},
    {"metric": lambda a, b: abs(a - b).sum()},
    {"metric": "mahalanobis", "metric_params": {"VI": np.diag(np.arange(12.0))}},  # singular
]


@pytest.mark.parametrize(
    ("settings", "is_ours"), [*((s, True) for s in REDUCED), *((s, False) for s in OTHERS)]
)
def test_no_metric_is_refused(rng, settings, is_ours, searches):
    X, Q = np.split(rng.normal(size=(90, 2 if "haversine" in settings.values() else 12)), [80])
    ours, theirs = both("NearestNeighbors", X, **settings)
    for queries in (Q, None):
        distances, found = theirs.kneighbors(queries)
        assert_allclose(ours.kneighbors(queries), (distances, found))
        radius = np.median(distances) * (1 + 1e-9)
        first, second = (
            m.radius_neighbors_graph(queries, radius, "distance") for m in (ours, theirs)
        )
        assert_allclose(first.toarray(), second.toarray())
    assert len(searches) == 4 * is_ours


def test_precomputed_distances(rows):
    D = cdist(rows[0], rows[0])
    ours, theirs = both("NearestNeighbors", D, metric="precomputed")
    assert_array_equal(ours.kneighbors(D[:9]), theirs.kneighbors(D[:9]))


def test_squared_distances_of_whole_numbers_are_whole():
    model = compat.NearestNeighbors(metric="sqeuclidean").fit([[0, 0], [1, 1], [1, 2]])
    assert model.radius_neighbors([[0, 0]], 5)[0][0].tolist() == [0, 2, 5]


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("shape", [(300,), (300, 2)])
def test_the_same_predictions(rng, rows, name, weights, shape, searches):
    settings = {"weights": weights} | ({"radius": 5} if "Radius" in name else {})
    ours, theirs = both(name, rows[0], rng.integers(3, size=shape) * 1.0, **settings)
    methods = [method for method in ("predict", "predict_proba") if hasattr(theirs, method)]
    for method in methods:
        for queries in (rows[1], None):
            assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries))
    assert len(searches) == 2 * len(methods)


def test_the_same_outlier_factors(rows, searches):
    ours, theirs = both("LocalOutlierFactor", rows[0], novelty=True)
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.score_samples(rows[1]), theirs.score_samples(rows[1]))
    assert len(searches) == 2


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("include_self", [True, False, "auto"])
def test_the_same_graphs_from_rows_or_an_index(rows, name, include_self, searches):
    expected = getattr(neighbors, name)(rows[0], 3, include_self=include_self).toarray()
    for X in (rows[0], compat.NearestNeighbors().fit(rows[0])):
        assert_array_equal(
            getattr(compat, name)(X, 3, include_self=include_self).toarray(), expected
        )
    assert len(searches) == 2


def test_a_radius_for_each_query(rows):
    model = compat.NearestNeighbors().fit(rows[0])
    for queries in (rows[1], None):
        distances, found = model.kneighbors(queries)
        assert_array_equal(np.vstack(model.radius_neighbors(queries, distances[:, -1])[1]), found)


def test_a_fitted_index_serves_as_rows(rows):
    index = compat.NearestNeighbors().fit(rows[0])
    for kind in (compat.NearestNeighbors, neighbors.NearestNeighbors):
        assert_array_equal(kind().fit(index).kneighbors(rows[1])[1], index.kneighbors(rows[1])[1])


@pytest.mark.parametrize("d", [3, 100])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("asks_itself", [True, False])
def test_rows_changed_in_place_are_searched_as_they_were_or_are(rng, d, metric, asks_itself):
    X = rng.normal(size=(400, d))
    settings = {"metric": metric, "radius": np.quantile(cdist(X, X, metric), 0.02)}
    old, model = X.copy(), compat.NearestNeighbors(**settings).fit(X)
    X[::2] = rng.normal(size=(200, d))
    queries = None if asks_itself else old
    for method in ("radius_neighbors_graph", "kneighbors_graph"):
        found = getattr(model, method)(queries).toarray()
        fits = (neighbors.NearestNeighbors(**settings).fit(rows) for rows in (old, X))
        assert any((found == getattr(fit, method)(queries).toarray()).all() for fit in fits)


@pytest.mark.parametrize("form", FORMS[:2])
def test_rows_that_share_no_column_are_at_a_cosine_distance_of_one_in_order(rng, form):
    X = np.kron(np.eye(100), rng.random((2, 3)))
    distances, found = compat.NearestNeighbors(metric="cosine").fit(form(X)).kneighbors()
    assert (distances[:, 0] < 1).all() and (distances[:, 1:] == 1).all()
    assert (found[4:, 1:] == [0, 1, 2, 3]).all()


def test_bad_input_is_refused_and_leaves_the_fit(rows):
    model = compat.NearestNeighbors().fit(rows[0])
    broken = sparse.csr_array(rows[1])
    broken.indices[0] = 99
    for call, message in [
        (lambda: model.kneighbors(n_neighbors=300), "n_neighbors < n_samples_fit"),
        (lambda: model.kneighbors(n_neighbors=0), "n_neighbors > 0"),
        (lambda: model.radius_neighbors(radius=np.nan), "radius"),
        (lambda: model.radius_neighbors(rows[1], [1, 2]), "30 queries"),
        (lambda: model.kneighbors(rows[1][:, :3]), "features"),
        (lambda: model.kneighbors(broken), "malformed"),
        (lambda: model.fit([[np.inf]]), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert model.kneighbors(rows[1], 300)[0].shape == (30, 300)


def test_an_index_is_freed_with_its_estimator(rng):
    X = rng.normal(size=(50, 100))
    model, alive = compat.NearestNeighbors().fit(X), weakref.ref(X)
    del X
    assert alive() is not None
    del model
    assert alive() is None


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
