"""The default classifier and regressor against their rivals."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import fastml
from bench import data, table_sets
from bench.measure import best_time, isolated_fit
from bench.report import Table, duration, remembered, remembered_rival
from bench.table_rivals import RIVALS

OURS = "fastml"
RIVALS_OF = {
    "tables": list(RIVALS),
    "regression": ["5-NN", "Boosting", "CatBoost"],
    "large": ["5-NN", "Boosting"],
}
SET_NAMES = {"tables": "of classes", "regression": "of real values", "large": "large ones"}
XRFM = "xrfm_rival.XRFMClassifier"  # as worker.py, which lies beside it, can import it
# Where CatBoost is quickest beside fastml: two classes or real values.
TIMED = ("concrete", "credit", "lending", "houses", "diamonds", "adult")
SMALL = ("sonar", "wdbc", "vehicle", "german", "digits", "image")


def variants(method: str, X: pd.DataFrame, regression: bool) -> list[Any]:
    if method != OURS:
        return RIVALS[method](X, regression)
    return [fastml.MetricKNNRegressor() if regression else fastml.MetricKNNClassifier()]


def log_loss(model: Any, X: pd.DataFrame, y: np.ndarray) -> float:
    """A class that the model never saw has probability 0, which is clipped like any other."""
    if not hasattr(model, "predict_proba"):
        return np.nan
    right = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
    return float(-np.log(right.clip(1e-15)).mean())


def measure(folder: Path, name: str, method: str) -> dict[str, float]:
    """The mean score, in percent, and log loss over the folds, in the method's best variant."""
    X, y = table_sets.load(folder, name)
    regression, folds = table_sets.is_regression(name), []
    score = metrics.r2_score if regression else metrics.accuracy_score
    for train, test in table_sets.splits(name, y):
        folds.append([])
        for model in variants(method, X, regression):
            model.fit(X.iloc[train], y[train])
            percent = 100 * score(y[test], model.predict(X.iloc[test]).ravel())
            folds[-1].append((percent, log_loss(model, X.iloc[test], y[test])))
    scores, losses = np.mean(folds, axis=0).T
    return {"score": scores.max(), "log_loss": losses.min()}


def result(folder: Path, name: str, method: str) -> dict[str, float]:
    remember = remembered if method == OURS else remembered_rival
    return remember(f"mixed_tables/{method}/{name}", measure, folder, name, method)


def measure_fits(folder: Path, name: str) -> list[float]:
    """Seconds to fit the first split. CatBoost gets one-hot columns, on which it is quicker."""
    X, y = table_sets.load(folder, name)
    train, regression = table_sets.splits(name, y)[0][0], table_sets.is_regression(name)
    models = (variants(method, X, regression)[-1] for method in ("CatBoost", OURS))
    return [best_time(partial(model.fit, X.iloc[train], y[train]), 1) for model in models]


def accuracy(folder: Path) -> Table:
    rows = []
    for group, names in table_sets.GROUPS.items():
        found = {
            method: pd.DataFrame([result(folder, name, method) for name in names], names)
            for method in (OURS, *RIVALS_OF[group])
        }
        for method, each in found.items():
            leads, loss = each["score"] - found[OURS]["score"], each["log_loss"].mean()
            ahead = f"{np.sum(leads >= 0.05)}; {leads.max():.1f} on {leads.idxmax()}"
            rows.append(
                [
                    f"{len(names)} {SET_NAMES[group]}" if method == OURS else "",
                    method,
                    f"{each['score'].mean():.1f}",
                    "" if np.isnan(loss) else f"{loss:.3f}",
                    ahead if leads.max() >= 0.05 else "",
                ]
            )
    return Table(
        ["Sets", "Method", "Mean", "Log loss", "Sets that it wins; its largest lead"], rows
    )


def beside_catboost(folder: Path) -> Table:
    times = [remembered(f"mixed_tables/time/{n}", measure_fits, folder, n) for n in TIMED]
    rows = zip(("CatBoost", OURS), np.transpose(times), strict=True)
    return Table(["Fit", *TIMED], [[method, *map(duration, row)] for method, row in rows])


def measure_small(folder: Path) -> dict[str, list[dict[str, float]]]:
    splits = [data.standardized_split(folder, name) for name in SMALL]
    return {
        method: [isolated_fit(split, path, {}) for split in splits]
        for method, path in ((OURS, "fastml.MetricKNNClassifier"), ("xRFM", XRFM))
    }


def beside_xrfm(folder: Path) -> Table:
    rows = [
        [
            method,
            duration(geometric_mean(fit["seconds"] for fit in fits)),
            f"{mean(fit['accuracy'] for fit in fits):.1%}",
        ]
        for method, fits in remembered("mixed_tables/small", measure_small, folder).items()
    ]
    return Table(["Fit", "Time", "Accuracy"], rows)
