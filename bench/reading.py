"""Reading a CSV file beside pyarrow: the last table of docs/columns.md.

Each job has a process of its own and one thread. Times are the processor's, without the imports.
"""

import json
import os
import resource
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.report import duration, print_table

ROWS = 20_000  # that are written again and again
KINDS = "numbers", "mixed"


def write(folder: Path, kind: str, megabytes: int) -> None:
    """A table of about this size, and a model whose own time is slight."""
    import pandas as pd

    import fastml

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 16)).round(4)).add_prefix("x")
    y = np.where(X.x0 > 0, "high", "low")
    if kind == "mixed":
        days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1500, size=ROWS), "D")
        X["x1"], X["x2"] = days.strftime("%d/%m/%Y"), rng.integers(10**5, size=ROWS)
        X["x3"] = [f"${price:,}" for price in 10 * rng.integers(500, size=ROWS)]
        for name in "x4", "x5", "x6":
            X[name] = rng.choice(["north", "south", "St. Ives, UK", ""], ROWS)
        X["x7"] = X.x7.mask(rng.random(ROWS) < 0.1)
    fastml.MetricKNNClassifier(n_neighbors=1).fit(X[:100], y[:100]).save(folder / "model")
    header, body = X.assign(y=y).to_csv(index=False).encode().split(b"\n", 1)
    with (folder / "table.csv").open("wb") as stream:
        stream.writelines([header + b"\n", *[body] * round(megabytes * 10**6 / len(body))])


def work(job: str) -> dict[str, float]:
    """One job, in the folder of the table and the model."""
    from pyarrow import csv

    import fastml
    from fastml._cli import commands, data, queries
    from fastml._cli.arguments import parser

    model, began = fastml.load("model"), time.process_time()
    predict = parser().parse_args(["predict", "model", "table.csv", "--output", os.devnull])
    if job == "pyarrow":
        csv.read_csv("table.csv", csv.ReadOptions(use_threads=False))
    elif job == "fit":
        data.labelled(parser().parse_args(["fit", "table.csv", "--target=y", "--output=new"]))
    elif job == "predict":
        commands.predict(predict)
    else:
        asked = queries.Queries(predict, model)
        for sheet in asked.sheets(in_batches=True):
            asked.matrix(sheet)
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": time.process_time() - began, "mebibytes": kibibytes / 1024}


def measured(job: str, folder: Path) -> str:
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment = os.environ | threads | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-W", "ignore", "-m", "bench.reading", "--job", job]
    found = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    return f"{duration(found['seconds'])}, {found['mebibytes']:,.0f} MiB"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--job", help="one measurement, in this process")
    options = parser.parse_args()
    if options.job:
        print(json.dumps(work(options.job)))
        return
    rows = []
    for kind in options.kinds:
        for size in options.megabytes:
            with TemporaryDirectory() as name:
                write(folder := Path(name), kind, size)
                whole = [measured(j, folder) if size <= 200 else "" for j in ("pyarrow", "fit")]
                batched = [measured(job, folder) for job in ("batches", "predict")]
            rows.append([f"{size:,} MB, {kind}", *whole, *batched])
    names = ["pyarrow", "Reading for `fit`", "Reading for `predict`", "All of `predict`"]
    print_table("Reading a CSV file: time and peak memory", ["File", *names], rows)


if __name__ == "__main__":
    main()
