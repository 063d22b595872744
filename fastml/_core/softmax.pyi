from typing import Any

from fastml._typing import Array

def nca(
    rows: Any,
    columns: Any,
    class_start: Array,
    class_end: Array,
    with_gradient: bool,
    n_threads: int,
) -> tuple[float, Any]: ...
