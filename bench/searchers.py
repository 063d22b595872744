"""Timing one search for ten neighbours, by fastml and by each of its peers."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn import neighbors

from bench.measure import best_time, timed
from fastml import compat

K = 10
OURS = "fastml"
_SCREENED = 200  # queries, which show what peers are too slow to be the best


class Searcher(NamedTuple):
    """How to index rows, and how to get the distances of some queries' neighbours from that."""

    build: Callable[[Any], Any]
    search: Callable[[Any, Any], np.ndarray]


def flat_index(X: np.ndarray) -> Any:
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index


def _estimator(kind: Any, **settings: Any) -> Searcher:
    def search(index: Any, Q: Any) -> np.ndarray:
        # scikit-learn's pool of threads slows a single query. Its dense brute force has its own.
        index.n_jobs = -1 if Q.shape[0] > 1 else None
        return index.kneighbors(Q)[0]

    return Searcher(lambda X: kind(n_neighbors=K, **settings).fit(X), search)


def _search_ckdtree(index: Any, Q: np.ndarray) -> np.ndarray:
    return index.query(Q, K, workers=-1 if len(Q) > 1 else 1)[0]


def _peers(X: Any) -> Iterator[tuple[str, Searcher]]:
    is_dense = not sparse.issparse(X)
    for algorithm in ("brute", "kd_tree", "ball_tree")[: 3 if is_dense else 1]:
        yield (
            f"scikit-learn's {algorithm}",
            _estimator(neighbors.NearestNeighbors, algorithm=algorithm),
        )
    if is_dense:
        yield "faiss", Searcher(flat_index, lambda index, Q: index.search(Q, K)[0].clip(0) ** 0.5)
    if is_dense and X.shape[1] < 128:  # pykdtree's limit, and far beyond a k-d tree's use
        yield "cKDTree", Searcher(cKDTree, _search_ckdtree)
        yield "pykdtree", Searcher(KDTree, lambda index, Q: index.query(Q, K)[0])


def one_query(search: Callable[[Any], Any], Q: Any) -> float:
    times: list[float] = []
    while len(times) < 200 and sum(times) < 0.3:
        times.append(best_time(partial(search, Q[len(times) : len(times) + 1]), 1))
    return median(times)


def measure(X: Any, Q: Any) -> dict[str, dict[str, float]]:
    """Each library's seconds to build, to search, and for one query.

    A peer that a few queries show to be far behind another gets their time, scaled up.
    """
    found, searches = {}, {}
    for name, searcher in ((OURS, _estimator(compat.NearestNeighbors)), *_peers(X)):
        building, index = timed(partial(searcher.build, X))
        searches[name] = search = partial(searcher.search, index)
        seconds, distances = timed(partial(search, Q[:_SCREENED]))
        found[name] = {"build": building, "search": seconds * Q.shape[0] / _SCREENED}
        found[name]["one"] = one_query(search, Q)
        if name == OURS:
            ours = distances
        elif name.endswith("brute"):
            np.testing.assert_allclose(ours, distances, atol=1e-4 * (1 + ours.max()), rtol=1e-4)
    least = min(times["search"] for name, times in found.items() if name != OURS)
    for name, times in found.items():
        # Few queries are unfair to faiss's products of matrices, and to a pool of threads.
        is_brute = name == "faiss" or name.endswith("brute")
        if name == OURS or times["search"] < max((10 if is_brute else 3) * least, 1):
            times["search"] = timed(partial(searches[name], Q))[0]
    return found
