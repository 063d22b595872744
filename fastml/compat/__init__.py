"""Drop-in replacements for other libraries' metric learners.

Each keeps its original's parameters, defaults, methods, fitted attributes, exception types and
objective. docs/migrating.md lists the differences.
"""

from fastml.compat._metric_learn import LMNN, NCA, PreprocessorError
from fastml.compat._pylmnn import LargeMarginNearestNeighbor
from fastml.compat._sklearn import NeighborhoodComponentsAnalysis

__all__ = [
    "LMNN",
    "NCA",
    "LargeMarginNearestNeighbor",
    "NeighborhoodComponentsAnalysis",
    "PreprocessorError",
]
