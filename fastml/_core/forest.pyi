from fastml._typing import Array

def leaf_sums(
    X: Array,
    roots: Array,
    columns: Array,
    thresholds: Array,
    children: Array,
    values: Array,
    n_threads: int,
) -> Array: ...
