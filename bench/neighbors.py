"""The exact search against its peers: tables, few columns, wide rows and sparse ones."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from sklearn.feature_extraction.text import TfidfVectorizer

import fastml
from bench import data, scale, searchers
from bench.report import duration, print_table, remembered
from bench.searchers import OURS, K, one_query
from fastml import compat

LEARNED = " under `AutoMetric`"
TABLES = [name + space for space in ("", LEARNED) for name in scale.LARGE]
NARROW = [f"Gaussian {d}" for d in (2, 4, 8)]
WIDE = ["isolet", "Fashion-MNIST", "banking77-minilm", "hwu64"]
SPARSE = "clinc150"


def rows_and_queries(folder: Path, name: str) -> tuple[Any, Any]:
    """In float32, but for the TF-IDF."""
    if name == SPARSE:
        train, test = (
            pd.read_csv(folder / f"text/{name}-{part}.csv") for part in ("train", "test")
        )
        words = TfidfVectorizer().fit(train.iloc[:, 0])
        return words.transform(train.iloc[:, 0]), words.transform(test.iloc[:, 0])
    if name in NARROW:
        shape = 1_005_000, int(name.split()[1])
        X, Q = np.split(np.random.default_rng(0).standard_normal(shape), [10**6])
    elif name == "isolet":
        X, Q = data.standardized_split(folder, name)[:2]
    elif name in WIDE[2:]:
        stored = np.load(folder / f"text/{name}.npz")
        X, Q = stored["X_train"], stored["X_test"]
    else:
        key = "fashion" if name == "Fashion-MNIST" else name.removesuffix(LEARNED)
        X, Q, y, _ = scale.real_split(folder, key)
        if name.endswith(LEARNED):
            X, Q = map(fastml.AutoMetric(random_state=0).fit(X, y).transform, (X, Q))
    return np.ascontiguousarray(X, np.float32), np.ascontiguousarray(Q[:5000], np.float32)


def measure(folder: Path, name: str) -> dict[str, Any]:
    X, Q = rows_and_queries(folder, name)
    label = f"{name}, {X.shape[0]:,} x {X.shape[1]}"
    return {"label": label, "times": searchers.measure(X, Q)}


def result(folder: Path, name: str) -> tuple[str, dict[str, float], dict[str, dict[str, float]]]:
    """The set's label, fastml's times, and the peers'."""
    found = remembered(f"search/{name.replace(LEARNED, '-learned')}", measure, folder, name)
    return found["label"], found["times"].pop(OURS), found["times"]


def best(peers: dict[str, dict[str, float]], *parts: str) -> tuple[float, str]:
    """The least time for these parts of the work, and whose it is."""
    return min(
        (sum(times[part] for part in parts), name)
        for name, times in peers.items()
        if times.keys() >= set(parts)
    )


def beside(ours: float, theirs: float, who: str = "") -> list[str]:
    return [duration(ours), duration(theirs) + (who and f", {who}"), f"{theirs / ours:.2f}x"]


def report_tables(folder: Path) -> None:
    rows, ratios = [], []
    for name in TABLES:
        label, ours, peers = result(folder, name)
        searching = best(peers, "search")
        whole = best(peers, "build", "search")[0] / (ours["build"] + ours["search"])
        ratios.append((searching[0] / ours["search"], whole))
        rows.append([label, *beside(ours["search"], *searching), f"{whole:.2f}x"])
    means = (f"{geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True))
    print_table(
        "Ten neighbours of 5000 queries in the large tables",
        ["Rows", "fastml", "The best peer", "Speed-up", "With the build"],
        [*rows, ["**Geometric mean**", "", "", *means]],
    )


def report_narrow(folder: Path) -> None:
    rows = []
    for name in NARROW:
        label, ours, peers = result(folder, name)
        trees = {peer: times for peer, times in peers.items() if "tree" in peer.lower()}
        rows.append([label, "Build", *beside(ours["build"], *best(trees, "build"))])
        rows.append([label, "Search", *beside(ours["search"], *best(peers, "search"))])
    header = ["Rows", "Work", "fastml", "The best peer", "Speed-up"]
    print_table("A million rows of few columns", header, rows)


def report_wide(folder: Path) -> None:
    rows = []
    for name in WIDE:
        label, ours, peers = result(folder, name)
        whole, flat = (times["build"] + times["search"] for times in (ours, peers["faiss"]))
        rows.append([label, *beside(whole, flat)])
    header = ["Rows", "fastml", "faiss", "Speed-up"]
    print_table("Wide rows, build and search together", header, rows)


def report_sparse(folder: Path) -> None:
    label, ours, peers = result(folder, SPARSE)
    row = [label, *beside(ours["build"] + ours["search"], best(peers, "build", "search")[0])]
    header = ["Rows", "fastml", "scikit-learn", "Speed-up"]
    print_table("TF-IDF, build and search together", header, [row])


def report_one_query(folder: Path) -> None:
    results = (result(folder, name) for name in (*TABLES, *NARROW, *WIDE, SPARSE))
    rows = [[label, *beside(ours["one"], *best(peers, "one"))] for label, ours, peers in results]
    print_table("One query", ["Rows", "fastml", "scikit-learn's best", "Speed-up"], rows)
    X, Q = np.split(np.random.default_rng(0).random((100_200, 3)), [100_000])
    model, tree = compat.NearestNeighbors(n_neighbors=K).fit(X), cKDTree(X)
    times = (one_query(search, Q) for search in (model.kneighbors, partial(tree.query, k=K)))
    header = ["Rows", "fastml", "cKDTree", "Speed-up"]
    print_table("One query of three columns", header, [["Uniform, 100,000 x 3", *beside(*times)]])
