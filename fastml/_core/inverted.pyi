from typing import Any

from fastml._core.collect import Collector
from fastml._typing import Array

def squared_norms(matrix: Any) -> Array: ...
def scan(
    collector: Collector,
    queries: Any,
    rows: Any,
    by_column: Any,
    *,
    listed: Array,
    query_norms: tuple[Array, Array],
    row_norms: tuple[Array, Array],
    ranges: Array,
    is_cosine: bool,
    ids_rise: bool,
    n_threads: int,
) -> None: ...
def shortlist(
    collector: Collector,
    queries: Any,
    by_column: Any,
    *,
    asked: Array,
    weights: Array,
    budget: int,
    n_threads: int,
) -> None: ...
def grouped_products(
    first: Any, second: Any, ends: Array, *, groups: Array, n_groups: int, n_threads: int
) -> Array: ...
