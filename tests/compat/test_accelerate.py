import doctest
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import cluster, manifold, neighbors
from sklearn.datasets import make_blobs, make_swiss_roll
from sklearn.exceptions import NotFittedError

from fastml._numerics.search.index import ExactIndex
from fastml.compat import _accelerate, accelerate

pytestmark = pytest.mark.skipif(
    ".".join(sklearn.__version__.split(".")[:2]) not in _accelerate.KNOWN_VERSIONS,
    reason="under this scikit-learn, accelerate() does nothing",
)
X, y = make_blobs([120, 70, 20], n_features=20, cluster_std=4, random_state=0)
ROLL = make_swiss_roll(200, random_state=0)[0]


@pytest.fixture
def searches(monkeypatch):
    """The thread of each of fastml's searches."""
    seen, offer = [], ExactIndex._offer
    monkeypatch.setattr(
        ExactIndex, "_offer", lambda *given: seen.append(threading.get_ident()) or offer(*given)
    )
    return seen


def nearest(rows=ROLL):
    return neighbors.NearestNeighbors().fit(rows).kneighbors(rows[:3])[1]


def sampled(module, name, **settings):
    sampler = getattr(pytest.importorskip(f"imblearn.{module}_sampling"), name)(**settings)
    return sampler.fit_resample(X[:, :2], y)[0]


def embedded(learner):
    """The distances in an embedding, which do not depend on its axes' signs."""
    return pdist(learner.fit_transform(ROLL))


JOBS = {
    "DBSCAN": lambda: cluster.DBSCAN(3).fit_predict(ROLL),
    "OPTICS": lambda: cluster.OPTICS().fit(ROLL[:60]).reachability_,
    "SpectralClustering": lambda: cluster.SpectralClustering(
        3, affinity="nearest_neighbors", random_state=0
    ).fit_predict(ROLL),
    "Isomap": lambda: embedded(manifold.Isomap(n_neighbors=8, eigen_solver="dense")),
    "LocallyLinearEmbedding": lambda: embedded(manifold.LocallyLinearEmbedding(n_neighbors=10)),
    "LocalOutlierFactor": lambda: neighbors.LocalOutlierFactor().fit(X).negative_outlier_factor_,
    "novelty": lambda: neighbors.LocalOutlierFactor(novelty=True).fit(X).score_samples(X + 1),
    "classes": lambda: neighbors.KNeighborsClassifier().fit(X, y).predict(X + 1),
    "probabilities": lambda: neighbors.KNeighborsClassifier().fit(X, y).predict_proba(X + 1),
    "radius": lambda: neighbors.RadiusNeighborsClassifier(25).fit(X, y).predict_proba(X + 1),
    "graph": lambda: neighbors.radius_neighbors_graph(ROLL, 4).toarray(),
    "a named tree": lambda: (
        neighbors.KNeighborsRegressor(algorithm="ball_tree").fit(X, y).predict(X)
    ),
    "SMOTE": lambda: sampled("over", "SMOTE", random_state=0),
    "ADASYN": lambda: sampled("over", "ADASYN", random_state=0),
    "EditedNearestNeighbours": lambda: sampled("under", "EditedNearestNeighbours"),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_same_result_from_our_search(name, searches):
    expected = JOBS[name]()
    assert not searches
    with accelerate():
        assert_allclose(JOBS[name](), expected, atol=1e-6)
    assert searches


def test_tsne_starts_from_the_same_affinities(searches, monkeypatch):
    monkeypatch.setattr(manifold.TSNE, "_tsne", lambda _, P, *rest, **options: P.toarray())
    tsne = manifold.TSNE(perplexity=10).set_output(transform="default")
    expected = tsne.fit_transform(X)
    with accelerate():
        assert_allclose(tsne.fit_transform(X), expected, rtol=1e-4)
    assert searches


@pytest.mark.parametrize("settings", [{"p": 1}, {"metric": lambda a, b: abs(a - b).max()}])
def test_another_metric_stays_with_scikit_learn_and_keeps_its_tree(settings, searches):
    expected = neighbors.NearestNeighbors(**settings).fit(ROLL[:40]).kneighbors()
    with accelerate():
        model = neighbors.NearestNeighbors(**settings).fit(ROLL[:40])
        assert_array_equal(model.kneighbors(), expected)
        assert_array_equal(neighbors.NearestNeighbors().fit(model).kneighbors(), expected)
    assert model._tree is not None and not searches


def test_an_unknown_version_is_left_alone(searches, monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "1.60.0")
    before = neighbors.NearestNeighbors.kneighbors
    with accelerate():
        nearest()
        assert neighbors.NearestNeighbors.kneighbors is before
    assert not searches


def test_the_errors_are_scikit_learns():
    with accelerate():
        with pytest.raises(NotFittedError):
            neighbors.NearestNeighbors().kneighbors(X)
        model = neighbors.NearestNeighbors().fit(X)
        for call, message in [
            (lambda: model.kneighbors(X, 211), "Expected n_neighbors <= n_samples_fit"),
            (lambda: model.kneighbors(X * np.nan), "Input X contains NaN"),
            (lambda: model.radius_neighbors(ROLL), "is expecting 20 features"),
            (lambda: model.radius_neighbors(X, 1, False, True), "return_distance must be True"),
            (lambda: model.fit(X + np.inf), "contains infinity"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()
        assert model.algorithm == "auto"


def test_blocks_nest_and_undo_themselves_after_an_error(searches):
    owners = neighbors.KNeighborsClassifier.__mro__ + neighbors.RadiusNeighborsClassifier.__mro__
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError), accelerate():
        with accelerate():
            nearest()
        nearest()
        raise KeyError
    nearest()
    assert len(searches) == 2
    assert [dict(vars(owner)) for owner in owners] == before


def test_an_estimator_keeps_nothing_of_fastml(searches):
    plain = neighbors.KNeighborsClassifier().fit(ROLL, y[:200])
    with accelerate():
        model = neighbors.KNeighborsClassifier().fit(ROLL, y[:200])
        inside, stored = model.predict_proba(ROLL), pickle.dumps(model)
    assert b"fastml" not in stored and not _accelerate._patches.backend.searches
    assert vars(model).keys() == vars(plain).keys() and model.get_params() == plain.get_params()
    for each in (model, pickle.loads(stored), plain):
        assert_array_equal(each.predict_proba(ROLL), inside)
    assert len(searches) == 1


def test_a_refit_to_the_same_array_sees_its_new_values():
    rows, model = ROLL.copy(), neighbors.NearestNeighbors()
    with accelerate():
        model.fit(rows).kneighbors()
        rows[:] = rows[::-1]
        assert_array_equal(model.fit(rows).kneighbors(rows, 1)[1].ravel(), np.arange(200))


def test_other_threads_are_served_only_for_the_estimators_that_a_block_used(searches):
    with ThreadPoolExecutor(1) as pool, accelerate():
        pool.submit(nearest).result()
        Parallel(2, backend="threading")(delayed(nearest)() for _ in "ab")
        assert not searches
        pool.submit(neighbors.NearestNeighbors().fit(ROLL).kneighbors).result()
    assert len(searches) == 1 and searches != [threading.get_ident()]


def test_blocks_of_two_threads_may_end_in_either_order(searches):
    before, barrier = neighbors.NearestNeighbors.kneighbors, threading.Barrier(2, timeout=60)

    def outlast():
        with accelerate():
            barrier.wait()
            barrier.wait()
            return nearest()

    with ThreadPoolExecutor(1) as pool:
        with accelerate():
            later = pool.submit(outlast)
            barrier.wait()
        barrier.wait()
        assert_array_equal(later.result(), nearest())
    assert len(searches) == 1 and neighbors.NearestNeighbors.kneighbors is before


def test_the_example_runs():
    example = doctest.DocTestParser().get_doctest(accelerate.__doc__, {}, "accelerate", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 3)
