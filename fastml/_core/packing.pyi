from numpy.typing import DTypeLike

from fastml._typing import Array

def has_shorts() -> bool: ...
def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...
def bounding_rows(
    rows: Array,
    centre: Array,
    factor: float,
    *,
    width: int,
    share: float,
    is_rounded: bool,
    n_threads: int,
) -> tuple[Array, Array]: ...
def panels(rows: Array, is_rounded: bool, n_threads: int) -> Array: ...
