"""The benchmarks' one kind of chart."""

import pandas as pd
from matplotlib.figure import Figure


def dots(values: pd.DataFrame, label: str, scale: str = "log") -> Figure:
    """A line for each row, with a mark for each column."""
    figure = Figure(figsize=(9, 1.4 + 0.35 * len(values)), layout="constrained")
    ax = figure.subplots()
    for (name, column), marker in zip(values.items(), "osD^vP*X", strict=False):
        ax.plot(column, range(len(values)), marker, label=name, markersize=7, alpha=0.8)
    ax.set_yticks(range(len(values)), values.index)
    ax.set(xscale=scale, xlabel=label, ylim=(len(values) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
