from typing import Any

from fastml._typing import Array

DISTANCES: dict[str, int]

class TripletGraph:
    def __init__(
        self,
        targets: Array,
        weights: Array,
        impostors: Array,
        offsets: Array,
        counts: Array,
        shares: Array,
    ) -> None: ...
    def evaluate(
        self,
        embedded: Array,
        loss: Any,
        n_threads: int,
        gradient: Array | None = None,
        mixing: Array | None = None,
    ) -> float: ...
