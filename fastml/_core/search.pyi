from typing import Any

from fastml._typing import Array

def nearest(
    rows: Any,
    bounds: Any,
    exact_rows: Array,
    exact_columns: Array,
    *,
    ids: Array,
    k: int,
    chi2: bool,
    n_threads: int,
    ranges: list[tuple[Array, Array]] | None = None,
) -> tuple[Array, Array]: ...
def impostors(
    rows: Any,
    bounds: Any,
    exact_rows: Array,
    exact_columns: Array,
    *,
    ranges: list[tuple[Array, Array]],
    thresholds: Array,
    weights: Array,
    squared: bool,
    reach: float,
    offsets: Array,
    n_threads: int,
) -> tuple[Array, Array, Array]: ...
def least(values: Array, ids: Array, k: int, n_threads: int) -> tuple[Array, Array]: ...
