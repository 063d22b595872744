"""Keeping results, so that a long run can resume, and printing them as Markdown."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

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
    """The same for another library's accuracy, which outlasts changes to our source."""
    return _stored(RESULTS / f"{name}.json", measure, arguments)


def _stored(path: Path, measure: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if not path.exists():
        text = json.dumps(measure(*arguments))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(text)
        partial.replace(path)
    return json.loads(path.read_text())


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [
        "| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)
    ]
    print(f"\n### {title}\n", *lines, sep="\n", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
