from fastml._typing import Array

def curve_sums(
    X: Array,
    starts: Array,
    columns: Array,
    lows: Array,
    highs: Array,
    bases: Array,
    slopes: Array,
    n_threads: int,
) -> Array: ...
