import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

from fastml._engine.scaling import Scaler
from fastml._engine.similarity import Similarity, SimilarityMap, calibrate


def similarity_map(similarity, X, anchors, normalized=True):
    rates = calibrate(similarity, X, anchors)
    scaler = Scaler.uniform(X.shape[1])
    return SimilarityMap(similarity.kind, normalized, scaler, anchors, rates, similarity.degree)


@pytest.mark.parametrize("normalized", [False, True])
def test_gaussian(rng, dtype, normalized):
    X = rng.normal(size=(30, 4)).astype(dtype)
    for m in reference.WIDTHS:
        anchors = rng.normal(size=(m, 4)).astype(dtype)
        S = reference.gaussian_similarities(X, anchors, 0.3, X)
        found = similarity_map(Similarity("gaussian", 0.3), X, anchors, normalized)(X)
        expected = S / S.sum(axis=1, keepdims=True) if normalized else S
        assert_allclose(found, expected, rtol=reference.tolerance(dtype))


def test_a_far_row_goes_to_its_nearest_anchor(dtype):
    anchors = np.array([[0], [1], [2]], dtype)
    far = similarity_map(Similarity("gaussian"), anchors, anchors)(np.array([[1e3], [-1e3]], dtype))
    assert_allclose(far, [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("perplexity", [0.05, 0.8, 0.999])
def test_entropy_calibration(rng, simd_level, perplexity):
    for n in (31, 32, 33, 1025):
        X = rng.standard_cauchy(size=(n, 3))
        rates = calibrate(Similarity("entropy", perplexity=perplexity), X, X[:9])
        p = special.softmax(-rates[:, None] * reference.sqeuclidean(X[:9], X), axis=1)
        assert_allclose(stats.entropy(p, axis=1), np.log(perplexity * n), atol=1e-7)


def test_an_entropy_that_ties_put_out_of_reach(simd_level):
    X = np.repeat([[0.0], [1.0]], 10, axis=0)
    found = similarity_map(Similarity("entropy", perplexity=0.1), X, X[[0, 10]])(X[[0, 10]])
    assert_allclose(found, np.eye(2), atol=1e-6)


def test_angular_with_a_row_at_the_origin(rng, dtype):
    X, anchors = rng.normal(size=(20, 5)).astype(dtype), rng.normal(size=(13, 5)).astype(dtype)
    cosines = X @ anchors.T / np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(anchors, axis=1))
    X[0] = cosines[0] = 0
    found = similarity_map(Similarity("angular"), X, anchors, normalized=False)(X)
    assert_allclose(found, 1 - np.arccos(cosines) / np.pi, atol=reference.tolerance(dtype))


def test_polynomial(rng):
    X = rng.normal(size=(20, 5))
    found = similarity_map(Similarity("polynomial", degree=3), X, X[:7], normalized=False)(X)
    assert_allclose(found, (1 + X @ X[:7].T / np.mean(np.sum(X**2, axis=1))) ** 3)


@pytest.mark.parametrize("kind", ["gaussian", "entropy", "angular", "linear", "polynomial"])
def test_sparse_rows_and_anchors(rng, kind):
    X = rng.normal(size=(30, 6)) * (rng.random((30, 6)) < 0.4)
    expected = similarity_map(Similarity(kind), X, X[:9], normalized=False)(X)
    for rows in (X, sparse.csr_array(X)):
        mapping = similarity_map(Similarity(kind), rows, rows[:9], normalized=False)
        assert_allclose(mapping(X), expected, atol=1e-7)
        assert_allclose(mapping(sparse.csr_array(X)), expected, atol=1e-7)
