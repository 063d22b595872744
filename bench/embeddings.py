"""Adapters for embeddings, beside cosine, shrinkage LDA and logistic regression.

python -m bench.embeddings --datasets DIR [--only known|few|unseen|traps|speed]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import fastml
from bench import data, texts
from bench.data import Split
from bench.measure import best_time
from bench.report import duration, print_table, remembered, remembered_rival
from bench.traps import TRAPS, drawn_from_each_class, few_rows

Transform = Callable[[np.ndarray], np.ndarray]
SETS = ("banking77", "clinc150", "olivetti32")
RIVALS = ("Cosine", "Shrinkage LDA", "Logistic regression")
OURS = ("ContrastiveMetric", "AutoMetric")
DRAWS = 5
PLAIN_VOTES = (1, 15)
UNSEEN_SHARE = 0.35
PENALTY = 3.0  # of the race against pytorch-metric-learning
TORCH_SETTINGS = ((256, 0.01), (512, 0.02))  # batch sizes and rates: the best of a search


def load(folder: Path, name: str, seed: int = 0) -> Split:
    """Unit rows. The faces have no split of their own: five of each person's ten are drawn."""
    if name != "olivetti32":
        return texts.embeddings(folder, name)
    X, y = data.load(folder, name)
    X, known = normalize(X).astype(np.float32), drawn_from_each_class(y, 5, seed)
    return Split(X[known], np.delete(X, known, axis=0), y[known], np.delete(y, known))


def fit(
    method: str, X: np.ndarray, y: np.ndarray, k: int | None, generalize: str
) -> tuple[Transform, Callable[[np.ndarray], np.ndarray]]:
    """A method's map to `k` dimensions or to its own number, and its way to predict classes."""
    if method in OURS:
        learner = getattr(fastml, method)(k, generalize=generalize, random_state=0)
        model = fastml.MetricKNNClassifier(learner, random_state=0).fit(X, y)
        return model.learner_.transform, model.predict
    if method == "Shrinkage LDA":
        model = LinearDiscriminantAnalysis("eigen", "auto").fit(X, y)
        centre = model.transform(X).mean(axis=0)
        return lambda Q: normalize((model.transform(Q) - centre)[:, :k]), model.predict
    if method == "Logistic regression":
        model = LogisticRegression(C=30 if X.shape[1] < 1000 else 3000, max_iter=500).fit(X, y)

        def points(Q: np.ndarray) -> np.ndarray:
            return np.sqrt(model.predict_proba(Q))
    else:
        model, points = KNeighborsClassifier(5, weights="distance").fit(X, y), np.asarray
    if k is None:
        return points, model.predict
    axes = PCA(k, random_state=0).fit(points(X))
    return lambda Q: normalize(axes.transform(points(Q))), model.predict


def known_classes(split: Split, method: str, k: int | None = None) -> list[float]:
    """Accuracy, and MAP@R among the test rows."""
    transform, predict = fit(method, split.X, split.y, k, "rows")
    search = fastml.retrieval_scores(transform(split.X_test), split.y_test)
    return [float(np.mean(predict(split.X_test) == split.y_test)), search["map_at_r"]]


def measure_known(folder: Path, name: str, method: str) -> list[float]:
    split = load(folder, name)
    return [*known_classes(split, method), known_classes(split, method, 32)[1]]


def measure_few(folder: Path, name: str, method: str) -> list[float]:
    found = []
    for seed in range(DRAWS):
        found.append(known_classes(few_rows(load(folder, name, seed), 5, seed), method))
    return np.mean(found, axis=0).tolist()


def measure_unseen(folder: Path, name: str, method: str) -> list[float]:
    """Fit the training rows of some classes, and search among the test rows of the others."""
    X, X_test, y, y_test = load(folder, name)
    if name == "olivetti32":  # too few to leave any out
        X = X_test = np.vstack([X, X_test])
        y = y_test = np.append(y, y_test)
    found, classes = [], np.unique(y)
    for seed in range(DRAWS):
        new = np.random.default_rng(seed).permutation(classes)[: round(UNSEEN_SHARE * len(classes))]
        known, searched = ~np.isin(y, new), np.isin(y_test, new)
        transform = fit(method, X[known], y[known], None, "classes")[0]
        search = fastml.retrieval_scores(transform(X_test[searched]), y_test[searched])
        found.append([search["precision_at_1"], search["map_at_r"]])
    return np.mean(found, axis=0).tolist()


ACCURACY = {
    "known": (measure_known, SETS[:2], "All rows: accuracy, MAP@R, MAP@R in 32 dimensions"),
    "few": (measure_few, SETS, "Five rows a class: accuracy, MAP@R"),
    "unseen": (measure_unseen, SETS, "Unseen classes: precision at 1, MAP@R"),
}


def report_accuracy(folder: Path, part: str) -> None:
    measure, names, title = ACCURACY[part]

    def cell(name: str, method: str) -> str:
        keep = remembered if method in OURS else remembered_rival
        scores = keep(f"embeddings/{part}-{name}-{method}", measure, folder, name, method)
        return ", ".join(f"{100 * score:.1f}" for score in scores)

    rows = ([method, *(cell(name, method) for name in names)] for method in RIVALS + OURS)
    print_table(title, ["Method", *names], rows)


def measure_trap(folder: Path, name: str) -> list[float]:
    X, X_test, y, y_test = TRAPS[name](folder)
    models = [*map(KNeighborsClassifier, PLAIN_VOTES), fastml.MetricKNNClassifier(random_state=0)]
    return [model.fit(X, y).score(X_test, y_test) for model in models]


def report_traps(folder: Path) -> None:
    rows = []
    for number, name in enumerate(TRAPS):
        scores = remembered(f"embeddings/trap-{number}", measure_trap, folder, name)
        rows.append([name, *(f"{100 * score:.1f}" for score in scores)])
    header = ["Data", *(f"{k}-NN" for k in PLAIN_VOTES), "`MetricKNNClassifier()`"]
    print_table("Accuracy where learning can do harm", header, rows)


def timed(split: Split, learn: Callable[[], Transform], repeats: int) -> list[float]:
    """The least time for a fit, and the MAP@R that it reaches."""
    fits = []
    seconds = best_time(lambda: fits.append(learn()), repeats)
    return [seconds, fastml.retrieval_scores(fits[0](split.X_test), split.y_test)["map_at_r"]]


def measure_speed(folder: Path) -> dict[str, list[Any]]:
    split = load(folder, "banking77")
    learners = {
        f"`ContrastiveMetric(penalty={PENALTY:g})`": fastml.ContrastiveMetric(penalty=PENALTY),
        "`ContrastiveMetric()`": fastml.ContrastiveMetric(),
        "`AutoMetric()`": fastml.AutoMetric(),
    }
    found: dict[str, list[Any]] = {}
    for name, learner in learners.items():
        learner.set_params(random_state=0)
        found[name] = timed(split, lambda m=learner: m.fit(split.X, split.y).transform, 3)

    from bench import pml  # only now: torch brings its own OpenMP threads

    goal = next(iter(found.values()))[1]
    pml.fit(split.X, split.y, PENALTY, *TORCH_SETTINGS[0], 1)  # to warm it up
    for size, rate in TORCH_SETTINGS:
        for n_passes in (8, 12, 16, 20, 24, 32):
            result = timed(
                split, partial(pml.fit, split.X, split.y, PENALTY, size, rate, n_passes), 1
            )
            if result[1] >= goal:
                break
        found[f"pytorch-metric-learning, {n_passes} passes of {size} rows a batch"] = result
    return found


def report_speed(folder: Path) -> None:
    found = remembered("embeddings/speed", measure_speed, folder)
    first = next(iter(found.values()))[0]
    print_table(
        "A fit of banking77, 3826 x 384",
        ["Method", "Time", "Against the first", "MAP@R"],
        (
            [
                name,
                duration(seconds),
                f"{seconds / first:.1f}",
                f"{100 * score:.1f}",
            ]
            for name, (seconds, score) in found.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", choices=[*ACCURACY, "traps", "speed"])
    options = parser.parse_args()
    for part in [options.only] if options.only else [*ACCURACY, "traps", "speed"]:
        if part == "speed":
            report_speed(options.datasets)
        elif part == "traps":
            report_traps(options.datasets)
        else:
            report_accuracy(options.datasets, part)


if __name__ == "__main__":
    main()
