from typing import Any

from fastml._core.collect import Collector
from fastml._typing import Array

WIDE: int

def sweep(
    collector: Collector,
    rows: Any,
    bounds: Any,
    exact_rows: Array,
    exact_columns: Array,
    *,
    ranges: list[tuple[Array, Array]] | None,
    each_pair_once: bool,
    n_threads: int,
) -> int: ...
def least(values: Array, ids: Array, k: int, n_threads: int) -> tuple[Array, Array]: ...
def offer_allowed(
    collector: Collector, queries: Array, rows: Array, distance: str, n_allowed: int, n_threads: int
) -> None: ...
def with_gaps(flags: Array, gaps: Array) -> Array: ...
