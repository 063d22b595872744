import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastml.kernels import class_neighbors, feasibility_weights


def ratio(a, b, max_weight=1e300):
    X, none = np.array([np.zeros(len(a)), a, b]), [[-1], [-1]]
    return feasibility_weights(X, [[1], *none], [[2], *none], max_weight=max_weight)[0, 0]


def test_matches_an_eigensolver(rng, dtype):
    for width in reference.WIDTHS[1:-3]:
        X = rng.normal(size=(24, width)).astype(dtype)
        targets, impostors = class_neighbors(X, np.arange(24) % 2, 2, 3)
        found, X = feasibility_weights(X, targets, impostors), X.astype(float)
        expected = [
            [
                min(100, *(reference.feasibility_ratio(x - X[j], x - X[o]) for o in far))
                for j in near
            ]
            for x, near, far in zip(X, targets, impostors, strict=True)
        ]
        assert found.dtype == dtype
        assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([2, 2], [1, 1], 0),
        ([2, 2], [-2, -2], 0),
        ([0.3, 0.9], [0.1 * 3, 0.3 * 3], 0),
        ([2, 2], [0, 0], 0),
        ([0, 0], [0, 0], 0),
        ([1, 1], [3, 3], 50),
        ([0, 0], [1, 0], 50),
        ([1], [2], 50),
        ([1, 0], [0, 1], 1),
    ],
)
def test_degenerate_triplets(simd_level, a, b, expected):
    assert ratio(a, b, max_weight=50) == expected


def test_nearly_collinear_triplets_keep_their_digits(simd_level):
    # g = (2 e)^2 and the larger eigenvalue is 3 in size.
    assert_allclose(ratio([2, 0], [1, 1e-9]), 4e-18 / 9, rtol=1e-9)
    assert_allclose(ratio([1, 0], [2, 1e-9]), 9 / 1e-18, rtol=1e-9)


def test_padding_and_rows_without_impostors():
    found = feasibility_weights(np.eye(2), [[1, -1], [-1, -1]], np.empty((2, 0), int), max_weight=7)
    assert_array_equal(found, [[7, 0], [0, 0]])
    assert feasibility_weights(np.empty((0, 2)), np.empty((0, 3)), np.empty((0, 3))).shape == (0, 3)
