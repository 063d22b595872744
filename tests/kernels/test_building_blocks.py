"""The small compiled kernels that the default recipe is made of, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml._core import cholesky, products, rows
from fastml._core.threads import threads


def close(found, expected):
    assert_allclose(found, expected, atol=200 * np.finfo(found.dtype).eps * np.abs(expected).max())


@pytest.mark.parametrize("n", [1, 5, 128, 129, 130, 900])
def test_cholesky_is_numpys_on_any_number_of_threads(n, dtype, rng):
    points = rng.normal(size=(n, 40))
    matrix = (points @ points.T / 40 + np.eye(n)).astype(dtype)
    with threads(1):
        alone, shared = (cholesky.factorize(matrix.copy(), count) for count in (1, 3))
    close(alone, np.linalg.cholesky(matrix.astype(np.float64)))
    assert_array_equal(alone, shared)


def test_cholesky_refuses_an_indefinite_matrix(dtype):
    matrix = np.eye(300, dtype=dtype)
    matrix[5, 290] = matrix[290, 5] = 2
    assert cholesky.factorize(matrix, 2) is None


@pytest.mark.parametrize("width", [1, 7, 32, 75])
@pytest.mark.parametrize("density", [0, 0.1])
def test_sparse_products(width, density, dtype, rng):
    F = (rng.normal(size=(50, 30)) * (rng.random((50, 30)) < density)).astype(dtype)
    A = rng.normal(size=(30, width)).astype(dtype)
    close(products.Sparse(sparse.csr_array(F)).times(A, 2), F.astype(np.float64) @ A)


def test_matern_similarities(dtype, rng):
    distances = rng.exponential(3, size=(9, 37)).astype(dtype)
    distances[0, :2] = 0, 1e30
    expected = (1 + distances.astype(np.float64)) * np.exp(-distances.astype(np.float64))
    close(rows.matern_similarities(distances, 2), expected)


@pytest.mark.parametrize("backwards", [False, True])
def test_running_sums_restart_with_each_group(backwards, dtype, rng):
    values, groups = rng.normal(size=(8, 11)).astype(dtype), np.int64([0, 0, 0, 2, 3, 3, 5, 5])
    earlier = np.tril(groups[:, None] == groups)
    expected = (earlier.T if backwards else earlier) @ values
    close(rows.running_sums(values, groups, backwards), expected)
