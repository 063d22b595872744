from typing import Any

from fastml._typing import Array

def affinity_forces(
    rows: Any, columns: Any, rates: Array, class_end: Array, n_threads: int
) -> Array: ...
