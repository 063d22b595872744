"""Print the tables of docs/pairs.md."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss, roc_auc_score

import fastml
from bench import data, pairs_peers
from bench.pairs_peers import Case, accuracy, isolated
from bench.report import ROOT, duration, print_table, remembered
from fastml._tasks.tuples import draw_pairs, draw_quadruplets

PARTS = ("peers", "large", "accuracy", "faces")
SETS = ("wine", "sonar", "wdbc", "balance", "vehicle", "digits", "pendigits")
LEARNERS = {
    **{name: getattr(fastml, name)() for name in ("Covariance", "RCA", "LFDA")},
    **{
        name: getattr(fastml, name)(random_state=0)
        for name in ("ITML", "LSML", "SCML", "SDML", "MMC")
    },
    "MMC, unguarded": fastml.MMC(early_stopping=False, random_state=0),
}


def measure_large(folder: Path, name: str, count: int) -> dict[str, float]:
    if name == "LFDA":
        X, _, y, _ = data.standardized_split(folder, "letter")
    else:
        X, _, codes, _ = data.synthetic(100_000, 64)
        rng = np.random.RandomState(0)
        y = (
            draw_pairs(codes, count // 2, rng)
            if name == "ITML"
            else draw_quadruplets(codes, count, rng)
        )
    found = isolated(f"fastml.{name}", Case({}, (X, y)))
    return {key: found[key] for key in ("seconds", "mebibytes")}


def report_large(folder: Path) -> None:
    work = {("LFDA", 0): "LFDA on letter, 16,000 x 16"} | {
        (name, count): f"{name} on {count:,} {kind} of 100,000 x 64"
        for name, kind in (("ITML", "pairs"), ("LSML", "quadruplets"))
        for count in (250_000, 1_000_000)
    }
    rows = []
    for (name, count), title in work.items():
        found = remembered(f"pairs/large-{name}-{count}", measure_large, folder, name, count)
        rows.append([title, duration(found["seconds"]), f"{found['mebibytes']:.0f} MiB"])
    print_table("Large fits", ["Work", "Time", "The process's peak memory"], rows)


def measure_accuracy(folder: Path, dataset: str) -> dict[str, float]:
    split = data.standardized_split(folder, dataset)
    found = {"Plain": accuracy(split, np.asarray)}
    for name, learner in LEARNERS.items():
        found[name] = accuracy(split, learner.fit(split.X, split.y).transform)
    return found


def report_accuracy(folder: Path) -> None:
    found = {
        name: remembered(f"pairs/accuracy-{name}", measure_accuracy, folder, name) for name in SETS
    }
    rows = [
        [learner, *(f"{100 * found[name][learner]:.1f}" for name in SETS)]
        for learner in found["wine"]
    ]
    print_table("3-NN accuracy from classes", ["Learner", *SETS], rows)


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


def report_faces(folder: Path) -> None:
    runs = [remembered(f"pairs/faces-{seed}", measure_faces, folder, seed) for seed in range(10)]
    rows = []
    for name in runs[0]:
        scores = np.array([run[name] for run in runs])
        rows.append([name, *(f"{part.mean():.3f} ± {part.std(ddof=1):.3f}" for part in scores.T)])
    print_table("PairClassifier on new people", ["Learner", "AUC", "Accuracy", "Log loss"], rows)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-peers", help="their environment"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if "peers" in options.only:
        pairs_peers.report(options.datasets, options.peers)
    for part, report in (
        ("large", report_large),
        ("accuracy", report_accuracy),
        ("faces", report_faces),
    ):
        if part in options.only:
            report(options.datasets)


if __name__ == "__main__":
    main()
