"""Timing a call, or a fit in a process of its own, and judging the result independently."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer

import fastml
from bench.data import Split
from bench.report import ROOT


def best_time(work: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The best time of as many runs as are cheap, and a result."""
    time.sleep(0.02)  # until the last library's threads stop spinning
    times: list[float] = []
    while len(times) < 7 and sum(times) < 0.6:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measured(name: str, folder: Path) -> str:
    """The Markdown of the table with this name, such as "papers.table_1"."""
    warnings.simplefilter("ignore")  # of fits that reach max_iter, here and in any workers
    os.environ["PYTHONWARNINGS"] = "ignore"
    module, function = name.split(".")
    return getattr(import_module(f"bench.{module}"), function)(folder).markdown()


def environment(name: str) -> str:
    """The Python of the environment that bench/NAME.txt pins, which is made if need be."""
    folder, pins = ROOT / f".venv-{name}", ROOT / "bench" / f"{name}.txt"
    python, ready = str(folder / "bin" / "python"), folder / ".ready"
    if not ready.exists():
        subprocess.run(["python3.11", "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        ready.touch()
    return python


def three_nn_accuracy(
    Z: np.ndarray, y: np.ndarray, Z_test: np.ndarray, y_test: np.ndarray
) -> float:
    """By scikit-learn or, among more rows than it searches quickly, by fastml's exact search."""
    model: Any = KNeighborsClassifier(3)
    if len(y) > 40_000:
        model = fastml.MetricKNNClassifier(FunctionTransformer(), 3, weights="uniform")
    return float(model.fit(Z, y).score(Z_test, y_test))


def isolated_fit(
    split: Split,
    name: str,
    settings: dict[str, Any],
    python: str = sys.executable,
    timeout: float | None = None,
    judge: Callable[[np.ndarray], float] | None = None,
) -> dict[str, float] | None:
    """Time, peak memory, 3-NN accuracy and `judge`'s objective; None on a timeout."""
    with tempfile.TemporaryDirectory() as folder:
        data, result = Path(folder, "data.npz"), Path(folder, "result.npz")
        np.savez(data, **split._asdict())
        worker = Path(__file__).with_name("worker.py")
        command = [python, "-W", "ignore", worker, data, result, name, json.dumps(settings)]
        try:
            subprocess.run(command, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            return None
        found = dict(np.load(result))
    if "accuracy" in found:  # a classifier's own
        return {key: float(value) for key, value in found.items()}
    Z, Z_test = (found.pop(part).astype(np.float64) for part in ("Z", "Z_test"))
    found["accuracy"] = three_nn_accuracy(Z, split.y, Z_test, split.y_test)
    if judge:
        found["objective"] = judge(Z)
    return {key: float(value) for key, value in found.items()}


def lmnn_objective(split: Split, power: int) -> Callable[[np.ndarray], float]:
    """LMNN's objective at k = 3 and mu = 0.5 over all triplets, in plain NumPy."""
    X, y = split.X, split.y
    targets = np.empty((len(y), 3), int)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        D = cdist(X[rows], X[rows], "sqeuclidean") + np.diag(np.full(len(rows), np.inf))
        targets[rows] = rows[np.argsort(D, axis=1, kind="stable")[:, :3]]

    def objective(Z: np.ndarray) -> float:
        total, norms = 0.0, np.sum(Z**2, axis=1)
        for rows in np.array_split(np.arange(len(y)), 1 + len(y) // 200):
            D = norms[rows, None] + norms - 2 * Z[rows] @ Z.T
            near = np.take_along_axis(D, targets[rows], 1)
            i, other = np.nonzero((y[rows, None] != y) & (near.max(axis=1, keepdims=True) + 1 > D))
            total += near.sum() + np.sum(np.maximum(1 + near[i] - D[i, other, None], 0) ** power)
        return total / 2

    return objective
