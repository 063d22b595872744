from typing import Any

from fastml._core.collect import Collector
from fastml._typing import Array

class Walk:
    def __init__(
        self,
        collector: Collector,
        tree: Any,
        points: Array,
        slack: Array,
        gain: float,
        queries: Array,
        rows: Array,
        *,
        leaf_ranges: Array | None,
        outside: bool,
        chi2: bool,
        is_own: bool,
    ) -> None: ...
    def search(self, order: Array, n_first: int, is_ordered: bool, n_threads: int) -> int: ...
