"""LMNN against metric-learn, pylmnn and mlpack, each with its defaults."""

import subprocess
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench import data
from bench.measure import isolated_fit, lmnn_objective
from bench.report import duration, print_table, remembered

SETS = ("wine", "wdbc", "vehicle", "digits", "pendigits", "letter", "isolet")
PEERS = {
    "metric-learn": "metric_learn.LMNN",
    "pylmnn": "pylmnn.LargeMarginNearestNeighbor",
    "mlpack": "mlpack",
}
PATIENCE = {"metric-learn": 30, "pylmnn": 400, "mlpack": 30}  # seconds
# The peers have no guard, so the second is their like. pylmnn minimizes the squared hinge.
OURS: dict[str, dict[str, Any]] = {
    "fastml": {},
    "fastml, unguarded": {"early_stopping": False},
    "fastml, squared hinge": {"loss": "squared_hinge"},
}


def environment(folder: Path) -> str:
    """The Python of the peers' environment, which is made if need be."""
    python, ready = str(folder / "bin" / "python"), folder / ".ready"
    if not ready.exists():
        subprocess.run(["python3.11", "-m", "venv", folder], check=True)
        pins = Path(__file__).with_name("peers.txt")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        ready.touch()
    return python


def measure(folder: Path, name: str, peers: Path) -> dict[str, Any]:
    split, python = data.standardized_split(folder, name), environment(peers)
    judge = lmnn_objective(split, power=1)
    found = {who: isolated_fit(split, "fastml.LMNN", OURS[who], judge=judge) for who in OURS}
    for peer, path in PEERS.items():
        found[peer] = isolated_fit(split, path, {}, python, PATIENCE[peer], judge)
    return {"shape": split.X.shape, "fits": found}


def report(folder: Path, peers: Path) -> dict[str, Any]:
    results = {
        name: remembered(f"speed/lmnn-{name}", measure, folder, name, peers) for name in SETS
    }

    def cell(who: str, fit: dict[str, float] | None) -> str:
        if fit is None:
            return f"over {PATIENCE[who]} s"
        cost = f"{duration(fit['seconds'])}, {fit['mebibytes']:.0f} MiB"
        return f"{cost}<br>{fit['objective']:,.0f}, {fit['accuracy']:.1%}"

    print_table(
        "LMNN: time and peak memory; objective and test accuracy",
        ["Training rows", *results["wine"]["fits"]],
        (
            [
                f"{name} {result['shape'][0]} x {result['shape'][1]}",
                *(cell(*fit) for fit in result["fits"].items()),
            ]
            for name, result in results.items()
        ),
    )

    def speedup(peer: str, names: tuple[str, ...], ours: str) -> str:
        fits = [results[name]["fits"] for name in names]
        times = [
            (fit[peer] or {"seconds": PATIENCE[peer]})["seconds"] / fit[ours]["seconds"]
            for fit in fits
        ]
        return f"{'' if all(fit[peer] for fit in fits) else 'over '}{geometric_mean(times):.0f}x"

    groups = [
        ("metric-learn", SETS[1:4]),
        ("pylmnn", SETS[3:6]),
        ("pylmnn", SETS[6:]),
        ("mlpack", SETS[:4]),
    ]
    print_table(
        "LMNN: geometric mean of the speed-up",
        ["Against", "On", *OURS],
        (
            [peer, ", ".join(names), *(speedup(peer, names, ours) for ours in OURS)]
            for peer, names in groups
        ),
    )
    return results
