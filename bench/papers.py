"""The accuracy of the papers' methods: under the papers' protocols, and with their defaults."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

import fastml
from bench import data, protocols
from bench.hard_inputs import HARD_INPUTS
from bench.protocols import knn
from bench.report import Table, percentages, remembered
from fastml._registry import METHODS

# Wang, Sun, Sha, Marchand-Maillet and Kalousis (2014), in the order of our methods.
PAPER = {
    "wpbc": (79.6, 79.3, 78.8, 73.6, 76.5, 71.7, 79.7, 77.3),
    "wine": (98.0, 98.3, 97.4, 97.3, 96.1, 97.5, 98.1, 98.1),
    "sonar": (87.2, 87.1, 86.4, 84.8, 87.1, 86.1, 86.9, 88.1),
    "musk": (96.1, 95.5, 94.8, 95.8, 91.3, 90.9, 95.3, 94.9),
    "wdbc": (97.2, 97.9, 97.5, 96.4, 96.1, 96.8, 97.9, 97.3),
    "balance": (97.5, 96.6, 96.2, 90.2, 88.8, 91.8, 96.6, 97.7),
    "breast": (96.7, 96.4, 96.9, 95.8, 96.4, 95.1, 96.5, 96.9),
    "australian": (84.6, 80.5, 83.5, 81.2, 80.5, 80.2, 80.8, 85.7),
    "vehicle": (79.2, 75.7, 78.4, 79.6, 77.3, 81.3, 76.1, 78.0),
    "german": (69.40, 69.30, 69.10),
    "image": (98.05, 98.18, 97.79),
    "splice": (90.93, 90.55, 90.87),
    "isolet": (95.45, 95.19, 95.70),
    "pendigits": (98.08, 97.68, 97.77),
}
TABLE_2 = ("german", "image", "splice", "isolet", "pendigits")
SERIES = ("arrowhead", "gunpoint", "italypowerdemand", "osuleaf")
GUARDED = ("SBFIML", "LMNN", "FBLMNN", "NCA")


def compare(folder: Path, name: str, models: dict[str, Any], test: str) -> dict[str, Any]:
    X, y = data.load(folder, name)
    cv: Any = RepeatedStratifiedKFold(n_splits=10, n_repeats=1, random_state=0)
    if name in data.FIXED_SPLIT:
        cv = [np.split(np.arange(len(y)), [len(data.load(folder, f"{name}-train")[1])])]
    return fastml.compare(models, X, y, cv=cv, test=test, n_jobs=-1).to_dict()


def results(
    folder: Path, key: str, name: str, models: dict[str, Any], test: str = "auto"
) -> list[dict[str, Any]]:
    """Each model's score and points on one set."""
    return remembered(f"tables/{key}/{name}", compare, folder, name, models, test)["methods"]


def scores(found: list[dict[str, Any]]) -> list[float]:
    return [method["score"] for method in found]


def beside_the_paper(models: dict[str, Any], found: dict[str, list[dict[str, Any]]]) -> Table:
    table = percentages(["Set", *models], {name: scores(each) for name, each in found.items()})
    theirs = np.array([PAPER[name] for name in found])
    rows = [
        [name, *(f"{ours} ({paper:.1f})" for ours, paper in zip(cells, published, strict=True))]
        for (name, *cells), published in zip(table.rows, [*theirs, theirs.mean(0)], strict=True)
    ]
    points = np.sum([[method["points"] for method in each] for each in found.values()], axis=0)
    return Table(table.header, [*rows, ["Points", *points]])


def table_1(folder: Path) -> Table:
    models = protocols.TABLE_1
    found = {name: results(folder, "table-1", name, models, "t") for name in data.TABLE_1}
    return beside_the_paper(models, found)


def table_2(folder: Path) -> Table:
    models = protocols.TABLE_2
    found = {name: results(folder, "table-2", name, models, "mcnemar") for name in TABLE_2}
    return beside_the_paper(models, found)


def fb_lmnn(folder: Path) -> Table:
    found = {}
    for name in ("stripes", "iris", *data.TABLE_1):
        models = protocols.fb_lmnn_methods(standardize=name != "stripes")
        found[name] = scores(results(folder, "fb-lmnn", name, models))
    return percentages(["Set", *models], found)


def defaults(folder: Path) -> Table:
    models = protocols.defaults(METHODS)
    found = 100 * np.array([scores(results(folder, "defaults", n, models)) for n in data.TABLE_1])
    rows = []
    for name, column in zip(models, found.T, strict=True):
        gains = column - found[:, 0]
        worst = f"{gains.min():+z.1f}, {data.TABLE_1[gains.argmin()]}" if gains.any() else ""
        rows.append([name, f"{column.mean():.1f}", worst])
    return Table(["Learner", "Mean", "Least gain"], rows)


def measure_hard(folder: Path, title: str) -> list[float]:
    X, X_test, y, y_test = HARD_INPUTS[title](folder)
    learned = [knn(getattr(fastml, name)(), 5) for name in GUARDED]
    models = KNeighborsClassifier(5), *learned, fastml.MetricKNNClassifier(random_state=0)
    return [model.fit(X, y).score(X_test, y_test) for model in models]


def hard_inputs(folder: Path) -> Table:
    found = {
        title: remembered(f"hard/{title}", measure_hard, folder, title) for title in HARD_INPUTS
    }
    return percentages(["Data", "Euclidean", *GUARDED, "The default"], found)


def given_distances(folder: Path) -> Iterator[tuple[str, data.Split]]:
    for name in SERIES:
        arrays = np.load(folder / f"{name}.npz")
        yield name, data.Split(*(arrays[key] for key in ("D_train", "D_test", "y_train", "y_test")))
    bits, y = data.load(folder, "bbbp")
    n = 3 * len(y) // 4
    D = cdist(bits > 0, bits[:n] > 0, "jaccard")
    yield "bbbp", data.Split(D[:n], D[n:], y[:n], y[n:])


def distances(folder: Path) -> Table:
    found = {}
    for name, (D, D_test, y, y_test) in given_distances(folder / "distances"):
        models = (knn(fastml.SBFIML(metric="precomputed", random_state=seed)) for seed in range(5))
        learned = np.mean([model.fit(D, y).score(D_test, y_test) for model in models])
        found[name] = [np.mean(y[D_test.argmin(axis=1)] == y_test), learned]
    return percentages(["Set", "The distance", "`SBFIML`"], found)
