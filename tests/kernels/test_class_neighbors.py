import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal

from fastml.kernels import class_neighbors


def check(X, y, n_targets=3, n_impostors=5, **options):
    found = class_neighbors(X, y, n_targets, n_impostors, **options)
    expected = reference.class_neighbors(X.astype(float), y, n_targets, n_impostors)
    assert_array_equal(found[0], expected[0])
    assert_array_equal(found[1], expected[1])


def test_every_edge_of_a_vector_or_tile(rng, dtype):
    for n, d in [(n, 3) for n in reference.HEIGHTS] + [(60, d) for d in reference.WIDTHS]:
        check(rng.normal(size=(n, d)).astype(dtype), rng.integers(3, size=n))


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("n_classes", [1, 2, 400])
def test_ties_go_to_the_lower_index(rng, n_classes, n_threads):
    X = rng.integers(4, size=(2400, 4)).astype(np.float32)
    check(X, rng.integers(n_classes, size=len(X)), n_threads=n_threads)


@pytest.mark.parametrize("counts", [(0, 0), (0, 2), (2, 0), (40, 40)])
def test_none_or_too_many(rng, counts):
    check(rng.normal(size=(20, 2)), np.array(list("aaaaaaaaaabbbbbbbbbc")), *counts)


def test_neighbours_far_closer_than_the_rows_spread(rng, simd_level):
    X = rng.normal(scale=1e-6, size=(200, 5)) + 1e4 * rng.integers(3, size=(200, 1))
    check(X, rng.integers(2, size=200))


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_extreme_scales(rng, scale):
    X, y = rng.normal(size=(50, 4)), rng.integers(2, size=50)
    assert_array_equal(class_neighbors(X * scale, y, 3, 3), reference.class_neighbors(X, y, 3, 3))
