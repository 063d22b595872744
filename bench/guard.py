"""The named learners' guard: `python -m bench.guard --datasets DIR --only cost hard`.

`cost` times default fits on clean sets.
`hard` measures accuracy where a paper's objective is apt to be worse than no learning.
"""

import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import fastml
from bench import data, traps
from bench.data import Split
from bench.report import duration, print_table

CLEAN = ("wine", "wdbc", "vehicle", "digits", "pendigits", "letter", "isolet")


def best_times(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of a few fits in turn, without the guard and with it."""
    turns: list[list[float]] = []
    while len(turns) < 2 or np.sum(turns) < 1:
        learners = (
            getattr(fastml, name)(early_stopping=e, random_state=0) for e in (False, "auto")
        )
        turns.append([timeit(partial(learner.fit, X, y), number=1) for learner in learners])
    return np.min(turns, axis=0)


def cost(folder: Path, sets: list[str]) -> None:
    rows = []
    for dataset in sets:
        X, _, y, _ = data.standardized_split(folder, dataset)
        for name in ("LMNN", "SBFIML"):
            papers, guarded = best_times(name, X, y)
            rows.append([dataset, name, duration(papers), f"{guarded / papers:.2f}"])
    print_table("The guard's cost", ["Set", "Learner", "Unguarded", "Default over that"], rows)


def many_classes(folder: Path) -> Split:
    rng, y = np.random.default_rng(1), np.tile(np.arange(200), 25)
    X = rng.normal(size=(200, 64))[y] + rng.normal(0, 1.3, (len(y), 64))
    return Split(*np.split(X, [3000]), *np.split(y, [3000]))


def noisy_labels(folder: Path) -> Split:
    split, rng = data.standardized_split(folder, "pendigits"), np.random.default_rng(1)
    n = len(split.y)
    return split._replace(y=np.where(rng.random(n) < 0.15, rng.integers(10, size=n), split.y))


def stray_row(folder: Path) -> Split:
    split = Split(*train_test_split(*data.load(folder, "wdbc"), random_state=1))
    mean, spread = split.X.mean(axis=0), split.X.std(axis=0)
    X, X_test = ((rows - mean) / spread for rows in split[:2])
    X[0] = -999
    return split._replace(X=X, X_test=X_test)


HARD: dict[str, Callable[[Path], Split]] = {
    "200 classes of 15 rows, 64 wide": many_classes,
    "pendigits, 15% of labels random": noisy_labels,
    "wdbc with a row of -999": stray_row,
    "pendigits": partial(data.standardized_split, name="pendigits"),
} | traps.TRAPS


def hard(folder: Path, names: list[str]) -> None:
    rows = []
    for title, make in HARD.items():
        X, X_test, y, y_test = make(folder)
        learners = (getattr(fastml, name)() for name in names)
        models = [
            KNeighborsClassifier(5),
            *(
                fastml.MetricKNNClassifier(one, 5, weights="uniform", random_state=0)
                for one in learners
            ),
        ]
        rows.append([title, *(f"{100 * m.fit(X, y).score(X_test, y_test):.1f}" for m in models)])
    print_table("Hard inputs", ["Data", "Plain", *names], rows)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=("cost", "hard"), default=("cost", "hard"))
    parser.add_argument("--sets", nargs="+", default=CLEAN)
    parser.add_argument("--learners", nargs="+", default=["SBFIML", "LMNN", "NCA", "MMC", "RCA"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if "cost" in options.only:
        cost(options.datasets, options.sets)
    if "hard" in options.only:
        hard(options.datasets, options.learners)


if __name__ == "__main__":
    main()
