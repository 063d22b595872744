"""Large fits: time against an exact search, memory, accuracy, and prediction."""

import gzip
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from sklearn.frozen import FrozenEstimator

import fastml
from bench import data
from bench.measure import best_time, isolated_fit, lmnn_objective, three_nn_accuracy
from bench.report import duration, print_table, remembered

SEEDED = {"random_state": 0}
SEARCHED_ROWS = 30_000
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
LARGE = ("adult", "shuttle", "connect-4", "fars", "sleep", "kddcup")


def cells(fit: dict[str, float]) -> list[str]:
    return [duration(fit["seconds"]), f"{fit['mebibytes']:.0f} MiB", f"{fit['accuracy']:.1%}"]


def measure_yardsticks(n: int) -> dict[str, float]:
    split = data.synthetic(n)
    return {
        "faiss": best_time(lambda: faiss.knn(split.X[:SEARCHED_ROWS], split.X, 13), 1),
        "euclidean": three_nn_accuracy(split.X, split.y, split.X_test, split.y_test),
    }


def measure_fit(n: int, name: str, settings: dict[str, Any]) -> Any:
    return isolated_fit(data.synthetic(n), f"fastml.{name}", SEEDED | settings)


def report_million(folder: Path) -> None:
    n, rows = 10**6, []
    yardsticks = remembered(f"speed/yardsticks-{n}", measure_yardsticks, n)
    for name in ("LMNN", "SBFIML", "NCA", "FBLMNN"):
        fit = remembered(f"speed/{name}-{n}", measure_fit, n, name, {})
        rows.append([f"`{name}()`", *cells(fit), f"{fit['seconds'] / yardsticks['faiss']:.2f}"])
    print_table(
        f"A million rows. faiss takes {duration(yardsticks['faiss'])}; "
        f"Euclidean accuracy is {yardsticks['euclidean']:.1%}",
        ["Fit", "Time", "Process", "Accuracy", "Over faiss's time"],
        rows,
    )


def measure_predict() -> dict[str, float]:
    X, queries, y, _ = data.synthetic(10**6)
    queries, learner = queries[:2000], fastml.LMNN().fit(X[:10_000], y[:10_000])
    model = fastml.MetricKNNClassifier(FrozenEstimator(learner), 3).fit(X, y)
    Z, Z_queries = learner.transform(X), learner.transform(queries)
    times = {
        "faiss, 2000 queries": best_time(lambda: faiss.knn(Z_queries, Z, 3), 2),
        "`predict`, 2000 queries": best_time(lambda: model.predict(queries)),
    }
    for k in (100, 1000, 10_000):
        times[f"`kneighbors`, 300 queries, k = {k:,}"] = best_time(
            partial(model.kneighbors, queries[:300], k), 2
        )
    return times


def report_predict(folder: Path) -> None:
    times = remembered("speed/predict-million", measure_predict)
    rows = ([label, duration(seconds)] for label, seconds in times.items())
    print_table("Searching a million rows under LMNN", ["Work", "Time"], rows)


def report_budget(folder: Path) -> None:
    def measure(budget: int) -> Any:
        split = data.synthetic(30_000)
        return isolated_fit(
            split, "fastml.LMNN", {"max_impostors": budget}, judge=lmnn_objective(split, 1)
        )

    fits = {b: remembered(f"speed/budget-{b}", measure, b) for b in (10**8, 4 * 10**6, 10**5)}
    print_table(
        "The cost of sampling impostors, on 30,000 such rows",
        ["`max_impostors`", "Time", "Process", "Accuracy", "Objective"],
        ([f"{budget:,}", *cells(fit), f"{fit['objective']:,.0f}"] for budget, fit in fits.items()),
    )


def real_split(folder: Path, name: str) -> data.Split:
    """Standardized float32 rows with 5000 held out, or Fashion-MNIST's pixels and its own split."""
    if name == "fashion":

        def read(part: str, header: int) -> np.ndarray:
            packed = (FASHION / f"{part}-ubyte.gz").read_bytes()
            return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

        images = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
        labels = (read(f"{part}-labels-idx1", 8) for part in ("train", "t10k"))
        return data.Split(*(pixels / np.float32(255) for pixels in images), *labels)
    X, y = data.load(folder / "large", name)
    X = ((X - X.mean(axis=0)) / X.std(axis=0).clip(1e-12)).astype(np.float32)
    held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [5000])
    return data.Split(X[kept], X[held], y[kept], y[held])


def report_real(folder: Path, names: tuple[str, ...] = LARGE) -> None:
    def measure(name: str, learner: str | None) -> Any:
        split = real_split(folder, name)
        if learner is None:
            return [split.X.shape, three_nn_accuracy(split.X, split.y, split.X_test, split.y_test)]
        narrow = {"n_components": 32} if name == "fashion" and learner != "SBFIML" else {}
        return isolated_fit(split, f"fastml.{learner}", SEEDED | narrow)

    learners, rows = ("LMNN", "SBFIML", "NCA"), []
    for name in names:
        (n, d), plain = remembered(f"speed/real-{name}", measure, name, None)
        fits = (remembered(f"speed/real-{name}-{each}", measure, name, each) for each in learners)
        rows.append(
            [f"{name} {n:,} x {d}", f"{plain:.1%}", *(", ".join(cells(fit)) for fit in fits)]
        )
    print_table(
        "Real sets: time, memory and accuracy", ["Training rows", "Euclidean", *learners], rows
    )
