"""Warnings that point at the user's line, and that an inner fit can hold back."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_held: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("fastml_held", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside fastml."""
    if (held := _held.get()) is not None:
        held.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Hold this thread's warnings back in a list. `catch_warnings` would reach other threads."""
    held: list[tuple[str, type[Warning]]] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)
