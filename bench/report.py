"""Keeping results, so that a long run can resume, and printing them as Markdown."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def remembered(name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    """The stored result of this name, or else a fresh one. Delete its file to measure again."""
    path = RESULTS / f"{name}.json"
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
