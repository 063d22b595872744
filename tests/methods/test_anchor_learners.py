import re

import numpy as np
import pytest
import reference
from catalogue import one_nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

from fastml import KML, SBFIML, SBMML, Chi2LMNN

DISTANCE = {SBFIML: "fisher", Chi2LMNN: "chi2", SBMML: "sqeuclidean", KML: "sqeuclidean"}


@pytest.mark.parametrize("solver", ["lbfgs", "subgradient"])
@pytest.mark.parametrize("kind", DISTANCE)
def test_the_objective_is_equation_16_from_scratch(kind, solver, raw_wine, wine, rng):
    X, y = wine
    weights = rng.uniform(0.5, 2, len(y))
    model = kind(solver=solver, pull_weight=0.5, tol=0.01, random_state=0).fit(
        *raw_wine, sample_weight=weights
    )
    F, L = reference.gaussian_similarities(X, X, 0.5, X), model.components_
    if kind in (SBFIML, Chi2LMNN):
        F /= F.sum(axis=1, keepdims=True)
        assert L.min() >= 0
        assert_allclose(L.sum(axis=0), 1)
        assert_allclose(model.distributions(raw_wine[0]), F @ L.T)
    D = reference.DISTANCES[DISTANCE[kind]](F @ L.T, F @ L.T)
    triplets, by_target = reference.class_neighbors(X, y, 3, 10), np.outer(weights, np.ones(3))
    expected = reference.triplet_loss(D, *triplets, model.margin, 0.5, weights=by_target)
    assert_allclose(model.objective_, expected, rtol=1e-9)
    assert model.objective_ < 0.5 * model.objective_history_[0]


def laplace(X, anchors):
    return np.exp(-np.sqrt(reference.sqeuclidean(X, anchors) + 1))


@pytest.mark.parametrize(
    "model",
    [
        SBFIML("entropy"),
        SBFIML("angular", anchors="kmeans", n_anchors=30),
        SBFIML(laplace, n_passes=2),
        SBFIML("histogram"),
        Chi2LMNN("histogram"),
        Chi2LMNN("angular", n_anchors=0.5, n_components=0.1),
        SBMML("entropy"),
        SBMML("histogram"),
        SBMML(lambda X, anchors: np.tanh(X @ anchors.T / 13)),
        KML("linear"),
        KML("polynomial", degree=4),
        KML("angular", rkhs_penalty=0.1),
    ],
    ids=lambda model: re.sub(r" at 0x\w+", "", repr(model)),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_each_similarity_learns_and_has_the_right_tensor(model, raw_wine, rng):
    X, y = raw_wine[0] / raw_wine[0].std(axis=0), raw_wine[1]
    assert (
        one_nn(model.set_params(random_state=0)).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    )
    points = X[1::20]
    steps = 1e-6 * rng.normal(size=points.shape)
    lengths = np.einsum(
        "ni,nij,nj->n", steps, model.fit(X[::2], y[::2]).metric_tensor(points), steps
    )
    assert_allclose(
        model.pairwise_distances(points, points + steps).diagonal() ** 2, lengths, rtol=1e-3
    )


def test_counts_fractions_and_given_anchors(wine):
    X, y = wine
    assert SBFIML(n_anchors=0.5, n_components=0.1).fit(X, y).components_.shape == (8, 89)
    assert SBFIML(n_anchors=20, n_components=4).fit(X, y).components_.shape == (4, 20)
    model = SBFIML(anchors=X[::9] + 0.5).fit(X, y)
    S = reference.gaussian_similarities(X, X[::9] + 0.5, 0.5, X)
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)


def test_a_second_pass_picks_triplets_under_the_first_metric(wine):
    X, y = wine
    first, second = (SBFIML(n_passes=n, random_state=0).fit(X, y) for n in (1, 2))
    triplets = reference.neighbors_by(first.pairwise_distances(X), y, 3, 10)
    assert_allclose(
        second.objective_,
        reference.triplet_loss(second.pairwise_distances(X), *triplets, 0.01),
        rtol=0.02,
    )
    assert second.objective_ < first.objective_ / 2


@pytest.mark.parametrize("kind", DISTANCE)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_precomputed_similarities(kind, form, wine):
    X, y = wine
    S = rbf_kernel(X, gamma=0.08)
    assert (
        cross_val_score(
            one_nn(kind("precomputed", n_anchors=0.8, random_state=0)), form(S), y
        ).mean()
        > 0.95
    )


def test_precomputed_columns_keep_their_order_and_need_no_symmetry(wine, rng):
    S = rbf_kernel(wine[0]) * rng.uniform(0.5, 2, 178)
    model = SBFIML("precomputed").fit(S, wine[1])
    assert_allclose(model.distributions(S), S / S.sum(axis=1, keepdims=True) @ model.components_.T)


@pytest.mark.parametrize("similarity", ["precomputed", "histogram", lambda X, anchors: X])
@pytest.mark.parametrize(
    ("value", "message"), [(-1, "row 17 has a negative"), (0, "row 17 sum to 0")]
)
def test_similarities_that_are_no_distribution(similarity, value, message, wine):
    good, y = rbf_kernel(wine[0]), wine[1]
    bad, model = good.copy(), SBFIML(similarity, standardize=False)
    bad[17] = value
    with pytest.raises(ValueError, match=message):
        model.fit(bad, y)
    with pytest.raises(ValueError, match=message):
        model.fit(good, y).transform(bad)


def test_kml_needs_a_kernel_and_adds_its_penalty(wine):
    X, y = wine
    K = rbf_kernel(X)
    for wrong, message in ((K - 0.5 * np.eye(178), "semi-definite"), (np.triu(K), "symmetric")):
        with pytest.raises(ValueError, match=message):
            KML("precomputed").fit(wrong, y)
    model = KML("precomputed", rkhs_penalty=2, random_state=0).fit(K, y)
    L, D = model.components_, model.pairwise_distances(K) ** 2
    loss = reference.triplet_loss(D, *reference.class_neighbors(X, y, 3, 10), 1)
    assert_allclose(model.objective_, loss + 2 * np.trace(L @ K @ L.T))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SBFIML(n_anchors=200_000), "Lower n_anchors"),
        (SBFIML(n_anchors=10, n_components=11), "n_components=11"),
        (SBFIML(anchors=np.ones((4, 2))), "anchors has 2 features"),
        (SBFIML("precomputed"), "square"),
        (SBFIML("histogram", anchors="kmeans"), "anchors"),
        (SBFIML("linear"), "similarity"),
        (KML("entropy"), "similarity"),
        (SBFIML(lambda X, anchors: np.ones(3)), "must return shape"),
        (SBMML(lambda X, anchors: X @ anchors.T * np.nan), "NaN"),
    ],
)
def test_mistakes_are_named(model, message, wine):
    with pytest.raises(ValueError, match=message):
        model.fit(*wine)


def test_a_fit_too_large_for_memory(rng):
    X, y = rng.normal(size=(600_000, 1)), np.arange(600_000) % 2
    with pytest.raises(MemoryError, match=r"GiB.*Lower n_anchors"):
        SBFIML(n_anchors=600_000, max_queries=None).fit(X, y)


def test_faiss_finds_the_same_neighbours(wine):
    faiss = pytest.importorskip("faiss")
    X, y = wine
    model = one_nn(SBFIML(random_state=0)).fit(X[::2], y[::2])
    rows, queries = model.learner_.transform(X[::2]), model.learner_.transform(X[1::2])
    index, centre = faiss.IndexFlatL2(rows.shape[1]), rows.mean(axis=0)
    index.add((rows - centre).astype(np.float32))
    found = index.search((queries - centre).astype(np.float32), 3)[1]
    assert_array_equal(found, model.kneighbors(X[1::2], 3, return_distance=False))


def test_a_warm_start_takes_a_new_width_but_not_new_anchors(wine):
    X, y = wine
    model = SBFIML(warm_start=True).fit(X, y).set_params(bandwidth=2).fit(X, y)
    S = reference.gaussian_similarities(X, X, 2, X)
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)
    with pytest.raises(ValueError, match="n_anchors"):
        model.set_params(n_anchors=50).fit(X, y)


def test_one_component_gets_a_warning(wine):
    with pytest.warns(UserWarning, match="nothing is learned"):
        SBFIML(n_components=1).fit(*wine)
