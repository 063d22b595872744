"""The default on several outputs, on groups and on few rows."""

import warnings
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from bench import data
from bench.measure import best_time
from bench.report import duration, print_table, remembered
from bench.traps import few_rows
from fastml import MetricKNNClassifier, MetricKNNRegressor

# The training rows of the sets with flags. Those with values train on two thirds.
FLAGS, VALUES = {"emotions": 391, "yeast": 1500, "scene": 1211}, ("enb", "jura", "wq")
DRAWS = 10


def measure_outputs(folder: Path, name: str) -> list[float]:
    """The score and the seconds of one model for all outputs, then of one for each."""
    table = pd.read_csv(folder / "multi" / f"{name}.csv.gz")
    Y = table.filter(like="target_")
    X, Y, n = table.drop(columns=Y.columns), Y.to_numpy(), FLAGS.get(name, 2 * len(table) // 3)
    if name in FLAGS:
        models = MetricKNNClassifier(), MultiOutputClassifier(MetricKNNClassifier())
        score = partial(metrics.f1_score, average="micro")
    else:
        models = MetricKNNRegressor(), MultiOutputRegressor(MetricKNNRegressor())
        score = partial(metrics.r2_score)
    found = []
    for model in models:
        seconds = best_time(partial(model.fit, X[:n], Y[:n]), 1)
        found += [100 * score(Y[n:], model.predict(X[n:])), seconds]
    return found


def report_outputs(folder: Path) -> None:
    rows = []
    for names in (list(FLAGS), list(VALUES)):
        found = [remembered(f"default/{name}", measure_outputs, folder, name) for name in names]
        for name, row in zip([*names, "**Mean**"], [*found, np.mean(found, axis=0)], strict=True):
            rows.append([name, *(f"{row[at]:.1f}, {duration(row[at + 1])}" for at in (0, 2))])
    print_table("Micro-F1 or R², and a fit's time", ["Set", "One model", "One for each"], rows)


def measure_groups(folder: Path) -> list[list[float]]:
    table = pd.read_csv(folder / "grouped" / "vowel.csv.gz")
    speakers, y = table.pop("speaker").to_numpy(), table.pop(table.columns[-1]).to_numpy()
    found = []
    for train, test in GroupKFold(5).split(table, y, speakers):
        for groups in (speakers[train], None):
            model = MetricKNNClassifier().fit(table.iloc[train], y[train], groups=groups)
            reported = model.learner_.validation_scores_["chosen"]
            found.append([reported, model.score(table.iloc[test], y[test])])
    return (100 * np.reshape(found, (-1, 2, 2)).mean(axis=0)).round(1).tolist()


def report_groups(folder: Path) -> None:
    told, blind = remembered("default/vowel", measure_groups, folder)
    rows = [["With `groups`", *told], ["Without", *blind]]
    print_table("Accuracy on vowel", ["Fit", "Reported", "On new speakers"], rows)


def measure_few(folder: Path, name: str) -> list[float]:
    stored = np.load(folder / "text" / f"{name}.npz")
    X, X_test = (stored[part].astype(np.float32) for part in ("X_train", "X_test"))
    split = data.Split(X, X_test, stored["y_train"], stored["y_test"])
    found = [
        [model.fit(few.X, few.y).score(few.X_test, few.y_test) for few in draws]
        for draws in [[few_rows(split, 5, seed) for seed in range(DRAWS)]]
        for model in (LogisticRegression(C=30, max_iter=500), MetricKNNClassifier())
    ]
    return (100 * np.mean(found, axis=1)).round(1).tolist()


def report_few(folder: Path) -> None:
    rows = [[n, *remembered(f"default/{n}", measure_few, folder, n)] for n in ("hwu64", "trec50")]
    print_table("Accuracy from five rows a class", ["Set", "Logistic regression", "fastml"], rows)


def main() -> None:
    parts = {"outputs": report_outputs, "groups": report_groups, "few": report_few}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of classes with one row
    for part in options.only:
        parts[part](options.datasets)


if __name__ == "__main__":
    main()
