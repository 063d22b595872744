import gc
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from fastml._core import simd


def stand_in(name):
    """A module that skips the tests which call it, and lets the rest of their file run."""

    def attribute(wanted):
        if wanted.startswith("_"):
            raise AttributeError(wanted)
        return lambda *args, **kwargs: pytest.skip(f"{name} has no wheel for this Python")

    module = module_from_spec(ModuleSpec(name, None))
    module.__getattr__ = attribute
    return module


if sys.version_info >= (3, 15):  # as the markers of the `test` extra say
    sys.modules.update({name: stand_in(name) for name in ("cvxpy", "onnxruntime")})


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk thousands of tests and every library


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
