"""Metrics for embeddings with classes, beside cosine, shrinkage LDA and logistic regression."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import fastml
from bench import data
from bench.data import Split
from bench.hard_inputs import drawn_from_each_class
from bench.measure import best_time
from bench.report import Table, duration, remembered, remembered_rival

Transform = Callable[[np.ndarray], np.ndarray]
SETS = ("banking77-minilm", "hwu64", "olivetti32")
RIVALS = ("Cosine", "Shrinkage LDA", "Logistic regression")
OURS = ("ContrastiveMetric", "AutoMetric")
DRAWS = 3
UNSEEN_SHARE = 0.35
PENALTY = 3.0  # of the race against pytorch-metric-learning
TORCH_SETTINGS = ((256, 0.01), (512, 0.02))  # batch sizes and rates: the best of a search


def load(folder: Path, name: str) -> Split:
    """Unit rows. The faces have no split of their own: five of each person's ten are drawn."""
    if name == "olivetti32":
        X, y = data.load(folder, name)
        X, known = normalize(X).astype(np.float32), drawn_from_each_class(y, 5)
        return Split(X[known], np.delete(X, known, axis=0), y[known], np.delete(y, known))
    with np.load(folder / "text" / f"{name}.npz") as stored:
        X, X_test = (stored[part].astype(np.float32) for part in ("X_train", "X_test"))
        return Split(X, X_test, stored["y_train"], stored["y_test"])


def fit(method: str, X: np.ndarray, y: np.ndarray, generalize: str) -> Transform:
    if method in OURS:
        return getattr(fastml, method)(generalize=generalize, random_state=0).fit(X, y).transform
    if method == "Shrinkage LDA":
        lda = LinearDiscriminantAnalysis("eigen", "auto").fit(X, y)
        centre = lda.transform(X).mean(axis=0)
        return lambda Q: normalize(lda.transform(Q) - centre)
    if method == "Logistic regression":
        model = LogisticRegression(C=30 if X.shape[1] < 1000 else 3000, max_iter=500).fit(X, y)
        return lambda Q: np.sqrt(model.predict_proba(Q))
    return np.asarray


def map_at_r(transform: Transform, X: np.ndarray, y: np.ndarray) -> float:
    return fastml.retrieval_scores(transform(X), y)["map_at_r"]


def measure(folder: Path, name: str, method: str) -> list[float]:
    """Among the test rows of known classes; and among those of classes that a fit has not seen."""
    X, X_test, y, y_test = load(folder, name)
    of_known, of_new, classes = (
        map_at_r(fit(method, X, y, "rows"), X_test, y_test),
        [],
        np.unique(y),
    )
    if name == "olivetti32":  # too few to leave any out
        X = X_test = np.vstack([X, X_test])
        y = y_test = np.append(y, y_test)
    for seed in range(DRAWS):
        new = np.random.default_rng(seed).permutation(classes)[: round(UNSEEN_SHARE * len(classes))]
        known, searched = ~np.isin(y, new), np.isin(y_test, new)
        transform = fit(method, X[known], y[known], "classes")
        of_new.append(map_at_r(transform, X_test[searched], y_test[searched]))
    return [of_known, float(np.mean(of_new))]


def accuracy(folder: Path) -> Table:
    def cell(name: str, method: str) -> str:
        keep = remembered if method in OURS else remembered_rival
        scores = keep(f"embeddings/{name}-{method}", measure, folder, name, method)
        return ", ".join(f"{100 * score:.1f}" for score in scores)

    rows = [[method, *(cell(name, method) for name in SETS)] for method in RIVALS + OURS]
    return Table(["Method", *SETS], rows)


def time_and_score(split: Split, learn: Callable[[], Transform], repeats: int) -> list[float]:
    """The least time for a fit, and the MAP@R that it reaches."""
    fits = []
    seconds = best_time(lambda: fits.append(learn()), repeats)
    return [seconds, map_at_r(fits[0], split.X_test, split.y_test)]


def measure_speed(folder: Path) -> dict[str, list[Any]]:
    split = load(folder, SETS[0])
    learners = {
        f"`ContrastiveMetric(penalty={PENALTY:g})`": fastml.ContrastiveMetric(penalty=PENALTY),
        "`ContrastiveMetric()`, which chooses its penalty": fastml.ContrastiveMetric(),
    }
    found: dict[str, list[Any]] = {}
    for name, learner in learners.items():
        learner.set_params(random_state=0)
        found[name] = time_and_score(split, lambda m=learner: m.fit(split.X, split.y).transform, 3)

    from bench import pml  # only now: torch brings its own OpenMP threads

    goal = next(iter(found.values()))[1]
    pml.fit(split.X, split.y, PENALTY, *TORCH_SETTINGS[0], 1)  # to warm it up
    for size, rate in TORCH_SETTINGS:
        for n_passes in (8, 12, 16, 20, 24, 32):
            result = time_and_score(
                split, partial(pml.fit, split.X, split.y, PENALTY, size, rate, n_passes), 1
            )
            if result[1] >= goal:
                break
        found[f"pytorch-metric-learning, batches of {size}"] = result
    return found


def speed(folder: Path) -> Table:
    found = remembered("embeddings/speed", measure_speed, folder)
    rows = [[name, duration(took), f"{100 * score:.1f}"] for name, (took, score) in found.items()]
    return Table(["Method", "Time", "MAP@R"], rows)
