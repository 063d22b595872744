"""The headline comparisons, on scikit-learn's own sets and on generated ones, as one page."""

import io
import os
import platform
import shutil
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import redirect_stdout
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastml
from bench import data, peers, protocols, searchers, speed
from bench.charts import dots
from bench.report import RESULTS, ROOT, duration, remembered

SETS = ("wine", "wdbc", "digits", "stripes", "generated")
LEARNERS = ("Euclidean", "SBFIML", "LMNN", "FBLMNN", "NCA")
SEARCHED = ((1_000_000, 4), (100_000, 32), (50_000, 384))
LIBRARIES = ("numpy", "scipy", "scikit-learn", "faiss-cpu", "pykdtree")
NO_FOLDER = Path(os.devnull)
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; font-size: 14px } svg { max-width: 100%; height: auto }
th, td { padding: 0.3em 0.8em; border-bottom: 1px solid #ddd; text-align: left }
"""


def chart(values: pd.DataFrame, label: str, scale: str = "log") -> str:
    svg = io.StringIO()
    dots(values, label, scale).savefig(svg, format="svg")
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def table(values: pd.DataFrame, cell: Callable[[Any], str] = str) -> str:
    return values.map(cell, na_action="ignore").to_html(border=0, na_rep="")


def by_row(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), list(rows))


def measure_learners(name: str) -> dict[str, Any]:
    models = {learner: protocols.DEFAULTS[learner] for learner in LEARNERS}
    found = fastml.compare(models, *data.load(NO_FOLDER, name), cv=5, n_repeats=2).to_dict()
    return {method["name"]: method for method in found["methods"]}


def learners() -> str:
    found = by_row({name: remembered(f"headline/{name}", measure_learners, name) for name in SETS})
    return f"""<h2>The papers' methods</h2>
<p>Each learner with its defaults, by 1-NN over two times five folds: the accuracy, and a fold's
time. The stripes are ten noisy lines in alternating classes.</p>
{chart(found.map(lambda method: 100 * method["score"]), "accuracy, %", "linear")}
{table(found, lambda method: f"{method['score']:.1%}, {duration(method['seconds'])}")}"""


def lmnn(environment: Path) -> str:
    if not shutil.which("python3.11"):
        return "<h2>LMNN</h2><p>Not measured: the other libraries need python3.11.</p>"
    rows = {}
    for name in ("wine", "wdbc", "digits", "generated"):
        result = remembered(f"speed/lmnn-{name}", peers.measure, NO_FOLDER, name, environment)
        rows["{}, {} x {}".format(name, *result["shape"])] = result["fits"]
    found = by_row(rows)
    limits = ", ".join(f"{peer} after {seconds} s" for peer, seconds in peers.PATIENCE.items())

    def cell(fit: dict[str, float]) -> str:
        return f"{duration(fit['seconds'])}, {fit['objective']:,.0f}, {fit['accuracy']:.1%}"

    return f"""<h2>LMNN</h2>
<p>A fit's time, its objective (lower is better) and its 3-NN accuracy on other rows. No other
library checks its result, so their like is the unguarded fit; pylmnn has the squared hinge.
An empty cell is a fit that was stopped: {limits}.</p>
{chart(found.map(lambda fit: fit["seconds"] if fit else np.nan), "seconds to fit")}
{table(found, cell)}"""


def kernels() -> str:
    header, rows, rates = speed.kernel_table()
    found = pd.DataFrame(rows, columns=header).replace("`", "", regex=True).set_index(header[0])
    gains = found[["Speed-up"]].map(lambda gain: float(gain.removesuffix("x")))
    gains.index = [work.split(";")[0] for work in found.index]
    return f"""<h2>Kernels</h2>
<p>Bare products are a lower bound, not a rival. NumPy multiplies matrices at {rates}.</p>
{chart(gains, "times as fast as the baseline", "linear")}
{table(found.rename_axis(None))}"""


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
{chart(found, "seconds to search")}
{table(found, duration)}"""


def machine() -> str:
    with redirect_stdout(io.StringIO()) as config:
        fastml.show_config()
    details = Path("/proc/cpuinfo").read_text().splitlines()
    processor = (line for line in details if line.startswith("model name"))
    lines = [
        f"{next(processor, platform.machine()).split(':')[-1].strip()}, {os.cpu_count()} CPUs",
        f"{platform.platform()}, Python {platform.python_version()}",
        config.getvalue(),
        *(f"{name} {version(name)}" for name in LIBRARIES),
        "\nLMNN's peers:",
        *(pin for pin in Path(__file__).with_name("peers.txt").read_text().split() if "==" in pin),
    ]
    return "<h2>The machine</h2><pre>" + escape("\n".join(lines)) + "</pre>"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-peers", help="their environment"
    )
    parser.add_argument("--output", type=Path, default=RESULTS / "index.html")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of fits that reach max_iter
    sections = "\n".join([learners(), lmnn(options.peers), kernels(), search(), machine()])
    head = f'<!doctype html><meta charset="utf-8"><title>fastml</title><style>{STYLE}</style>'
    options.output.write_text(f"{head}\n<h1>fastml's benchmarks</h1>\n{sections}\n", "utf-8")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
