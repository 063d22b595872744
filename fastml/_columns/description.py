"""What a reader makes of each column, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastml._columns.blocks import Dates
from fastml._columns.reader import Reader

_TOPICS = {
    "number": "Numbers",
    "level": "Categories",
    "text": "Text",
    "date": "Dates",
    "vector": "Vectors",
}
# Columns, so that a line of the summary stays readable.
_MOST_NAMED = 20


def described(
    reader: Reader, notes: Mapping[int, Sequence[str]], names: Sequence[Any]
) -> Iterator[tuple[str, str]]:
    """A summary's lines: the columns of each type, and those that were left out or retyped."""
    if not (reader.blocks or any(notes.values())):  # and there may be millions
        yield "Numbers", "every column"
        return
    by_type, by_note = defaultdict(list), defaultdict(list)
    for name, kind in zip(names, reader.types, strict=True):
        by_type[kind].append(name)
    for kind, topic in _TOPICS.items():
        if alike := by_type[kind]:
            yield topic, "every column" if len(alike) == len(names) > 1 else _listed(alike)
    for position, own in notes.items():
        for note in own:
            by_note[note].append(names[position])
    for block in reader.blocks:
        if isinstance(block, Dates):
            added = [*block.parts, *["particular days or hours"] * bool(block.projection)]
            by_note[f"adds its {', '.join(added)}"] += [names[block.position]] * bool(added)
    for note in sorted(by_note, key=lambda note: not note.startswith("left out")):
        reason = note.removeprefix("left out").lstrip(":, ")
        if by_note[note]:
            yield "Read so" if reason == note else "Left out", f"{_listed(by_note[note])}: {reason}"


def _listed(names: list[Any]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more
