"""The default classifier beside xRFM, and fits to a file of ten million rows."""

import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np
import psutil

import fastml
from bench import data
from bench.measure import best_time, isolated_fit
from bench.report import duration, print_table, remembered

SEEDED = {"random_state": 0}
SMALL = ("sonar", "wdbc", "vehicle", "german", "digits", "image")
MAPPED_ROWS = 10**7


def measure_classifier(folder: Path, name: str) -> dict[str, float] | None:
    return isolated_fit(data.standardized_split(folder, name), "fastml.MetricKNNClassifier", SEEDED)


def measure_xrfm(folder: Path, name: str) -> dict[str, float]:
    from bench.xrfm_rival import XRFMClassifier  # PyTorch is slow to import

    (X, X_test, y, y_test), model = data.standardized_split(folder, name), XRFMClassifier()
    seconds = best_time(partial(model.fit, X, y))
    return {"seconds": seconds, "accuracy": float(model.score(X_test, y_test))}


def cell(fit: dict[str, float]) -> str:
    return f"{duration(fit['seconds'])}<br>{fit['accuracy']:.1%}"


def report_classifier(folder: Path) -> None:
    fits = {
        name: [remembered(f"search/classifier-{name}", measure_classifier, folder, name)]
        for name in SMALL
    }
    for name in SMALL:  # afterwards, since PyTorch's threads would disturb the fits above
        fits[name].append(remembered(f"search/xrfm-{name}", measure_xrfm, folder, name))
    fits["**Mean**"] = [
        {
            "seconds": geometric_mean(fit["seconds"] for fit in column),
            "accuracy": mean(fit["accuracy"] for fit in column),
        }
        for column in zip(*fits.values(), strict=True)
    ]
    rows = ([name, *map(cell, row)] for name, row in fits.items())
    print_table("The default classifier: time; accuracy", ["Set", "fastml", "xRFM"], rows)


def write_rows(folder: Path, n: int) -> None:
    """Ten classes of two Gaussian clusters each in 16 columns, and 16 more of noise."""
    rng = np.random.default_rng(0)
    centres, shapes = rng.choice([-1, 1], (20, 16)), rng.uniform(-1, 1, (20, 16, 16))
    clusters = rng.integers(20, size=n)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n, 32))
    for top in range(0, n, 10**5):
        own = clusters[top : top + 10**5]
        block = rng.standard_normal((len(own), 32), np.float32)
        for cluster in range(20):
            rows = np.flatnonzero(own == cluster)
            block[rows, :16] = block[rows, :16] @ shapes[cluster] + centres[cluster]
        X[top : top + len(own)] = block
    X.flush()
    np.save(folder / "y.npy", clusters % 10)


def fit_mapped(folder: Path, learner: str) -> list[float]:
    """Seconds, and the most MiB that the process held beside the pages of files."""
    X, y = np.load(folder / "X.npy", mmap_mode="r"), np.load(folder / "y.npy")
    model, is_done, sizes = getattr(fastml, learner)(**SEEDED), threading.Event(), [0]

    def watch() -> None:
        while not is_done.wait(0.01):
            memory = psutil.Process().memory_info()
            sizes.append(memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    seconds = best_time(partial(model.fit, X, y), 1)
    is_done.set()
    return [seconds, max(sizes) / 2**20]


def measure_mapped(learner: str) -> list[float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        write_rows(Path(folder), MAPPED_ROWS)
        return pool.submit(fit_mapped, Path(folder), learner).result()


def report_mapped() -> None:
    rows = []
    for learner in ("SBFIML", "AutoMetric"):
        seconds, mebibytes = remembered(f"search/mapped-{learner}", measure_mapped, learner)
        rows.append([f"`{learner}()`", duration(seconds), f"{mebibytes:,.0f} MiB"])
    header = ["Fit", "Time", "Peak memory, beside the file's pages"]
    print_table(f"A mapped file of {MAPPED_ROWS:,} x 32 in float32", header, rows)
