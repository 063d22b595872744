"""How well `predict_interval` covers, and what `novelty` flags.

    python -m bench.confidence DATASETS [--tasks MODULE.py --count N]

`--tasks` names a script whose `tasks(0)` yields more names, features and targets.
"""

import argparse
import runpy
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler

import fastml

COVERAGE = 0.9
CLASS_SETS = ("vehicle", "pendigits-train", "letter-train", "wine", "isolet-test")


def table(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """A file's features, and the targets in its last column."""
    frame = pd.read_csv(path)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def intervals(X: Any, y: Any, n_fitted: int, **settings: Any) -> dict[str, float]:
    """On the rows after the fitted ones, beside the constant band that covers as many."""
    model = fastml.MetricKNNRegressor(random_state=0, **settings).fit(X[:n_fitted], y[:n_fitted])
    queries, truth = X[n_fitted:], np.asarray(y[n_fitted:], float)
    low, high = model.predict_interval(queries, COVERAGE).T
    covered = np.mean((low <= truth) & (truth <= high))
    band = 2 * np.quantile(np.abs(model.predict(queries) - truth), covered)
    flagged = np.mean(model.novelty(queries) > 0.99)
    return {"covered": covered, "width / band": np.mean(high - low) / band, "flagged": flagged}


def regression_sets(folder: Path, rows: int) -> Iterator[tuple[str, dict[str, float]]]:
    """Random rows of each set."""
    for path in sorted((folder / "regression").glob("*.csv*")):
        X, y = table(path)
        order = np.random.default_rng(0).permutation(len(y))[: 2 * rows]
        yield path.name, intervals(X.iloc[order], y.iloc[order], min(rows, 2 * len(order) // 3))


def later_rows() -> Iterator[tuple[str, dict[str, float]]]:
    """A level that wanders from day to day, so that later rows are harder than held-out ones."""
    for seed in range(3):
        rng, n = np.random.default_rng(seed), 1200
        X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
        X["day"] = pd.date_range("2020-01-01", periods=n)
        y = X["a"] + X["b"] ** 2 + 0.05 * rng.normal(size=n).cumsum() + 0.3 * rng.normal(size=n)
        for name, cv in ("default", "auto"), ("TimeSeriesSplit", TimeSeriesSplit()):
            yield f"{name} {seed}", intervals(X, y, 1000, cv=cv)


def more_tasks(script: str, count: int) -> Iterator[tuple[str, dict[str, float]]]:
    """Intervals for the tasks with real targets, and the share that is flagged for all."""
    module = runpy.run_path(script)
    for name, X, y in islice(module["tasks"](0), count):
        n = 2 * len(X) // 3
        if module["is_amount"](y):
            yield name, intervals(X, y, n)
        else:
            model = fastml.MetricKNNClassifier(random_state=0).fit(X[:n], y[:n].astype(str))
            yield name, {"flagged": np.mean(model.novelty(X[n:]) > 0.99)}


def new_classes(folder: Path, rows: int) -> Iterator[tuple[str, dict[str, float]]]:
    """The area under the ROC curve for telling a quarter of the classes, which no fit saw."""
    for name in CLASS_SETS:
        X, y = (part.to_numpy() for part in table(next(folder.glob(f"{name}.csv*"))))
        rng = np.random.default_rng(0)
        order, classes = rng.permutation(len(y))[: 2 * rows], np.unique(y)
        is_new = np.isin(y, rng.choice(classes, max(len(classes) // 4, 1), replace=False))
        fitted, asked = np.array_split(order, 2)
        fitted = fitted[~is_new[fitted]]
        novelty = fastml.MetricKNNClassifier().fit(X[fitted], y[fitted]).novelty(X[asked])
        scaler = StandardScaler().fit(X[fitted])
        factor = LocalOutlierFactor(novelty=True).fit(scaler.transform(X[fitted]))
        rival = -factor.score_samples(scaler.transform(X[asked]))
        yield (
            name,
            {
                "flagged": np.mean(novelty[~is_new[asked]] > 0.99),
                "AUC": roc_auc_score(is_new[asked], novelty),
                "LocalOutlierFactor": roc_auc_score(is_new[asked], rival),
            },
        )


def show(title: str, results: Iterator[tuple[str, dict[str, float]]]) -> None:
    """A table with a row for each set, and their mean and median."""
    frame = pd.DataFrame(dict(results)).T
    print(title, pd.concat([frame, frame.agg(["mean", "median"])]).round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("--rows", type=int, default=1500, help="the most that are fitted")
    parser.add_argument("--tasks")
    parser.add_argument("--count", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    show("Random rows", regression_sets(options.datasets, options.rows))
    show("Later rows", later_rows())
    show("Held-out classes", new_classes(options.datasets, options.rows))
    if options.tasks:
        show("More tasks", more_tasks(options.tasks, options.count))
