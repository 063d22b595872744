"""The shared behavioural suite: whatever scikit-learn takes as X gives the plain array's model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import ADAPTERS, ESTIMATORS, fit_and_apply, named
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse
from sklearn.utils import check_array

import fastml

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

y = np.arange(40) % 2
X = (np.random.default_rng(0).random((40, 12)) < 0.3 + 0.3 * y[:, None]).astype(float)


def read_only(array):
    array.flags.writeable = False
    return array


def through_matlab(matrix, folder):
    io.savemat(folder / "X.mat", {"X": matrix})
    return io.loadmat(folder / "X.mat")["X"]


@pytest.fixture(scope="module")
def dense_forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    np.save(folder / "X.npy", X)
    return {
        **{kind: X.astype(kind) for kind in (">f8", ">i2", "u1", "i8", "?", "O", "g")},
        "little-endian": X.astype(X.dtype.newbyteorder("<")),
        "loadmat": through_matlab(X, folder),
        "list": X.tolist(),
        "Fortran": X.copy("F"),
        "strided": np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        "read-only": read_only(X.copy()),
        "unaligned": np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape),
        "mapped": np.load(folder / "X.npy", mmap_mode="r"),
        "masked": np.ma.array(X),
        "pandas": pd.DataFrame(X, index=[7] * len(X)),
        "nullable": pd.DataFrame(X).astype("Int64"),
        "polars": pl.DataFrame(X),
    }


@pytest.fixture(scope="module")
def sparse_forms(tmp_path_factory):
    wide, swapped, frozen = (sparse.csr_array(X) for _ in range(3))
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    swapped.data = swapped.data.astype(">f8")
    for part in (frozen.data, frozen.indices, frozen.indptr):
        read_only(part)
    halves = sparse.coo_array(X / 2)
    twice = np.tile(halves.data, 2), (np.tile(halves.row, 2), np.tile(halves.col, 2))
    return {
        **{
            kind: sparse.csr_matrix(X).asformat(kind)
            for kind in ("csc", "bsr", "lil", "dok", "dia")
        },
        "repeated entries": sparse.coo_array(twice, X.shape),
        "64-bit indices": wide,
        "big-endian": swapped,
        "read-only": frozen,
        "bool": sparse.csr_array(X > 0),
        "loadmat": through_matlab(sparse.csc_matrix(X), tmp_path_factory.mktemp("sparse")),
    }


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=named)
def test_any_dense_array(estimator, dense_forms):
    expected = fit_and_apply(estimator, X, y)
    for name, form in dense_forms.items():
        assert_array_equal(fit_and_apply(estimator, form, y), expected, name)
        assert_array_equal(check_array(form), X, name)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=named)
def test_any_sparse_matrix(estimator, sparse_forms):
    expected = fit_and_apply(estimator, sparse.csr_array(X), y)
    for name, form in sparse_forms.items():
        assert_array_equal(fit_and_apply(estimator, form, y), expected, name)
        assert_array_equal(check_array(form, "csr", dtype=[np.float64]).toarray(), X, name)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=named)
@pytest.mark.parametrize("kind", ["f2", ">f4"])
def test_narrow_floats_give_the_result_of_a_wider_type(estimator, kind):
    found = fit_and_apply(estimator, X.astype(kind), y)
    wider = [fit_and_apply(estimator, X.astype(each), y) for each in ("f4", "f8")]
    assert any(np.allclose(found, each, atol=1e-3 * np.abs(each).max()) for each in wider)


@pytest.mark.parametrize("adapter", ADAPTERS, ids=named)
def test_any_dense_array_in_an_adapter(adapter, dense_forms):
    expected = fit_and_apply(adapter, X, y)
    for name, form in dense_forms.items():
        assert_allclose(
            fit_and_apply(adapter, form, y).astype(float), expected, atol=1e-6, err_msg=name
        )


def test_any_array_in_a_function(dense_forms, sparse_forms):
    neighbors = fastml.kernels.class_neighbors(X, y, 2, 2)
    for name, form in dense_forms.items():
        assert_array_equal(fastml.kernels.class_neighbors(form, y, 2, 2), neighbors, name)
    for forms, plain in ((dense_forms, X), (sparse_forms, sparse.csr_array(X))):
        for name, form in forms.items():
            assert fastml.retrieval_scores(form, y) == fastml.retrieval_scores(plain, y), name
