import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastml.kernels import project_simplex


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_matches_the_sort_and_is_feasible_and_idempotent(rng, dtype, scale):
    for width in reference.WIDTHS:
        V = rng.normal(scale=scale, size=(9, width)).astype(dtype)
        P, close = project_simplex(V), reference.tolerance(dtype)
        assert P.dtype == dtype
        assert P.min() >= 0
        assert_allclose(P.sum(axis=1), 1, atol=close)
        assert_allclose(P, [reference.project_simplex(v) for v in V], atol=close)
        assert_allclose(project_simplex(P), P, atol=close)


def test_extreme_rows(dtype):
    huge = np.finfo(dtype).max
    V = np.array([[1e20, 1e20, 0], [-huge, huge, 0], [0, 0, 0], [-1e30, -1e30, -1e30]], dtype)
    assert_allclose(project_simplex(V), [[0.5, 0.5, 0], [0, 1, 0], [1 / 3] * 3, [1 / 3] * 3])


def test_a_long_row_of_small_values(dtype):
    v = np.append(1, np.full(100_000, 1e-4)).astype(dtype)
    assert_allclose(project_simplex(v), reference.project_simplex(v), atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis(rng, axis):
    V = rng.normal(size=(3, 4, 5))
    expected = np.apply_along_axis(reference.project_simplex, axis, V)
    assert_allclose(project_simplex(V, axis), expected, atol=1e-12)


def test_threads_do_not_change_the_result(rng):
    V = rng.normal(size=(5000, 20))
    assert_array_equal(project_simplex(V, n_threads=1), project_simplex(V, n_threads=3))


def test_no_rows():
    assert project_simplex(np.empty((0, 4))).shape == (0, 4)
