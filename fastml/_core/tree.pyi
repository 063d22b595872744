from typing import Any

from fastml._typing import Array

LEAF: int
FAN: int
BOX_AXES: int

def project(
    rows: Array, chosen: Array | None, frame: Any, n_threads: int
) -> tuple[Array, Array]: ...
def hashes(rows: Array, chosen: Array | None, n_threads: int) -> Array: ...
def chain_copies(rows: Array, hashed: Array, order: Array) -> tuple[Array, Array]: ...
def arrange(points: Array, sizes: list[int], n_threads: int) -> Array: ...
def pack(
    points: Array, chosen: Array, slots: Array, leaves: Array, boxes: Array, n_threads: int
) -> None: ...
