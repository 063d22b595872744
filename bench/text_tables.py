"""Tables with text and dates, against skrub."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastml
from bench.report import Table, percentages, remembered, remembered_rival

SETS = ("chocolate", "posts", "products", "games", "bikes", "trains")
TRAINING_SHARE = 0.6


def make_model(method: str, of_classes: bool) -> Any:
    if method == "fastml":
        return fastml.MetricKNNClassifier() if of_classes else fastml.MetricKNNRegressor()
    from skrub import DatetimeEncoder, tabular_pipeline

    np.random.seed(0)  # noqa: NPY002  (its steps have no seeds of their own)
    calendar = DatetimeEncoder(add_weekday=True, add_day_of_year=True)
    pipeline = tabular_pipeline("classifier" if of_classes else "regressor")
    return pipeline.set_params(tablevectorizer__datetime=calendar)


def measure(folder: Path, name: str, method: str) -> float:
    X = pd.read_csv(folder / "text-tables" / f"{name}.csv.gz")
    y, n = X.pop("target").to_numpy(), int(TRAINING_SHARE * len(X))
    model = make_model(method, y.dtype.kind not in "iuf" or len(np.unique(y)) == 2)
    return model.fit(X[:n], y[:n]).score(X[n:], y[n:])


def table(folder: Path) -> Table:
    methods = {"skrub": remembered_rival, "fastml": remembered}
    found = {
        name: [
            keep(f"text/{name}-{who}", measure, folder, name, who) for who, keep in methods.items()
        ]
        for name in SETS
    }
    return percentages(["Set", *methods], found)
