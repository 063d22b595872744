from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

from fastml._model.maps.chained import ChainedMap, IdentityMap
from fastml._model.maps.cosine import CosineMap
from fastml._model.maps.damped import DampedMap
from fastml._model.maps.estimate import EstimateMap, GuidedMap, KernelSum, LaterEstimate
from fastml._model.maps.sparse import FoldedMap

rng = np.random.default_rng(0)
X, ANCHORS, COEFFICIENTS, L = (rng.normal(size=s) for s in ((7, 4), (9, 4), (9, 5), (3, 4)))
TERM = KernelSum(None, None, 0.5, "gaussian", 0.5 * ANCHORS, COEFFICIENTS)
ESTIMATES = {
    link: EstimateMap([TERM], np.arange(5.0) / 5, link, COEFFICIENTS[:4] / 3, 1.5)
    for link in ("softmax", "logistic", "identity")
}
DAMPED = DampedMap(np.ones(4), np.linalg.qr(L.T)[0][:, :2], np.array([0.2, 0.5]), True)
MAPS = [
    IdentityMap(4),
    CosineMap(L, np.ones(3)),
    DAMPED,
    FoldedMap(np.array([0, 1, 1, 2]), np.array([1.0, -1, 1, 1])),
    *ESTIMATES.values(),
    GuidedMap(DAMPED, ESTIMATES["softmax"], 2.0),
    ChainedMap(ESTIMATES["softmax"], CosineMap(COEFFICIENTS[:3], np.zeros(3))),
]


@pytest.mark.parametrize("fitted", MAPS, ids=lambda fitted: fitted.tag)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_tensor_gives_the_length_of_a_small_step(fitted, container):
    step = 1e-6 * np.array([1, -2, 3, 1])
    moved = fitted.transform(container(X + step)) - fitted.transform(container(X))
    assert_allclose(fitted.tensors(container(X)) @ step @ step, (moved**2).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("link", ESTIMATES)
def test_the_tensor_follows_the_model_of_later_rows(link):
    other = EstimateMap([TERM.scaled(-np.arange(5.0))], np.zeros(5), link)
    later = LaterEstimate(0, np.array([-0.5, 0.5]), 1.0, np.array([0.0, 1, 1, 1]), other)
    fitted, rows = replace(ESTIMATES[link], later=later), X.copy()
    rows[:, 0] = [-2, -1, -0.2, 0.3, 0.7, 1.3, 2]  # beyond, fading and inside, on each side
    step = 1e-6 * np.array([1, -2, 3, 1])
    moved = fitted.transform(rows + step) - fitted.transform(rows)
    assert_allclose(fitted.tensors(rows) @ step @ step, (moved**2).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize("link", ESTIMATES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_tensor_of_a_reduction_is_not_lost_in_a_float32_kernel(link, container):
    def tensors(dtype):
        anchors = container(TERM.anchors.astype(dtype))
        term = replace(TERM, anchors=anchors, coefficients=COEFFICIENTS.astype(dtype))
        guided = GuidedMap(IdentityMap(4), replace(ESTIMATES[link], terms=[term]), 2.0)
        fitted = ChainedMap(guided, CosineMap(ANCHORS.T, np.zeros(4)))
        moved = fitted.transform(X + step) - fitted.transform(X)
        return fitted.tensors(container(X)) @ step @ step, (moved**2).sum(axis=1)

    step = 1e-6 * np.array([1, -2, 3, 1])
    assert_allclose(tensors(np.float32)[0], tensors(np.float64)[1], rtol=1e-3)


@pytest.mark.parametrize("fitted", MAPS, ids=lambda fitted: fitted.tag)
def test_a_map_of_other_columns_is_refused(fitted):
    fitted.check(4)
    with pytest.raises(ValueError, match="wrong"):
        fitted.check(5)


def test_an_estimate_is_a_softmax_and_its_points_the_roots_of_a_sharper_one():
    sums = np.exp(-0.25 * cdist(X, ANCHORS, "sqeuclidean")) @ COEFFICIENTS
    sums += X @ COEFFICIENTS[:4] / 3 + np.arange(5) / 5
    assert_allclose(ESTIMATES["softmax"].estimates(X), softmax(sums, axis=1))
    assert_allclose(ESTIMATES["softmax"].transform(X) ** 2, softmax(1.5 * sums, axis=1))


def test_a_direction_survives_any_length():
    rows = np.float32([[3, 4]]) * np.float32([[1e-30], [1], [1e30], [0]])
    found = CosineMap(np.eye(2), np.zeros(2)).transform(rows)
    assert_allclose(found, [[0.6, 0.8]] * 3 + [[0, 0]], rtol=1e-6)
