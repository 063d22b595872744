import cvxpy as cp
import numpy as np
import pytest
import reference
from catalogue import one_nn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from fastml import FBLMNN, LMNN, NCA, Triplets, kernels

PAPERS = {"standardize": False, "early_stopping": False}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "squared_hinge"},
        {"n_components": 2},
        {"push_weight": 0.9},
        {"max_impostors": 1},
    ],
    ids=str,
)
def test_the_objective_is_the_sum_over_all_triplets(settings, rng):
    X, y = load_breast_cancer(return_X_y=True)
    weights = rng.uniform(0.5, 2, len(y))
    model = LMNN(**settings, **PAPERS).fit(X, y, sample_weight=weights)
    assert_array_equal(model.targets_, reference.class_neighbors(X, y, 3, 0)[0])
    expected = reference.lmnn_objective(
        model.transform(X), y, model.targets_, model.push_weight, np.outer(weights, np.ones(3)),
        1 + (model.loss == "squared_hinge"),
    )  # fmt: skip
    assert_allclose(model.objective_, expected, rtol=1e-9)


def test_a_fixed_number_of_impostors(wine):
    X, y = wine
    model = LMNN(n_impostors=4).fit(X, y)
    D, triplets = model.pairwise_distances(X) ** 2, reference.class_neighbors(X, y, 3, 4)
    assert_allclose(model.objective_, reference.triplet_loss(D, *triplets, 1, 0.5, 0.5))


def test_setting_dead_outputs_aside_keeps_the_optimum(monkeypatch):
    X, y = make_classification(
        300, 110, n_informative=6, n_classes=3, n_clusters_per_class=1, class_sep=2, random_state=0
    )
    narrowed = LMNN(**PAPERS).fit(X, y)
    monkeypatch.setattr("fastml._methods.lmnn.outputs.NARROWING_FROM", 1000)
    whole = LMNN(**PAPERS).fit(X, y)
    assert narrowed.components_.shape == (110, 110)
    assert not np.allclose(narrowed.components_, whole.components_)
    assert_allclose(narrowed.objective_, whole.objective_, rtol=5e-3)
    exact = reference.lmnn_objective(narrowed.transform(X), y, narrowed.targets_)
    assert_allclose(narrowed.objective_, exact, rtol=1e-10)


@pytest.mark.parametrize("first_width", [4, 16])
def test_a_low_rank_start_reaches_the_optimum_even_if_it_is_too_narrow(first_width, monkeypatch):
    X, y = make_classification(400, 30, n_informative=20, n_clusters_per_class=4, random_state=0)
    optimum = LMNN(tol=1e-5, early_stopping=False).fit(X, y).objective_
    monkeypatch.setattr("fastml._methods.lmnn.outputs.NARROWING_FROM", 2)
    monkeypatch.setattr("fastml._methods.lmnn.outputs._FIRST_WIDTH", first_width)
    model = LMNN(tol=1e-5, early_stopping=False).fit(X, y)
    assert model.objective_ != optimum
    assert_allclose(model.objective_, optimum, rtol=5e-3)


def sdp_optimum(X, y, targets, weights, power):
    M = cp.Variable((X.shape[1],) * 2, PSD=True)
    outer = np.einsum("ija,ijb->ijab", X[:, None] - X, X[:, None] - X).reshape(len(X), len(X), -1)
    i, slot, other = np.nonzero(
        np.broadcast_to((y[:, None] != y)[:, None], (*targets.shape, len(y)))
    )
    flat = cp.vec(M, order="C")
    pull = np.einsum("ij,ijk->k", weights, np.take_along_axis(outer, targets[..., None], 1)) @ flat
    violations = cp.pos(1 + (outer[i, targets[i, slot]] - outer[i, other]) @ flat)
    push = weights[i, slot] @ (cp.square(violations) if power == 2 else violations)
    return cp.Problem(cp.Minimize((pull + push) / 2)).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("kind", [LMNN, FBLMNN])
@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_is_an_sdp_solvers(kind, loss, seed):
    X, y = make_classification(
        45, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=seed
    )
    tight, default = (
        kind(2, loss=loss, n_passes=1, **tol, **PAPERS).fit(X, y) for tol in ({"tol": 1e-9}, {})
    )
    optimum = sdp_optimum(
        X, y, tight.targets_, tight.target_weights_, 1 + (loss == "squared_hinge")
    )
    assert_allclose(tight.objective_, optimum, rtol=1e-4)
    assert_allclose(default.objective_, optimum, rtol=5e-3)


@pytest.mark.parametrize("init", ["identity", "pca", "lda", "random", np.eye(13), 1e3 * np.eye(13)])
def test_every_start_reaches_the_same_optimum(init, wine):
    found = LMNN(init=init, random_state=0).fit(*wine).objective_
    assert_allclose(found, LMNN().fit(*wine).objective_, rtol=5e-3)


@pytest.mark.parametrize("kind", [LMNN, NCA])
@pytest.mark.parametrize("init", ["auto", "identity", "pca", "lda", "random", np.eye(5, 13)])
def test_fewer_components_come_in_order_of_variance(kind, init, wine):
    model = kind(n_components=5, init=init, random_state=0).fit(*wine)
    L, covariance = model.components_, np.cov(model.transform(wine[0]).T)
    assert L.shape == (5, 13)
    assert_allclose(covariance, np.diag(np.sort(covariance.diagonal())[::-1]), atol=1e-9)
    assert_allclose(model.get_mahalanobis_matrix(), L.T @ L)


def test_standardize_folds_into_the_map(raw_wine, wine):
    found = LMNN(standardize=True).fit(*raw_wine)
    assert_array_equal(found.targets_, LMNN().fit(*wine).targets_)
    expected = reference.lmnn_objective(found.transform(raw_wine[0]), wine[1], found.targets_)
    assert_allclose(found.objective_, expected)


def test_wide_rows_reach_the_optimum_of_their_span(rng):
    X, y = make_classification(40, 6, random_state=0)
    lifted = X @ np.linalg.qr(rng.normal(size=(500, 6)))[0].T
    model = LMNN().fit(lifted, y)
    assert model.components_.shape == (40, 500)
    assert_allclose(model.objective_, LMNN().fit(X, y).objective_, rtol=5e-3)
    assert_allclose(
        model.objective_, reference.lmnn_objective(model.transform(lifted), y, model.targets_)
    )


def test_a_small_class_keeps_the_targets_that_exist(wine):
    X, y = wine[0], np.append(wine[1][:-3], [7, 7, 8])
    with pytest.warns(UserWarning, match=r"7 \(2\), 8 \(1\)"):
        model = LMNN().fit(X, y)
    assert_array_equal(model.targets_[-3:], [[176, -1, -1], [175, -1, -1], [-1, -1, -1]])
    assert_allclose(
        model.objective_, reference.lmnn_objective(model.transform(X), y, model.targets_)
    )


def test_a_second_pass_picks_targets_under_the_first_metric(raw_wine):
    X, y = raw_wine
    expected = reference.class_neighbors(LMNN().fit_transform(X, y), y, 3, 0)[0]
    assert_array_equal(LMNN(n_passes=2).fit(X, y).targets_, expected)


def test_fb_lmnn_exposes_its_weights(wine):
    X, y = wine
    model = FBLMNN(n_passes=1, max_weight=3).fit(X, y)
    ratios = kernels.feasibility_weights(X, *reference.class_neighbors(X, y, 5, 5), max_weight=3)
    assert_allclose(model.target_weights_, ratios / ratios.mean())


def test_fb_lmnn_falls_back_when_nothing_is_feasible():
    with pytest.warns(UserWarning, match="infeasible"):
        model = FBLMNN(1, n_passes=1).fit(np.arange(10.0)[:, None], np.arange(10) % 2)
    assert_array_equal(model.target_weights_, 1)


@pytest.mark.parametrize("seed", range(3))
def test_fb_lmnn_solves_the_stripes_and_lmnn_does_not(seed):
    X, y = reference.stripes(np.random.default_rng(seed))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(one_nn(FBLMNN()), X, y, cv=folds).mean() >= 0.95
    assert cross_val_score(one_nn(LMNN(5, n_passes=5, **PAPERS)), X, y, cv=folds).mean() <= 0.7


def test_nca_does_as_well_as_scikit_learns(wine):
    X, y = wine[0][:, :5], wine[1]
    model = NCA(early_stopping=False).fit(X, y)
    assert_allclose(model.objective_, reference.nca_loss(model.transform(X), y), rtol=1e-8)
    theirs = reference.nca_loss(NeighborhoodComponentsAnalysis().fit_transform(X, y), y)
    assert model.objective_ < theirs + 0.02 * len(y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 14}, "13 features"),
        ({"init": np.eye(3)}, "init must have shape"),
        ({"init": np.eye(13), "n_components": 2}, "init must have shape"),
        ({"init": np.zeros((2, 13))}, "same point"),
    ],
)
def test_mistakes_are_named(settings, message, wine):
    with pytest.raises(ValueError, match=message):
        LMNN(**settings).fit(*wine)


@pytest.mark.parametrize("kind", [LMNN, FBLMNN, NCA])
def test_the_useful_column_may_have_small_units(kind, rng):
    X, y = rng.normal(size=(300, 5)), np.arange(300) % 2
    X[:, 0] = (0.2 * X[:, 0] + 2 * y) * 1e-4
    assert one_nn(kind()).fit(X[:200], y[:200]).score(X[200:], y[200:]) == 1


@pytest.mark.parametrize("wild", [1e2, 1e4, 999_999])
def test_one_wild_row_does_not_stop_lmnn_short(wild, wine):
    X, y = wine
    # A map that is blind to the wild row's direction bounds the optimum from above.
    blind = LMNN().fit(X - X.mean(axis=1, keepdims=True), y).components_ @ (np.eye(13) - 1 / 13)
    X[0] = wild
    model = LMNN().fit(X, y)
    assert model.objective_ < reference.lmnn_objective(X @ blind.T, y, model.targets_)
    assert_allclose(model.objective_, LMNN(init=blind, tol=1e-7).fit(X, y).objective_, rtol=0.02)


@pytest.mark.parametrize("kind", [LMNN, NCA])
def test_one_huge_column_among_wide_rows(kind, wine, rng):
    X, y = np.hstack([wine[0], rng.normal(size=(178, 200)) * ([0.1] * 199 + [1e7])]), wine[1]
    assert np.linalg.matrix_rank(kind().fit(X, y).transform(X)) > 5
    assert one_nn(kind(standardize=True)).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.6


@pytest.mark.filterwarnings("ignore:Some classes")
def test_a_warm_start_is_not_trapped_by_what_the_earlier_rows_lacked(wine):
    X, y = wine
    for earlier in ((X * (np.arange(13) < 5), y), (X[::20], y[::20])):
        model = LMNN(warm_start=True).fit(*earlier).fit(X, y)
        assert_allclose(model.objective_, LMNN().fit(X, y).objective_, rtol=5e-3)


def test_an_oversampled_class_does_not_target_its_own_copies(wine):
    rows = np.append(np.arange(178), np.tile(np.arange(40), 3))
    X, y = wine[0][rows], wine[1][rows]
    targets = LMNN().fit(X, y).targets_
    assert np.all(rows[targets] != rows[:, None])


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_listed_triplets_give_the_problem_of_their_labels(loss, iris):
    X, y = iris
    targets, impostors = reference.class_neighbors(X, y, 3, 4)
    listed = [(i, j, k) for i in range(len(y)) for j in targets[i] for k in impostors[i]]
    by_triplets = LMNN(loss=loss, tol=1e-8, early_stopping=False).fit(X, Triplets(listed))
    by_labels = LMNN(loss=loss, n_impostors=4, tol=1e-8).fit(X, y)
    assert_allclose(by_triplets.objective_, by_labels.objective_, rtol=1e-3)
    with pytest.raises(TypeError, match="class labels, not from Triplets"):
        FBLMNN().fit(X, Triplets(listed))


def test_ncas_objective_counts_every_copy(rng):
    X = rng.integers(3, size=(600, 3)).astype(float)
    y = (X.sum(axis=1) > 3) ^ (rng.random(600) < 0.1)
    model = NCA(early_stopping=False).fit(X, y)
    assert_allclose(model.objective_, reference.nca_loss(model.transform(X), y), rtol=1e-8)
    assert model.objective_ < 0.25 * 600


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("width", "is_lda"), [(2, True), (3, False)])
def test_nca_starts_from_lda_for_fewer_features_than_classes(width, is_lda, wine):
    default, lda = (
        NCA(init=init, max_iter=1).fit(wine[0][:, :width], wine[1]).components_
        for init in ("auto", "lda")
    )
    assert np.allclose(default, lda) == is_lda


def test_fblmnn_as_published_solves_the_papers_problem(rng):
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 4)) + np.eye(3, 4)[y]
    model = FBLMNN.as_published(n_passes=1).fit(X, y)
    D = model.pairwise_distances(X) ** 2
    nearest, total, weights = np.argsort(reference.sqeuclidean(X, X), axis=1)[:, 1:6], 0.0, []
    for i, near in enumerate(nearest):
        targets, impostors = near[y[near] == y[i]], near[y[near] != y[i]]
        assert_array_equal(model.targets_[i, : len(targets)], targets)
        for j in targets:
            a, others = X[i] - X[j], X[i] - X[impostors]
            spectra = [np.linalg.eigvalsh(np.outer(a, a) - np.outer(b, b)) for b in others]
            weights.append(min((-each[0] / each[-1] for each in spectra), default=1))
            total += (
                weights[-1] * (D[i, j] + np.maximum(1 + D[i, j] - D[i, impostors], 0).sum()) / 2
            )
    assert_allclose(model.objective_, total / np.mean(weights), rtol=1e-6)


@pytest.mark.parametrize("weights", [[2, 2, 2, 2, 2], [3, 0, 1, 2, 1]])
def test_a_triplets_weight_counts_as_so_many_copies(weights, iris):
    listed = np.array([[0, 1, 60], [0, 1, 120], [130, 131, 75], [5, 6, 100], [80, 90, 140]])
    start = LMNN(early_stopping=False, standardize=False, init=np.eye(4), max_iter=0)
    weighted = start.fit(iris[0], Triplets(listed, weights)).objective_
    copied = start.fit(iris[0], Triplets(listed.repeat(weights, axis=0))).objective_
    assert weighted == pytest.approx(copied)
