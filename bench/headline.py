"""The headline comparisons, on scikit-learn's own sets and on generated ones, as one page."""

import io
import os
import shutil
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fastml
from bench import data, kernels, lmnn, machine, protocols, searchers
from bench.charts import dots
from bench.report import RESULTS, Table, duration, remembered

SETS = ("wine", "wdbc", "digits", "stripes", "generated")
LEARNERS = ("SBFIML", "LMNN", "FBLMNN", "NCA")
SEARCHED = ((1_000_000, 4), (100_000, 32), (50_000, 384))
NO_FOLDER = Path(os.devnull)
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; font-size: 14px } svg { max-width: 100%; height: auto }
th, td { padding: 0.3em 0.8em; border-bottom: 1px solid #ddd; text-align: left }
"""


def svg(figure: Figure) -> str:
    figure.savefig(text := io.StringIO(), format="svg")
    return text.getvalue()[text.getvalue().index("<svg") :]


def html(found: Table) -> str:
    cells = pd.DataFrame(found.rows, columns=found.header).replace("`", "", regex=True)
    return cells.to_html(border=0, index=False, escape=False)


def table(values: pd.DataFrame, cell: Callable[[Any], str] = str) -> str:
    return values.map(cell, na_action="ignore").to_html(border=0, na_rep="")


def by_row(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), list(rows))


def measure_learners(name: str) -> dict[str, Any]:
    models = protocols.defaults(LEARNERS)
    found = fastml.compare(models, *data.load(NO_FOLDER, name), cv=5, n_repeats=2).to_dict()
    return {method["name"]: method for method in found["methods"]}


def learners() -> str:
    found = by_row({name: remembered(f"headline/{name}", measure_learners, name) for name in SETS})
    return f"""<h2>The papers' methods</h2>
<p>Each learner with its defaults, by 1-NN over two times five folds: the accuracy, and a fold's
time. The stripes are ten noisy lines in alternating classes.</p>
{svg(dots(found.map(lambda method: 100 * method["score"]), "accuracy, %", "linear"))}
{table(found, lambda method: f"{method['score']:.1%}, {duration(method['seconds'])}")}"""


def lmnn_peers() -> str:
    if not shutil.which("python3.11"):
        return "<h2>LMNN</h2><p>Not measured: the other libraries need python3.11.</p>"
    found = lmnn.results(NO_FOLDER, ("wine", "wdbc", "digits", "generated"))
    return f"""<h2>LMNN</h2>
<p>A fit's time and its process's peak memory; its objective (lower is better) and its 3-NN accuracy
on other rows. No other library checks its result, so their like is the unguarded fit. pylmnn
minimizes the squared hinge.</p>
{svg(lmnn.chart(found))}
{html(lmnn.tabulated(found))}"""


def kernel_baselines() -> str:
    cases, rates = kernels.cases()
    gains = {
        name.split(";")[0].replace("`", ""): {"Speed-up": case["baseline"] / case["ours"]}
        for name, case in cases.items()
    }
    speeds = " and ".join(f"{2e-9 * rate:.0f} GFLOP/s in {dtype}" for dtype, rate in rates.items())
    return f"""<h2>Kernels</h2>
<p>Bare products are a lower bound, not a rival. NumPy multiplies matrices at {speeds}.</p>
{svg(dots(by_row(gains), "times as fast as the baseline", "linear"))}
{html(kernels.table(NO_FOLDER))}"""


def measure_search(n: int, d: int) -> dict[str, float]:
    """Rows whose variance falls from one direction to the next, as real ones' does."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0] / np.sqrt(np.arange(1, d + 1))[:, None]
    X, Q = np.split((rng.normal(size=(n + 2000, d)) @ axes).astype(np.float32), [n])
    return {name: times["search"] for name, times in searchers.measure(X, Q).items()}


def search() -> str:
    found = by_row(
        {
            f"{n:,} x {d}": remembered(f"headline/search-{d}", measure_search, n, d)
            for n, d in SEARCHED
        }
    )
    return f"""<h2>Exact search</h2>
<p>Ten neighbours of 2000 queries among generated rows, checked against scikit-learn's brute force.
A peer that is far behind on 200 queries has their time, scaled up.</p>
{svg(dots(found, "seconds to search"))}
{table(found, duration)}"""


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS / "index.html")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of fits that reach max_iter
    versions = f"<h2>The machine</h2>\n{html(machine.table(NO_FOLDER))}"
    sections = "\n".join([learners(), lmnn_peers(), kernel_baselines(), search(), versions])
    head = f'<!doctype html><meta charset="utf-8"><title>fastml</title><style>{STYLE}</style>'
    options.output.write_text(f"{head}\n<h1>fastml's benchmarks</h1>\n{sections}\n", "utf-8")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
