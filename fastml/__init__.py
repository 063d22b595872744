"""Fast metric learning: distances under which nearest neighbours share a class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastml._model.storage.legacy import module_paths
from fastml._registry import EXPORTS, SUBMODULES
from fastml._version import __version__ as __version__

if TYPE_CHECKING:  # what `__getattr__` loads, for editors and type checkers
    from fastml import base as base
    from fastml import compat as compat
    from fastml import geometry as geometry
    from fastml import kernels as kernels
    from fastml import plot as plot
    from fastml._core.config import get_include as get_include
    from fastml._core.config import show_config as show_config
    from fastml._evaluation.comparison import compare as compare
    from fastml._evaluation.ranking import ranking_scores as ranking_scores
    from fastml._evaluation.retrieval import retrieval_scores as retrieval_scores
    from fastml._loading import load as load
    from fastml._matching.adapter.estimator import SearchAdapter as SearchAdapter
    from fastml._matching.pairs.classifier import PairClassifier as PairClassifier
    from fastml._matching.records.matcher import RecordMatcher as RecordMatcher
    from fastml._methods.chi2_lmnn import Chi2LMNN as Chi2LMNN
    from fastml._methods.contrastive.estimator import ContrastiveMetric as ContrastiveMetric
    from fastml._methods.covariance import Covariance as Covariance
    from fastml._methods.fblmnn import FBLMNN as FBLMNN
    from fastml._methods.glml import GLML as GLML
    from fastml._methods.itml import ITML as ITML
    from fastml._methods.kml import KML as KML
    from fastml._methods.lfda import LFDA as LFDA
    from fastml._methods.lmnn.estimator import LMNN as LMNN
    from fastml._methods.lsml import LSML as LSML
    from fastml._methods.mlkr import MLKR as MLKR
    from fastml._methods.mmc import MMC as MMC
    from fastml._methods.nca.estimator import NCA as NCA
    from fastml._methods.plml.estimator import PLML as PLML
    from fastml._methods.rca import RCA as RCA
    from fastml._methods.sbfiml import SBFIML as SBFIML
    from fastml._methods.sbfiml_cv import SBFIMLCV as SBFIMLCV
    from fastml._methods.sbmml import SBMML as SBMML
    from fastml._methods.scml.estimator import SCML as SCML
    from fastml._methods.sdml import SDML as SDML
    from fastml._predict.auto.metric import AutoMetric as AutoMetric
    from fastml._predict.classifier import MetricKNNClassifier as MetricKNNClassifier
    from fastml._predict.regressor import MetricKNNRegressor as MetricKNNRegressor
    from fastml._tasks.tuples import Pairs as Pairs
    from fastml._tasks.tuples import Quadruplets as Quadruplets
    from fastml._tasks.tuples import Triplets as Triplets
else:
    __all__ = [*sorted(EXPORTS), "__version__"]

module_paths.register()


def __getattr__(name: str) -> Any:
    if name in SUBMODULES:
        return import_module(f"fastml.{name}")
    if name in EXPORTS:
        return getattr(import_module(f"fastml.{EXPORTS[name]}"), name)
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*sorted(EXPORTS), "__version__"]
