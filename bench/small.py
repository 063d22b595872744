"""Small work: each learner on 600 rows, the search over settings, and one prediction."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier

import fastml
from bench import data
from bench.measure import best_time
from bench.report import duration, print_table, remembered
from fastml._registry import METHODS


def measure_fits(folder: Path) -> dict[str, float]:
    X, _, y, _ = data.standardized_split(folder, "vehicle")
    return {name: best_time(partial(getattr(fastml, name)().fit, X, y)) for name in METHODS}


def measure_search(folder: Path, name: str) -> dict[str, list[float]]:
    """Seconds for a fit, and outer accuracy, with each way of choosing the settings."""
    margins = {"learner__margin": [0.0001, 0.001, 0.01, 0.1]}
    grid = [
        margins | {"learner__similarity": ["gaussian"], "learner__bandwidth": [0.5, 1, 2]},
        margins | {"learner__similarity": ["entropy"], "learner__perplexity": [0.8, 0.9, 0.95]},
        margins | {"learner__similarity": ["angular"]},
    ]
    inner, outer = (StratifiedKFold(k, shuffle=True, random_state=0) for k in (4, 5))
    one_nn = partial(fastml.MetricKNNClassifier, n_neighbors=1, random_state=0)
    models = {
        "`GridSearchCV`": GridSearchCV(one_nn(fastml.SBFIML()), grid, cv=inner),
        "`SBFIMLCV`": one_nn(fastml.SBFIMLCV()),
        "`MetricKNNClassifier()`": fastml.MetricKNNClassifier(),
    }
    with warnings.catch_warnings(action="ignore"):
        runs = {
            label: cross_validate(model, *data.load(folder, name), cv=outer)
            for label, model in models.items()
        }
    return {
        label: [run["fit_time"].mean(), run["test_score"].mean()] for label, run in runs.items()
    }


def measure_predict(n: int) -> dict[str, float]:
    X, queries, y, _ = data.synthetic(n)
    models: dict[str, Any] = {
        "scikit-learn's k-NN": KNeighborsClassifier(),
        "`LMNN`": fastml.MetricKNNClassifier(fastml.LMNN()),
        "`SBFIML`": fastml.MetricKNNClassifier(fastml.SBFIML(random_state=0)),
        "The default": fastml.MetricKNNClassifier(),
    }
    for model in models.values():
        model.fit(X, y)
    return {
        label: float(
            np.median([best_time(partial(model.predict, row[None]), 1) for row in queries[:300]])
        )
        for label, model in models.items()
    }


def report_fits(folder: Path) -> None:
    fits = remembered("speed/fits", measure_fits, folder)
    print_table(
        "A default fit on vehicle, 592 x 18",
        ["Learner", "Time"],
        ([name, duration(seconds)] for name, seconds in fits.items()),
    )


def report_search(folder: Path) -> None:
    searches = [
        remembered(f"speed/search-{name}", measure_search, folder, name) for name in data.TABLE_1
    ]
    means = {
        label: np.mean([search[label] for search in searches], axis=0) for label in searches[0]
    }
    print_table(
        "Choosing settings: means over the nine small sets",
        ["Method", "Time for a fit", "Accuracy, 5 folds"],
        (
            [label, duration(seconds), f"{accuracy:.1%}"]
            for label, (seconds, accuracy) in means.items()
        ),
    )


def report_predict(folder: Path) -> None:
    times = {
        n: remembered(f"speed/predict-{n}", measure_predict, n) for n in (1000, 10_000, 100_000)
    }
    print_table(
        "`predict` on one row of 32 features",
        ["Training rows", *times[1000]],
        ([f"{n:,}", *map(duration, row.values())] for n, row in times.items()),
    )
