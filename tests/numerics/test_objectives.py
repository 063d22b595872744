import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from fastml._core.lbfgs import Curvature
from fastml._core.local import balance_spectra
from fastml._methods.plml import stages
from fastml._numerics.optimize import objective, solvers
from fastml._numerics.optimize.objective import TripletObjective
from fastml._numerics.optimize.soft_neighbors import SoftNeighborLoss
from fastml._numerics.optimize.triplets import Loss, fixed_graph
from fastml._numerics.products import Features
from fastml._numerics.search.classes import ClassSearch
from fastml._numerics.training import TrainingSet


def check_gradient(rng, function, x):
    direction = rng.normal(size=x.shape)
    expected = reference.slope(lambda point: function(point)[0], x, direction)
    assert_allclose(np.vdot(function(x)[1], direction), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (31, 33, 2), (1025, 5, 9), (4100, 400, 3), (47, 1100, 128), (49, 1, 129)]
    + [(50, 90, 768), (7, 3, 769)]
    + [(13, 7, k) for k in (*reference.WIDTHS[:-3], 23, 24, 25, 47, 48, 49)],
)
def test_products(rng, dtype, shape):
    n, d, k = shape
    F, A, dZ = (rng.random(size).astype(dtype) for size in ((n, d), (d, k), (n, k)))
    F *= F > 0.5
    for features in (Features(F), Features(sparse.csr_array(F))):
        assert_allclose(features.embed(A), F @ A, rtol=reference.tolerance(dtype))
        assert_allclose(features.gather(dZ), F.T @ dZ, rtol=reference.tolerance(dtype))


def test_roots_squared_hinge_and_penalty(rng, simd_level):
    F, y = reference.distributions(rng, 40, 6), np.arange(40) % 2
    graph = fixed_graph(*reference.class_neighbors(F, y, 2, 9), rng.random((40, 2)))
    loss = TripletObjective(Features(F), graph, Loss("fisher", 0.1, 0.3, 0.7, squared=True))
    for k in (2, 7, 8, 9, 17):
        whole = objective.by_roots(objective.penalized(loss, F.T @ F))
        check_gradient(rng, whole, rng.uniform(0.2, 1, size=(6, k)))


@pytest.mark.parametrize("scale", [0.3, 10])
def test_nca(rng, simd_level, scale):
    for n in reference.HEIGHTS[2:]:
        X, y = rng.normal(size=(n, 4)), np.sort(rng.integers(3, size=n))
        A, classes = rng.normal(scale=scale, size=(4, 3)), ClassSearch(y, np.arange(n))
        loss = SoftNeighborLoss(Features(X), classes, allow_float32=False)
        value, gradient = loss(A)
        assert_allclose(value, reference.nca_loss(X @ A, y), rtol=1e-9, atol=1e-12)
        check_gradient(rng, loss, A)
        coarse = SoftNeighborLoss(Features(X), classes, allow_float32=True)(A)
        assert_allclose(coarse[0], value, rtol=1e-3)
        assert_allclose(coarse[1], gradient, atol=1e-2 * np.abs(gradient).max() + 1e-6)


@pytest.mark.parametrize("scale", [0.3, 12])
def test_nca_with_copies_over_all_pairs_or_the_near_ones(rng, scale):
    X, y = rng.normal(size=(900, 8)), np.sort(rng.integers(3, size=900))
    copies, A = rng.choice([1, 3], 900, p=[0.9, 0.1]), scale * np.eye(8)
    loss = SoftNeighborLoss(Features(X), ClassSearch(y, np.arange(900)), False, copies * 1.0)
    for step in (A, A + rng.normal(scale=scale / 5, size=A.shape)):
        expected = reference.nca_loss(np.repeat(X @ step, copies, 0), np.repeat(y, copies))
        assert_allclose(loss(step)[0], expected, rtol=1e-10)
        assert (loss._nearest is not None) == (scale > 1)
        check_gradient(rng, loss, step)


def test_plml_bases(rng, simd_level):
    train = TrainingSet.of(rng.normal(size=(40, 3)), np.arange(40) % 2)
    X, W = train.X, np.maximum(rng.normal(size=(40, 4)), 0)
    loss, A = (
        stages.Bases(X, train, W, 2, 5).objective(0.3, 0.6, np.float64),
        rng.normal(size=(3, 12)),
    )
    parts = np.split(A, 4, axis=1)
    D = sum(W[:, [b]] * reference.sqeuclidean(X @ part, X @ part) for b, part in enumerate(parts))
    expected = reference.triplet_loss(D, *reference.class_neighbors(X, train.codes, 2, 5), 1, 0.6)
    assert_allclose(loss(A)[0], expected + 0.3 * sum(np.sum((P @ P.T) ** 2) for P in parts))
    check_gradient(rng, loss, A)


@pytest.mark.parametrize("d", [2, 3, 8, 9, 40])
def test_glml_spectra_cancel_the_bias(rng, simd_level, d):
    axes = np.linalg.qr(rng.normal(size=(5, d, d)))[0]
    B = axes * rng.uniform(0.1, 2, (5, 1, d)) * np.resize([1, -1, 1], d) @ axes.transpose(0, 2, 1)
    M = balance_spectra(B.copy(), 2)
    assert_allclose(np.linalg.det(M), 1)
    assert_allclose(np.trace(np.linalg.solve(M, B), axis1=1, axis2=2), 0, atol=1e-9)
    assert np.linalg.eigvalsh(M).min() > 0


def test_lbfgs_finds_scipys_minimum(rng, simd_level):
    def rosenbrock(x):
        return 1 + optimize.rosen(x), optimize.rosen_der(x)

    start = rng.uniform(0, 2, 11)
    found = solvers.descend(solvers.lbfgs(rosenbrock, start), solvers.Stopping(500, 1e-14))
    oracle = optimize.minimize(rosenbrock, start, jac=True, method="L-BFGS-B", tol=1e-14)
    assert found.status == "converged"
    assert_allclose(found.point, oracle.x, atol=1e-5)
    assert len(found.history) < 2 * oracle.nit


def test_lbfgs_leaves_the_origin():
    steps = solvers.lbfgs(lambda x: (np.sum((x - 3) ** 2), 2 * (x - 3)), np.zeros(4))
    assert_allclose(solvers.descend(steps, solvers.Stopping(50, 1e-12)).point, 3)


@pytest.mark.parametrize("n_steps", [0, 2, 7])
def test_curvature_follows_its_variables_into_a_subspace(rng, n_steps):
    axes, zero = np.linalg.qr(rng.normal(size=(6, 4)))[0], np.zeros((5, 4))
    wide, narrow = Curvature(zero @ axes.T, 3), Curvature(zero, 3)
    for step in rng.normal(size=(n_steps, 5, 4)):
        pairs = zero, step, zero, step * rng.uniform(1, 9, step.shape)
        narrow.record(*pairs)
        wide.record(*(part @ axes.T for part in pairs))
    gradient = rng.normal(size=(5, 4))
    assert_allclose(wide.projected(axes).direction(gradient), narrow.direction(gradient))


def test_projected_subgradient_finds_the_projection(rng):
    v = rng.normal(size=8)
    steps = solvers.subgradient(
        lambda x: (np.sum((x - v) ** 2), 2 * (x - v)), np.full(8, 1 / 8), reference.project_simplex
    )
    found = solvers.descend(steps, solvers.Stopping(500, 1e-14))
    assert_allclose(found.point, reference.project_simplex(v), atol=1e-6)
