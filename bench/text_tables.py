"""Text and dates against skrub: the tables of docs/columns.md."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from bench.report import ROOT, duration, print_table, remembered, remembered_rival

TEXT_TABLES = ("chocolate", "posts", "products", "games", "bikes", "trains")
OURS = "fastml"


def run(*arguments: object) -> dict[str, float]:
    """One job of the worker's, in a process of its own."""
    worker = Path(__file__).with_name("text_tables_worker.py")
    command = [sys.executable, "-P", "-W", "ignore", worker, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}))


def result(method: str, name: str, *arguments: object) -> dict[str, float]:
    remember = remembered if method == OURS else remembered_rival
    return remember(f"text_tables/{method}/{name}", run, *arguments)


def report_sets(folder: Path) -> None:
    methods = ["skrub", OURS]
    rows, scores = [], []
    for name in TEXT_TABLES:
        path = next(folder.glob(f"text-tables/{name}.csv*"))
        found = [result(method, name, "table", path, method) for method in methods]
        scores.append([each["score"] for each in found])
        rows.append([name, *(f"{f['score']:.1f} ({duration(f['seconds'])})" for f in found)])
    rows.append(["**Mean**", *(f"{mean:.1f}" for mean in np.mean(scores, axis=0))])
    print_table("Text and dates: R² or accuracy in %, and time to fit", ["Set", *methods], rows)


def report_scale() -> None:
    rows = []
    for n in 10_000, 100_000:
        found = result(OURS, f"sentences-{n}", "sentences", n)
        rows.append(
            [
                f"{n:,}",
                duration(found["seconds"]),
                f"{found['mebibytes']:,.0f} MiB",
                f"{found['score']:.1f}",
            ]
        )
    print_table(
        "A text column of 200 characters", ["Rows", "Time to fit", "Peak memory", "Accuracy"], rows
    )


def main() -> None:
    parts = "text", "scale"
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    if "text" in options.only:
        report_sets(options.datasets)
    if "scale" in options.only:
        report_scale()


if __name__ == "__main__":
    main()
