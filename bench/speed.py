"""Run every speed benchmark, print the tables of docs/benchmarks.md, and draw its chart."""

import json
import math
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastml
from bench import nca, peers, scale, small
from bench.charts import dots
from bench.report import ROOT, duration, print_table, remembered


def measure_kernels() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "kernels.json")
        command = [sys.executable, "-m", "pytest", "-q", ROOT / "bench"]
        subprocess.run([*command, f"--benchmark-json={path}"], check=True, stdout=sys.stderr)
        found: dict[str, Any] = {}
        for run in json.loads(path.read_text())["benchmarks"]:
            case, side = found.setdefault(run["group"], run["extra_info"]), run["params"]["side"]
            case[side] = min(case.get(side, math.inf), run["stats"]["min"])
    return found


def kernel_table() -> tuple[list[str], list[list[str]], str]:
    """Its header, its rows, and the rates of NumPy's products."""
    found = remembered("speed/kernels", measure_kernels)
    products = {dtype: found.pop(dtype) for dtype in ("float32", "float64")}
    rate = {
        dtype: p["multiplications"] / min(p["ours"], p["baseline"]) for dtype, p in products.items()
    }

    def row(name: str, case: dict[str, Any]) -> list[str]:
        share = case["multiplications"] / case["ours"] / rate[case["dtype"]]
        times = case["ours"], case["baseline"]
        return [
            name,
            *map(duration, times),
            f"{times[1] / times[0]:.2f}x",
            f"{share:.0%}" if share else "",
        ]

    header = ["Work; baseline", "fastml", "Baseline", "Speed-up", "Share of the product rate"]
    rates = " and ".join(f"{2e-9 * value:.0f} GFLOP/s in {dtype}" for dtype, value in rate.items())
    return header, [row(*item) for item in found.items()], rates


def report_kernels(folder: Path) -> None:
    header, rows, rates = kernel_table()
    print_table("Kernels", header, rows)
    print("\nProduct rate:", rates)


def draw(results: dict[str, Any], path: Path) -> None:
    seconds = {
        "{}, {} x {}".format(name, *result["shape"]): {
            who: fit["seconds"] for who, fit in result["fits"].items() if fit
        }
        for name, result in results.items()
    }
    times = pd.DataFrame(seconds.values(), list(seconds), ["fastml", *peers.PEERS])
    figure = dots(times, "seconds to fit LMNN (hollow arrows: stopped, unfinished)")
    (ax,) = figure.axes
    for who, marks in zip(times, list(ax.lines), strict=True):
        for at in np.flatnonzero(times[who].isna()):
            lane = at + (0.14 if who == "mlpack" else -0.14)
            ax.plot(peers.PATIENCE[who], lane, ">", color=marks.get_color(), fillstyle="none")
    figure.savefig(path, dpi=110)


def main() -> None:
    def report_peers(folder: Path) -> None:
        draw(peers.report(folder, options.peers), ROOT / "docs" / "images" / "speed.png")

    tables = {
        "kernels": report_kernels,
        "peers": report_peers,
        "nca": nca.report,
        "million": scale.report_million,
        "search": scale.report_predict,
        "impostors": scale.report_budget,
        "large": scale.report_real,
        "fashion": partial(scale.report_real, names=("fashion",)),
        "fits": small.report_fits,
        "predict": small.report_predict,
    }
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-peers", help="their environment"
    )
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    fastml.show_config()
    print(*(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn", "faiss-cpu")))
    for name in options.only:
        tables[name](options.datasets)


if __name__ == "__main__":
    main()
