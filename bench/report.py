"""Keeping results, so that a long run can resume, and making tables of them."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "bench" / "results"
_SOURCES = (
    "fastml/**/*.py",
    "fastml/**/*.pyx",
    "fastml/**/*.pxd",
    "csrc/*",
    "bench/*.py",
    "setup.py",
)


@cache
def source_digest() -> str:
    """Changes whenever the code that is measured, or that measures, does."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in ROOT.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def remembered(name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    """The result of this name that today's source gave, measured now if there is none."""
    return _stored(RESULTS / source_digest() / f"{name}.json", measure, arguments)


def remembered_rival(name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    """Another library's accuracy, which is kept through changes to our source."""
    return _stored(RESULTS / f"{name}.json", measure, arguments)


def _stored(path: Path, measure: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if not path.exists():
        text = json.dumps(measure(*arguments))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(text)
        partial.replace(path)
    return json.loads(path.read_text())


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


class Table(NamedTuple):
    """What each benchmark returns."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def markdown(self) -> str:
        lines = self.header, ["---"] * len(self.header), *self.rows
        return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def percentages(header: Sequence[str], shares: dict[str, Sequence[float]]) -> Table:
    """A row for each name, and one of their means."""
    shares = shares | {"**Mean**": np.mean(list(shares.values()), axis=0)}
    return Table(header, [[name, *(f"{100 * s:.1f}" for s in row)] for name, row in shares.items()])
