"""The named learners with no settings: `python -m bench.untuned --datasets DIR --only tables`.

`tables` puts `SBFIML()` beside the paper's search, on the paper's sets or every file of --tables.
`distances` puts it beside the 1-NN of the distance that it is given.
`noise` puts each learner beside plain k-NN, with more and more of the labels random.
"""

import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import fastml
from bench import data
from bench.data import Split
from bench.protocols import UNTUNED, knn
from bench.report import print_table, remembered

FOLDS = StratifiedKFold(4, shuffle=True, random_state=0)
SERIES = ("arrowhead", "gunpoint", "italypowerdemand", "osuleaf")
NOISY_SETS, NOISE = ("digits", "image", "vehicle"), (0.05, 0.1, 0.2, 0.4)
NOISY_LEARNERS = ("SBFIML", "Chi2LMNN", "SBMML", "LMNN", "FBLMNN", "NCA", "PLML", "GLML", "LFDA")


def print_means(title: str, header: list[str], found: dict[str, list[float]]) -> None:
    found = found | {"**Mean**": list(np.mean(list(found.values()), axis=0))}
    rows = ([name, *(f"{100 * value:.1f}" for value in row)] for name, row in found.items())
    print_table(title, header, rows)


def measure_table(folder: Path, name: str) -> list[float]:
    models = UNTUNED["Euclidean 1-NN"], knn(fastml.SBFIML()), knn(fastml.SBFIMLCV())
    return [cross_val_score(model, *data.load(folder, name), cv=FOLDS).mean() for model in models]


def tables(folder: Path, names: list[str]) -> None:
    found = {
        name: remembered(f"untuned/{folder.name}-{name}", measure_table, folder, name)
        for name in names
    }
    print_means("1-NN, four folds", ["Set", "No learning", "`SBFIML()`", "`SBFIMLCV()`"], found)


def given_distances(folder: Path) -> Iterator[tuple[str, Split]]:
    for name in SERIES:
        arrays = np.load(folder / f"{name}.npz")
        yield name, Split(*(arrays[key] for key in ("D_train", "D_test", "y_train", "y_test")))
    bits, y = data.load(folder, "bbbp")
    D, n = cdist(bits > 0, bits[: 3 * len(y) // 4] > 0, "jaccard"), 3 * len(y) // 4
    yield "bbbp", Split(D[:n], D[n:], y[:n], y[n:])


def distances(folder: Path) -> None:
    found = {}
    for name, (D, D_test, y, y_test) in given_distances(folder / "distances"):
        models = (knn(fastml.SBFIML(metric="precomputed", random_state=seed)) for seed in range(5))
        learned = np.mean([model.fit(D, y).score(D_test, y_test) for model in models])
        found[name] = [np.mean(y[D_test.argmin(axis=1)] == y_test), learned]
    print_means("1-NN, five seeds", ["Set", "The distance", "`SBFIML`"], found)


def measure_noise(folder: Path, name: str, rate: float) -> list[float]:
    (X, X_test, y, y_test), rng = data.standardized_split(folder, name), np.random.default_rng(0)
    y = np.where(rng.random(len(y)) < rate, rng.choice(np.unique(y), len(y)), y)
    models = [KNeighborsClassifier(5), *(knn(getattr(fastml, one)(), 5) for one in NOISY_LEARNERS)]
    return [model.fit(X, y).score(X_test, y_test) for model in models]


def noise(folder: Path) -> None:
    found = {
        f"{name}, {rate:.0%}": remembered(f"noise/{name}-{rate}", measure_noise, folder, name, rate)
        for name in NOISY_SETS
        for rate in NOISE
    }
    print_means("5-NN", ["Set, random labels", "Plain", *NOISY_LEARNERS], found)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--tables", type=Path, help="a folder of further sets, in the same form")
    names = ("tables", "distances", "noise")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if "tables" in options.only:
        tables(options.datasets, list(data.TABLE_1))
        if options.tables:
            tables(options.tables, sorted(path.stem for path in options.tables.glob("*.csv")))
    if "distances" in options.only:
        distances(options.datasets)
    if "noise" in options.only:
        noise(options.datasets)


if __name__ == "__main__":
    main()
