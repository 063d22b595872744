import re

import numpy as np
import pytest
import reference
from catalogue import held_out_accuracy, one_nn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

from fastml import KML, SBFIML, SBMML, Chi2LMNN
from fastml._methods.anchors import feature_machine

DISTANCE = {SBFIML: "fisher", Chi2LMNN: "chi2", SBMML: "sqeuclidean", KML: "sqeuclidean"}


@pytest.mark.parametrize("solver", ["lbfgs", "subgradient"])
@pytest.mark.parametrize("kind", DISTANCE)
def test_the_objective_is_equation_16_from_scratch(kind, solver, raw_wine, wine, rng):
    X, y = wine
    weights = rng.uniform(0.5, 2, len(y))
    model = kind("gaussian", solver=solver, pull_weight=0.5, tol=0.01, random_state=0).fit(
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
        SBMML(lambda X, anchors: np.tanh(X @ anchors.T / 13), standardize=True),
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
    model = SBFIML("gaussian", anchors=X[::9] + 0.5).fit(X, y)
    S = reference.gaussian_similarities(X, X[::9] + 0.5, 0.5, X)
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)


def test_a_second_pass_picks_triplets_under_the_first_metric(wine):
    X, y = wine
    first, second = (
        SBFIML("gaussian", pull_weight=1, n_passes=n, random_state=0).fit(X, y) for n in (1, 2)
    )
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
    model = SBFIML("gaussian", warm_start=True).fit(X, y).set_params(bandwidth=2).fit(X, y)
    S = reference.gaussian_similarities(X, X, 2, X)
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)
    with pytest.raises(ValueError, match="n_anchors"):
        model.set_params(n_anchors=50).fit(X, y)


def test_one_component_gets_a_warning(wine):
    with pytest.warns(UserWarning, match="nothing is learned"):
        SBFIML(n_components=1).fit(*wine)


def test_the_laplacian_is_as_documented(wine):
    X, y = wine
    model = SBFIML("laplacian", bandwidth=0.7, random_state=0).fit(X, y)
    D = np.sqrt(reference.sqeuclidean(X, X))
    S = np.exp(-D / (0.7 * D.mean()))
    assert_allclose(model.distributions(X), S / S.sum(axis=1, keepdims=True) @ model.components_.T)
    assert_array_equal(model.anchor_indices_, np.arange(len(X)))
    assert SBFIML(anchors="kmeans", n_anchors=20).fit(X, y).anchor_indices_ is None


def test_the_machines_gradients_are_those_of_its_kernel_ridge(rng):
    Z, codes = rng.normal(size=(40, 3)).astype(np.float32), np.arange(40) % 3
    mean, Y = np.sqrt(reference.sqeuclidean(Z, Z)).mean(), np.eye(3)[codes]

    def kernel(A):
        return np.exp(-np.linalg.norm(A[:, None] - Z.astype(float), axis=2) / mean)

    a = np.linalg.solve(kernel(Z) + feature_machine._RIDGE * np.eye(40), Y - Y.mean(axis=0))
    # A central difference passes over the peak at the row itself.
    slopes = [(kernel(Z + h) - kernel(Z - h)) @ a / 2e-5 for h in 1e-5 * np.eye(3)]
    expected = np.stack([each[np.arange(40), codes] for each in slopes], axis=1)
    found = feature_machine._gradient_weights(Z, codes, np.ones(40)) @ Z / mean
    assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("widest_mixed", [1024, 10])
def test_auto_finds_the_few_columns_that_tell(form, widest_mixed, rng, monkeypatch):
    monkeypatch.setattr(feature_machine, "_WIDEST_MIXED", widest_mixed)
    X = rng.normal(size=(1000, 12))
    y = X[:, 0] * X[:, 1] > 0
    auto, laplacian = (
        held_out_accuracy(one_nn(SBFIML(name, random_state=0)), form(X), y)
        for name in ("auto", "laplacian")
    )
    assert auto > laplacian + 0.03


def test_sbfiml_as_published_solves_the_papers_problem(raw_wine, wine):
    model = SBFIML.as_published(random_state=0).fit(*raw_wine)
    X, y = wine
    S = reference.gaussian_similarities(X, X, 0.5, X)
    Q = S / S.sum(axis=1, keepdims=True) @ model.components_.T
    triplets = reference.class_neighbors(X, y, 3, 10)
    expected = reference.triplet_loss(reference.DISTANCES["fisher"](Q, Q), *triplets, 0.01)
    assert model.components_.shape == (17, 178) and model.solver == "subgradient"
    assert_allclose(model.objective_, expected, rtol=1e-6)
    assert SBFIML.as_published(similarity="precomputed").fit(S, y).adjustments_ == {}
