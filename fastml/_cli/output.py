"""What the commands write: CSV, and the comparison's chart."""

import csv
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from fastml._cli.values import is_plain_number
from fastml._storage.files import replacing


def as_text(cell: Any) -> Any:
    """A string that a spreadsheet would run as a formula, behind an apostrophe."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if risky and not is_plain_number(cell) else cell


def write_csv(path: str | None, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write UTF-8 CSV to a file, all at once, or to standard output."""
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        text = TextIOWrapper(stream, "utf-8", newline="")
        try:
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow(header)
            writer.writerows(map(as_text, row) for row in rows)
        finally:
            text.detach()


def check_destination(path: str | None, *sources: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: give a file's name, in a folder that exists.")
    for source in filter(None, sources):
        if target.is_file() and Path(source).exists() and target.samefile(source):
            raise ValueError(f"Writing {path} would overwrite an input. Choose another name.")


def chart_format(path: str) -> str:
    """The picture format that a file's name asks for, once it is known that we can draw."""
    import fastml.plot  # noqa: F401  (explains itself if matplotlib is missing)

    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot draw {path}: give --plot a name that ends in .png, .svg or .pdf.")
    return suffix[1:]


def write_chart(path: str, summary: dict[str, Any]) -> None:
    """Draw each method's accuracy on each split, and its mean."""
    from matplotlib.figure import Figure

    methods = summary["methods"]
    figure = Figure(figsize=(6.5, 1.2 + 0.45 * len(methods)), layout="constrained")
    ax = figure.subplots()
    for at, method in enumerate(methods):
        scores = [100 * score for score in method["scores"]]
        ax.plot(scores, [at] * len(scores), "o", color="C0", alpha=0.3)
        ax.plot(100 * method["accuracy"], at, "|", color="black", markersize=18, markeredgewidth=2)
    ax.axvline(100 * methods[0]["accuracy"], color="grey", linestyle=":")
    ax.set_yticks(range(len(methods)), [method["name"] for method in methods])
    ax.set(xlabel="accuracy (%) on each split, and its mean", ylim=(len(methods) - 0.5, -0.5))
    with replacing(path) as stream:
        figure.savefig(stream, format=chart_format(path), dpi=150)
