"""The datasets. docs/benchmarks.md says where to get the files."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

TABLE_1 = ("wpbc", "wine", "sonar", "musk", "wdbc", "balance", "breast", "australian", "vehicle")
FIXED_SPLIT = ("pendigits", "letter", "isolet")
_CARRIED = {
    "digits": datasets.load_digits,
    "wdbc": datasets.load_breast_cancer,
    "wine": datasets.load_wine,
}


class Split(NamedTuple):
    """Training and test rows, with their classes."""

    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


@cache
def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A whole set; one with a fixed split has its test rows last."""
    if name in _CARRIED:
        return _CARRIED[name](return_X_y=True)
    if name == "generated":
        split = synthetic(4000)
        return split.X.astype(float), split.y
    if name == "stripes":
        rng, level = np.random.default_rng(0), np.repeat(np.arange(10), 20)
        return np.column_stack([rng.uniform(0, 40, 200), rng.normal(level, 0.05)]), level % 2
    if name in FIXED_SPLIT:
        parts = load(folder, f"{name}-train"), load(folder, f"{name}-test")
        return np.vstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])
    for path in (folder / f"{name}.csv", folder / f"{name}.csv.gz"):
        if path.exists():
            table = np.loadtxt(path, delimiter=",", skiprows=1)
            return np.ascontiguousarray(table[:, :-1]), table[:, -1].astype(int)
    raise FileNotFoundError(f"{folder} has no {name}.csv. See docs/benchmarks.md for the data.")


def standardized_split(folder: Path, name: str) -> Split:
    """The set's own split, or else 70% and 30%, scaled by the training rows."""
    X, y = load(folder, name)
    if name in FIXED_SPLIT:
        n = len(load(folder, f"{name}-train")[1])
        split = Split(X[:n], X[n:], y[:n], y[n:])
    else:
        split = Split(*train_test_split(X, y, test_size=0.3, stratify=y, random_state=0))
    scale = StandardScaler().fit(split.X).transform
    return split._replace(X=scale(split.X), X_test=scale(split.X_test))


@cache
def synthetic(n: int, d: int = 32) -> Split:
    """Ten overlapping classes in float32, half of whose features are noise, and 5000 test rows."""
    X, y = datasets.make_classification(
        n + 5000, d, n_informative=d // 2, n_classes=10, random_state=0
    )
    X = X.astype(np.float32)
    return Split(X[:n], X[n:], y[:n], y[n:])
