from fastml._typing import Array

class Collector:
    n_queries: int
    n_rows: int
    n_wanted: int
    def clear(self) -> None: ...

class Nearest(Collector):
    def __init__(
        self, offsets: Array, n_rows: int, ids: Array | None, radius: float = ...
    ) -> None: ...
    def finish(self, n_threads: int) -> tuple[Array, Array]: ...

class Count(Collector):
    def __init__(self, n_queries: int, n_rows: int, radius: float) -> None: ...
    def finish(self) -> Array: ...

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
