import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from fastml._core import simd


@pytest.fixture(params=simd.levels())
def simd_level(request):
    """Run a test at each instruction set that this processor has."""
    before = simd.level()
    simd.set_level(request.param)
    yield
    simd.set_level(before)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request, simd_level):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def raw_wine():
    return load_wine(return_X_y=True)


@pytest.fixture
def wine(raw_wine):
    X, y = raw_wine
    return (X - X.mean(axis=0)) / X.std(axis=0), y


@pytest.fixture
def iris(rng):
    """Iris, jittered so that no distances tie."""
    X, y = load_iris(return_X_y=True)
    return X + rng.normal(scale=0.01, size=X.shape), y
