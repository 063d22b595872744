"""Covariance, RCA, LFDA and MLKR, against dense references."""

import numpy as np
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist

from fastml import LFDA, LMNN, MLKR, RCA, Covariance, Pairs
from fastml._methods import mlkr


def within(X, y):
    residuals = np.vstack([X[y == c] - X[y == c].mean(axis=0) for c in np.unique(y)])
    return residuals.T @ residuals


def shrunk(covariance, share):
    return (1 - share) * covariance + share * covariance.diagonal().mean() * np.eye(len(covariance))


@pytest.mark.parametrize("form", ["full", "collinear", "wide"])
def test_covariance_is_the_pseudo_inverse(form, iris, rng):
    X = {"full": iris[0], "collinear": iris[0] @ rng.normal(size=(4, 6)), "wide": iris[0].T}[form]
    expected = np.linalg.pinv(np.cov(X.T), 1e-10)
    assert_allclose(Covariance().fit(X).get_mahalanobis_matrix(), expected, atol=1e-8)


def test_a_computed_constant_is_a_constant(iris):
    X, y = iris
    steps = np.diff(np.arange(len(X) + 1) * 0.1)  # 0.1, give or take 1e-15
    learner = LMNN(standardize=True).fit(np.c_[X, steps], y)
    exact, rounded = (np.c_[X, each] for each in (steps, steps.astype(np.float32)))
    assert_allclose(learner.transform(rounded), learner.transform(exact), atol=1e-6)


def test_a_column_of_small_numbers_is_not_rounding(iris):
    X = iris[0]
    tiny = X * [1e-9, 1, 1, 1e6]
    assert_allclose(*(Covariance().fit(Z).pairwise_distances(Z) for Z in (X, tiny)), atol=1e-7)


def test_covariance_keeps_the_principal_axes(iris):
    axes = np.linalg.svd(iris[0] - iris[0].mean(axis=0))[2][:2]
    L = Covariance(2).fit(iris[0]).components_
    assert_allclose(abs(L) / np.linalg.norm(L, axis=1, keepdims=True), abs(axes), atol=1e-9)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_rca_whitens_the_shrunk_chunks(share, iris):
    X, y = iris
    covariance = shrunk(within(X, y) / len(X), share)
    model = RCA(shrinkage=share).fit(X, y)
    assert_allclose(model.get_mahalanobis_matrix(), np.linalg.inv(covariance), atol=1e-9)
    fisher = linalg.eigh(np.cov(X.T), covariance)[1][:, :1:-1].T
    assert_allclose(abs(RCA(2, shrinkage=share).fit(X, y).components_), abs(fisher), atol=1e-8)


def test_chains_of_matches_are_chunks(iris):
    X, y = iris
    chain = np.column_stack([np.arange(149), np.arange(1, 150)])
    pairs = Pairs(chain, y[:-1] == y[1:])
    assert_allclose(RCA().fit(X, pairs).components_, RCA().fit(X, y).components_)


def test_the_chosen_shrinkage_is_the_likeliest(rng, monkeypatch):
    monkeypatch.setattr(RCA, "_is_guarded", lambda self, problem: False)
    y = np.arange(24) % 4
    X = rng.normal(size=(24, 10)) * np.geomspace(1, 8, 10) + y[:, None]

    def likelihood(share):
        total = 0
        for row in range(24):
            rest, labels = np.delete(X, row, axis=0), np.delete(y, row)
            gap = (X[row] - rest[labels == y[row]].mean(axis=0)) * np.sqrt(5 / 6)
            ridge = share * within(X, y).diagonal().mean() / 19 * np.eye(10)
            covariance = (1 - share) * within(rest, labels) / 19 + ridge
            total += stats.multivariate_normal(cov=covariance).logpdf(gap)
        return total

    chosen = RCA(standardize=False).fit(X, y).shrinkage_
    assert likelihood(chosen) > max(likelihood(chosen * 10 ** (step / 3)) for step in (-1, 1))


@pytest.mark.usefixtures("simd_level")
@pytest.mark.parametrize("embedding", ["weighted", "plain", "orthonormalized"])
def test_lfda_matches_the_papers_weight_matrices(embedding, rng):
    y = rng.permutation(np.repeat([0, 1, 2, 3], [230, 110, 55, 5]))
    X, n = rng.normal(size=(400, 5)) + rng.normal(size=(4, 5))[y], 400
    D, same, sizes = cdist(X, X), y[:, None] == y, np.bincount(y)[y]
    widths = np.sort(np.where(same, D, np.inf))[np.arange(n), np.minimum(7, sizes - 1)]
    affinity = np.exp(-(D**2) / np.outer(widths, widths))
    between, inside = (
        X.T @ (np.diag(W.sum(axis=1)) - W) @ X / n
        for W in (np.where(same, affinity * (1 / n - 1 / sizes), 1 / n), same * affinity / sizes)
    )
    ratios, axes = (part[..., :1:-1] for part in linalg.eigh(between, inside))
    expected = {"weighted": axes * np.sqrt(ratios), "plain": axes}.get(embedding)
    expected = np.linalg.qr(axes)[0] if expected is None else expected
    with pytest.warns(UserWarning, match=r"3 \(5\)"):
        model = LFDA(3, embedding=embedding, shrinkage=0).fit(X, y)
    assert_allclose(model.get_mahalanobis_matrix(), expected @ expected.T, atol=1e-8)


@pytest.mark.parametrize(("copies", "max_queries"), [(1, None), (3, None), (1, 50)])
def test_mlkr_reports_the_leave_one_out_error(copies, max_queries, rng):
    X = np.tile(rng.normal(size=(80, 3)), (copies, 1))
    y = 100 * np.sin(2 * X[:, 0]) + np.tile(rng.normal(size=80), copies)
    model = MLKR(2, max_queries=max_queries, tol=0.1, random_state=0).fit(X, y)
    exponents = np.where(np.eye(len(X)), -np.inf, -(model.pairwise_distances(X) ** 2))
    errors = special.softmax(exponents, axis=1) @ y - y
    assert_allclose(model.objective_, errors @ errors, rtol=1e-6, atol=1e-9)
    assert model.objective_ < 0.05 * len(y) * y.var()
    assert model.objective_error_ == 0


def test_mlkr_estimates_the_error_of_too_many_rows(rng, monkeypatch):
    X = rng.normal(size=(1000, 2))
    y, learner = X[:, 0] + rng.normal(size=1000), MLKR(max_queries=100, random_state=0)
    exact = learner.fit(X, y).objective_
    monkeypatch.setattr(mlkr, "MOST_SUMMED", 999)
    monkeypatch.setattr(mlkr, "_USUAL_QUERIES", 300)
    error = learner.fit(X, y).objective_error_
    assert 0 < abs(learner.objective_ - exact) < 3 * error < exact / 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", [LFDA(), MLKR(max_iter=1)], ids=repr)
def test_no_square_array_of_the_rows(learner, rng):
    X, y = rng.normal(size=(6000, 4)), np.arange(6000) % 2
    assert peak_megabytes(lambda: learner.fit(X, y)) < 25  # one class's square would take 72
