from typing import Any

from fastml._core.collect import Collector
from fastml._typing import Array

class Layout:
    def __init__(
        self, leaves: Array, levels: list[Array], slots: Array, next_copy: Array
    ) -> None: ...

class Walk:
    def __init__(
        self,
        collector: Collector,
        tree: Any,
        points: Array,
        slack: Array,
        queries: Array,
        leaf_ranges: Array | None,
        outside: bool,
        is_own: bool,
    ) -> None: ...
    def search_for_one(self) -> int: ...
    def search(self, order: Array, n_first: int, is_ordered: bool, n_threads: int) -> int: ...
