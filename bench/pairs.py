"""PairClassifier on the faces of people that it has not seen."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, roc_auc_score

import fastml
from bench import data
from bench.report import Table, remembered
from fastml._tasks.tuples import draw_pairs


def measure_faces(folder: Path, seed: int) -> dict[str, Any]:
    (X, y), rng = data.load(folder, "olivetti32"), np.random.RandomState(seed)
    known = np.isin(y, rng.permutation(40)[:25])
    train, test = draw_pairs(y[known], 200, rng), draw_pairs(y[~known], 600, rng)
    queries, found = X[~known][test.indices], {}
    plain = fastml.Covariance().fit(X[known])
    plain.components_ = np.eye(X.shape[1])
    for name, learner in {
        "Plain": FrozenEstimator(plain),
        "RCA": fastml.RCA(),
        "ITML": fastml.ITML(),
        "Default": None,
    }.items():
        model = fastml.PairClassifier(learner).fit(X[known][train.indices], train.similar)
        found[name] = [
            roc_auc_score(test.similar, model.decision_function(queries)),
            model.score(queries, test.similar),
            log_loss(test.similar, model.predict_proba(queries)),
        ]
    return found


def faces(folder: Path) -> Table:
    runs = [remembered(f"pairs/faces-{seed}", measure_faces, folder, seed) for seed in range(10)]
    means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    rows = [[name, *(f"{mean:.3f}" for mean in row)] for name, row in means.items()]
    return Table(["Learner", "AUC", "Accuracy", "Log loss"], rows)
