"""Fits to an array that no worker could hold, on a real cluster."""

import os

import dask.array as da
import numpy as np
import pytest
from catalogue import as_dask_sends
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

import fastml
from fastml._numerics import blocks, population
from fastml._numerics.search import streamed

WORKER_BYTES, CHUNK_ROWS, WIDTH, N_CHUNKS = 600e6, 8000, 256, 40  # 655 MB in all


def chunk(number):
    X = np.zeros((CHUNK_ROWS, WIDTH))
    X[:, :16] = np.random.default_rng(number).random((CHUNK_ROWS, 16))
    X[:, :2] += 0.7 * (np.arange(CHUNK_ROWS) % 2)[:, None]
    return X


@pytest.mark.slow
def test_the_searches_run_on_workers_that_cannot_hold_the_rows(monkeypatch):
    X = da.map_blocks(
        lambda block_id: chunk(block_id[0]),
        chunks=((CHUNK_ROWS,) * N_CHUNKS, (WIDTH,)),
        meta=np.empty((0, 0)),
    )
    y = np.arange(len(X)) % 2
    assert X.nbytes > WORKER_BYTES
    monkeypatch.setattr(population, "_EVALUATED_ROWS", 100)
    monkeypatch.setattr(streamed, "class_order", None)  # a search in this process would fail
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        # A guard's trial would search its own small sample here.
        model = fastml.LMNN(n_components=2, max_queries=400, early_stopping=False).fit(X, y)
        lazy = model.transform(X)
        Z = lazy[: 2 * CHUNK_ROWS].compute()
        assert client.run(os.getpid) == workers  # none was restarted for its memory
    assert (lazy.shape, lazy.dtype, model.objective_error_ > 0) == ((len(y), 2), Z.dtype, True)
    assert_allclose(Z[:CHUNK_ROWS], model.transform(chunk(0)))
    plain, learned = (
        KNeighborsClassifier().fit(rows[:1000], y[:1000]).score(rows[1000:2000], y[:1000])
        for rows in (chunk(0), Z)
    )
    assert learned > plain


@pytest.mark.parametrize("kind", [fastml.LMNN, fastml.NCA, fastml.SBFIML])
@pytest.mark.parametrize("max_queries", [150, "auto"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_chunks_give_the_model_of_the_array(kind, max_queries):
    X, y = make_classification(500, 6, random_state=0)
    chunked = da.from_array(X, chunks=((100, 0, 333, 67), (4, 2)))
    model = kind(max_queries=max_queries, max_iter=5, random_state=0)
    expected, objective = model.fit(X, y).transform(X), model.objective_
    assert_allclose(model.fit(chunked, da.from_array(y)).transform(chunked).compute(), expected)
    assert_allclose(model.objective_, objective)


def test_transform_and_predict_wait_to_be_computed(iris):
    X, y = iris[0], np.array(["a", "b", "c"])[iris[1]]
    model, chunked = fastml.MetricKNNClassifier(fastml.LMNN()).fit(X, y), da.from_array(X, 40)
    calls = model.predict, model.predict_proba, model.learner_.transform
    lazy, expected = [call(chunked) for call in calls], [call(X) for call in calls]
    model.fit(X[::3], y[::3][::-1])
    assert all(isinstance(result, da.Array) for result in lazy)
    assert_array_equal(lazy[0].compute(), expected[0])
    for result, values in zip(lazy[1:], expected[1:], strict=True):
        assert_allclose(result.compute(), values, atol=1e-9)
    with pytest.raises(ValueError, match="3 features"):
        model.learner_.transform(chunked[:, :3])


@pytest.mark.parametrize("kind", [fastml.LMNN, fastml.SBFIML, fastml.NCA])
def test_a_worker_may_get_its_arrays_unaligned(kind, iris, monkeypatch):
    X, model = da.from_array(iris[0], chunks=(50, 4)), kind(max_queries=60, random_state=0)
    expected, visit = model.fit(X, iris[1]).transform(iris[0]), blocks._visit_chunk
    monkeypatch.setattr(blocks, "_visit_chunk", lambda *sent: visit(*as_dask_sends(sent)))
    assert_array_equal(model.fit(X, iris[1]).transform(iris[0]), expected)
