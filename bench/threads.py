"""Two threads against one on digits, on an idle machine and beside busy processes."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sklearn.datasets import load_digits

import fastml
from bench.measure import best_time
from bench.report import print_table, remembered

FITS = {
    "`LMNN()`": fastml.LMNN,
    "`SBFIML()`": fastml.SBFIML,
    "The classifier": fastml.MetricKNNClassifier,
}
STARTS = 3  # of the busy processes, since much depends on where the scheduler puts them


@contextmanager
def busy(count: int) -> Iterator[None]:
    command = [sys.executable, "-S", "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        time.sleep(0.1)
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure(n_busy: int) -> dict[str, float]:
    """The time on the default threads over that on one: sums if busy, and the best if idle."""
    X, y = load_digits(return_X_y=True)
    seconds: Counter[tuple[str, int | None]] = Counter()
    for _ in range(STARTS):
        with busy(n_busy):
            for label, kind in FITS.items():
                for n_threads in (1, None):
                    model = kind(n_threads=n_threads, random_state=0)
                    taken = best_time(lambda: model.fit(X, y), 1 if n_busy else 3)  # noqa: B023
                    seconds[label, n_threads] += taken
    return {label: seconds[label, None] / seconds[label, 1] for label in FITS}


def report(folder: Path) -> None:
    ratios = {count: remembered(f"speed/threads-{count}", measure, count) for count in range(4)}
    print_table(
        "The default threads' time over one thread's",
        ["Busy processes", *FITS],
        ([count, *(f"{ratio:.2f}" for ratio in row.values())] for count, row in ratios.items()),
    )
