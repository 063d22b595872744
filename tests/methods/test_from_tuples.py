"""ITML, MMC, SDML, LSML and SCML, against their papers' programs in cvxpy."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from catalogue import held_out_accuracy, one_nn, peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.spatial.distance import pdist
from sklearn.base import clone

from fastml import ITML, LSML, MMC, RCA, SCML, SDML, Pairs, Quadruplets, Triplets
from fastml._core import edges as kernels
from fastml._methods.itml import slack_loss
from fastml._methods.lsml import residual_loss
from fastml._methods.mlkr import RegressionLoss
from fastml._methods.mmc import SpreadRatio
from fastml._methods.scml.loss import CompositionLoss
from fastml._numerics.optimize.edges import Edges, near_identity
from fastml._numerics.products import Features
from fastml._tasks.tuples import draw_pairs, draw_quadruplets

_seed = np.random.RandomState(0)
CODES = np.arange(45) % 3
X = (_seed.normal(size=(45, 4)) + _seed.normal(size=(3, 4))[CODES]) * [1, 3, 0.5, 2] + 5
_drawn = draw_pairs(CODES, 30, _seed)
PAIRS = Pairs(_drawn.indices, _drawn.similar, _seed.uniform(0.2, 2, 60))
QUADRUPLETS = Quadruplets(draw_quadruplets(CODES, 40, _seed).indices, _seed.uniform(0.2, 2, 40))
PRIOR = np.array([[2, 0.5, 0, 0], [0.5, 1, 0, 0], [0, 0, 3, -1], [0, 0, -1, 1]])
TIGHT = {"standardize": False, "early_stopping": False, "tol": 1e-10, "max_iter": 5000}
from_pairs = pytest.mark.parametrize(
    "learner", [ITML(), MMC(), MMC(diagonal=True), SDML(), LSML(), SCML(), RCA()], ids=repr
)


def gaps(ends):
    return X[ends[:, 0]] - X[ends[:, 1]]


def squared(M, ends):
    return cp.sum(cp.multiply(gaps(ends) @ M, gaps(ends)), axis=1)


def divergence(M, prior):
    return cp.trace(M @ np.linalg.inv(prior)) - cp.log_det(M) + np.linalg.slogdet(prior)[1] - 4


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


def seeded(learner):
    takes_seed = "random_state" in learner.get_params()
    return clone(learner).set_params(**{"random_state": 0} if takes_seed else {})


@pytest.mark.parametrize(("prior", "gamma"), [(np.eye(4), 1.0), (PRIOR, 0.1), (PRIOR, 1e3)])
def test_itml_reaches_the_optimum_with_explicit_slack(prior, gamma):
    M, slack = cp.Variable((4, 4), PSD=True), cp.Variable(60)
    ratio = slack / np.where(PAIRS.similar, 1.5**2, 8**2)
    optimum = least(
        divergence(M, prior) + gamma * PAIRS.weights @ (ratio - cp.log(ratio) - 1),
        cp.multiply(np.where(PAIRS.similar, 1, -1), squared(M, PAIRS.indices) - slack) <= 0,
    )
    model = ITML(gamma=gamma, bounds=(1.5, 8), prior=prior, **TIGHT).fit(X, PAIRS)
    assert_allclose(model.objective_, optimum, rtol=1e-6)
    assert_allclose(model.get_mahalanobis_matrix(), M.value, atol=1e-3)


def test_itmls_bounds_are_percentiles_under_the_prior():
    distances = pdist(X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    bounds = ITML(prior="covariance", random_state=0).fit(X, CODES).bounds_
    assert_allclose(bounds**2, np.percentile(distances**2, [5, 95]))


@pytest.mark.parametrize("diagonal", [False, True])
def test_mmc_reaches_the_optimum(diagonal):
    M = cp.diag(cp.Variable(4, nonneg=True)) if diagonal else cp.Variable((4, 4), PSD=True)
    near, far = (
        (PAIRS.weights[kind] / PAIRS.weights[kind].sum(), PAIRS.indices[kind])
        for kind in (PAIRS.similar, ~PAIRS.similar)
    )
    optimum = least(near[0] @ squared(M, near[1]), far[0] @ cp.sqrt(squared(M, far[1])) >= 1)
    model = MMC(diagonal=diagonal, **TIGHT).fit(X, PAIRS)
    plain = far[0] @ np.linalg.norm(gaps(far[1]), axis=1)
    assert_allclose(model.objective_, optimum, rtol=1e-6)
    assert_allclose(model.get_mahalanobis_matrix() / plain**2, M.value, atol=2e-4)


@pytest.mark.usefixtures("simd_level")
@pytest.mark.parametrize(
    ("prior", "balance", "sparsity"),
    [(np.eye(4), 2e-4, 0.03), (PRIOR, 3e-4, 0.0), (PRIOR, 5e-4, 0.1)],
)
def test_sdml_reaches_the_optimum(prior, balance, sparsity):
    M, signs = cp.Variable((4, 4), PSD=True), np.where(PAIRS.similar, 1, -1)
    optimum = least(
        cp.trace(M @ np.linalg.inv(prior))
        - cp.log_det(M)
        + balance * (signs * PAIRS.weights) @ squared(M, PAIRS.indices)
        + sparsity * cp.sum(cp.abs(cp.multiply(M, 1 - np.eye(4))))
    )
    model = SDML(balance=balance, sparsity=sparsity, prior=prior, **TIGHT).fit(X, PAIRS)
    found = model.get_mahalanobis_matrix()
    assert_allclose(model.objective_, optimum, rtol=1e-6)
    assert_allclose(found, M.value, atol=1e-3 * found.max())
    assert_array_equal(abs(found) < 1e-12, abs(M.value) < 1e-5)


def test_sdml_is_bounded_only_while_the_penalty_outweighs_the_pairs():
    """Here inv(prior) + balance K is [[1, -1.5], [-1.5, 1]], which is indefinite."""
    rows, pairs = [[0, 0], [1, -1], [1, 1]], Pairs([[0, 1], [0, 2]], [True, False])
    M = SDML(balance=0.75, sparsity=0.6, **TIGHT).fit(rows, pairs).get_mahalanobis_matrix()
    assert_allclose(M, np.linalg.inv([[1, -0.9], [-0.9, 1]]), rtol=1e-4)
    for learner, data in (
        (SDML(balance=0.75, sparsity=0.4), (rows, pairs)),
        (SDML(balance=1), (X, PAIRS)),
    ):
        with pytest.raises(ValueError, match="no least value"):
            learner.fit(*data)


@pytest.mark.parametrize("prior", [np.eye(4), PRIOR])
def test_lsml_reaches_the_optimum(prior):
    # [a - b]+^2 is the least of (a - c)^2 = a^2 + c^2 - 2 a c over c <= b.
    M, cap = cp.Variable((4, 4), PSD=True), cp.Variable(40, nonneg=True)
    near, far = (squared(M, ends) for ends in np.hsplit(QUADRUPLETS.indices, 2))
    residuals = cp.hstack(
        [near[i] + cap[i] - 2 * cp.geo_mean(cp.hstack([near[i], cap[i]])) for i in range(40)]
    )
    M.value = prior
    unit = np.average((near.value + far.value) / 2, weights=QUADRUPLETS.weights)
    optimum = least(divergence(M, prior) + 10 / unit * QUADRUPLETS.weights @ residuals, cap <= far)
    model = LSML(prior=prior, **TIGHT).fit(X, QUADRUPLETS)
    assert_allclose(model.objective_, optimum, rtol=1e-5)
    assert_allclose(model.get_mahalanobis_matrix(), M.value, atol=2e-3)


def test_scml_reaches_the_optimum_with_few_bases(rng):
    bases, weights = rng.normal(size=(30, 4)), cp.Variable(30, nonneg=True)
    near, far = map(gaps, np.hsplit(QUADRUPLETS.indices, 2))
    shares = QUADRUPLETS.weights / QUADRUPLETS.weights.sum()
    unit = np.sqrt(shares @ (near**2 + far**2).sum(axis=1) / 2)
    scaled = bases / np.linalg.norm(bases, axis=1, keepdims=True) / unit
    margins = ((near @ scaled.T) ** 2 - (far @ scaled.T) ** 2) @ weights
    optimum = least(shares @ cp.pos(1 + margins) + 0.003 * cp.sum(weights))
    model = SCML(bases=bases, beta=0.003, **TIGHT).fit(X, QUADRUPLETS)
    assert_allclose(model.objective_, optimum, rtol=1e-5)
    assert len(model.weights_) <= 10
    M = model.bases_.T * model.weights_ @ model.bases_
    assert_allclose(model.get_mahalanobis_matrix(), M, atol=1e-9)


def _objectives():
    rows, fours = X - X.mean(axis=0), QUADRUPLETS.indices.reshape(-1, 2)
    slack = slack_loss(np.where(PAIRS.similar, 20, 60), PAIRS.similar, PAIRS.weights)
    return {
        "ITML": (near_identity(Edges(rows, PAIRS.indices).objective(slack)), (4, 4)),
        "LSML": (Edges(rows, fours).objective(residual_loss(QUADRUPLETS.weights)), (4, 4)),
        "MMC": (SpreadRatio(rows, PAIRS), (4, 4)),
        "SCML": (partial(CompositionLoss(rows, QUADRUPLETS, rows[:9], 0.1), blur=0.5), (9,)),
        "MLKR": (RegressionLoss(Features(rows / 4), X[:, 0], 1.0 + CODES, 30), (4, 2)),
    }


@pytest.mark.usefixtures("simd_level")
@pytest.mark.parametrize("name", ["ITML", "LSML", "MMC", "SCML", "MLKR"])
def test_gradients_match_finite_differences(name, rng):
    objective, shape = _objectives()[name]
    point = rng.normal(size=shape)
    steps = 1e-6 * np.eye(point.size).reshape(-1, *shape)
    slopes = [(objective(point + step)[0] - objective(point - step)[0]) / 2e-6 for step in steps]
    assert_allclose(objective(point)[1].ravel(), slopes, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("width", [1, 7, 33])
def test_the_edge_kernels(dtype, width, rng):
    Z, ends = rng.normal(size=(50, width)).astype(dtype), rng.integers(45, size=(9000, 2))
    graph, weights = kernels.EdgeGraph(ends, 50), rng.normal(size=9000) * rng.integers(2, size=9000)
    incidence = np.eye(50)[ends[:, 0]] - np.eye(50)[ends[:, 1]]
    assert_allclose(graph.squared_lengths(Z, 2), ((incidence @ Z) ** 2).sum(axis=1), rtol=1e-5)
    assert_allclose(graph.forces(Z, weights, 2), incidence.T * weights @ incidence @ Z, atol=1e-3)
    assert_array_equal(graph.forces(Z, weights, 1), graph.forces(Z, weights, 3))
    with pytest.raises(ValueError, match="leaves"):
        kernels.EdgeGraph(ends, 44)


def test_the_edge_kernels_on_rows_that_outgrow_the_cache(rng):
    Z, ends = rng.normal(size=(3000, 200)), rng.integers(3000, size=(500, 2))
    graph, weights, expected = kernels.EdgeGraph(ends, 3000), rng.normal(size=500), np.zeros_like(Z)
    differences = Z[ends[:, 0]] - Z[ends[:, 1]]
    np.add.at(expected, ends.T, [weights[:, None] * differences * sign for sign in (1, -1)])
    assert_allclose(graph.squared_lengths(Z, 2), (differences**2).sum(axis=1))
    assert_allclose(graph.forces(Z, weights, 2), expected, atol=1e-12)


@pytest.mark.parametrize("kind", [ITML, MMC, SDML])
def test_a_weight_counts_copies(kind):
    counts = np.arange(60) % 3
    weighted = Pairs(PAIRS.indices, PAIRS.similar, counts)
    listed = Pairs(PAIRS.indices.repeat(counts, axis=0), PAIRS.similar.repeat(counts))
    first, second = (kind(**TIGHT).fit(X, y).get_mahalanobis_matrix() for y in (weighted, listed))
    assert_allclose(first, second, atol=1e-4)


def test_the_prior_stands_where_few_pairs_do_not_reach():
    pairs = Pairs([[0, 1], [0, 2]], [True, False])
    M, unseen = (
        ITML(standardize=False).fit(X, pairs).get_mahalanobis_matrix(),
        null_space(gaps(pairs.indices)),
    )
    assert_allclose(M @ unseen, unseen, atol=1e-3)


@pytest.mark.parametrize("kind", [LSML, SCML])
def test_a_triplet_is_a_quadruplet(kind):
    rows = QUADRUPLETS.indices
    forms = Triplets(rows[:, [0, 1, 3]]), Quadruplets(rows[:, [0, 1, 0, 3]])
    assert_array_equal(*(kind(random_state=0).fit(X, y).components_ for y in forms))


@from_pairs
def test_pairs_teach_which_column_matters(learner, rng):
    codes = np.arange(300) % 30
    rows = rng.normal(size=(300, 3)) * [0.1, 1, 1] + np.outer(rng.normal(size=30)[codes], [1, 0, 0])
    model = seeded(learner).fit(rows, draw_pairs(codes, 300, np.random.RandomState(0)))
    M = model.get_mahalanobis_matrix()
    assert M[0, 0] > 1.5 * max(M[1, 1], M[2, 2])


@from_pairs
@pytest.mark.parametrize("fault", ["constant", "collinear", "wide", "twins", "clash", "all equal"])
def test_degenerate_pairs_give_a_finite_metric(learner, fault, rng):
    rows, ends, similar = X.copy(), PAIRS.indices, PAIRS.similar
    if fault == "constant":
        rows[:, 1] = 0.1
    elif fault == "collinear":
        rows[:, 1] = rows[:, 0] - 2 * rows[:, 2]
    elif fault == "wide":
        rows = rng.normal(size=(45, 60))
    elif fault == "twins":
        rows[1] = rows[0]
        ends, similar = np.vstack([ends, [[0, 1], [0, 1], [2, 2]]]), np.append(similar, [1, 0, 0])
    elif fault == "clash":
        ends, similar = np.vstack([ends, ends]), np.append(similar, ~similar)
    else:
        rows[:] = 3
    model = seeded(learner).fit(rows, Pairs(ends, similar))
    assert model.components_.dtype == np.float64
    assert np.isfinite(model.components_).all()
    assert np.isfinite(getattr(model, "objective_", 0))
    assert fault in ("all equal", "clash") or model.components_.any()


@pytest.mark.parametrize(
    ("learner", "y", "message"),
    [
        (MMC(), PAIRS.subset(PAIRS.similar), "both"),
        (LSML(), PAIRS.subset(PAIRS.similar), "some must not"),
        (RCA(), PAIRS.subset(~PAIRS.similar), "no chunk"),
        (ITML(), QUADRUPLETS, "not from Quadruplets"),
        (ITML(), Pairs([[0, 45]], [True]), "X has 45 rows"),
        (ITML(bounds=(1, 2, 3)), PAIRS, "two positive distances"),
        (ITML(prior=np.eye(3)), PAIRS, r"shape \(4, 4\)"),
        (ITML(prior=np.tri(4)), PAIRS, "symmetric"),
        (ITML(prior=PRIOR - np.eye(4)), PAIRS, "semi-definite"),
        (SDML(prior=np.ones((4, 4))), PAIRS, "invertible"),
        (SCML(bases=np.eye(3)), PAIRS, r"shape \(n_bases, 4\)"),
    ],
)
def test_what_cannot_teach_is_named(learner, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learner.fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [ITML, MMC, SDML, LSML, SCML])
def test_rows_are_not_copied_into_pairs(kind, rng):
    rows = rng.normal(size=(500, 100))
    pairs = Pairs(rng.integers(500, size=(100_000, 2)), np.arange(100_000) % 2)
    model = kind(max_iter=1, **{"bases": 25} if kind is SCML else {})
    assert peak_megabytes(lambda: model.fit(rows, pairs)) < 25  # the differences would take 80


def test_mmc_does_not_collapse_by_default(rng):
    codes = np.arange(480) // 24
    rows = rng.normal(size=(20, 15))[codes] + 0.45 * rng.normal(size=(480, 15))
    collapsed = held_out_accuracy(one_nn(MMC(early_stopping=False, random_state=0)), rows, codes)
    cured = held_out_accuracy(one_nn(MMC(random_state=0)), rows, codes)
    assert collapsed < 0.9 < 0.98 < cured
