"""The machine and the versions that a run has."""

import os
import platform
from importlib.metadata import distributions
from pathlib import Path

from bench.report import Table
from fastml._core import simd

LIBRARIES = (
    *("fastml-metric", "numpy", "scipy", "scikit-learn", "faiss-cpu", "pykdtree", "catboost"),
    *("xrfm", "skrub", "pytorch-metric-learning", "nudge-ft"),
)


def table(folder: Path) -> Table:
    details = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(":")[1].strip() for line in details if line.startswith("model name"))
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    pins = [
        word.replace("==", " ")
        for name in ("peers.txt", "rivals.txt")
        for word in Path(__file__).with_name(name).read_text().split()
        if "==" in word
    ]
    rows = {
        "Processor": f"{next(models, platform.machine())}, {os.cpu_count()} cores, {simd.level()}",
        "System": f"{platform.system()}, Python {platform.python_version()}",
        "Libraries": ", ".join(f"{n} {installed[n]}" for n in LIBRARIES if n in installed),
        "In environments of their own": ", ".join(pins),
    }
    return Table(["Part", "Version"], list(rows.items()))
