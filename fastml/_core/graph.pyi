from typing import Any

from fastml._typing import Array

DISTANCES: dict[str, int]

class TripletGraph:
    n_rows: int
    def __init__(
        self, targets: Array, weights: Array, impostors: Array, starts: Array, shares: Array
    ) -> None: ...
    def evaluate(
        self, embedded: Array, loss: Any, n_threads: int, gradient: Array | None = None
    ) -> float: ...
