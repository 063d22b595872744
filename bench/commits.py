"""Fit every learner under two checkouts, in turns, and compare their times and their models.

Each checkout must be built in place, as `make demo` does: `python -m bench.commits OLD NEW`.
"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np

from bench.report import duration, print_table
from fastml._registry import METHODS

SETS = ("breast_cancer", "digits")
# Each line that it reads names a fit to run.
WORKER = """
import json, sys, time, warnings
import fastml
from sklearn import datasets

warnings.simplefilter("ignore")
for name, data in map(str.split, sys.stdin):
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    if not hasattr(fastml, name):
        print("null", flush=True)
        continue
    model = getattr(fastml, name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    began = time.perf_counter()
    model.fit(X[20:], y[20:])
    seconds = time.perf_counter() - began
    distances = getattr(model, "learner_", model).pairwise_distances(X[:20])
    time.sleep(0.03)  # until its threads stop spinning
    print(json.dumps({"seconds": seconds, "distances": distances.tolist()}), flush=True)
"""


def start(checkout: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-c", WORKER],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def fit(worker: Any, name: str, data: str) -> dict[str, Any] | None:
    print(name, data, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def compare(workers: list[Any], name: str, data: str, budget: float) -> list[str] | None:
    """The best of as many turns as fit in the budget, and at least three."""
    turns: list[Any] = []
    while len(turns) < 3 or sum(run["seconds"] + 0.03 for turn in turns for run in turn) < budget:
        turns.append([fit(worker, name, data) for worker in workers])
        if None in turns[-1]:
            return None
    old, new = (min(run["seconds"] for run in runs) for runs in zip(*turns, strict=True))
    before, after = (np.array(run["distances"]) for run in turns[0])
    change = np.abs(after - before).max() / before.max()
    return [name, data, duration(old), duration(new), f"{new / old:.2f}", f"{change:.0e}"]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", type=Path, nargs=2)
    parser.add_argument("--only", nargs="+", default=[*METHODS, "MetricKNNClassifier"])
    parser.add_argument("--seconds", type=float, default=3, help="for each learner and set")
    options = parser.parse_args()
    with start(options.checkouts[0]) as old, start(options.checkouts[1]) as new:
        rows = [
            compare([old, new], name, data, options.seconds)
            for name in options.only
            for data in SETS
        ]
    header = ["Learner", "Set", "Old", "New", "New over old", "Largest change in a distance"]
    print_table("Two commits", header, filter(None, rows))


if __name__ == "__main__":
    main()
