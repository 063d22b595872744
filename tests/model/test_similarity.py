import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

from fastml._methods.anchors.similarities import (
    AngularChoice,
    EntropyChoice,
    GaussianChoice,
    PolynomialChoice,
)


def similarity_map(choice, X, anchors, normalized=True):
    similarity = choice.calibrate(X, anchors)
    return lambda rows: similarity.features(rows, normalized, range(rows.shape[0]))


@pytest.mark.parametrize("normalized", [False, True])
def test_gaussian(rng, dtype, normalized):
    X = rng.normal(size=(30, 4)).astype(dtype)
    for m in reference.WIDTHS:
        anchors = rng.normal(size=(m, 4)).astype(dtype)
        S = reference.gaussian_similarities(X, anchors, 0.3, X)
        found = similarity_map(GaussianChoice(0.3), X, anchors, normalized)(X)
        expected = S / S.sum(axis=1, keepdims=True) if normalized else S
        assert_allclose(found, expected, rtol=reference.tolerance(dtype))


def test_a_far_row_goes_to_its_nearest_anchor(dtype):
    anchors = np.array([[0], [1], [2]], dtype)
    far = similarity_map(GaussianChoice(1.0), anchors, anchors)(np.array([[1e3], [-1e3]], dtype))
    assert_allclose(far, [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("perplexity", [0.05, 0.8, 0.999])
def test_entropy_calibration(rng, simd_level, perplexity):
    for n in (31, 32, 33, 1025):
        X = rng.standard_cauchy(size=(n, 3))
        rates = EntropyChoice(perplexity).calibrate(X, X[:9]).rates
        p = special.softmax(-rates[:, None] * reference.sqeuclidean(X[:9], X), axis=1)
        assert_allclose(stats.entropy(p, axis=1), np.log(perplexity * n), atol=1e-7)


def test_an_entropy_that_ties_put_out_of_reach(simd_level):
    X = np.repeat([[0.0], [1.0]], 10, axis=0)
    found = similarity_map(EntropyChoice(0.1), X, X[[0, 10]])(X[[0, 10]])
    assert_allclose(found, np.eye(2), atol=1e-6)


def test_angular_with_a_row_at_the_origin(rng, dtype):
    X, anchors = rng.normal(size=(20, 5)).astype(dtype), rng.normal(size=(13, 5)).astype(dtype)
    cosines = X @ anchors.T / np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(anchors, axis=1))
    X[0] = cosines[0] = 0
    found = similarity_map(AngularChoice(), X, anchors, normalized=False)(X)
    assert_allclose(found, 1 - np.arccos(cosines) / np.pi, atol=reference.tolerance(dtype))


def test_polynomial(rng):
    X = rng.normal(size=(20, 5))
    found = similarity_map(PolynomialChoice(3), X, X[:7], normalized=False)(X)
    assert_allclose(found, (1 + X @ X[:7].T / np.mean(np.sum(X**2, axis=1))) ** 3)


@pytest.mark.parametrize(
    "kind",
    [
        GaussianChoice(1.0),
        EntropyChoice(0.9),
        AngularChoice(),
        PolynomialChoice(1),
        PolynomialChoice(2),
    ],
    ids=repr,
)
def test_sparse_rows_and_anchors(rng, kind):
    X = rng.normal(size=(30, 6)) * (rng.random((30, 6)) < 0.4)
    expected = similarity_map(kind, X, X[:9], normalized=False)(X)
    for rows in (X, sparse.csr_array(X)):
        mapping = similarity_map(kind, rows, rows[:9], normalized=False)
        assert_allclose(mapping(X), expected, atol=1e-7)
        assert_allclose(mapping(sparse.csr_array(X)), expected, atol=1e-7)
