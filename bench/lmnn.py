"""LMNN against metric-learn, pylmnn and mlpack, each with its defaults."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench import data
from bench.charts import dots
from bench.measure import environment, isolated_fit, lmnn_objective
from bench.report import ROOT, Table, duration, remembered

SETS = ("wine", "wdbc", "vehicle", "digits", "pendigits", "letter", "isolet")
PEERS = {
    "metric-learn": "metric_learn.LMNN",
    "pylmnn": "pylmnn.LargeMarginNearestNeighbor",
    "mlpack": "mlpack",
}
PATIENCE = {"metric-learn": 30, "pylmnn": 400, "mlpack": 30}  # seconds
# The peers have no guard, so the second is their like.
OURS: dict[str, dict[str, Any]] = {
    "fastml": {},
    "fastml, unguarded": {"early_stopping": False},
}


def measure(folder: Path, name: str) -> dict[str, Any]:
    split, python = data.standardized_split(folder, name), environment("peers")
    judge = lmnn_objective(split, power=1)
    found = {who: isolated_fit(split, "fastml.LMNN", OURS[who], judge=judge) for who in OURS}
    for peer, path in PEERS.items():
        found[peer] = isolated_fit(split, path, {}, python, PATIENCE[peer], judge)
    return {"shape": split.X.shape, "fits": found}


def results(folder: Path, names: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Each library's fit to each set, or None where it was stopped."""
    found = {name: remembered(f"speed/lmnn-{name}", measure, folder, name) for name in names}
    return {
        "{}, {} x {}".format(name, *each["shape"]): each["fits"] for name, each in found.items()
    }


def chart(found: dict[str, dict[str, Any]]) -> Figure:
    fits = pd.DataFrame(list(found.values()), list(found))
    seconds = fits.map(lambda fit: fit["seconds"] if fit else np.nan)
    figure = dots(seconds, "seconds to fit LMNN (hollow arrows: stopped, unfinished)")
    (ax,) = figure.axes
    for who, marks in zip(seconds, list(ax.lines), strict=True):
        for at in np.flatnonzero(seconds[who].isna()):
            lane = at + (0.14 if who == "mlpack" else -0.14)
            ax.plot(PATIENCE[who], lane, ">", color=marks.get_color(), fillstyle="none")
    return figure


def cell(who: str, fit: dict[str, float] | None) -> str:
    if fit is None:
        return f"over {PATIENCE[who]} s"
    cost = f"{duration(fit['seconds'])}, {fit['mebibytes']:.0f} MiB"
    return f"{cost}<br>{fit['objective']:,.0f}, {fit['accuracy']:.1%}"


def tabulated(found: dict[str, dict[str, Any]]) -> Table:
    rows = [[name, *(cell(*fit) for fit in fits.items())] for name, fits in found.items()]
    return Table(["Training rows", *OURS, *PEERS], rows)


def table(folder: Path) -> Table:
    """It also draws the manual's chart."""
    found = results(folder, SETS)
    chart(found).savefig(ROOT / "docs" / "images" / "speed.png", dpi=110)
    return tabulated(found)
