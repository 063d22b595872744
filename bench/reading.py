"""Reading a CSV file beside pyarrow: the last table of docs/columns.md.

Each job has a process of its own and one thread. Times are the processor's in user mode, without
the imports. It needs Linux.
"""

import json
import os
import re
import resource
import subprocess
import sys
from argparse import ArgumentParser
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.report import duration, print_table

ROWS = 700_000  # of about 100 MB. A larger file repeats them.
KINDS = "numbers", "mixed", "keys"


def write(folder: Path, kind: str, megabytes: int) -> None:
    """A table of about this size, and a model whose own time is slight."""
    import pandas as pd
    import pyarrow as pa
    from pyarrow import csv

    import fastml

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 16)).round(4)).add_prefix("x")
    y = np.where(X.x0 > 0, "high", "low")
    if kind == "keys":
        X["x1"] = [f"{key:016x}" for key in rng.integers(2**63, size=ROWS).tolist()]
    if kind == "mixed":
        X["x8"] = (np.datetime64("2020", "s") + rng.integers(10**8, size=ROWS)).astype(str)
        days = pd.date_range("2020", periods=1500).strftime("%d/%m/%Y").to_numpy()
        X["x1"], X["x2"] = rng.choice(days, ROWS), rng.integers(10**5, size=ROWS)
        X["x3"] = [f"${price:,}" for price in 10 * rng.integers(500, size=ROWS)]
        for name in "x4", "x5", "x6":
            X[name] = rng.choice(["north", "south", "St. Ives, UK", ""], ROWS)
        X["x7"] = X.x7.mask(rng.random(ROWS) < 0.1)
    fastml.MetricKNNClassifier(n_neighbors=1).fit(X[:100], y[:100]).save(folder / "model")
    options = csv.WriteOptions(include_header=False)
    csv.write_csv(pa.Table.from_pandas(X.assign(y=y)), stream := BytesIO(), options)
    header, body, size = ",".join([*X, "y\n"]).encode(), stream.getvalue(), megabytes * 10**6
    with (folder / "table.csv").open("wb") as file:
        last = body[: body.rfind(b"\n", 0, size % len(body)) + 1]
        file.writelines([header, *[body] * (size // len(body)), last])


def work(job: str) -> dict[str, float]:
    """One job, in the folder of the table and the model."""
    from pyarrow import csv

    import fastml
    from fastml._cli import commands, data, queries
    from fastml._cli.arguments import parser

    model, began = fastml.load("model"), resource.getrusage(resource.RUSAGE_SELF).ru_utime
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
    seconds = resource.getrusage(resource.RUSAGE_SELF).ru_utime - began
    # getrusage would report the parent's peak.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"seconds": seconds, "mebibytes": int(peak[1]) / 1024}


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
        for size in options.megabytes if kind == options.kinds[0] else options.megabytes[:1]:
            with TemporaryDirectory() as name:
                write(folder := Path(name), kind, size)
                whole = [measured(j, folder) if size <= 200 else "" for j in ("pyarrow", "fit")]
                batched = [measured(job, folder) for job in ("batches", "predict")]
            rows.append([f"{size:,} MB, {kind}", *whole, *batched])
    names = ["pyarrow", "Reading for `fit`", "Reading for `predict`", "All of `predict`"]
    print_table("Reading a CSV file: time and peak memory", ["File", *names], rows)


if __name__ == "__main__":
    main()
