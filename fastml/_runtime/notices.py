"""Warnings that point at the user's line, and that an inner fit can hold back."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent)
_silenced: ContextVar[bool] = ContextVar("fastml_silenced", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the first caller outside fastml."""
    if _silenced.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's `warn` calls. `warnings.catch_warnings` would reach other threads."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
