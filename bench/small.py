"""Small work: each learner on 600 rows, and one prediction."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import fastml
from bench import data
from bench.measure import best_time
from bench.report import duration, print_table, remembered
from fastml._registry import METHODS


def measure_fits(folder: Path) -> dict[str, float]:
    X, _, y, _ = data.standardized_split(folder, "vehicle")
    return {name: best_time(partial(getattr(fastml, name)().fit, X, y)) for name in METHODS}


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


def report_predict(folder: Path) -> None:
    times = {
        n: remembered(f"speed/predict-{n}", measure_predict, n) for n in (1000, 10_000, 100_000)
    }
    print_table(
        "`predict` on one row of 32 features",
        ["Training rows", *times[1000]],
        ([f"{n:,}", *map(duration, row.values())] for n, row in times.items()),
    )
