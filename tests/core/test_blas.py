"""The hold on BLAS. `make blas` also runs this on MKL, and on OpenBLAS built on OpenMP."""

import multiprocessing
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import psutil
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from threadpoolctl import ThreadpoolController, threadpool_info

import fastml
from fastml._core import blas_threads as blas

X, y = make_classification(700, 150, random_state=0)  # wide enough for BLAS to want threads


# Found now, because other tests go on to load faiss, whose own BLAS fastml never calls.
BLAS = ThreadpoolController().select(user_api="blas")


def blas_threads():
    return [pool["num_threads"] for pool in BLAS.info()]


def fit(n_threads=2, callback=None):
    with_limit = fastml.LMNN(n_threads=n_threads, callback=callback, n_impostors=5, tol=0.01)
    return with_limit.fit(X, y).components_


def test_overlapping_fits_are_each_held_and_each_restore_their_limits():
    """The fit that took the limit leaves first, and its thread lives on."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def watched_fit(arrived, wait_for):
        before, during = blas_threads(), set()

        def pause(iteration, objective):
            arrived.set()
            assert wait_for.wait(60)
            during.update(blas_threads())

        L = fit(callback=pause)
        assert during == {1}
        return L, before

    in_main_thread = blas_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        first = one.submit(watched_fit, first_in, second_in)
        assert first_in.wait(60)
        second = other.submit(watched_fit, second_in, first_out)
        L, before = first.result()
        first_out.set()
        assert_array_equal(second.result()[0], L)
        assert one.submit(blas_threads).result() == before
    assert blas_threads() == in_main_thread


def test_one_seed_gives_one_model():
    expected = fit(1)
    for n_threads in (2, 3):
        assert_array_equal(fit(n_threads), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fit_in_a_forked_child():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit).get(60), expected)


@pytest.mark.slow
def test_fits_leave_the_process_as_they_found_it():
    def state():
        limits = [pool["num_threads"] for pool in threadpool_info()]
        return list(warnings.filters), limits, sklearn.get_config(), threading.active_count()

    def fit_with_lda(seed):
        return fastml.LMNN(n_components=1, tol=0.1).fit(X[:, :10], y)

    fit_with_lda(0)  # for its imports
    before = state()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit_with_lda, range(8)))
    assert state() == before


def test_helpers_are_kept_for_the_next_fit():
    fit(3)
    n_threads = psutil.Process().num_threads()
    fit(3)
    assert psutil.Process().num_threads() <= n_threads


@pytest.mark.parametrize(("prefix", "is_by_thread"), [("libgomp", True), ("vcomp", False)])
def test_a_limit_that_belongs_to_the_process_is_not_set_for_a_thread(
    prefix, is_by_thread, monkeypatch
):
    counts = [8]
    openmp = Mock(prefix=prefix, get_num_threads=lambda: counts[-1], set_num_threads=counts.append)
    openblas = Mock(internal_api="openblas", threading_layer="openmp")
    found = {"blas": Mock(lib_controllers=[openblas]), "openmp": Mock(lib_controllers=[openmp])}
    controller = Mock(select=lambda user_api: found[user_api])
    monkeypatch.setattr(blas, "ThreadpoolController", lambda: controller)
    monkeypatch.setattr(blas, "_libraries", blas._libraries.__wrapped__)
    with blas.held():
        assert counts[-1] == 1
    with blas.openmp_limited(2):
        assert counts[-1] == (2 if is_by_thread else 8)
    with blas.openmp_limited(2, owns_process=True):
        assert counts[-1] == 2
    blas.limit_this_thread()  # as a new helper does, for good
    assert counts[-1] == (1 if is_by_thread else 8)
