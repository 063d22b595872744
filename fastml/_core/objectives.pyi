from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from fastml._core.graph import TripletGraph
from fastml._core.products import Multiplier
from fastml._typing import Array

_Function: TypeAlias = Callable[[Array], tuple[float, Array]]

class _Features(Protocol):
    def multipliers(self) -> tuple[Multiplier, Multiplier]: ...

class Objective:
    def __call__(self, x: Array) -> tuple[float, Array]: ...

class TripletObjective(Objective):
    def __init__(
        self, features: _Features, graph: TripletGraph, loss: Any, mixing: Array | None = None
    ) -> None: ...

class ByRoots(Objective):
    def __init__(self, objective: _Function) -> None: ...

class Penalized(Objective):
    def __init__(self, objective: _Function, K: Multiplier, origin: Array | None) -> None: ...

class WithSmallMetrics(Objective):
    def __init__(self, objective: _Function, strength: float) -> None: ...

def compiled(objective: _Function) -> Objective: ...
