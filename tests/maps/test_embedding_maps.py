import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml._maps.chained import ChainedMap, IdentityMap
from fastml._maps.cosine import CosineMap
from fastml._maps.shares import ShareMap
from fastml._maps.similarity import Gaussian

rng = np.random.default_rng(0)
X, ANCHORS, COEFFICIENTS, L = (rng.normal(size=s) for s in ((7, 4), (9, 4), (9, 5), (3, 4)))
SHARES = ShareMap(Gaussian(ANCHORS, np.full(9, 0.3)), COEFFICIENTS)
MAPS = [
    IdentityMap(4),
    CosineMap(L, np.ones(3)),
    SHARES,
    ChainedMap(SHARES, CosineMap(COEFFICIENTS[:3], np.zeros(3))),
]


@pytest.mark.parametrize("fitted", MAPS, ids=lambda fitted: fitted.tag)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_tensor_gives_the_length_of_a_small_step(fitted, container):
    step = 1e-6 * np.array([1, -2, 3, 1])
    moved = fitted.transform(container(X + step)) - fitted.transform(container(X))
    assert_allclose(fitted.tensors(container(X)) @ step @ step, (moved**2).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("fitted", MAPS, ids=lambda fitted: fitted.tag)
def test_a_map_of_other_columns_is_refused(fitted):
    fitted.check(4)
    with pytest.raises(ValueError, match="wrong"):
        fitted.check(5)


def test_shares_are_the_roots_of_a_softmax():
    odds = np.exp(np.exp(-0.3 * cdist(X, ANCHORS, "sqeuclidean")) @ COEFFICIENTS)
    assert_allclose(SHARES.transform(X) ** 2, odds / odds.sum(axis=1, keepdims=True))


def test_a_direction_survives_any_length():
    rows = np.float32([[3, 4]]) * np.float32([[1e-30], [1], [1e30], [0]])
    found = CosineMap(np.eye(2), np.zeros(2)).transform(rows)
    assert_allclose(found, [[0.6, 0.8]] * 3 + [[0, 0]], rtol=1e-6)
