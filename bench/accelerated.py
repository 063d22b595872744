"""scikit-learn's own estimators, from the fit to the answer, under `accelerate()` and without."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor

from bench import scale
from bench.measure import timed
from bench.report import Table, duration, remembered
from fastml import compat

# scikit-learn's time is quadratic on the wider tables, which limits the rows.
CASES = [*((name, 40_000) for name in scale.LARGE), ("adult", 100)]


def jobs(folder: Path, name: str, n: int) -> dict[str, Callable[[], Any]]:
    """On n distinct rows, since DBSCAN lists every pair of copies. Its radius holds about ten."""
    X, Q, y, _ = scale.real_split(folder, name)
    chosen = np.sort(np.unique(X[: 4 * n], axis=0, return_index=True)[1])[:n]
    X, y, Q = X[chosen].astype(np.float64), y[chosen], Q[: n // 8].astype(np.float64)
    eps = np.median(compat.NearestNeighbors().fit(X).kneighbors(X[:500], 10)[0][:, -1]) * 1.001
    return {
        "LocalOutlierFactor": lambda: LocalOutlierFactor(n_jobs=-1).fit_predict(X),
        "DBSCAN": lambda: DBSCAN(eps, n_jobs=-1).fit_predict(X),
        "KNeighborsClassifier": lambda: KNeighborsClassifier(n_jobs=-1).fit(X, y).predict(Q),
    }


def accelerated(job: Callable[[], Any]) -> Any:
    with compat.accelerate():
        return job()


def measure(folder: Path, name: str, n: int) -> dict[str, list[float]]:
    """Each estimator's seconds with and without, and the share of its answers that agree."""
    found = {}
    for estimator, job in jobs(folder, name, n).items():
        (ours, answers), (theirs, expected) = timed(partial(accelerated, job)), timed(job)
        found[estimator] = [ours, theirs, float(np.mean(answers == expected))]
    return found


def table(folder: Path) -> Table:
    rows = []
    for name, n in CASES:
        found = remembered(f"search/accelerated-{name}-{n}", measure, folder, name, n)
        cells = [f"{duration(ours)}, {theirs / ours:.1f}x" for ours, theirs, _ in found.values()]
        agreement = f"{min(each[2] for each in found.values()):.2%}"
        rows.append([name if n > 100 else f"{n} rows of {name}", *cells, agreement])
    return Table(["Table", *found, "Least agreement"], rows)
