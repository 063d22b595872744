from fastml._typing import Array

def feasibility_weights(
    rows: Array, targets: Array, impostors: Array, max_weight: float, n_threads: int
) -> Array: ...
