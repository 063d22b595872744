"""Two threads against one, on an idle machine and beside busy processes."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean

import fastml
from bench import data
from bench.measure import best_time
from bench.report import Table, remembered

FITS = {
    "`LMNN()`": fastml.LMNN,
    "`SBFIML()`": fastml.SBFIML,
    "The classifier": fastml.MetricKNNClassifier,
}
CASES = [(name, n_busy) for name in ("digits", "pendigits") for n_busy in (0, 2)]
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


def measure(folder: Path, name: str, n_busy: int) -> dict[str, float]:
    """The time on the default threads over that on one: sums if busy, and the best if idle."""
    X, y = data.load(folder, "pendigits-train" if name == "pendigits" else name)
    seconds = defaultdict(list)
    for _ in range(STARTS):
        with busy(n_busy):
            for label, kind in FITS.items():
                for n_threads in (1, None):
                    fit, times = partial(kind(n_threads=n_threads, random_state=0).fit, X, y), []
                    while sum(times) < 0.3:
                        times.append(best_time(fit, 1))
                    seconds[label, n_threads].append(mean(times) if n_busy else min(times))
    total = sum if n_busy else min
    return {label: total(seconds[label, None]) / total(seconds[label, 1]) for label in FITS}


def table(folder: Path) -> Table:
    rows = []
    for name, n_busy in CASES:
        ratios = remembered(f"speed/threads-{name}-{n_busy}", measure, folder, name, n_busy)
        rows.append([name, n_busy, *(f"{1 / ratio:.2f}x" for ratio in ratios.values())])
    return Table(["Set", "Busy processes", *FITS], rows)
