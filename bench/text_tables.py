"""Text and dates against skrub and an earlier fastml: the tables of docs/columns.md."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from bench.report import ROOT, duration, print_table, remembered, remembered_rival

TEXT_TABLES = ("chocolate", "posts", "products", "games", "bikes", "trains")
PLAIN_TABLES = (
    *("tables/credit", "tables/churn", "tables/attrition", "tables/lending", "tables/kr-vs-kp"),
    *("regression/ames", "regression/concrete"),
)
FILE_SHAPES = (100_000, 20), (2000, 500)
OURS, EARLIER = "fastml", "Earlier fastml"


def run(path: Path, *arguments: object) -> dict[str, float]:
    """One job of the worker's, with the fastml that is in this folder."""
    worker = Path(__file__).with_name("text_tables_worker.py")
    command = [sys.executable, "-P", "-W", "ignore", worker, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(path)}))


def result(options: Namespace, method: str, name: str, *arguments: object) -> dict[str, float]:
    remember = remembered if method == OURS else remembered_rival
    path = options.released if method == EARLIER else ROOT
    return remember(f"text_tables/{method}/{name}", run, path, *arguments)


def report_sets(
    options: Namespace, title: str, names: list[str], order: str, methods: list[str]
) -> None:
    rows, scores = [], []
    for name in names:
        path = next(options.datasets.glob(f"{name}.csv*"))
        found = [result(options, method, name, "table", path, method, order) for method in methods]
        scores.append([each["score"] for each in found])
        rows.append(
            [Path(name).name, *(f"{f['score']:.1f} ({duration(f['seconds'])})" for f in found)]
        )
    rows.append(["**Mean**", *(f"{mean:.1f}" for mean in np.mean(scores, axis=0))])
    print_table(f"{title}: R² or accuracy in %, and time to fit", ["Set", *methods], rows)


def report_scale(options: Namespace) -> None:
    rows = []
    for n in 10_000, 100_000:
        found = result(options, OURS, f"sentences-{n}", "sentences", n)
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


def report_files(options: Namespace, methods: list[str]) -> None:
    rows = []
    for n, d in FILE_SHAPES:
        found = (result(options, method, f"file-{n}-{d}", "command", n, d) for method in methods)
        rows.append([f"{n:,} x {d}", *(duration(each["seconds"]) for each in found)])
    print_table("fastml fit --method covariance --neighbors 1", ["CSV file", *methods], rows)


def main() -> None:
    parts = "text", "scale", "plain", "files"
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True)
    parser.add_argument("--released", type=Path, help="a built checkout of an earlier fastml")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    versions = [EARLIER, OURS] if options.released else [OURS]
    if "text" in options.only:
        names = [f"text-tables/{name}" for name in TEXT_TABLES]
        report_sets(options, "Text and dates", names, "as given", ["skrub", *versions])
    if "scale" in options.only:
        report_scale(options)
    if "plain" in options.only:
        report_sets(options, "Numbers and levels", list(PLAIN_TABLES), "shuffled", versions)
    if "files" in options.only:
        report_files(options, versions)


if __name__ == "__main__":
    main()
