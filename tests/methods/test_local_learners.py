import cvxpy as cp
import numpy as np
import pytest
import reference
from catalogue import one_nn
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from fastml import GLML, PLML
from fastml._methods.plml import stages


def hessian(density, x, step=1e-4):
    steps = step * np.eye(len(x))
    corners = [
        [
            density(x + a + b) - density(x + a - b) - density(x - a + b) + density(x - a - b)
            for b in steps
        ]
        for a in steps
    ]
    return np.array(corners) / (2 * step) ** 2


def test_glml_from_numerical_hessians(iris):
    X, y = iris
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    covariances = [0.8 * np.cov(X[y == c].T, bias=True) + 0.2 * np.eye(4) for c in range(3)]
    densities = [multivariate_normal(X[y == c].mean(axis=0), covariances[c]).pdf for c in range(3)]
    model = GLML(shrinkage=0.2, ridge=0.5).fit(X, y)
    for x, found in zip(X[::13], model.metric_tensor(X[::13]), strict=True):
        p = np.array([density(x) for density in densities])
        factors = [np.sum(np.delete(p, c) * (np.delete(p, c) - p[c])) for c in range(3)]
        values, vectors = np.linalg.eigh(
            sum(f * hessian(d, x) for f, d in zip(factors, densities, strict=True))
        )
        values = np.abs(values) * np.where(values > 0, np.sum(values > 0), np.sum(values < 0))
        expected = vectors * (values / np.prod(values) ** 0.25 + 0.5) @ vectors.T
        assert_allclose(4 * found, expected, rtol=2e-3, atol=2e-3)  # the total variance is 4


def test_plml_weights_match_a_qp_solver(rng):
    X, anchors = rng.normal(size=(30, 3)), rng.normal(size=(4, 3))
    laplacian, G = stages.laplacian(X).toarray(), reference.sqeuclidean(X, anchors)
    W = cp.Variable((30, 4), nonneg=True)
    smooth = sum(cp.quad_form(W[:, b], cp.psd_wrap(laplacian)) for b in range(4))
    cost = cp.sum_squares(X - W @ anchors) + 0.5 * cp.sum(cp.multiply(W, G)) + 10 * smooth
    cp.Problem(cp.Minimize(cost), [cp.sum(W, axis=1) == 1]).solve(solver=cp.CLARABEL)
    assert_allclose(stages.anchor_weights(X, anchors, 0.5, 10), W.value, atol=2e-3)


def test_plml_reports_its_objective_and_lends_a_query_the_nearest_rows_metric(wine):
    X, y = wine
    model = PLML(random_state=0).fit(X, y)
    D, M = model.pairwise_distances(X), model.components_.transpose(0, 2, 1) @ model.components_
    loss = reference.triplet_loss(D**2, *reference.class_neighbors(X, y, 3, 10), 1)
    assert_allclose(model.objective_, loss + model.alpha * np.sum(M**2))
    assert np.abs(D - D.T).max() > 0.01
    assert_allclose(model.metric_tensor(X + 0.01), model.metric_tensor(X))


@pytest.mark.parametrize("n_noise", [20, 200])
def test_glml_copes_with_more_features_than_a_class_has_rows(n_noise, wine, rng):
    X, y = np.hstack([wine[0], rng.normal(size=(178, n_noise))]), wine[1]
    assert one_nn(GLML()).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.7
