from fastml._typing import Array

def update(
    point: Array,
    mean: Array,
    square: Array,
    gradient: Array,
    rate: float,
    step: int,
    n_threads: int,
) -> None: ...
