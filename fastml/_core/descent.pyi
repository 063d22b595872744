from collections.abc import Iterator
from typing import Any

from fastml._typing import Array

WINDOW: int

def follow(
    steps: Iterator[tuple[Array, float]], stopping: Any, monitor: Any, floor: float
) -> tuple[Array, list[float], str]: ...
