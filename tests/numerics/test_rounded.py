"""Products in 16 bits: their error, the sweeps that use them, and the fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from fastml import SBFIML
from fastml._core.packing import has_shorts
from fastml._core.rounded import Rounded, RoundedMatrix
from fastml._methods import sbfiml
from fastml._methods.anchors import rounded
from fastml._numerics.search.index import RowIndex


@pytest.fixture
def shorts(simd_level):
    if not has_shorts():
        pytest.skip("this instruction set multiplies in float32")


def filled(F, way):
    matrix = RoundedMatrix(*F.shape)
    if way == "rows":
        for top in range(0, len(F), 17):
            matrix.set_rows(top, F[top : top + 17], 2)
    else:
        for left in range(0, F.shape[1], matrix.chunk):
            matrix.set_columns(left, F[:, left : left + matrix.chunk].T.copy(), 2)
    return matrix


@pytest.mark.parametrize("way", ["rows", "columns"])
def test_a_product_is_within_its_bound_at_any_scale_and_on_any_threads(way, rng, shorts):
    for n, depth, width in [(1, 1, 1), (7, 2, 16), (25, 33, 30), (49, 1024, 40), (31, 2051, 113)]:
        F = (rng.normal(size=(n, depth)) * 10.0 ** rng.integers(-6, 6, (n, 1))).astype(np.float32)
        A = (rng.normal(size=(depth, width)) * 10.0 ** rng.integers(-6, 6, width)).astype(F.dtype)
        lengths = np.outer(np.linalg.norm(F, axis=1), np.linalg.norm(A, axis=0))
        found = Rounded(filled(F, way), -2).times(A, 1)
        errors = (found - F.astype(float) @ A) / lengths
        assert np.abs(errors).max() < 1e-4
        assert_array_equal(Rounded(filled(F, way), -2).times(A, 3), found)


def test_parallel_vectors_do_not_overflow_and_zeros_stay_zero(shorts):
    F = np.array([np.ones(1024), -np.eye(1024)[5], np.zeros(1024)], np.float32)
    found = Rounded(filled(F, "rows"), -2).times(F.T.copy(), 1)
    assert_allclose(found, F @ F.T, rtol=1e-3, atol=1e-20)


def test_a_product_is_raised_to_the_least_cosine(shorts):
    F = np.array([[3, 0], [0, 4]], np.float32)
    found = Rounded(filled(F, "rows"), 0.01).times(F, 1)
    assert_allclose(found, [[9, 0.12], [0.12, 16]], rtol=1e-4)


def test_a_block_of_the_wrong_shape_or_place_is_refused(shorts):
    matrix, block = RoundedMatrix(4, 3), np.ones((3, 3), np.float32)
    for call in (
        lambda: matrix.set_rows(2, block, 1),
        lambda: matrix.set_columns(1, block, 1),
        lambda: matrix.set_columns(0, block, 1),
        lambda: Rounded(matrix, -2).times(block[:2], 1),
    ):
        with pytest.raises(ValueError, match=r"outside|No chunk|cannot use"):
            call()


@pytest.mark.parametrize("d", [48, 97, 400])
@pytest.mark.parametrize("noise", [1e-4, 0.03, 1])
def test_a_sweep_tells_apart_what_16_bits_cannot(d, noise, rng, dtype):
    X = rng.normal(size=(5, d))[rng.integers(5, size=330)] + noise * rng.normal(size=(330, d))
    X[7] *= 1e3
    X, Q = np.split(X.astype(dtype), [300])
    own = cdist(X, X) + np.diag(np.full(300, np.inf))
    for k in (1, 10, 60):
        index = RowIndex(X)
        index.engine = index.engine.sweep
        assert_array_equal(index.query(Q, k)[1], np.argsort(cdist(Q, X))[:, :k])
        assert_array_equal(index.among_themselves(k)[1], np.argsort(own)[:, :k])


@pytest.mark.parametrize("d", [3, 100])
def test_a_sweep_finds_rows_far_beyond_those_that_set_its_scale(d, rng, simd_level):
    X = 1e-20 * rng.normal(size=(200, d))
    X[[1, 2, 3]] = rng.normal(size=(3, d))
    index = RowIndex(X)
    index.engine = index.engine.sweep
    assert_allclose(index.query(X[:8], 4)[0], np.sort(cdist(X[:8], X))[:, :4])


class TestFits:
    @pytest.fixture
    def blobs(self):
        X, clusters = make_blobs(1100, 8, centers=12, cluster_std=4, random_state=0)
        return X, clusters % 3

    @pytest.fixture
    def features(self, monkeypatch):
        """The kind of features of each solve."""
        seen, solve = [], sbfiml.minimize

        def watched(products, *rest):
            seen.append(type(products).__name__)
            return solve(products, *rest)

        monkeypatch.setattr(sbfiml, "minimize", watched)
        return seen

    def fit(self, blobs, **settings):
        learner = SBFIML("gaussian", n_anchors=500, pull_weight=1, early_stopping=False)
        return learner.set_params(random_state=0, **settings).fit(*blobs)

    def test_rounding_follows_the_float32_descent(self, blobs, features, monkeypatch, shorts):
        quick = self.fit(blobs, n_threads=1)
        assert_array_equal(self.fit(blobs, n_threads=3).components_, quick.components_)
        monkeypatch.setattr(rounded, "has_shorts", lambda: False)
        exact = self.fit(blobs)
        assert features == ["RoundedFeatures", "RoundedFeatures", "Features"]
        assert_allclose(quick.objective_history_[:5], exact.objective_history_[:5], rtol=3e-3)
        assert quick.objective_ < 1.03 * exact.objective_

    @pytest.mark.parametrize("settings", [{"bandwidth": 0.02}, {"tol": 5e-4}])
    def test_what_needs_precision_is_not_rounded(self, blobs, features, settings):
        self.fit(blobs, **settings)
        assert features == ["Features"]

    def test_a_fit_that_rounding_misled_ends_in_floats(self, blobs, features, monkeypatch, shorts):
        fair, numbers = self.fit(blobs), []
        monkeypatch.setattr(rounded, "_LEAST_COSINE", 0.5)
        misled = self.fit(blobs, callback=lambda number, _: numbers.append(number))
        assert features[1:] == ["RoundedFeatures", "Features"]
        assert numbers == list(range(1, misled.n_iter_ + 1))
        assert misled.objective_ < 1.1 * fair.objective_
