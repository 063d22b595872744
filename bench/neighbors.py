"""The exact search against its peers: tables, few columns, wide rows and sparse ones."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import fastml
from bench import data, scale, searchers
from bench.report import Table, duration, remembered
from bench.searchers import OURS

LEARNED = " under `AutoMetric`"
TABLES = [name + space for space in ("", LEARNED) for name in scale.LARGE]
NARROW = [f"Gaussian {d}" for d in (2, 8)]
WIDE = ["isolet", "Fashion-MNIST", "banking77-minilm"]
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


def speedups(folder: Path, names: list[str]) -> Table:
    rows, gains = [], []
    for name in names:
        label, ours, peers = result(folder, name)
        gains.append(
            [
                best(peers, *parts)[0] / sum(ours[part] for part in parts)
                for parts in (["search"], ["build", "search"], ["one"])
            ]
        )
        rows.append([label, duration(ours["search"]), best(peers, "search")[1]])
    rows.append(["**Geometric mean**", "", ""])
    gains.append([geometric_mean(column) for column in zip(*gains, strict=True)])
    return Table(
        ["Rows", "Time", "The best peer", "Speed-up", "With the build", "One query"],
        [[*row, *(f"{gain:.1f}x" for gain in each)] for row, each in zip(rows, gains, strict=True)],
    )


def tables(folder: Path) -> Table:
    return speedups(folder, TABLES)


def other_rows(folder: Path) -> Table:
    return speedups(folder, [*NARROW, *WIDE, SPARSE])
