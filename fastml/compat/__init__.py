"""Drop-in replacements for other libraries' metric learners and neighbour searches.

Each keeps its original's parameters, defaults, methods, fitted attributes, exception types and
objective. docs/migrating.md lists the differences.
"""

from fastml.compat._accelerate import accelerate
from fastml.compat._neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from fastml.compat._pylmnn import LargeMarginNearestNeighbor
from fastml.compat._sklearn import NeighborhoodComponentsAnalysis
from fastml.compat.constraints import Constraints, wrap_pairs
from fastml.compat.covariance import Covariance
from fastml.compat.exceptions import NonPSDError, PreprocessorError
from fastml.compat.itml import ITML, ITML_Supervised
from fastml.compat.lfda import LFDA
from fastml.compat.lmnn import LMNN
from fastml.compat.lsml import LSML, LSML_Supervised
from fastml.compat.mlkr import MLKR
from fastml.compat.mmc import MMC, MMC_Supervised
from fastml.compat.nca import NCA
from fastml.compat.rca import RCA, RCA_Supervised
from fastml.compat.scml import SCML, SCML_Supervised
from fastml.compat.sdml import SDML, SDML_Supervised

__version__ = "0.7.0"  # the metric-learn that these stand in for
__all__ = [
    "ITML",
    "LFDA",
    "LMNN",
    "LSML",
    "MLKR",
    "MMC",
    "NCA",
    "RCA",
    "SCML",
    "SDML",
    "Constraints",
    "Covariance",
    "ITML_Supervised",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LSML_Supervised",
    "LargeMarginNearestNeighbor",
    "LocalOutlierFactor",
    "MMC_Supervised",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "NonPSDError",
    "PreprocessorError",
    "RCA_Supervised",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "SCML_Supervised",
    "SDML_Supervised",
    "accelerate",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "wrap_pairs",
]
