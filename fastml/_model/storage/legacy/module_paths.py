"""The modules that released pickles name, as stand-ins that find each class on demand."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_PART = "fastml._model.storage.legacy.format_1:Part"
_CACHE = "fastml._model.storage.legacy.format_1:Cache"

_MOVED = {
    "_comparison": {
        "compare": "fastml:compare",
        "Comparison": "fastml._evaluation.comparison:Comparison",
    },
    "_config": {"get_include": "fastml:get_include", "show_config": "fastml:show_config"},
    "_data": {},
    "_data.parameters": {"Rule": "fastml.base:Rule"},
    "_data.supervision": {"Labels": "fastml.base:Labels", "Values": "fastml.base:Values"},
    "_engine": {},
    "_engine.distances": {"DistancesTo": _CACHE},
    "_engine.local": {"ClassGaussians": _PART, "RowSpan": _PART},
    "_engine.packing": {"PackedColumns": _CACHE},
    "_engine.scaling": {"Scaler": _PART},
    "_engine.similarity": {"SimilarityMap": _PART},
    "_learners": {},
    "_learners.classifier": {"MetricKNNClassifier": "fastml:MetricKNNClassifier"},
    "_learners.glml": {"GLML": "fastml:GLML"},
    "_learners.lmnn": {"FBLMNN": "fastml:FBLMNN", "LMNN": "fastml:LMNN"},
    "_learners.mixture": {"FisherMixture": "fastml:AutoMetric"},
    "_learners.nca": {"NCA": "fastml:NCA"},
    "_learners.plml": {"PLML": "fastml:PLML"},
    "_learners.proximity": {"KML": "fastml:KML", "SBMML": "fastml:SBMML"},
    "_learners.selection": {"SBFIMLCV": "fastml:SBFIMLCV"},
    "_learners.simplex": {"Chi2LMNN": "fastml:Chi2LMNN", "SBFIML": "fastml:SBFIML"},
    "_maps": {},
    "_maps.linear": {"LinearMap": "fastml.base:LinearMap"},
    "_runtime": {},
    "_runtime.config": {"get_include": "fastml:get_include", "show_config": "fastml:show_config"},
    "_summary": {"Summary": "fastml._model.summary:Summary"},
    "compat._metric_learn": {
        "LMNN": "fastml.compat:LMNN",
        "NCA": "fastml.compat:NCA",
        "PreprocessorError": "fastml.compat:PreprocessorError",
    },
}


def register() -> None:
    """Make the old paths importable. Importing one imports fastml first, which calls this."""
    for path, names in _MOVED.items():
        module = ModuleType(f"fastml.{path}")
        vars(module).update(__path__=[], __getattr__=partial(_find, names))
        sys.modules[module.__name__] = module


def _find(names: dict[str, str], name: str) -> Any:
    if name not in names:
        raise AttributeError(name)
    return resolve_name(names[name])
