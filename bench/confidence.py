"""How well `predict_interval` covers, and what `novelty` flags."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler

import fastml
from bench.report import Table

COVERAGE, MOST_ROWS = 0.9, 1500
CLASS_SETS = ("vehicle", "pendigits-train", "letter-train", "wine", "isolet-test")


def read(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """A file's features, and the targets in its last column."""
    frame = pd.read_csv(path)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def intervals(X: Any, y: Any, n_fitted: int) -> dict[str, float]:
    """On the rows after the fitted ones, beside the constant band that covers as many."""
    model = fastml.MetricKNNRegressor(random_state=0).fit(X[:n_fitted], y[:n_fitted])
    queries, truth = X[n_fitted:], np.asarray(y[n_fitted:], float)
    low, high = model.predict_interval(queries, COVERAGE).T
    covered = np.mean((low <= truth) & (truth <= high))
    band = 2 * np.quantile(np.abs(model.predict(queries) - truth), covered)
    flagged = np.mean(model.novelty(queries) > 0.99)
    return {"Covered": covered, "Width": np.mean(high - low) / band, "Flagged": flagged}


def regression_sets(folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    """Random rows of each set."""
    for path in sorted((folder / "regression").glob("*.csv*")):
        X, y = read(path)
        order = np.random.default_rng(0).permutation(len(y))[: 2 * MOST_ROWS]
        yield (
            path.name,
            intervals(X.iloc[order], y.iloc[order], min(MOST_ROWS, 2 * len(order) // 3)),
        )


def later_rows() -> Iterator[tuple[str, dict[str, float]]]:
    """A level that wanders from day to day, so that later rows are harder than held-out ones."""
    for seed in range(3):
        rng, n = np.random.default_rng(seed), 1200
        X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
        X["day"] = pd.date_range("2020-01-01", periods=n)
        y = X["a"] + X["b"] ** 2 + 0.05 * rng.normal(size=n).cumsum() + 0.3 * rng.normal(size=n)
        yield f"seed {seed}", intervals(X, y, 1000)


def new_classes(folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    """The area under the ROC curve for telling a quarter of the classes, which no fit saw."""
    for name in CLASS_SETS:
        X, y = (part.to_numpy() for part in read(next(folder.glob(f"{name}.csv*"))))
        rng = np.random.default_rng(0)
        order, classes = rng.permutation(len(y))[: 2 * MOST_ROWS], np.unique(y)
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
                "Flagged": np.mean(novelty[~is_new[asked]] > 0.99),
                "AUC": roc_auc_score(is_new[asked], novelty),
                "Its rival's AUC": roc_auc_score(is_new[asked], rival),
            },
        )


def table(folder: Path) -> Table:
    kinds = {
        "The regression sets": regression_sets(folder),
        "Later rows of a drifting series": later_rows(),
        "Five sets with new classes": new_classes(folder),
    }
    means = pd.DataFrame(
        {kind: pd.DataFrame(dict(sets)).mean(axis=1) for kind, sets in kinds.items()}
    )
    means = means.loc[["Covered", "Width", "Flagged", "AUC", "Its rival's AUC"]]
    cells = means.T.map("{:.1%}".format, na_action="ignore").fillna("")
    return Table(["Rows", *cells], list(cells.itertuples()))
