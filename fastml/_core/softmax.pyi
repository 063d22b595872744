from typing import Any

from fastml._typing import Array

def add_sums(
    rows: Any, columns: Any, places: tuple[Array, ...], shift: Array, sums: Array, n_threads: int
) -> None: ...
def forces(
    rows: Any, columns: Any, places: tuple[Array, ...], shift: Array, factors: Array, n_threads: int
) -> Array: ...
