"""The exact search against faiss's flat index, among sentence embeddings."""

import tracemalloc
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import faiss
import numpy as np

from bench.measure import best_time, timed
from bench.report import Table, duration, remembered
from bench.searchers import K, flat_index
from fastml import compat

SETS = ("MiniLM", "MiniLM, blended", "MiniLM and e5", "MiniLM and e5, blended")
N_QUERIES, N_BLENDED = 2000, 100_000


def _vectors(path: Path) -> np.ndarray:
    stored = np.load(path)
    sides = ("queries", "documents") if "queries" in stored else ("X_train", "X_test")
    return np.vstack([stored[side] for side in sides]).astype(np.float32)


def _unit(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def rows_and_queries(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Every MiniLM vector in the folder, or two models' vectors of the same texts side by side.

    The queries are held out. A blended set adds rows that are a real one plus 0.6 of another.
    """
    if "e5" in name:
        both = [_vectors(folder / f"retrieval/{file}.npz") for file in ("skills", "skills-e5")]
        real = _unit(np.hstack(both))
    else:
        files = sorted([*folder.glob("retrieval/*.npz"), *folder.glob("text/*.npz")])
        real = np.vstack([_vectors(file) for file in files if "e5" not in file.name])
    rng = np.random.default_rng(0)
    Q, X = np.split(rng.permutation(real), [N_QUERIES])
    if "blended" in name:
        first, second = rng.integers(len(X), size=(2, N_BLENDED - len(X)))
        X = rng.permutation(np.vstack([X, _unit(X[first] + np.float32(0.6) * X[second])]))
    return X, Q


def _times(search: Any, Q: np.ndarray) -> dict[str, float]:
    singles = [best_time(partial(search, Q[at : at + 1]), 1) for at in range(40)]
    sixteens = [best_time(partial(search, Q[at : at + 16]), 1) for at in range(0, 112, 16)]
    whole = timed(partial(search, Q))[0]
    return {"1": median(singles), "16": median(sixteens), "all": whole}


def measure(folder: Path, name: str) -> dict[str, Any]:
    X, Q = rows_and_queries(folder, name)
    flat, model = flat_index(X), compat.NearestNeighbors(n_neighbors=K)
    building = timed(partial(model.fit, X))[0]
    ours, theirs = _times(model.kneighbors, Q), _times(partial(flat.search, k=K), Q)
    squared = faiss.knn(Q[:50], X, K)[0]
    np.testing.assert_allclose(model.kneighbors(Q[:50])[0] ** 2, squared, atol=1e-5)
    tracemalloc.start()
    model.fit(X).kneighbors(Q)
    held, peak = (size / X.nbytes for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    label = f"{name}, {len(X):,} x {X.shape[1]}"
    return {"label": label, "ours": ours, "faiss": theirs, "fit": building, "memory": [held, peak]}


def table(folder: Path) -> Table:
    rows = []
    for name in SETS:
        found = remembered(f"search/{name}", measure, folder, name)
        ours, theirs = found["ours"], found["faiss"]
        cells = [f"{duration(ours[m])}, {theirs[m] / ours[m]:.1f}x" for m in ("all", "16", "1")]
        memory = "{:.2f}, {:.2f}".format(*found["memory"])
        rows.append([found["label"], *cells, duration(found["fit"]), memory])
    header = ["Rows", "2000 queries", "16", "1", "Fit", "Memory: held, peak"]
    return Table(header, rows)
