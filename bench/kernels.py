"""The kernels beside their baselines, as test_kernels.py times them."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.report import ROOT, Table, duration, remembered


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "kernels.json")
        command = [sys.executable, "-m", "pytest", "-q", ROOT / "bench"]
        subprocess.run([*command, f"--benchmark-json={path}"], check=True, stdout=sys.stderr)
        found: dict[str, Any] = {}
        for run in json.loads(path.read_text())["benchmarks"]:
            case, side = found.setdefault(run["group"], run["extra_info"]), run["params"]["side"]
            case[side] = min(case.get(side, math.inf), run["stats"]["min"])
    return found


def cases() -> tuple[dict[str, Any], dict[str, float]]:
    """Each case's times, and the multiplications that NumPy's product does in a second."""
    found = remembered("speed/kernels", measure)
    products = {dtype: found.pop(dtype) for dtype in ("float32", "float64")}
    return found, {
        dtype: each["multiplications"] / min(each["ours"], each["baseline"])
        for dtype, each in products.items()
    }


def table(folder: Path) -> Table:
    (found, rates), rows = cases(), []
    for name, case in found.items():
        ours, rate = case["ours"], rates[case["dtype"]]
        share = f"{case['multiplications'] / ours / rate:.0%}" if case["multiplications"] else ""
        rows.append([name, duration(ours), f"{case['baseline'] / ours:.2f}x", share])
    return Table(["Work; baseline", "Time", "Speed-up", "Share of the product rate"], rows)
