import os
import signal
import subprocess
import sys

import dask
import joblib
import pytest
from catalogue import one_nn
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import fastml
from fastml._core import parallel
from fastml._core.jobs import distribute
from fastml._core.threads import active_threads

X, y = make_classification(900, 10, random_state=0)
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")


@posix
def test_ctrl_c_ends_a_search_that_would_take_hours():
    code = """if True:
        import numpy as np, signal, fastml.kernels as kernels
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        X = np.random.default_rng(0).random((2_000_000, 16), np.float32)
        signal.alarm(3)
        kernels.class_neighbors(X, np.zeros(len(X)), 1, 0)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in done.stderr


def test_threads_agree_under_a_blas_that_rounds_by_alignment():
    code = """if True:
        import numpy as np, fastml
        X = np.random.default_rng(0).normal(size=(5000, 12))
        models = (fastml.GLML(n_threads=n).fit(X, X[:, 0] > 0) for n in (1, 2))
        np.testing.assert_array_equal(*(model.metric_tensor(X) for model in models))
    """
    sse_kernels = os.environ | {"OPENBLAS_CORETYPE": "Prescott"}
    subprocess.run([sys.executable, "-c", code], env=sse_kernels, check=True)


def test_the_default_thread_count_follows_openmps():
    with threadpool_limits(1, "openmp"):
        assert active_threads() == 1


def test_a_nested_parallel_grid_search(raw_wine):
    pipeline = make_pipeline(StandardScaler(), one_nn(fastml.LMNN()))
    search = GridSearchCV(
        pipeline, {"metricknnclassifier__learner__n_neighbors": [1, 3]}, cv=2, n_jobs=2
    )
    assert cross_val_score(search, *raw_wine, cv=2, n_jobs=2).mean() > 0.9


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_workers_share_the_cores(backend):
    with joblib.parallel_config(backend):
        counts = list(distribute(active_threads, [()] * 4, n_jobs=2))
    assert max(counts) <= max(1, joblib.cpu_count() // 2)


def test_dask_workers_give_the_local_results_without_oversubscribing(iris):
    client_pid, share = os.getpid(), max(1, joblib.cpu_count() // 2)

    class Spy(DummyClassifier):
        def fit(self, X, y):
            assert os.getpid() != client_pid
            assert (
                max(active_threads(), *(pool["num_threads"] for pool in threadpool_info())) <= share
            )
            return super().fit(X, y)

    def results(n_jobs, *spies):
        chosen = fastml.SBFIMLCV(random_state=0, n_jobs=n_jobs).fit(*iris)
        models = [one_nn(fastml.SBFIML(random_state=0)), one_nn(fastml.LMNN()), *spies]
        scores = fastml.compare(models, *iris, cv=3, n_repeats=1, n_jobs=n_jobs).scores
        return chosen.components_, chosen.cv_results_["mean_test_score"], scores[:2]

    # Dask's own default of one OpenMP thread would hide a fault, so lift it.
    generous = {
        f"distributed.nanny.pre-spawn-environ.{name}_NUM_THREADS": 8 for name in ("OMP", "OPENBLAS")
    }
    with (
        dask.config.set(generous),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        remote = results(-1, Spy())
    for found, expected in zip(remote, results(None), strict=True):
        assert_array_equal(found, expected)


def run_alone(code, **variables):
    """What a program prints, in a process of its own with no limit on its threads."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, env=kept | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_helpers_are_real_threads_under_gevent():
    pytest.importorskip("gevent")
    code = """if True:
        from gevent import monkey
        monkey.patch_all()
        import gevent, numpy as np, fastml
        X = np.random.default_rng(0).normal(size=(2000, 20))
        model = fastml.MetricKNNClassifier(fastml.RCA(), 1, n_threads=3).fit(X, X[:, 0] > 0)
        requests = [gevent.spawn(model.score, X, X[:, 0] > 0) for _ in range(3)]
        print([request.get() for request in requests])
    """
    assert run_alone(code) == "[1.0, 1.0, 1.0]"


@posix
@pytest.mark.parametrize(
    ("first", "variables"),
    [("sklearn", {"OMP_PROC_BIND": "true"}), ("fastml.kernels", {"OMP_PLACES": "cores"})],
)
def test_binding_leaves_every_core_in_use(first, variables):
    if (n_cores := joblib.cpu_count()) < 2 or not parallel.OPENMP:
        pytest.skip("needs two cores")
    code = f"""if True:
        import os, {first}, numpy as np, fastml.kernels, threadpoolctl
        from fastml._core.threads import active_threads
        before = set(os.listdir("/proc/self/task"))
        fastml.kernels.class_neighbors(np.random.rand(3000, 20), np.arange(3000) % 2, 1, 1)
        helpers = set(os.listdir("/proc/self/task")) - before
        print(active_threads(), min(len(os.sched_getaffinity(int(each))) for each in helpers))
        with threadpoolctl.threadpool_limits(1):
            print(active_threads())
    """
    allowed = len(os.sched_getaffinity(0))
    assert run_alone(code, **variables) == f"{n_cores} {allowed}\n1"
