"""Fast metric learning: distances under which nearest neighbours share a class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastml._version import __version__

if TYPE_CHECKING:
    from fastml import compat as compat
    from fastml import geometry as geometry
    from fastml import kernels as kernels
    from fastml import plot as plot
    from fastml._comparison import compare
    from fastml._config import get_include, show_config
    from fastml._learners.classifier import MetricKNNClassifier
    from fastml._learners.glml import GLML
    from fastml._learners.lmnn import FBLMNN, LMNN
    from fastml._learners.nca import NCA
    from fastml._learners.plml import PLML
    from fastml._learners.proximity import KML, SBMML
    from fastml._learners.selection import SBFIMLCV
    from fastml._learners.simplex import SBFIML, Chi2LMNN
    from fastml._loading import load

__all__ = [
    "FBLMNN",
    "GLML",
    "KML",
    "LMNN",
    "NCA",
    "PLML",
    "SBFIML",
    "SBFIMLCV",
    "SBMML",
    "Chi2LMNN",
    "MetricKNNClassifier",
    "__version__",
    "compare",
    "get_include",
    "load",
    "show_config",
]

# Names load on first use, so that the kernels need not wait for scikit-learn.
_MODULES = ("compat", "geometry", "kernels", "plot")
_HOMES = {
    "Chi2LMNN": "_learners.simplex",
    "FBLMNN": "_learners.lmnn",
    "GLML": "_learners.glml",
    "KML": "_learners.proximity",
    "LMNN": "_learners.lmnn",
    "MetricKNNClassifier": "_learners.classifier",
    "NCA": "_learners.nca",
    "PLML": "_learners.plml",
    "SBFIML": "_learners.simplex",
    "SBFIMLCV": "_learners.selection",
    "SBMML": "_learners.proximity",
    "compare": "_comparison",
    "get_include": "_config",
    "load": "_loading",
    "show_config": "_config",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fastml.{name}")
    if name in _HOMES:
        return getattr(import_module(f"fastml.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
