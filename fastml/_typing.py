"""Names for the array types in signatures."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Any  # a two-dimensional array or a SciPy CSR matrix, which has no stubs
Table: TypeAlias = Any  # what a user may pass as X: also lists and data frames
Seed: TypeAlias = Any  # None, an int or a RandomState
