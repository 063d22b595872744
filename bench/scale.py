"""Large fits: their time, memory and accuracy."""

import gzip
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import fastml
from bench import data
from bench.measure import best_time, in_new_process, isolated_fit, three_nn_accuracy
from bench.report import Table, duration, remembered

SEEDED = {"random_state": 0}
LEARNERS = ("SBFIML", "LMNN", "FBLMNN", "NCA")
MAPPED_ROWS = 10**7
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
LARGE = ("adult", "shuttle", "connect-4", "fars", "sleep", "kddcup")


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


def measure(folder: Path, name: str, learner: str | None) -> Any:
    """A fit; or without a learner, the rows' shape and the Euclidean accuracy."""
    split = data.synthetic(10**6) if name == "generated" else real_split(folder, name)
    if learner is None:
        return [split.X.shape, three_nn_accuracy(split.X, split.y, split.X_test, split.y_test)]
    narrow = {"n_components": 32} if name == "fashion" and learner != "SBFIML" else {}
    return isolated_fit(split, f"fastml.{learner}", SEEDED | narrow)


def fits(folder: Path) -> Table:
    rows = []
    for name in (*LARGE, "fashion", "generated"):
        (n, d), plain = remembered(f"speed/real-{name}", measure, folder, name, None)
        found = (
            remembered(f"speed/real-{name}-{one}", measure, folder, name, one) for one in LEARNERS
        )
        cells = (
            f"{duration(fit['seconds'])}, {fit['mebibytes']:.0f} MiB<br>{fit['accuracy']:.1%}"
            for fit in found
        )
        rows.append([f"{name}, {n:,} x {d}", f"{plain:.1%}", *cells])
    return Table(["Training rows", "Euclidean", *LEARNERS], rows)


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
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder), MAPPED_ROWS)
        return in_new_process(fit_mapped, Path(folder), learner)


def mapped(folder: Path) -> Table:
    rows = []
    for learner in ("SBFIML", "AutoMetric"):
        seconds, mebibytes = remembered(f"speed/mapped-{learner}", measure_mapped, learner)
        rows.append([f"`{learner}()`", duration(seconds), f"{mebibytes:,.0f} MiB"])
    return Table(["Fit", "Time", "Peak memory, beside the file's pages"], rows)
