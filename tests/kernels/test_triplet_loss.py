import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import distributions

from fastml.kernels import triplet_loss_grad

pytestmark = pytest.mark.parametrize("distance", reference.DISTANCES)


def problem(rng, n, k, n_impostors=11, dtype=np.float64, n_targets=3):
    """Random triplets, with padding anywhere and no row its own neighbour."""
    X, L = distributions(rng, n, 6, dtype), distributions(rng, 6, k, dtype).T
    steps = rng.integers(1, max(n, 2), (n, n_targets + n_impostors))
    listed = (np.arange(n)[:, None] + steps) % max(n, 1)
    listed[rng.random(listed.shape) < 0.15] = -1
    return L, X, listed[:, :n_targets], listed[:, n_targets:]


def slow_loss(L, X, targets, impostors, distance):
    Z = X.astype(float) @ L.astype(float).T
    return reference.triplet_loss(
        reference.DISTANCES[distance](Z, Z), targets, impostors, 0.01, 0.7
    )


def test_loss_and_gradient_at_every_edge_of_a_vector_or_block(rng, dtype, distance):
    shapes = [(n, 5, 11, 3) for n in reference.HEIGHTS[:-1]]
    shapes += [(20, k, 11, 3) for k in (*reference.WIDTHS, 23, 30, 50)]
    shapes += [(20, 5, count, 3) for count in (0, 1, 8, 9, 63, 65, 300)]
    shapes += [(20, 5, 11, count) for count in (0, 1, 2, 4, 7)]
    for n, k, n_impostors, n_targets in shapes:
        L, *rest = problem(rng, n, k, n_impostors, dtype, n_targets)
        loss, gradient = triplet_loss_grad(
            L, *rest, distance=distance, margin=0.01, pull_weight=0.7
        )
        assert gradient.dtype == dtype
        assert_allclose(
            loss,
            slow_loss(L, *rest, distance),
            rtol=1e-4 if dtype == np.float32 else 1e-10,
            atol=1e-3 * (dtype == np.float32),
        )
        if k > 1:  # with one bin every point coincides, where there is no derivative
            direction = L * rng.normal(size=L.shape)
            expected = reference.slope(lambda M: slow_loss(M, *rest, distance), L, direction)  # noqa: B023
            scale = np.abs(gradient * direction).sum()
            assert abs(np.vdot(gradient, direction) - expected) <= 1e-3 * scale + 1e-7


def test_singular_points_give_a_finite_gradient(dtype, distance):
    X = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]], dtype)
    targets, impostors = np.array([[1], [0], [3], [2]]), np.array([[2], [3], [0], [3]])
    L = np.eye(3, dtype=dtype)
    loss, gradient = triplet_loss_grad(
        L, X, targets, impostors, distance=distance, margin=0.01, pull_weight=0.7
    )
    assert_allclose(loss, slow_loss(L, X, targets, impostors, distance), rtol=1e-5)
    assert np.isfinite(gradient).all()


def test_threads_do_not_change_the_result(rng, distance):
    arguments = problem(rng, 5000, 20, dtype=np.float32)
    one, three = (
        triplet_loss_grad(*arguments, distance=distance, margin=0.01, n_threads=n) for n in (1, 3)
    )
    assert one[0] == three[0]
    assert_array_equal(one[1], three[1])
