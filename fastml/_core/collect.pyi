from fastml._typing import Array

class Collector:
    n_queries: int
    n_rows: int
    n_wanted: int
    @property
    def reaches(self) -> Array: ...
    def clear(self) -> None: ...
    def configure(self, allowed: Array | None, is_reordered: bool, merges_ties: bool) -> None: ...
    def watch(self) -> Array: ...

class Nearest(Collector):
    def __init__(
        self,
        n_queries: int,
        n_rows: int,
        k: int,
        ids: Array | None = None,
        radius: float | Array = ...,
    ) -> None: ...
    def finish(self, n_threads: int) -> tuple[Array, Array]: ...

def nearest_bytes(k: int) -> int: ...

class Within(Collector):
    has_overflowed: bool
    def __init__(
        self,
        n_queries: int,
        n_rows: int,
        radius: float | Array,
        room: int,
        ids: Array | None = None,
        is_sorted: bool = True,
    ) -> None: ...
    def total(self) -> int: ...
    def finish(self, n_threads: int) -> tuple[Array, Array, Array]: ...

class Impostors(Collector):
    def __init__(
        self,
        n_rows: int,
        *,
        thresholds: Array,
        weights: Array,
        squared: bool,
        reach: float | Array,
        offsets: Array,
        slots: Array,
    ) -> None: ...
    def finish(self, n_threads: int) -> tuple[Array, Array, Array, Array]: ...
