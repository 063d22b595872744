"""A model in service: one dict's time; and with many rows, edits, filters and shared memory.

    python -m bench.serving [--rows 1000000] [--columns 32] [--edits 10000]

It takes a minute or two. The times are one thread's CPU time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import psutil
from sklearn.datasets import make_classification

import fastml

FITTED = 2000  # rows that the metric is learned from; the rest are added
WORKER = """
import sys, numpy, psutil, fastml
queries = numpy.load(sys.argv[2])
fastml.MetricKNNClassifier(fastml.LMNN()).fit(queries, queries[:, 0] > 0).predict(queries)
before = psutil.Process().memory_full_info().uss
model = fastml.load(sys.argv[1], mmap=True)
for query in queries:
    model.predict(query[None]), model.kneighbors(query[None], 10, return_ids=True)
print(psutil.Process().memory_full_info().uss - before)
"""


def milliseconds(call: Callable[[Any], object], items: Any) -> float:
    """The mean time of a call, over some items."""
    start = time.process_time()
    for item in items:
        call(item)
    return 1000 * (time.process_time() - start) / len(items)


def asking(model: Any, queries: np.ndarray) -> str:
    """The times of single queries, once a few have been made."""
    calls = {"predict": model.predict, "kneighbors": lambda row: model.kneighbors(row, 10)}
    times = {
        name: min(milliseconds(call, queries[:, None]) for _ in range(2))
        for name, call in calls.items()
    }
    return ", ".join(f"{name} {each:.2f} ms" for name, each in times.items())


def filters(model: Any, queries: np.ndarray) -> None:
    """The time with `where` over the time without, for single queries and for a batch."""
    n, rng = model.n_samples_fit_, np.random.default_rng(0)
    for label, batches in ("one query", queries[:, None]), ("a batch", [queries] * 2):

        def took(where: np.ndarray | None, batches: Any = batches) -> float:
            return min(
                milliseconds(lambda rows: model.kneighbors(rows, 10, where=where), batches)
                for _ in range(2)
            )

        plain, counts = took(None), {"half": n // 2, "1%": n // 100, "ten rows": 10}
        ratios = {name: took(rng.permutation(n) < count) / plain for name, count in counts.items()}
        ratios["one class"] = took(model.targets_ == 0) / plain  # far from half of the queries
        print(f"where, {label}:", ", ".join(f"{name} {each:.2f}x" for name, each in ratios.items()))


def one_dict(folder: Path) -> None:
    """`predict` of 30 categories and 30 numbers, beside the model's own graph."""
    X, y = make_classification(1500, 60, n_informative=16, n_redundant=0, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    for name in frame.columns[:30]:
        frame[name] = np.array(list("abcde"))[np.digitize(frame[name], [-2, -0.5, 0.5, 2])]
    model = fastml.MetricKNNClassifier(n_threads=1).fit(frame, y)
    model.to_onnx(folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    row = frame.iloc[0].to_dict()
    types = {"tensor(string)": object, "tensor(float)": "f4", "tensor(double)": "f8"}
    feed = {
        each.name: np.array([row[each.name]], types[each.type]) for each in session.get_inputs()
    }
    ours = min(milliseconds(model.predict, [row] * 200) for _ in range(3))
    graph = min(milliseconds(lambda feed: session.run(None, feed), [feed] * 200) for _ in range(3))
    print(f"one dict of 60 columns: {ours:.2f} ms, {ours / graph:.1f}x its ONNX graph")


def main(n_rows: int, n_columns: int, n_edits: int, folder: Path) -> None:
    """Print every figure."""
    informative = min(n_columns, max(n_columns // 2, 5), 16)
    X, y = make_classification(
        n_rows + n_edits + 100, n_columns, n_informative=informative, n_redundant=0, random_state=0
    )
    queries, path = X[-100:], folder / "model.fastml"
    model = fastml.MetricKNNClassifier(fastml.LMNN(), n_threads=1).fit(X[:FITTED], y[:FITTED])
    model.add(X[FITTED:n_rows], y[FITTED:n_rows]).save(path)
    model, size = fastml.load(path, mmap=True), path.stat().st_size
    print(f"{n_rows:,} x {n_columns}, {size / 1e6:.0f} MB:", asking(model, queries))
    np.save(folder / "queries.npy", queries)
    if psutil.LINUX:
        command = [sys.executable, "-c", WORKER, path, folder / "queries.npy"]
        private = int(subprocess.run(command, capture_output=True, check=True).stdout)
        print(f"a second process's private memory: {private / size:.1%} of the file")
    filters(model, queries)
    gone = np.random.default_rng(0).permutation(n_rows)[: n_edits // 2].tolist()
    new = range(n_rows, n_rows + n_edits // 2)
    print(f"remove: {milliseconds(model.remove, gone):.2f} ms")
    print(
        f"add: {milliseconds(lambda at: model.add(X[at, None], y[at, None], ids=[at]), new):.2f} ms"
    )
    print(f"after {n_edits:,} edits:", asking(model, queries))
    filters(model, queries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--edits", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        one_dict(Path(temporary))
        main(options.rows, options.columns, options.edits, Path(temporary))
